"""How long do the pages of `sortgate watch` take on a million rows?

python -m benchmarks.watch

The traffic is simulated: 90 days, 150 classes, four versions and an alarm, through the log's own code.
"""

import json
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from fastapi.testclient import TestClient

from sortgate.live import labels, lifecycle, requests, totals
from sortgate.live.labels import Queue
from sortgate.live.lifecycle import Deployment, Version
from sortgate.live.requests import Request
from sortgate.live.spot_check import Sampler
from sortgate.live.start import task_files
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask, open_task
from sortgate.project import workspace
from sortgate.runtime.bundle import MANIFEST
from sortgate.schema.file import classes_from
from sortgate.web.tasks import WatchedTasks
from sortgate.web.watch import create_app

ROWS, DAYS, LABELS, USD_A_CALL, KNOWN_SHARE = 1_000_000, 90, 1000, 0.004, 0.08
LIFE = {0.03: 0.45, 0.12: 0.7, 0.5: None, 0.56: 0.74, 0.72: 0.88}
"""At each share of the days, what a new version accepts. None is an alarm, after a day of drift."""


def make_task(folder: Path, name: str, classes: Sequence[str]) -> LiveTask:
    with workspace.written(folder, task_files(name, classes_from(list(classes)), "gpt-4.1-mini", None, 0.05)):
        return open_task(folder, name)


def simulate(task: LiveTask, rows: int, days: int, life: Mapping[float, float | None] = LIFE) -> None:
    rng, share, now = random.Random(0), 0.0, time.time()
    changes = {round(when * days): accepts for when, accepts in life.items()}
    answers = [json.dumps(task.schema.read(choice)) for choice in task.schema.entries]
    for day in range(days):
        with patch("time.time", return_value=now - (days - 1 - day) * totals.DAY_SECONDS):
            if day in changes:
                _change(task, changes[day], rows // days)
                share = changes[day] or 0
            accepting, drifts = share + rng.gauss(0, 0.012), changes.get(day + 1, 1) is None
            with lifecycle.changing(task) as (connection, deployment):
                count = (day + 1) * rows // days - day * rows // days
                batch = [_request(task, deployment, rng, answers, accepting, drifts) for _ in range(count)]
                requests.insert(connection, task.schema, batch)
                calls = sum(row.audited for row in batch)
                totals.add(connection, totals.today(), None, {"calls": calls, "usd": calls * USD_A_CALL})


def _request(
    task: LiveTask, deployment: Deployment, rng: random.Random, answers: list[str], share: float, drifts: bool
) -> Request:
    deployment.last_request += 1
    row = Request(
        id=deployment.last_request, time=time.time() - 3600 * rng.random(), fingerprint=task.fingerprint
    )
    answer, account = answers[int(len(answers) * rng.random() ** 2)], deployment.account(0.05)
    row.version = deployment.serving.number if deployment.serving else None
    if rng.random() < KNOWN_SHARE:
        row.call, row.answer = Call.CACHED, answer
        return row
    row.budget, row.reasons = account.budget, deployment.no_gate_reason
    if row.version:
        row.accepted, row.confidence, deployment.accepted_share = rng.random() < share, rng.random(), share
        row.guess = rng.choice(answers) if rng.random() < (0.03 if row.accepted else 0.4) else answer
        row.reasons = rng.choice(["low_confidence"] * 8 + ["rare_class"] * 2 + ["out_of_distribution"])
    if drifts and answer in answers[:2]:
        answer = answers[-1]
    if row.accepted:
        row.reasons, row.audit_rate = "", rng.choice([0.03, 0.03, 0.05, 0.14])
        row.weight = (1 - row.audit_rate) / row.audit_rate
    row.audited = rng.random() < row.audit_rate
    if row.accepted:
        account.record(row.audit_rate, row.audited)
    if row.accepted and row.audited and row.guess == answer:
        account.refund(row.audit_rate)
    if row.audited:
        account.answers += 1
        row.call, row.answer, row.digest = Call.ANSWERED, answer, rng.randbytes(16).hex()
        row.title, row.text = "", rng.randbytes(150).hex(" ", 3)
    return row


def _change(task: LiveTask, share: float | None, rows_a_day: int) -> None:
    with lifecycle.changing(task) as (connection, deployment):
        if share is None:
            monitor = deployment.monitor_name(task)
            deployment.monitors[monitor].calm_at = deployment.last_request - rows_a_day
            lifecycle.raise_alarm(connection, deployment, monitor)
            return
    trained = {"last_request": deployment.last_request, "trained_rows": deployment.last_request}
    version = Version(fingerprint=task.fingerprint, model="", **trained)
    with TemporaryDirectory() as bundle:
        Path(bundle, MANIFEST).write_text('{"files": {}}')  # The pages never open a model.
        lifecycle.add_learnt(task, version, Path(bundle), deployment, "Simulated.")


def label(task: LiveTask, count: int) -> None:
    """Label the spot check's first rows as the teacher did, but for one in twelve."""
    rng = random.Random(0)
    with task.log.write() as connection:
        for request in Sampler(task.fingerprint).pool(connection, ()).upcoming(())[:count]:
            answer = requests.read_request(connection, request).answered
            other = task.schema.read(rng.choice(task.schema.entries))
            labels.add(connection, Queue.CHECK, request, other if rng.random() < 1 / 12 else answer)


def main() -> None:
    with TemporaryDirectory() as folder:
        with make_task(Path(folder), "tickets", [f"class {number}" for number in range(150)]) as task:
            simulate(task, ROWS, DAYS)
            label(task, LABELS)
        with closing(WatchedTasks(Path(folder))) as tasks:
            client = TestClient(create_app(tasks, "token"), "http://127.0.0.1")
            print(f"{ROWS:,} rows, {LABELS:,} labels.")
            for name, page in (("overview", ""), ("spot check", "check"), ("fix", "fix")):
                seconds = []
                for _ in range(6):
                    start = time.perf_counter()
                    client.get(f"/token/{page}").raise_for_status()
                    seconds.append(time.perf_counter() - start)
                print(f"{name}: {seconds[0]:.2f} s at first, then a median of {median(seconds[1:]):.2f} s")


if __name__ == "__main__":
    main()
