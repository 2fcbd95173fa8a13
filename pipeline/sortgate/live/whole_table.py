"""Label a whole table for a fraction of the calls.

A table's order is ours to choose, and no answer is final until the end. So each round asks the teacher about
the texts that the model is least sure of, and trains again, until the rest is likely to fit the budget. Then
`certify.table` certifies that rest. The guesses and the coins are logged before the first audit, so a run
that is killed or repeated finishes the same test.
"""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from sqlalchemy import select

from sortgate.certify.steering import Checked, Score
from sortgate.certify.table import TableTest, likely_missed, rank
from sortgate.errors import SortgateError, plural
from sortgate.live import lifecycle, requests, schedule, tables
from sortgate.live.accounting import Input, TableRow, digest, labels_of, whole_answer
from sortgate.live.answer import UNFINISHED, WORTH_ANOTHER_TRY, Answer
from sortgate.live.copies import scratch_folder
from sortgate.live.learn import NothingToLearnError, Trained, check_installed, enter_version, train
from sortgate.live.lifecycle import Basis
from sortgate.live.store import BundleStore
from sortgate.progress import in_chunks
from sortgate.runtime.bundle import Bundle, open_bundle
from sortgate.runtime.certificate import percent
from sortgate.runtime.encoder import Embeddings
from sortgate.schema import UNKNOWN, Schema, Values

if TYPE_CHECKING:
    from sortgate.live.router import Router

MAX_ROWS, MAX_CHARACTERS = 200_000, 500_000_000
"""A table is held in memory. A larger one is routed as traffic is, which by then saves about as much."""
TOO_LARGE = f"The table has more than {MAX_ROWS:,} rows or {MAX_CHARACTERS:,} characters"
_LEAST_STEP, _CLOSE_ENOUGH = 100, 50
_GROWTH, _SLOW_GROWTH = 0.2, 1.0
"""By how much each round adds to the answers, for a frozen encoder and for one that is fine-tuned."""
_RANDOM_SHARE = 0.1
"""This much of each round is drawn at random, to learn how often the sure guesses differ."""
_CHECKED_TEXTS = 1500
_HIGHEST_RATE = 0.5


@dataclass(frozen=True)
class TableCertificate:
    rows: int
    allowed: int
    risk_budget: float
    audits: int
    differed: int

    def describe(self) -> str:
        return (
            f"With 95% confidence, at most {self.allowed:,} of these {self.rows:,} answers "
            f"({percent(self.risk_budget)}) differ from the teacher's. That is agreement, not accuracy."
        )


@dataclass(frozen=True)
class LabelledTable:
    answers: list[Answer]
    """One for each row, in order. If `route_table` was given a table, they are a table too."""
    certificate: TableCertificate | None
    """None if the rows were routed as traffic is, or if the teacher failed before the end."""


@dataclass(frozen=True)
class _Plan:
    """What the model will answer, the surest first. A text is its place among the table's sorted digests."""

    texts: list[int]
    guesses: list[Values]
    confidences: list[float]
    rivals: list[dict[str, float]]
    audited: list[int]
    """How many of each text's rows."""
    rate: float


class _TeacherFailedError(Exception):
    """Its argument is the cause."""


def why_not(router: "Router", inputs: Sequence[Input]) -> str | None:
    """Say why these inputs are better routed as traffic is, or return None if they suit `label_table`."""
    task, settings = router.task, router.task.settings
    with task.log.read() as connection:
        deployment = lifecycle.read_deployment(connection)
    if not router.caller:
        return "You call the teacher yourself"
    if deployment.stopped or task.shadow or settings.learn.approve:
        return "The gate is stopped, in shadow, or needs your approval of each version"
    if deployment.serving and deployment.basis(task) is Basis.LABELS:
        return "People's labels certified the gate"
    if len(inputs) > MAX_ROWS or sum(len(item.document.text) for item in inputs) > MAX_CHARACTERS:
        return TOO_LARGE
    readable = [item.digest for item in inputs if not item.fault]
    test, least = TableTest.of(len(readable), settings.risk_budget), 1.5 * settings.learn.first_rows
    if test.rate > _HIGHEST_RATE or (not deployment.serving and len(set(readable)) < least):
        return (
            f"A table of {plural(len(set(readable)), 'distinct text')} is too small to gain by its own model"
        )
    return None


def label_table(
    router: "Router",
    inputs: Sequence[Input],
    tell: Callable[[str], None],
    embeddings: Embeddings | None = None,
) -> LabelledTable:
    """Answer every input, unless `why_not` objects. Without `embeddings`, it keeps the task's own."""
    task = router.task
    check_installed(task, [item.document for item in inputs if not item.fault])
    # The lock keeps `learn` from training on the same answers meanwhile, and a second run from paying twice.
    with schedule.lock(task).acquire(timeout=-1), scratch_folder(task) as scratch:
        memo = Embeddings.load(task.embeddings_file) if embeddings is None else embeddings
        try:
            return _Labeller(router, inputs, tell, memo, scratch).run()
        finally:
            if embeddings is None:
                memo.save(task.embeddings_file)


class _Labeller:
    def __init__(
        self,
        router: "Router",
        inputs: Sequence[Input],
        tell: Callable[[str], None],
        memo: Embeddings,
        scratch: Path,
    ) -> None:
        self._router, self._task, self._tell = router, router.task, tell
        self._memo, self._scratch = memo, scratch
        copies = Counter(item.digest for item in inputs if not item.fault)
        self._digests, budget = sorted(copies), self._task.settings.risk_budget
        self._copies = np.array([copies[each] for each in self._digests])
        self._name = digest(
            self._task.fingerprint, repr(budget), *(f"{d} {copies[d]}" for d in self._digests)
        )
        self._test = self._fullest_test = TableTest.of(copies.total(), budget)

        # A row's place does not depend on the file's name or order, so any run of the table finds it again.
        seen: Counter[str] = Counter()
        self._rows = []
        for item in inputs:
            self._rows.append(replace(item, place=f"{self._name} {seen[item.digest]}"))
            seen[item.digest] += 1
        firsts = {item.digest: item for item in reversed(self._rows) if not item.fault}
        self._texts = [firsts[each] for each in self._digests]

        with self._task.log.read() as connection:
            since = lifecycle.read_deployment(connection).known_since
            known = requests.find_known(self._task, connection, self._digests)
        self._answers: dict[int, Values | None] = {
            place: json.loads(found.answer)
            for place, each in enumerate(self._digests)
            if (found := known.get(each)) and found.stands(since)
        }
        """By text. None is an invalid answer."""
        self._calls, self._failures = 0, dict[int, str]()
        self._scores: dict[int, Score] = {}
        self._guesses: dict[int, Values | None] = {}
        self._checked: list[Checked] = []
        self._teacher_seconds = self._training_seconds = 0.0

    def run(self) -> LabelledTable:
        try:
            plan = self._stored_plan() or self._learn()
            self._ask(dict.fromkeys(sorted({*self._open()} - {*plan.texts}), TableRow("low_confidence")))
            audits = [place for place, rows in enumerate(plan.audited) if rows]
            self._tell(
                f"Certifying the model's answers to {len(plan.texts):,} texts, by {len(audits):,} audits."
            )
            self._ask({plan.texts[i]: self._planned(plan, i) for i in audits})
            if failed := [self._failures[t] for i in audits if (t := plan.texts[i]) not in self._answers]:
                raise _TeacherFailedError(failed[0])
            agree = self._task.schema.agree
            pairs = zip(plan.texts, plan.guesses, plan.audited, strict=True)
            differed = [bool(rows) and not agree(guess, self._answers[text]) for text, guess, rows in pairs]
            end = TableTest.at(self._test.allowed, plan.rate).cut_off(plan.audited, differed)
            places = self._protect_classes(plan, end)
        except _TeacherFailedError as error:
            return LabelledTable(self._unfinished(str(error)), None)

        served = {self._digests[plan.texts[i]]: self._planned(plan, i) for i in places}
        rest = (replace(row, table=served.get(row.digest, TableRow("low_confidence"))) for row in self._rows)
        answers = [answer for batch in self._router.begin(rest) for answer in batch]
        rows, budget = int(self._copies.sum()), self._task.settings.risk_budget
        return LabelledTable(
            answers, TableCertificate(rows, self._test.allowed, budget, len(audits), sum(differed))
        )

    def _protect_classes(self, plan: _Plan, end: int) -> list[int]:
        """Ask about guesses until no class is likely missed too often. Return the places of the rest."""
        schema = self._task.schema
        labels = (labels_of(schema, guess) for guess in plan.guesses)
        scores = [*map(Score, plan.confidences, labels, plan.rivals)]
        withheld = dict.fromkeys(plan.texts[end:], TableRow("low_confidence"))
        while True:
            self._ask(withheld)
            asked = self._answers.keys() | self._failures.keys()
            places = [place for place in range(end) if plan.texts[place] not in asked]
            checked = [
                Checked(score, not schema.agree(guess, answer), labels_of(schema, answer))
                for text, guess, score in zip(plan.texts, plan.guesses, scores, strict=True)
                if (answer := self._answers.get(text))
            ]
            texts, answered = [plan.texts[place] for place in places], self._rows_by_class(self._answers)
            rest = [scores[place] for place in places]
            if not (
                more := likely_missed(rest, self._copies[texts], checked, self._task.missed_limit, answered)
            ):
                return places
            withheld = dict.fromkeys((texts[position] for position in more), TableRow("rare_class"))

    def _rows_by_class(self, answers: dict[int, Values | None]) -> Counter[str]:
        rows: Counter[str] = Counter()
        for text, answer in answers.items():
            if answer:
                rows.update(dict.fromkeys(self._task.schema.labels(answer), self._copies[text]))
        return rows

    def _learn(self) -> _Plan:
        """Ask and train in rounds, and then fix the test."""
        rng, trained = random.Random(self._router.coin.random()), None
        sure: list[int] = []
        with self._task.log.read() as connection:
            ready = schedule.readiness(self._task, connection, lifecycle.read_deployment(connection))
        unsure, step = self._open(), max(ready.needed - ready.new, 0)
        if bundle := self._bundle_in_service():
            self._assess(bundle)
            step = min(_LEAST_STEP, len(unsure) // 10)
        batch = rng.sample(unsure, min(step, len(unsure)))
        for number in range(1, len(self._texts)):
            self._ask(dict.fromkeys(batch, TableRow("low_confidence" if self._scores else "no_gate")))
            if not self._open():
                sure = []
                break
            if number > 1 or not bundle:
                with self._asking_meanwhile([text for text in unsure if self._scores][::-1][: len(batch)]):
                    trained = self._train(number) or trained
            sure, unsure = self._rank()
            likely = self._calls + len(unsure) + round(self._test.rate * len(sure))
            self._tell(f"Round {number}: {self._calls:,} calls so far. This model needs {likely:,} in all.")
            if len(unsure) < _CLOSE_ENOUGH or len(self._answers) >= self._task.settings.learn.max_rows:
                break
            growth = _SLOW_GROWTH if trained and trained.fine_tuned else _GROWTH
            batch = self._next_batch(sure, unsure, max(_LEAST_STEP, int(growth * len(self._answers))), rng)
        if trained:
            self._tell(enter_version(self._task, trained))
        return self._store_plan(sure)

    def _next_batch(self, sure: list[int], unsure: list[int], step: int, rng: random.Random) -> list[int]:
        """Draw from twice as many of the least sure as are needed, since the very worst are much alike."""
        half = max(len(unsure) // 2, _CLOSE_ENOUGH)  # Learning settles the other half.
        step = min(step, half, len(unsure))
        hardest = rng.sample(unsure[-2 * step :] if self._scores else unsure, step)
        others = sorted({*sure, *unsure} - set(hardest))
        return hardest + rng.sample(others, min(int(_RANDOM_SHARE * step), len(others)))

    def _open(self) -> list[int]:
        return [text for text in range(len(self._texts)) if text not in self._answers]

    def _bundle_in_service(self) -> Bundle | None:
        with self._task.log.read() as connection:
            version = lifecycle.read_deployment(connection).serving
        if not version:
            return None
        try:
            folder = BundleStore(self._task).folder(version.number, version.model, version.location)
            return open_bundle(folder, embeddings=self._memo)
        except SortgateError:  # The first round trains another.
            return None

    def _train(self, number: int) -> Trained | None:
        start = time.monotonic()
        try:
            trained = train(self._task, self._scratch / "bundle", self._memo)
        except NothingToLearnError as error:
            self._tell(f"Round {number} has nothing to train on. {error}")
            return None
        self._assess(open_bundle(trained.fitted.bundle, embeddings=self._memo))
        self._training_seconds = time.monotonic() - start
        return trained

    def _assess(self, bundle: Bundle) -> None:
        scores, guesses = {}, {}
        for texts in in_chunks(self._open(), "reading", 1024):
            raw = bundle.model.score([self._texts[text].document for text in texts], bundle.calibration)
            for text, assessment in zip(texts, bundle.model.assess(raw, bundle.calibration), strict=True):
                guesses[text], reasons = whole_answer(self._task.schema, assessment, self._texts[text].text)
                labels = labels_of(self._task.schema, guesses[text])
                scores[text] = Score(assessment.whole_confidence, labels, assessment.rivals, not reasons)
        self._scores, self._guesses = scores, guesses

    def _rank(self) -> tuple[list[int], list[int]]:
        """Return the open texts that the model can likely answer, and the others, the surest first."""
        texts, task = np.array(self._open(), int), self._task
        if not self._scores or not len(texts):
            return [], texts.tolist()
        answered = self._rows_by_class(self._answers)
        scores, checked = [self._scores[text] for text in texts], self._checked[-_CHECKED_TEXTS:]
        budget = task.settings.risk_budget
        sure, unsure, self._test = rank(
            scores, self._copies[texts], checked, self._fullest_test, budget, task.missed_limit, answered
        )
        return texts[sure].tolist(), texts[unsure].tolist()

    def _ask(self, rows: dict[int, TableRow]) -> None:
        """Get the teacher's answer to each text, and note how the model's latest guess at it fared."""
        schema, start = self._task.schema, time.monotonic()
        texts = [text for text in rows if text not in self._answers]
        inputs = (replace(self._texts[text], table=rows[text]) for text in texts)
        answers = [answer for batch in self._router.begin(inputs) for answer in batch]
        for text, answer in zip(texts, answers, strict=True):
            if answer.reasons[-1] in WORTH_ANOTHER_TRY:
                self._failures[text] = answer.detail or "The teacher failed."
                continue
            self._calls += 1
            self._answers[text] = values = _values(schema, answer)
            if score := self._scores.get(text):
                differed = not schema.agree(self._guesses[text], values)
                self._checked.append(Checked(score, differed, labels_of(schema, values)))
        self._teacher_seconds = time.monotonic() - start
        failed = [text for text in texts if text not in self._answers]
        if len(failed) > len(texts) / 2:
            raise _TeacherFailedError(self._failures[failed[0]])

    @contextmanager
    def _asking_meanwhile(self, texts: list[int]) -> Iterator[None]:
        """Keep a slow teacher busy during a training, with texts that it would very likely get anyway."""
        trained, size = threading.Event(), 2 * self._task.settings.teacher.concurrency

        def ask() -> None:
            for start in range(0, len(texts), size):
                if not trained.is_set():
                    self._ask(dict.fromkeys(texts[start : start + size], TableRow("low_confidence")))

        if self._teacher_seconds < self._training_seconds / 2:
            yield
            return
        with ThreadPoolExecutor(1, "sortgate-table") as thread:
            asking = thread.submit(ask)
            try:
                yield
            finally:
                trained.set()
            asking.result()

    def _stored_plan(self) -> _Plan | None:
        with self._task.log.read() as connection:
            stored = connection.scalar(select(tables.plans.c.plan).where(tables.plans.c.name == self._name))
        return _Plan(**stored) if stored else None

    def _store_plan(self, texts: list[int]) -> _Plan:
        """Toss the coins, unless another machine has done so for this table meanwhile."""
        guesses = [self._guesses[text] or {} for text in texts]
        audited = self._test.draw(self._copies[texts].tolist(), self._router.coin.random)
        scores = [self._scores[text] for text in texts]
        confidences, rivals = [s.confidence for s in scores], [dict(s.rivals) for s in scores]
        plan = _Plan(texts, guesses, confidences, rivals, audited, self._test.rate)
        with self._task.log.write() as connection:
            if not connection.scalar(select(tables.plans.c.time).where(tables.plans.c.name == self._name)):
                connection.execute(
                    tables.plans.insert(), {"name": self._name, "time": time.time(), "plan": asdict(plan)}
                )
        return self._stored_plan() or plan

    def _planned(self, plan: _Plan, place: int) -> TableRow:
        return TableRow(
            "", plan.guesses[place], plan.confidences[place], plan.rate, bool(plan.audited[place])
        )

    def _unfinished(self, cause: str) -> list[Answer]:
        """Give the teacher's answers so far. Nothing is certified, so the other rows get none."""
        done = {self._digests[text] for text in self._answers}
        rows = (
            replace(row, table=TableRow("low_confidence"))
            if row.fault or row.digest in done
            else replace(row, place=None, problem=UNFINISHED, detail=cause)
            for row in self._rows
        )
        return [answer for batch in self._router.begin(rows) for answer in batch]


def _values(schema: Schema, answer: Answer) -> Values | None:
    if answer.source == "none":
        return None
    if answer.fields:
        return answer.fields
    return {name: None if value == UNKNOWN else value for name, value in schema.read(answer).items()}
