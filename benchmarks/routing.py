"""What routing costs: beside `predict`, with a slow teacher, and for `status` on a million rows.

python -m benchmarks.routing BUNDLE TABLE

The bundle is a classifier that labels certified, and the table's column `text` holds inputs for it. Those
that it accepts are routed, under the usual audits, with a teacher that is a function.
"""

import asyncio
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import sortgate
from benchmarks import watch
from benchmarks.peers.timing import in_turn, seconds
from sortgate.inputs import Columns, read

ROWS, SLOW_CALLS, TEACHER_SECONDS, CONCURRENCY = 4000, 1280, 0.5, 32


def workspace(folder: Path, bundle: Path, names: set[str]) -> Path:
    task = watch.make_task(folder, "routing", sorted(names))
    settings = task.folder / "live.yaml"
    settings.write_text(settings.read_text().replace("concurrency: 8", f"concurrency: {CONCURRENCY}"))
    shutil.copytree(bundle, task.pipeline_bundle)
    return folder


def beside_predict(gate: sortgate.Gate, folder: Path, labels: dict[str, str], fresh: Iterator[str]) -> None:
    with sortgate.Router(folder, teacher=lambda text: labels[text.rstrip()]) as router:
        router.route(islice(fresh, ROWS))  # The monitor audits more until it knows this teacher.
        ours, theirs = in_turn(
            lambda: router.route(islice(fresh, ROWS)),
            lambda: gate.predict(islice(fresh, ROWS)),
            rounds=5,
            clock=time.process_time,
        )
    print(f"CPU seconds for {ROWS:,} accepted inputs: route {ours:.2f}, predict {theirs:.2f}")
    print(f"  ratio: {ours / theirs:.2f}")


def escalating(gate: sortgate.Gate, doubted: list[str]) -> list[str]:
    """Distinct, so that the cache answers none."""
    varied = (f"{text} {number}" for number, text in enumerate(cycle(doubted)))
    escalated = (text for text in varied if gate.predict([text])[0].route == "escalate")
    return list(islice(escalated, 2 * SLOW_CALLS))


def slow_teacher(folder: Path, labels: dict[str, str], foreign: list[str], fresh: Iterator[str]) -> None:
    async def teach(text: str) -> str:
        await asyncio.sleep(TEACHER_SECONDS)
        return labels.get(text.rstrip()) or next(iter(labels.values()))

    def quick_answers(texts: list[str]) -> list[float]:
        taken = []
        for text in texts:
            start = time.perf_counter()
            if router.route([text])[0].source == "gate":
                taken.append(time.perf_counter() - start)
        return taken

    with sortgate.Router(folder, teacher=teach) as router, ThreadPoolExecutor() as pool:
        ideal = SLOW_CALLS * TEACHER_SECONDS / CONCURRENCY
        print(f"Of the ideal rate of calls: {ideal / seconds(lambda: router.route(foreign[::2])):.1%}")
        pool.submit(router.route, foreign[1::2])
        time.sleep(2)
        parts = pool.map(quick_answers, ([text] for text in islice(fresh, 100)))
        taken = 1000 * np.concatenate(list(parts))
    print(f"  {len(taken)} accepted meanwhile: median {np.median(taken):.0f} ms, most {taken.max():.0f} ms")


def status(folder: Path) -> None:
    with watch.make_task(folder, "routing", [f"class {number}" for number in range(150)]) as task:
        watch.simulate(task, watch.ROWS, watch.DAYS)
    command = [sys.executable, "-m", "sortgate", "status"]
    [taken] = in_turn(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), rounds=5)
    print(f"status on {watch.ROWS:,} rows: {taken:.2f} s")


def main(bundle: str, table: str) -> None:
    gate, texts = sortgate.load(bundle), [record.text for record in read(Path(table), Columns(), print)]
    decided = zip(texts, gate.predict(texts), strict=True)
    labels = {text.rstrip(): decision.label for text, decision in decided if decision.route == "accept"}
    with TemporaryDirectory() as live, TemporaryDirectory() as large:
        folder = workspace(Path(live), Path(bundle), set(labels.values()))
        # Trailing spaces make a text new to the cache, and not to the model.
        fresh = (text + " " * spaces for spaces in count() for text in labels)
        beside_predict(gate, folder, labels, fresh)
        slow_teacher(
            folder, labels, escalating(gate, [text for text in texts if text.rstrip() not in labels]), fresh
        )
        status(Path(large))


if __name__ == "__main__":
    main(*sys.argv[1:])
