"""Replay recorded answers: as traffic and as tables, in three orders each, and through drifts.

python -m benchmarks.replays DATA FOLDER [NAME...]

DATA holds the Parquet files that are named here, in any of its folders. Each replay's page and figures are
kept in FOLDER, and one that is finished is not run again. The replays share their embeddings, so the CPU
seconds of all but the first leave the encoder out.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from sortgate.inputs import Columns
from sortgate.live import replay_page
from sortgate.live.replay import Replay, Stream, feed, read_stream, replay, summarise, temporary_task
from sortgate.live.task import PROMPT, open_task
from sortgate.runtime.encoder import Embeddings
from sortgate.runtime.files import read_json, write_json

ORDERS = (0, 1, 2)
STEADY = {  # The file, its column of answers, and the budget.
    "gold-5": ("answers_gold", "label", 0.05),
    "gold-2": ("answers_gold", "label", 0.02),
    "qwen3": ("answers_qwen3", "qwen3", 0.1),
    "gpt4": ("answers_gpt", "gpt4", 0.1),
    "arxiv": ("arxiv", "keep", 0.05),
    "fraud": ("fraud", "label", 0.05),
}
DRIFT_BUDGET = 0.1
WINDOW_ROWS = 2000


def shuffled(data: Path, file: str, column: str = "label", order: int = 0) -> pd.DataFrame:
    """A file that has times keeps its own order, and only the coin's seed changes."""
    table = pd.read_parquet(next(data.rglob(f"{file}.parquet")))
    table = table if "time" in table else table.sample(frac=1, random_state=order)
    return table.assign(answer=table[column], label=table.get("label", table[column]))


def new_intents(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fifteen intents are missing from the first half."""
    table = shuffled(data, "answers_gold")
    late = table.label.drop_duplicates().sample(15, random_state=0)
    before = table[~table.label.isin(late)].head(len(table) // 2)
    return before, table.drop(before.index).sample(frac=1, random_state=0)


def new_teacher(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The file is short, so the rows that GPT-3.5 answers come six times each, under six greetings."""
    table = shuffled(data, "answers_gpt", "gpt4")
    after = table.dropna(subset="gpt35").tail(1600)
    greetings = ("", "Hi. ", "Hello. ", "Hey. ", "Good morning. ", "Hi there. ")
    copies = [after.assign(text=greeting + after.text, answer=after.gpt35) for greeting in greetings]
    return table.drop(after.index), pd.concat(copies).sample(frac=1, random_state=0)


def new_dialect(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    return shuffled(data, "arabic_train"), shuffled(data, "arabic_moroccan")


def sorted_file(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = shuffled(data, "answers_gold").sort_values("label", kind="stable")
    return table[: len(table) // 2], table[len(table) // 2 :]


DRIFTS: dict[str, Callable] = {
    "intents": new_intents,
    "teacher": new_teacher,
    "dialect": new_dialect,
    "sorted": sorted_file,
}


@cache
def embeddings(folder: Path) -> Embeddings:
    return Embeddings.load(folder / "embeddings.npz")


def run(
    table: pd.DataFrame, budget: float, stem: Path, change: int = 0, play: Callable = replay, **options
) -> dict:
    if not (record := stem.with_suffix(".json")).exists():
        table[["text", "answer", "label"]].to_parquet(path := stem.with_suffix(".parquet"), index=False)
        start, tell = time.process_time(), partial(print, stem.name, file=sys.stderr, flush=True)
        stream, memo = read_stream(path, Columns(), "answer", "label", tell), embeddings(stem.parent)
        result = play(stream, budget, tell=tell, embeddings=memo, **options)
        figures = result.figures() | {"cpu_seconds": time.process_time() - start}
        memo.save(stem.with_name("embeddings.npz"))
        stem.with_suffix(".html").write_text(replay_page.render(result, path.name), "utf-8")
        write_json(record, figures | over_time(result, change))
    return read_json(record)


def over_time(result: Replay, change: int) -> dict:
    """Return the worst moment, the worst stretch and, after a change, how the savings came back."""
    differed = np.cumsum([0, *(bool(step.differed) for step in result.steps)])
    figures = {
        "highest_so_far": float((differed[1:] / np.arange(1, len(differed))).max()),
        "worst_window": float((differed[WINDOW_ROWS:] - differed[:-WINDOW_ROWS]).max() / WINDOW_ROWS),
    }
    if not change:
        return figures
    saved = [not step.called for step in result.steps]
    alarms = [each.row - change for each in result.history if each.state == "alarm" and each.row > change]
    return figures | {
        "saved_before": fmean(saved[change - 500 : change]),
        "saved_3000_rows_later": fmean(saved[change + 2500 : change + 3000]),
        "rows_to_alarm": min(alarms, default=None),
    }


def steady(data: Path, folder: Path, name: str, order: int, as_table: bool = False) -> dict:
    file, column, budget = STEADY[name]
    stem = folder / f"{'table-' if as_table else ''}{name}-{order}"
    return run(shuffled(data, file, column, order), budget, stem, seed=order, as_table=as_table)


def with_edit(stream: Stream, budget: float, seed: int, **options) -> Replay:
    """Replay with a full stop added to the prompt halfway."""
    half = len(stream.rows) // 2
    with temporary_task(stream, budget) as task:
        answers = feed(task, stream.rows[:half], seed, **options)
        (task.folder / PROMPT).write_text((task.folder / PROMPT).read_text("utf-8") + ".", "utf-8")
        answers += feed(open_task(task.workspace), stream.rows[half:], seed + len(ORDERS), **options)
        return summarise(task, stream, answers)


def lines(data: Path, folder: Path, name: str) -> Iterator[str]:
    if name in DRIFTS:
        before, after = DRIFTS[name](data)
        runs = [run(pd.concat([before, after]), DRIFT_BUDGET, folder / name, len(before))]
    elif name == "edit":
        runs = [
            run(
                shuffled(data, "answers_gold", order=order),
                0.05,
                folder / f"edit-{order}",
                play=with_edit,
                seed=order,
            )
            for order in ORDERS
        ]
    else:
        runs = [
            steady(data, folder, name.removeprefix("table-"), order, "table-" in name) for order in ORDERS
        ]
    yield name
    for figures in runs:
        missed = figures.pop("missed")
        figures["most_missed"] = max(missed.values())
    for figure in runs[0]:
        values = [figures[figure] for figures in runs]
        mean = f" (mean {fmean(values):.4g})" if len(values) > 1 and None not in values else ""
        shown = ", ".join("none" if value is None else f"{value:.5g}" for value in values)
        yield f"  {figure}: {shown}{mean}"


def main(data: str, folder: str, *names: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or [*STEADY, *DRIFTS, "edit", *(f"table-{name}" for name in STEADY)]:
        print(*lines(Path(data), Path(folder).absolute(), name), sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
