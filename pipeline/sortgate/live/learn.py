"""Train a version on the log, and put it on trial.

Only the last step writes to the log, in one transaction. So a kill before it costs the training and no more.
"""

from collections.abc import Iterator
from contextlib import chdir
from dataclasses import asdict, replace
from typing import Protocol

import numpy as np
from filelock import Timeout

from sortgate.certify.outcomes import read_outcomes
from sortgate.certify.trial import TrialPlan, plan_trial, score
from sortgate.certify.walk import Sample
from sortgate.live import due, shelf
from sortgate.live import snapshot as snapshots
from sortgate.live.home import Home
from sortgate.live.log import versions
from sortgate.live.log.database import Log
from sortgate.live.log.versions import Service, State, Version
from sortgate.live.recipe import pin_snapshot
from sortgate.live.snapshot import Snapshot
from sortgate.live.trials import conclude, sample_of
from sortgate.runtime.bundle import model_digest, open_bundle
from sortgate.task import Task, load_tasks


class Workshop(Protocol):
    """Where the pipeline runs, and its runs are kept."""

    def build(self, task: Task, number: int) -> None: ...

    def record(self, home: Home, log: Log, version: Version) -> str:
        """Of a version that has gone into service. Returns what to tell the user."""


def learn(home: Home, log: Log, workshop: Workshop, force: bool = False) -> Iterator[str]:
    """Yields what to tell the user, as it goes."""
    try:
        held = due.lock(home).acquire()
    except Timeout:
        yield "Nothing to do: another `sortgate learn` is running in this workspace."
        return
    with held, chdir(home.workspace):
        conclude(home, log)
        if version := due.unrecorded(_service(home, log)):
            yield workshop.record(home, log, version)
        task = load_tasks().get(home.task)
        with log.read() as connection:
            service = versions.read_service(connection, home.question)
            ready = due.readiness(connection, home, service)
            if why_not := ready.obstacle if force else ready.why_not:
                yield from [f"Nothing to train. {why_not}"] * (not version)
                return
            labelled = bool(task and task.params.dataset.split.certification)
            snapshot = snapshots.take(connection, home, service, withhold=labelled)
        yield _train(home, log, workshop, service, snapshot, labelled)


def _train(
    home: Home, log: Log, workshop: Workshop, service: Service, snapshot: Snapshot, labelled: bool
) -> str:
    version = Version(
        number=service.next_number,
        state=State.UNTRIED,
        question=home.question,
        model="",
        last_request=snapshot.last_request,
        last_label=snapshot.last_label,
        trained_rows=snapshot.recent_rows,
    )
    if lack := _too_little(home, snapshot, labelled):
        return _enter(home, log, service, version, lack) if snapshot.rows else f"Nothing to train. {lack}"
    task = pin_snapshot(home, snapshot)
    workshop.build(task, version.number)
    version = replace(version, model=model_digest(task.paths.bundle))
    trained = f"It trained on {len(snapshot.rows):,} answers."
    if not (plan := _plan(home, service, task, snapshot)):
        rival = "beat the gate" if service.gate else "pass"
        return _enter(
            home, log, service, version, f"{trained} Validation gives it too little chance to {rival}."
        )
    location = shelf.shelve(home, task.paths.bundle)
    version = replace(version, state=State.ON_TRIAL, plan=asdict(plan), location=location)
    return _enter(
        home, log, service, version, f"{trained} Trial {plan.trial.number} takes {plan.rows:,} audits."
    )


def _too_little(home: Home, snapshot: Snapshot, labelled: bool) -> str | None:
    types = {name for row in snapshot.rows if row.labelling for name in row.labelling.types}
    if len(snapshot.withheld if labelled else snapshot.validating) < 30:
        return "Fewer than 30 audits of distinct texts are there to validate on."
    if not labelled and len(types) < (1 if home.classes.kind == "tag" else 2):
        return "The teacher has given every input the same answer. Check the prompt and the classes."
    return None


def _plan(home: Home, service: Service, task: Task, snapshot: Snapshot) -> TrialPlan | None:
    """From audits that the model has not trained on. An invalid answer will count against it there too."""
    sample = sample_of(open_bundle(task.paths.bundle), [*snapshot.withheld, *snapshot.unanswerable])
    if not snapshot.withheld:
        outcomes = read_outcomes(task.paths.calibrate / "model" / "validation.parquet")
        lost = round(len(sample.scores) * len(outcomes) / len(snapshot.validating))
        scores = [score(outcome.assessment) for outcome in outcomes]
        wrong = [not outcome.correct or outcome.sublabel_correct is False for outcome in outcomes]
        sample = Sample(
            np.array([*scores, *sample.scores[:lost]]), np.array([*wrong, *sample.wrong[:lost]], bool)
        )
    recorded = [c["trial"]["number"] for c in task.params.sweep.trials.values()]  # The log may be a new one.
    return plan_trial(
        sample,
        max([service.trials, *recorded]) + 1,
        home.settings.risk_budget,
        home.settings.teacher.model,
        coverage=service.gate.watch(service.question).share if service.gate else 0,
        requests=snapshot.last_request - snapshot.since,
    )


def _enter(home: Home, log: Log, before: Service, version: Version, note: str) -> str:
    with log.write() as connection:
        now = versions.read_service(connection, home.question)
        if now.next_number != before.next_number:
            return "Another machine made a version meanwhile, so this one is dropped."
        if now.changed_at != before.changed_at:
            return "An alarm came during the training, so this version is dropped."
        for old in now.versions:
            if old.state in (State.ON_TRIAL, State.WAITING):
                versions.move(
                    connection, old, State.ABANDONED, "The teacher, prompt or classes have changed."
                )
        versions.create(connection, version, note)
    shelf.clear_out(home, _service(home, log))
    return f"Version {version.number} is {'on trial' if version.plan else 'not put on trial'}. {note}"


def _service(home: Home, log: Log) -> Service:
    with log.read() as connection:
        return versions.read_service(connection, home.question)
