"""Do the spot check's intervals cover the true errors? Seeded draws on the log of one replay.

python -m benchmarks.spot_check TABLE ANSWER_COLUMN LABEL_COLUMN FOLDER

The replay is kept in FOLDER, and is not run again. The table's labels stand in for a person's. Each draw has
its own order. In the second series it also tosses every audit's coin again, at the logged rate, so that no
two draws need share their audits.
"""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from sortgate.live.dispatch import Dispatcher
from sortgate.live.home import Home, open_home
from sortgate.live.labelling import Labelling, check_reply
from sortgate.live.log.requests import Request, find
from sortgate.live.log.schema import Call
from sortgate.live.replay.run import TASK, feed
from sortgate.live.replay.stream import Stream, read_stream

from sortgate.inputs import Columns
from sortgate.live.labels import GivenLabel
from sortgate.live.settings import NO_TEACHER
from sortgate.live.spot_check import Pool, Sampler, measure
from sortgate.live.start import task_files
from sortgate.project import presets, workspace

RISK_BUDGET, DRAWS, LOOK_EVERY = 0.1, 1000, 10
NAMES = ("gate", "teacher", "whole")


def replayed(stream: Stream, folder: Path) -> Home:
    if not folder.exists():
        folder.mkdir(parents=True)
        files = task_files(TASK, stream.classes, NO_TEACHER, None, RISK_BUDGET)
        with workspace.written(folder, files | {"params.yaml": presets.without_tasks(), "dvc.yaml": ""}):
            home = open_home(folder)
        with closing(Dispatcher(home, seed=0)) as dispatcher:
            for line in feed(dispatcher, stream.rows):
                print(line, flush=True)
    return open_home(folder)


def true_errors(logged: Sequence[Request], known: dict[int, GivenLabel]) -> dict[str, float]:
    def wrong(answer: str | None, row: Request) -> bool:
        return not answer or Labelling.load(answer) != known[row.id].answer

    return {
        "gate": fmean(wrong(row.guess, row) for row in logged if row.accepted),
        "teacher": fmean(wrong(known[row.id].row.answer, row) for row in logged),
        "whole": fmean(wrong(row.guess if row.source == "gate" else row.answer, row) for row in logged),
    }


def report(title: str, pools: list[Pool], known: dict[int, GivenLabel], truth: dict[str, float]) -> None:
    last, always, finals = [], [], []
    for pool in pools:
        order = pool.upcoming(())
        sizes = [*range(LOOK_EVERY, len(order), LOOK_EVERY), len(order)]
        looks = [measure(pool, {request: known[request] for request in order[:size]}) for size in sizes]
        covers = [[(e := vars(look)[n]).low <= truth[n] <= e.high for n in NAMES] for look in looks]
        last.append(covers[-1])
        always.append(np.all(covers, axis=0))
        finals.append(looks[-1])
    print(f"{title}: {len(pools):,} draws of {fmean(found.labelled for found in finals):.0f} labels")
    for column, name in enumerate(NAMES):
        rate, low, high = (
            fmean(vars(vars(f)[name])[end] or 0 for f in finals) for end in ("rate", "low", "high")
        )
        at_end, throughout = (np.mean(covered, axis=0)[column] for covered in (last, always))
        print(f"  {name}: truly {truth[name]:.1%}; mean estimate {rate:.1%} ({low:.1%} to {high:.1%})")
        print(f"    covered in {at_end:.1%} at the end, and in {throughout:.1%} at every look")
    print(f"  all three at every look: {np.all(always, axis=1).mean():.1%}")


def main(table: str, answer_column: str, label_column: str, folder: str) -> None:
    stream = read_stream(Path(table), Columns(), answer_column, label_column, print)
    home = replayed(stream, Path(folder))
    with closing(home.open_log()) as log, log.read() as connection:
        logged, pool = list(find(connection)), Sampler(home.question).pool(connection, ())
    known = {}
    for row, past in zip(logged, stream.rows, strict=True):
        answer = check_reply(past.answer, home.classes, past.document.text).dump()
        known[row.id] = GivenLabel(row.id, past.truth, replace(row, call=Call.ANSWERED, answer=answer))
    truth = true_errors(logged, known)
    ids, rates = np.array([row.id for row in logged]), np.array([row.audit_rate for row in logged])
    print(f"{len(logged):,} requests, {len(pool.ids):,} audits, at rates of {sorted(pool.first_at_rate)}")

    orders = [replace(pool, seed=seed) for seed in range(DRAWS)]
    report("The log's audits", orders, known, truth)
    heads = [np.random.default_rng(seed).random(len(ids)) < rates for seed in range(DRAWS)]
    tossed = [replace(each, ids=ids[h], rates=rates[h]) for each, h in zip(orders, heads, strict=True)]
    report("Coins tossed again", tossed, known, truth)


if __name__ == "__main__":
    main(*sys.argv[1:])
