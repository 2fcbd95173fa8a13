"""Do the spot check's intervals cover the true errors? Seeded draws on the log of one replay.

python -m benchmarks.spot_check TABLE ANSWER_COLUMN LABEL_COLUMN FOLDER

The replay is kept in FOLDER, and is not run again. The table's labels stand in for a person's. Each draw has
its own order. In the second series it also tosses every audit's coin again, at the logged rate, so that no
two draws need share their audits.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from sortgate.inputs import Columns
from sortgate.live.labels import GivenLabel
from sortgate.live.replay import Stream, feed, read_stream
from sortgate.live.requests import Reply, Request, find
from sortgate.live.settings import NO_TEACHER
from sortgate.live.spot_check import Pool, Sampler, measure
from sortgate.live.start import task_files
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask, open_task
from sortgate.project import workspace
from sortgate.runtime.encoder import Embeddings
from sortgate.schema import Schema, Values

RISK_BUDGET, DRAWS, LOOK_EVERY = 0.1, 200, 10
NAMES = ("gate", "teacher", "whole")


def replayed(stream: Stream, folder: Path) -> LiveTask:
    if not folder.exists():
        folder.mkdir(parents=True)
        with workspace.written(folder, task_files("replay", stream.schema, NO_TEACHER, None, RISK_BUDGET)):
            task = open_task(folder)
        feed(task, stream.rows, 0, print, Embeddings())
    return open_task(folder)


def true_errors(schema: Schema, logged: Sequence[Request], known: dict[int, GivenLabel]) -> dict[str, float]:
    def wrong(answer: Values | None, row: Request) -> bool:
        return not schema.agree(answer, known[row.id].answer)

    return {
        "gate": fmean(wrong(row.guessed, row) for row in logged if row.source == "gate"),
        "teacher": fmean(wrong(known[row.id].row.answered, row) for row in logged),
        "whole": fmean(wrong(row.guessed if row.source == "gate" else row.answered, row) for row in logged),
    }


def report(
    title: str, schema: Schema, pools: list[Pool], known: dict[int, GivenLabel], truth: dict[str, float]
) -> None:
    last, always, finals = [], [], []
    for pool in pools:
        order = pool.upcoming(())
        sizes = [*range(LOOK_EVERY, len(order), LOOK_EVERY), len(order)]
        looks = [
            measure(schema, pool, {request: known[request] for request in order[:size]}) for size in sizes
        ]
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
    with replayed(stream, Path(folder)) as task, task.log.read() as connection:
        logged, pool = list(find(connection)), Sampler(task.fingerprint).pool(connection, ())
    known = {}
    for row, past in zip(logged, stream.rows, strict=True):
        answer, label = (
            Reply.parsed(each, task.schema, past.document.text) for each in (past.answer, past.truth)
        )
        asked = replace(row, call=Call.ANSWERED, answer=json.dumps(answer.values))
        known[row.id] = GivenLabel(row.id, label.values or past.truth, asked)
    truth = true_errors(task.schema, logged, known)
    ids, rates = np.array([row.id for row in logged]), np.array([row.audit_rate for row in logged])
    print(f"{len(logged):,} requests, {len(pool.ids):,} audits, at rates of {sorted(pool.first_at_rate)}")

    orders = [replace(pool, seed=seed) for seed in range(DRAWS)]
    report("The log's audits", task.schema, orders, known, truth)
    heads = [np.random.default_rng(seed).random(len(ids)) < rates for seed in range(DRAWS)]
    tossed = [replace(each, ids=ids[h], rates=rates[h]) for each, h in zip(orders, heads, strict=True)]
    report("Coins tossed again", task.schema, tossed, known, truth)


if __name__ == "__main__":
    main(*sys.argv[1:])
