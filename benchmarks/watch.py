"""How long do the pages of `sortgate watch` take on a million rows?

python -m benchmarks.watch

The traffic is simulated: 90 days, 150 classes, four versions and an alarm, through the log's own code.
"""

import random
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from fastapi.testclient import TestClient
from sortgate.certify.trial import TrialPlan, alpha, judge_trial
from sortgate.live.classes import classes_from
from sortgate.live.dispatch import audit_rate
from sortgate.live.home import Home, open_home
from sortgate.live.labelling import Labelling
from sortgate.live.log.database import Log
from sortgate.live.log.requests import Request
from sortgate.live.log.schema import Call
from sortgate.live.log.versions import State, Version

from sortgate.certify.walk import Sample
from sortgate.live import labels
from sortgate.live.labels import Queue
from sortgate.live.log import requests, totals, versions
from sortgate.live.spot_check import Sampler
from sortgate.live.start import task_files
from sortgate.project import workspace
from sortgate.runtime.certificate import Trial
from sortgate.web.watch import create_app

ROWS, DAYS, LABELS, USD_A_CALL = 1_000_000, 90, 1000, 0.004
LIFE = {0.03: 0.45, 0.12: 0.7, 0.5: None, 0.56: 0.74, 0.72: 0.88}
"""At each share of the days, what a new version accepts. None is an alarm."""


def make_home(folder: Path, names: Sequence[str]) -> Home:
    with workspace.written(folder, task_files("tickets", classes_from(list(names)), "none", None, 0.05)):
        return open_home(folder)


def simulate(home: Home, log: Log, rows: int, days: int) -> None:
    rng, share = random.Random(0), 0.0
    answers = [Labelling(choice.label).dump() for choice in home.classes.choices]
    turns = {round(when * days): accepts for when, accepts in LIFE.items()}
    for day in range(days):
        if day in turns:
            _turn(home, log, share := turns[day] or 0.0)
        with log.read() as connection:
            service = versions.read_service(connection, home.question)
        moment, rate = time.time() - (days - 1 - day) * totals.DAY_SECONDS, audit_rate(service, home.settings)
        batch, accepting = [], share + rng.gauss(0, 0.012) * bool(share)
        for _ in range((day + 1) * rows // days - day * rows // days):
            row = Request(time=moment, question=home.question, audit_rate=rate, audited=rng.random() < rate)
            answer, row.reasons = answers[int(len(answers) * rng.random() ** 2)], "no_gate"
            if service.gate:
                row.version, row.accepted = service.gate.number, rng.random() < accepting
                doubt = rng.choice(["low_confidence"] * 8 + ["thin_margin"] * 2 + ["out_of_distribution"])
                row.confidence, row.reasons = rng.random(), "" if row.accepted else doubt
                row.guess = rng.choice(answers) if rng.random() < (0.03 if row.accepted else 0.4) else answer
            if row.audited or not row.accepted:
                row.call, row.answer, row.digest = Call.ANSWERED, answer, rng.randbytes(16).hex()
                row.title, row.text = "", rng.randbytes(150).hex(" ", 3)
            batch.append(row)
        requests.admit(log, batch, service)
        with log.write() as connection:
            calls = sum(bool(row.call) for row in batch)
            totals.add(connection, totals.day_of(moment), None, {"calls": calls, "usd": calls * USD_A_CALL})


def _turn(home: Home, log: Log, share: float) -> None:
    with log.write() as connection:
        service = versions.read_service(connection, home.question)
        if not share:
            versions.move(connection, service.gate, State.ALARM, "Simulated.")
            return
        plan = TrialPlan(Trial(service.trials + 1, alpha(service.trials + 1), "none"), 0.05, 1000, [0.5])
        certificate = judge_trial(plan, Sample(1.0 * (np.arange(1000) < 1000 * share), np.zeros(1000, bool)))
        fields = {"plan": asdict(plan), "certificate": asdict(certificate), "trained_rows": 500}
        fields |= {"question": home.question, "last_request": versions.last_request(connection)}
        version = Version(number=service.next_number, state=State.ON_TRIAL, model="", **fields)
        versions.create(connection, version, "Simulated.")
        versions.put_in_service(connection, service, version, "Simulated.")


def label(home: Home, log: Log, count: int) -> None:
    """As the teacher did, but for one in twelve."""
    rng = random.Random(0)
    with log.write() as connection:
        for request in Sampler(home.question).pool(connection, ()).upcoming(())[:count]:
            answer = requests.read_request(connection, request).labelling
            other = Labelling(rng.choice(home.classes.choices).label)
            labels.add(connection, Queue.CHECK, request, other if rng.random() < 1 / 12 else answer)


def main() -> None:
    with TemporaryDirectory() as folder:
        home = make_home(Path(folder), [f"class {number}" for number in range(150)])
        with closing(home.open_log()) as log:
            simulate(home, log, ROWS, DAYS)
            label(home, log, LABELS)
        with closing(home.open_log()) as log:
            start = time.perf_counter()
            client = TestClient(create_app(home, log, "token"), "http://127.0.0.1")
            print(f"{ROWS:,} rows, {LABELS:,} labels. The start: {time.perf_counter() - start:.2f} s")
            for name, page in (("overview", ""), ("spot check", "check"), ("fix", "fix")):
                seconds = []
                for _ in range(6):
                    start = time.perf_counter()
                    client.get(f"/token/{page}").raise_for_status()
                    seconds.append(time.perf_counter() - start)
                print(f"{name}: {seconds[0]:.2f} s at first, then a median of {np.median(seconds[1:]):.2f} s")


if __name__ == "__main__":
    main()
