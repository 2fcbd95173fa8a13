"""Does the account's claim hold through the real router, and what does it cost on calm traffic?

python -m benchmarks.account [lives] [calm]

A life starts from a log of answers that the teacher gave, on which the model was right. Then the model turns
bad. The claim fails if, at any moment, the gate's wrong answers exceed the budget's share of the answers so
far, those from the cache not counted. Only the model and the teacher are simulated.
"""

import math
import random
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.certificate import POPULATIONS, Population
from sortgate.certify.account import Account, charges
from sortgate.certify.monitor import Monitor
from sortgate.certify.steering import Checked, Policy, Score, plan
from sortgate.live import lifecycle, planning
from sortgate.live.accounting import WARY_RATE, Input, settle
from sortgate.live.answer import Answer
from sortgate.live.lifecycle import Version
from sortgate.live.requests import Reply
from sortgate.live.router import Router
from sortgate.live.start import task_files
from sortgate.live.tables import Call
from sortgate.live.task import LiveTask, open_task
from sortgate.runtime.bundle import MANIFEST
from sortgate.runtime.decision import Assessment, Guess
from sortgate.schema.file import classes_from
from sortgate.text import Document

BUDGET, AUDIT_RATE = 0.05, 0.15
"""The lowest rate is just above what the account's first level needs, where its bound is tightest."""
EARLIER, SCORED, STEP = 800, 60, 50
"""The answers before a life, those of them that the model saw, and the texts that a client sends at once."""
_GUESS = Guess("right")


@dataclass(frozen=True)
class Scenario:
    requests: int = 100
    wrong_above: float = 0
    """The model's guess is wrong for the requests that rank above this share, by its confidence."""
    copies: int = 1
    """How many times in a row each text comes."""
    rerun: int = 0
    """So many of the earlier texts come first."""
    replicas: int = 1
    late: int = 0
    """The teacher's answer comes so many steps later, if the guess was wrong."""
    cap: float = math.inf
    """After so many calls, the teacher gives no more answers."""


SCENARIOS = {
    "every guess wrong": Scenario(),
    "the surest fifth wrong": Scenario(350, wrong_above=0.8),
    "runs of five repeats": Scenario(150, copies=5),
    "a rerun": Scenario(200, rerun=100),
    "two replicas": Scenario(replicas=2),
    "late audits": Scenario(150, late=1),
    "a cap": Scenario(150, cap=100),
}


class Model:
    """It always guesses "right". A text is the teacher's answer, and the rank of the model's confidence."""

    def score(self, documents: Sequence[Document], _: None) -> list[float]:
        return [float(document.text.split()[1]) for document in documents]

    def assess(self, ranks: Sequence[float], _: None) -> list[Assessment]:
        return [Assessment(confidence=0.98 + 0.02 * rank, guess=_GUESS) for rank in ranks]


class SimulatedRouter(Router):
    def bundle_of(self, version: Version) -> Any:
        return SimpleNamespace(model=Model(), calibration=None)


class Life:
    """Clients that call the teacher themselves, and count what they were given."""

    def __init__(self, tasks: Sequence[LiveTask], scenario: Scenario, answers: int = 0) -> None:
        self.tasks, self.scenario = tasks, scenario
        self.answers, self.wrong, self.calls, self.failed = answers, 0, 0, False
        self._due: list[tuple[int, int, str]] = []

    def route(self, texts: Sequence[str], seed: int) -> None:
        scenario = self.scenario
        at_once = scenario.replicas == 1 and not scenario.late
        with ExitStack() as stack:
            routers = [stack.enter_context(SimulatedRouter(task)) for task in self.tasks[: scenario.replicas]]
            for number, router in enumerate(routers):
                router.coin.seed(f"coin {seed} {number}")
            for step, start in enumerate(range(0, len(texts), STEP)):
                for number, router in enumerate(routers):
                    share = texts[start + number : start + STEP : len(routers)]
                    inputs = [Input(Document(text, id=text.split()[0])) for text in share]
                    for answers in router.begin(inputs, hands_back=at_once):
                        self._receive(answers, step)
                        if at_once:
                            self._call_teacher(step)
                self._call_teacher(step)

    def _receive(self, answers: Sequence[Answer], step: int) -> None:
        """An answer's id is what the teacher would say."""
        for answer in answers:
            if answer.source == "gate":
                self.answers += 1
                self.wrong += answer.label != answer.id
                self.failed |= self.wrong > BUDGET * self.answers
            elif answer.ask_teacher:
                delay = self.scenario.late if answer.id == "wrong" else 0
                self._due.append((step + delay, answer.request_id, answer.id))

    def _call_teacher(self, step: int) -> None:
        replies = []
        for _, request, label in (call for call in self._due if call[0] <= step):
            self.calls += 1
            if self.calls > self.scenario.cap:
                replies.append((request, Reply(call=Call.CAPPED)))
            else:
                values = {"label": label, "sublabel": None}
                replies.append((request, Reply(call=Call.ANSWERED, values=values)))
        self._due = [call for call in self._due if call[0] > step]
        if replies:
            self.answers += sum(bool(row.budget and row.answer) for row in settle(self.tasks[0], replies))


class Lives:
    """One workspace, whose log is put back to the same start for each life."""

    def __init__(self, folder: Path) -> None:
        for name, text in task_files("t", classes_from(["right", "wrong"]), "none", None, BUDGET).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
        (folder / MANIFEST).write_text('{"files": {}}')
        task = open_task(folder)
        self._tasks = [_with(task, audit_rate=AUDIT_RATE) for _ in range(2)]
        rng = random.Random("earlier")
        self._earlier = [f"right {rng.random()}" for _ in range(EARLIER)]
        shadow = Life([task := _with(task, shadow=True)], Scenario())
        shadow.route(self._earlier[:-SCORED], seed=0)
        version = Version(fingerprint=task.fingerprint, model="simulated")
        lifecycle.add_learnt(task, version, folder, lifecycle.Deployment(), "Simulated.")
        shadow.route(self._earlier[-SCORED:], seed=0)
        self._log, self._start = task.folder / "log.sqlite", (task.folder / "log.sqlite").read_bytes()

    def live(self, scenario: Scenario, seed: int) -> Life:
        self._log.write_bytes(self._start)
        rng, texts = random.Random(seed), self._earlier[: scenario.rerun]
        while len(texts) < scenario.requests:
            rank = rng.random()
            texts += [f"{'wrong' if rank > scenario.wrong_above else 'right'} {rank}"] * scenario.copies
        (life := Life(self._tasks, scenario, EARLIER)).route(texts, seed)
        return life


def _with(task: LiveTask, **settings: Any) -> LiveTask:
    return replace(task, settings=task.settings.model_copy(update=settings))


@contextmanager
def reckless() -> Iterator[None]:
    """Steering asks for the lowest rate whatever it has seen, and the monitor sees nothing."""
    policy = Policy(np.zeros_like, np.array([AUDIT_RATE]), np.zeros(1))
    with patch.object(planning.Steering, "policy", lambda *_: policy), patch.object(Monitor, "observe"):
        yield


@contextmanager
def wrong_charge() -> Iterator[None]:
    """As `reckless`, and a disagreement is charged as one answer, whatever its audit rate."""

    def unweighted(rate: float) -> tuple[float, ...]:
        return tuple(1 if math.isfinite(charge) else charge for charge in charges(rate))

    with reckless(), patch("sortgate.certify.account.charges", unweighted):
        yield


@dataclass(frozen=True)
class Calm:
    saved: float
    """The share of requests that the gate answered."""
    differed: float
    """The share of the gate's answers."""
    oracle: float
    """The share that the loosest threshold within the budget accepts, with no audits."""
    alarms: int


def calm(population: Population, budget: float, requests: int, audit_rate: float = 0.01) -> Calm:
    """Steer steady traffic as a router does, but with no log. The model is twice too sure of itself."""
    rng, account, monitor = np.random.default_rng(0), Account(budget), Monitor(budget=budget)
    recent = deque[Score](maxlen=planning.RECENT_REQUESTS)
    checked = deque[Checked](maxlen=planning.CHECKED_REQUESTS)
    served = wrong = alarms = 0
    while (left := requests - account.answers) > 0:
        least = WARY_RATE if monitor.wants_audits else audit_rate
        policy = plan(account, [*recent], [*checked], least, lambda _: 1)
        sample = population.draw(min(planning.requests_per_plan(account.answers), left), rng)
        doubts = (population.floor + population.slope * (1 - sample.scores) ** 4) / 2
        scores = [Score(1 - doubt) for doubt in doubts.tolist()]
        rates = policy.rates(scores) if policy else [1.0] * len(scores)
        lowest, draws = float(policy.choices[0]) if policy else 1, rng.random(len(scores)).tolist()
        recent.extend(scores)
        for score, rate, differs, draw in zip(scores, rates, sample.wrong.tolist(), draws, strict=True):
            accepted = rate < 1 and account.allows(rate)
            if accepted:
                account.record(rate, audited=draw < rate)
            if accepted and draw >= rate:
                served, wrong = served + 1, wrong + differs
                continue
            account.answers += 1
            checked.append(Checked(score, differs))
            if accepted and not differs:
                account.refund(rate)
            if accepted and draw < (1 - rate) / (1 - lowest) * lowest:
                monitor.observe(account.answers, differs)
            if monitor.alarmed:
                alarms, monitor = alarms + 1, Monitor(budget=budget)
    thresholds = np.linspace(0, 1, 10_001)
    oracle = 1 - min((t for t in thresholds if population.risk(t) <= budget), default=1)
    return Calm(served / requests, wrong / max(served, 1), float(oracle), alarms)


def show_lives(lives: int) -> None:
    print(f"Of {lives:,} lives (a tenth as many with the wrong charge): failed, mean wrong answers served\n")
    print("| traffic | the router's steering | reckless | reckless, with a wrong charge |")
    modes = (ExitStack, lives), (reckless, lives), (wrong_charge, lives // 10)
    with TemporaryDirectory() as folder:
        world = Lives(Path(folder))
        for name, scenario in SCENARIOS.items():
            cells = []
            for mode, count in modes:
                with mode():
                    ended = [world.live(scenario, seed) for seed in range(count)]
                failed, wrong = np.mean([(life.failed, life.wrong) for life in ended], axis=0)
                cells.append(f"{failed:.1%}, {wrong:.0f}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def show_calm() -> None:
    print("On a million calm requests\n")
    print("| model | budget | oracle | the gate | its own disagreement | alarms |")
    for name, budget in (("90% accurate", 0.05), ("90% accurate", 0.02), ("96% accurate", 0.02)):
        found = calm(POPULATIONS[name], budget, 1_000_000)
        figures = f"{found.oracle:.1%} | {found.saved:.1%} | {found.differed:.2%} | {found.alarms}"
        print(f"| {name} | {budget:.0%} | {figures} |", flush=True)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["lives", "calm"]
    if "lives" in parts:
        show_lives(1000)
    if "calm" in parts:
        show_calm()
