"""Do two replicas on PostgreSQL keep their promises through kills, pauses, outages and a crashed database?

python -m benchmarks.soak [--requests 50000]

Clients send generated texts to two `sortgate serve` processes. The gate is the tests' tiny bundle, and the
teacher is a mock on loopback that differs from it on 2% of texts. Meanwhile the faults come in turn.
It exits 1 if an answer that a client got is not in the log, if a client waited past the deadline, or if the
account does not match the log.
"""

import argparse
import json
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psycopg

from benchmarks.postgresql import Server
from benchmarks.processes import ROOT
from sortgate.certify.account import FIRST_DEBTS, charges
from sortgate.live.status import read_status
from sortgate.live.task import LiveTask

sys.path.append(str(ROOT / "tests"))

from bundles import build_bundle, make_rows
from lives import add_version, deployment, logged, make_task, truth
from teachers import completion, failure, fake_server

CLIENTS, MOST_TEXTS, BUDGET = 4, 19, 0.05
DEADLINE_SECONDS, FAULT_SECONDS = 10, 15
REPLY_SECONDS = 2
"""What a request may take beyond the teacher's deadline, to log the failure and send it."""
TEACHER = {"timeout_seconds": 60, "deadline_seconds": DEADLINE_SECONDS}


def teach(text: str) -> str:
    if zlib.crc32(text.encode()) % 50:
        return truth(text)
    return "invoice" if truth(text) == "letter" else "letter"


class Replica:
    def __init__(self, workspace: Path) -> None:
        self._workspace, self.pauses, self.is_up = workspace, 0, False
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "sortgate", "serve", "--port", "0"]
        self.process = subprocess.Popen(command, cwd=self._workspace, stderr=subprocess.PIPE, text=True)
        assert self.process.stderr
        if not (line := self.process.stderr.readline()).startswith("Serving on"):
            sys.exit(line + self.process.stderr.read())
        threading.Thread(target=sys.stderr.writelines, args=[self.process.stderr], daemon=True).start()
        self.port, self.is_up = int(line.rpartition(":")[2]), True

    def close(self) -> None:
        self.is_up = False
        self.process.kill()
        self.process.wait()


@dataclass
class Traffic:
    texts: list[str]
    replicas: list[Replica]
    answers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Of each POST, by the fault at its start or end, unless its own replica was paused meanwhile."""
    fault: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def send_all(self, seed: int) -> None:
        """Send texts until none is left. A POST that fails is sent again, as a load balancer would."""
        rng, own, other = random.Random(seed), self.replicas[seed % 2], self.replicas[1 - seed % 2]
        while True:
            with self.lock:
                batch = [self.texts.pop() for _ in range(min(rng.randint(1, MOST_TEXTS), len(self.texts)))]
            if not batch:
                return
            while not self._post(own if own.is_up else other, batch):
                time.sleep(0.2)

    def _post(self, replica: Replica, texts: list[str]) -> bool:
        pauses, fault, start, answers = replica.pauses, self.fault, time.monotonic(), []
        with closing(HTTPConnection("127.0.0.1", replica.port, timeout=120)) as connection:
            try:
                body = json.dumps({"texts": texts})
                connection.request("POST", "/route", body, {"content-type": "application/json"})
                outcome = str((response := connection.getresponse()).status)
                answers = json.load(response)["answers"] if response.status == 200 else []
            except (OSError, HTTPException):
                outcome = "cut off"
        with self.lock:
            self.outcomes[outcome] += 1
            self.answers += zip(texts, answers, strict=False)
            if replica.pauses == pauses:
                self.seconds[fault or self.fault or "no fault"].append(time.monotonic() - start)
        return bool(answers)


class Faults:
    def __init__(self, replicas: list[Replica], database: Server, teacher: Any) -> None:
        self._replicas, self._database, self._teacher = replicas, database, teacher
        self._rng, self.done = random.Random(0), Counter[str]()
        self._teacher.reply = lambda text: completion({"label": teach(text)})

    def kill(self) -> None:
        (replica := self._rng.choice(self._replicas)).close()
        replica.start()
        self.done["kills"] += 1

    def pause(self) -> None:
        """Stop a replica at a moment when it holds the writers' lock, if one is found."""
        replica = self._rng.choice(self._replicas)
        holder = """SELECT state FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'
            AND granted AND wait_event_type = 'Client' AND now() - state_change > '0.15s'"""
        with psycopg.connect(self._database.url, autocommit=True) as connection:
            for tries_left in reversed(range(30)):
                replica.process.send_signal(signal.SIGSTOP)
                time.sleep(0.2)
                if (holds := connection.execute(holder).fetchone()) or not tries_left:
                    break
                replica.process.send_signal(signal.SIGCONT)
                time.sleep(self._rng.uniform(0.02, 0.1))
        replica.pauses, replica.is_up = replica.pauses + 1, False
        time.sleep(FAULT_SECONDS)
        replica.process.send_signal(signal.SIGCONT)
        replica.is_up = True
        self.done["pauses holding the lock" if holds else "other pauses"] += 1

    def refuse(self) -> None:
        with self._outage(lambda _: failure(503)):
            self.done["outages of 503s"] += 1

    def hang(self) -> None:
        with self._outage(lambda _: time.sleep(60) or failure(503)):
            self.done["outages of silence"] += 1

    def crash(self) -> None:
        self._database.crash()
        time.sleep(1)
        self._database.start()
        self.done["crashes of the database"] += 1

    @contextmanager
    def _outage(self, reply: Callable[[str], Any]) -> Iterator[None]:
        usual, self._teacher.reply = self._teacher.reply, reply
        yield
        time.sleep(FAULT_SECONDS)
        self._teacher.reply = usual


def verdicts(task: LiveTask, traffic: Traffic) -> Iterator[tuple[bool, str]]:
    rows, status = {row.id: row for row in logged(task)}, read_status(task)
    given = [(text, answer) for text, answer in traffic.answers if answer["source"] != "none"]

    def label(values: Any) -> str:
        return " / ".join(
            part for part in (values["label"], values.get("sublabel")) if part not in (None, "unknown")
        )

    def is_logged(answer: dict[str, Any]) -> bool:
        row = rows.get(answer["request_id"])
        return bool(
            row and row.source == answer["source"] and label(row.answered or row.guessed) == label(answer)
        )

    lost = sum(not is_logged(answer) for _, answer in given)
    repeated = len(traffic.answers) - len({answer["request_id"] for _, answer in traffic.answers})
    yield (
        not (lost or repeated),
        f"of {len(given):,} answers, {lost} are not in the log and {repeated} share an id",
    )
    by_source = Counter(row.source for row in rows.values())
    yield by_source == +Counter(status.answered), f"the totals {status.answered} match {len(rows):,} rows"

    for fault, seconds in traffic.seconds.items():
        waits = f"median {np.median(seconds):.2f} s, longest {max(seconds):.1f} s"
        yield max(seconds) <= DEADLINE_SECONDS + REPLY_SECONDS, f"{fault}, {len(seconds):,} POSTs: {waits}"
    yield set(traffic.outcomes) <= {"200", "503", "cut off"}, f"POSTs: {dict(traffic.outcomes)}"

    account = deployment(task).account(BUDGET)
    charged = [row for row in rows.values() if row.charged and row.disagrees(task.schema) is not False]
    debts = np.sum([FIRST_DEBTS, *(charges(row.audit_rate) for row in charged)], axis=0)
    is_exact = all(
        kept is None or math.isclose(kept, debt) for kept, debt in zip(account.debts, debts, strict=True)
    )
    yield (
        is_exact,
        f"the debt of {account.debt:,.1f} is that of the {len(charged):,} audits that differed or are owed",
    )
    earning = sum(bool(row.budget) and row.source != "none" for row in rows.values())
    yield (
        account.answers <= earning,
        f"the account credits {account.answers:,} of the log's {earning:,} answers",
    )
    by_gate = [(text, answer) for text, answer in given if answer["source"] == "gate"]
    wrong = sum(label(answer) != teach(text) for text, answer in by_gate)
    said = (
        f"{wrong:,} of the gate's {len(by_gate):,} answers differ, against a credit of {account.credit:,.0f}"
    )
    yield bool(by_gate) and wrong <= min(account.debt, account.credit), said


def main() -> None:
    options = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("--requests", type=int, default=50_000, help="texts to route")
    count, start = options.parse_args().requests, time.monotonic()
    with ExitStack() as stack:
        folder, database = Path(stack.enter_context(TemporaryDirectory())), stack.enter_context(Server())
        teacher = stack.enter_context(fake_server())
        os.environ |= {"OPENAI_BASE_URL": teacher.url, "OPENAI_API_KEY": "mock", "no_proxy": "127.0.0.1"}
        os.environ.pop("SORTGATE_TOKEN", None)
        task = make_task(folder, model="mock", log=database.url, teacher=TEACHER, risk_budget=BUDGET)
        add_version(stack.enter_context(task), build_bundle(folder / "bundle"))
        replicas = [stack.enter_context(closing(Replica(folder))) for _ in range(2)]
        traffic, faults = (
            Traffic([row.text for row in make_rows(count, 1)], replicas),
            Faults(replicas, database, teacher),
        )
        turns = [faults.kill, faults.pause, faults.refuse, faults.crash, faults.hang] * max(
            count // 10_000, 1
        )
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(traffic.send_all, seed) for seed in range(CLIENTS)]
            for number, fault in enumerate(turns, 1):
                while len(traffic.answers) < count * number / (len(turns) + 2) and not clients[0].done():
                    time.sleep(0.05)
                traffic.fault = fault.__name__
                fault()
                traffic.fault = ""
            for client in clients:
                client.result()
        for replica in replicas:
            replica.close()
        found = [*verdicts(task, traffic)]
    unanswered = sum(answer["source"] == "none" for _, answer in traffic.answers)
    print(f"{count:,} requests in {time.monotonic() - start:.0f} s, {unanswered:,} of them with no answer")
    print(f"faults: {dict(faults.done)}")
    for holds, finding in found:
        print(f"{'ok    ' if holds else 'FAILED'} {finding}")
    sys.exit(0 if all(holds for holds, _ in found) else 1)


if __name__ == "__main__":
    main()
