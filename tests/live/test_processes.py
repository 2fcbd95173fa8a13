"""Real `sortgate route` processes: killed, and side by side."""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from bundles import make_rows, write_table
from lives import logged, make_task, put_in_service, truth
from sortgate.live.status import read_status

CONCURRENCY = 4
TEACHER = """
import json, os
from lives import truth

CALLS = os.open("calls.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def teach(text):
    os.write(CALLS, f"{json.dumps(text)}\\n".encode())
    return truth(text)
"""


def workspace(folder, teacher=(), **settings):
    teacher = {"concurrency": CONCURRENCY} | dict(teacher)
    task = make_task(folder, model="python:counted:teach", teacher=teacher, **settings)
    (folder / "counted.py").write_text(TEACHER)
    (folder / "calls.jsonl").touch()
    return task


def start(folder, name):
    command = [sys.executable, "-m", "sortgate", "route", name, "-o", f"{name}.out.jsonl"]
    path = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_kills_lose_no_answer_and_repeat_only_calls_in_flight(tmp_path, bundle, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    task, rows = workspace(tmp_path, audit_rate=0.3), make_rows(3000, 4)
    put_in_service(task, bundle, [row.text for row in make_rows(120, 5)])
    write_table(tmp_path / "in.csv", rows, id="id", text="text")
    calls, rng, kept, in_flight = tmp_path / "calls.jsonl", random.Random(0), {}, Counter()

    for _ in range(6):
        before, process = calls.stat().st_size, start(tmp_path, "in.csv")
        enough = before + rng.randrange(1, 15_000)
        while calls.stat().st_size < enough:
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
        process.wait()
        answered = {row.text: (row.id, row.answer) for row in logged(task) if row.answer}
        assert kept.items() <= answered.items()
        lost = {json.loads(line) for line in calls.read_bytes()[before:].splitlines()} - answered.keys()
        assert len(lost) <= CONCURRENCY
        kept, in_flight = answered, in_flight + Counter(lost)
    assert start(tmp_path, "in.csv").wait() == 0

    answers, paid = lines(tmp_path / "in.csv.out.jsonl"), Counter(lines(calls))
    assert [(a["id"], a["label"]) for a in answers] == [(r.id, truth(r.text).split()[0]) for r in rows]
    assert paid - Counter(set(paid)) == in_flight
    assert len(logged(task)) == read_status(task).requests == 120 + len(rows)
    assert Counter(a["source"] for a in answers) == {"teacher": len(paid), "gate": len(rows) - len(paid)}


def test_four_processes_lose_no_row_and_keep_the_cap(tmp_path, database):
    task = workspace(tmp_path, {"prices": {"per_call": 0.01}, "daily_usd": 3}, log=database)
    names = [write_table(tmp_path / f"{n}.csv", make_rows(200, n), text="text").name for n in range(4, 8)]
    processes = [start(tmp_path, name) for name in names]

    assert 1 in [process.wait() for process in processes]
    answers = [answer for name in names for answer in lines(tmp_path / f"{name}.out.jsonl")]
    assert sorted(a["request_id"] for a in answers) == [row.id for row in logged(task)] == [*range(1, 801)]
    assert Counter(a["reasons"][-1] for a in answers) == {"no_gate": 300, "daily_cap": 500}
    assert len(lines(tmp_path / "calls.jsonl")) == read_status(task).spending.calls == 300
