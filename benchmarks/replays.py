"""Replay recorded answers: steady streams in three orders, and three drifts.

python -m benchmarks.replays DATA FOLDER [NAME...]

DATA holds the Parquet files that are named here. Each replay's table, page and figures are kept in FOLDER,
and one that is finished is not run again.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import pandas as pd
from sortgate.live.replay.run import Replay, replay
from sortgate.live.replay.stream import read_stream

from sortgate.inputs import Columns
from sortgate.live.replay import page
from sortgate.runtime.files import read_json, write_json

ORDERS = (0, 1, 2)
STEADY = {  # The file, its column of answers, and the budget.
    "gold-5": ("answers_gold", "label", 0.05),
    "gold-2": ("answers_gold", "label", 0.02),
    "qwen3": ("answers_qwen3", "qwen3", 0.1),
    "gpt4": ("answers_gpt", "gpt4", 0.1),
}
DRIFT_BUDGET = 0.1


def shuffled(data: Path, file: str, column: str = "label", order: int = 0) -> pd.DataFrame:
    table = pd.read_parquet(data / f"{file}.parquet").sample(frac=1, random_state=order)
    return table.assign(answer=table[column])


def new_intents(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fifteen intents are missing from the first half."""
    table = shuffled(data, "answers_gold")
    late = table.label.drop_duplicates().sample(15, random_state=0)
    before = table[~table.label.isin(late)].head(len(table) // 2)
    return before, table.drop(before.index).sample(frac=1, random_state=0)


def new_teacher(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The file is too short for both halves, so the rows that GPT-3.5 answers come six times each."""
    table = shuffled(data, "answers_gpt", "gpt4")
    after = table.dropna(subset="gpt35").tail(1600)
    repeated = pd.concat([after.assign(answer=after.gpt35)] * 6).sample(frac=1, random_state=0)
    return table.drop(after.index), repeated


def new_dialect(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    return shuffled(data, "arabic_train"), shuffled(data, "arabic_moroccan")


DRIFTS: dict[str, Callable] = {"intents": new_intents, "teacher": new_teacher, "dialect": new_dialect}


def run(table: pd.DataFrame, budget: float, stem: Path, more: Callable[[Replay], dict] | None = None) -> dict:
    if not (record := stem.with_suffix(".json")).exists():
        table[["text", "answer", "label"]].to_parquet(path := stem.with_suffix(".parquet"), index=False)
        start, tell = time.perf_counter(), partial(print, stem.name, file=sys.stderr, flush=True)
        result = replay(read_stream(path, Columns(), "answer", "label", tell), budget, tell=tell)
        figures = result.figures() | {"minutes": (time.perf_counter() - start) / 60}
        stem.with_suffix(".html").write_text(page.render(result, path.name), "utf-8")
        write_json(record, figures | (more(result) if more else {}))
    return read_json(record)


def steady(data: Path, folder: Path, name: str, order: int) -> dict:
    file, column, budget = STEADY[name]
    return run(shuffled(data, file, column, order), budget, folder / f"{name}-{order}")


def after_change(change: int, result: Replay) -> dict:
    """Up to the alarm; or, with none, up to the next version."""

    def first(state: str, since: int) -> int | None:
        return next((c.row for c in result.history if c.state == state and c.row > since), None)

    alarm = first("alarm", change)
    recovery = first("serving", alarm or change)
    exposed = result.steps[change : alarm or recovery]
    answered = [step.differed for step in exposed if step.differed is not None]
    return {
        "accepted_before": fmean(step.accepted for step in result.steps[change - 200 : change]),
        "accepted_after": fmean(step.accepted for step in exposed),
        "disagreement_after": fmean(answered) if answered else None,
        "audits": sum(step.called and step.accepted for step in exposed),
        "rows_to_alarm": alarm and alarm - change,
        "rows_to_new_version": recovery and recovery - change,
    }


def lines(data: Path, folder: Path, name: str) -> Iterator[str]:
    if name in DRIFTS:
        before, after = DRIFTS[name](data)
        runs = [
            run(pd.concat([before, after]), DRIFT_BUDGET, folder / name, partial(after_change, len(before)))
        ]
    else:
        runs = [steady(data, folder, name, order) for order in ORDERS]
    yield name
    for figure in runs[0]:
        values = ("none" if r[figure] is None else f"{r[figure]:.5g}" for r in runs)
        yield f"  {figure}: {', '.join(values)}"


def main(data: str, folder: str, *names: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or [*STEADY, *DRIFTS]:
        print(*lines(Path(data), Path(folder).absolute(), name), sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
