"""Train a version on the log, and put it into service unless held-out answers show it to be worse.

Only the last step writes to the log, in one transaction. So a kill before it costs the training and no more.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import Timeout

from sortgate.certify.outcomes import Outcome, read_outcomes
from sortgate.data.readers import read_rows
from sortgate.errors import SortgateError
from sortgate.live import leases, lifecycle, schedule
from sortgate.live.copies import scratch_folder
from sortgate.live.lifecycle import LOG_SOURCE, Deployment, State, Version
from sortgate.live.recipe import recipe
from sortgate.live.store import BundleStore
from sortgate.live.task import LiveTask
from sortgate.live.training_data import Snapshot, take_snapshot, write_snapshot
from sortgate.params import TaskParams
from sortgate.project.survey import fetched
from sortgate.runtime.bundle import VALIDATION, model_digest
from sortgate.runtime.encoder import Embeddings
from sortgate.schema import Schema, Values
from sortgate.task import Paths
from sortgate.text import Document
from sortgate.train.fit import Fitted, fit, require_installed

_LEAST_ROWS = 30
_STANDARD_ERRORS = 2.5
"""A version is worse if it is wrong more often by so many standard errors of the difference."""
_OLD_ANSWERS_MATTER = 3
"""Answers from before a change are tried until there are so many times as many from after it."""


class NothingToLearnError(SortgateError):
    """The log's answers are too few, or all the same."""


@dataclass(frozen=True)
class Trained:
    fitted: Fitted
    snapshot: Snapshot
    """The answers that it trained on."""
    deployment: Deployment
    """As it was then."""
    fine_tuned: bool


def check_installed(task: LiveTask, documents: Sequence[Document] = ()) -> None:
    """Raise an error now, before any call is paid for, if this machine cannot train the task's recipe."""
    require_installed(recipe(task, documents), task.workspace)


def learn(task: LiveTask, force: bool = False, embeddings: Embeddings | None = None) -> str:
    """Train if enough is new, and return what to tell the user. Without `embeddings`, it keeps its own."""
    lifecycle.publish_serving(task)
    try:
        lock = schedule.lock(task).acquire()
    except Timeout:
        return "Nothing to do: another `sortgate learn` is running in this workspace."
    with lock:
        with task.log.read() as connection:
            ready = schedule.readiness(task, connection, lifecycle.read_deployment(connection))
            if other := schedule.training_elsewhere(connection):
                return f"Nothing to do: another `sortgate learn` is running ({other.process})."
        if ready.why_not and not force:
            return f"Nothing to train. {ready.why_not}"
        with leases.held(task.log, leases.TRAINING), scratch_folder(task) as scratch:
            memo = Embeddings.load(task.embeddings_file) if embeddings is None else embeddings
            try:
                said = enter_version(task, train(task, scratch / "bundle", memo))
            except NothingToLearnError as error:
                lifecycle.note_attempt(task)
                return f"Nothing to train. {error}"
        if embeddings is None:
            memo.save(task.embeddings_file)
        return said


def enter_version(task: LiveTask, trained: Trained) -> str:
    """Enter a model as the next version, and say what became of it."""
    fitted, snapshot, deployment = trained.fitted, trained.snapshot, trained.deployment
    rival = None if deployment.serves_forgotten else deployment.serving
    worse = rival and _is_worse(task, fitted.held_out, snapshot, rival)
    note = f"It trained on {len(snapshot.rows):,} answers."
    if snapshot.dropped:
        note += f" {snapshot.dropped:,} were left out, since their classes are gone."
    version = Version(
        state=State.WORSE if worse else State.WAITING,
        fingerprint=task.fingerprint,
        model=model_digest(fitted.bundle),
        last_request=snapshot.last_request,
        last_label=snapshot.last_label,
        trained_rows=max(len(snapshot.recent), 1),
    )
    if not (added := lifecycle.add_learnt(task, version, fitted.bundle, deployment, note)):
        return "An alarm came during the training, so this version is dropped."
    outcome = {
        State.SERVING: "is in service",
        State.WAITING: "waits for `sortgate approve`",
        State.ABANDONED: "is dropped, since a text was forgotten during its training",
        State.WORSE: "is worse on held-out answers than the one in service, which stays",
    }[State(added.state)]
    return f"Version {added.number} {outcome}. {note}"


def train(task: LiveTask, bundle: Path, embeddings: Embeddings) -> Trained:
    """Train on the log, into that folder or one beside it.

    Answers from before a change help if the inputs changed, and mislead if the teacher did. So it trains both
    with them and without, and recent held-out answers choose.
    """
    with task.log.read() as connection:
        deployment = lifecycle.read_deployment(connection)
        snapshot = take_snapshot(task, connection, deployment)
    params = recipe(task, [Document(row.text or "", row.title or "") for row in snapshot.recent])
    recent = snapshot.without_old_answers()
    old = len(snapshot.rows) - len(recent.rows)
    if old and _OLD_ANSWERS_MATTER * old <= len(recent.rows):
        snapshot, old = recent, 0
    fitted = _fit(task, params, snapshot, bundle, embeddings)
    if old and not _too_little(task, params, recent):
        other = _fit(task, params, recent, bundle.with_name(f"{bundle.name}-recent"), embeddings)
        if np.mean([*map(_is_wrong, other.held_out)]) < np.mean([*map(_is_wrong, fitted.held_out)]):
            fitted, snapshot = other, recent
    return Trained(fitted, snapshot, deployment, fine_tuned=params.finetune.epochs > 0)


def _fit(
    task: LiveTask, params: TaskParams, snapshot: Snapshot, bundle: Path, embeddings: Embeddings
) -> Fitted:
    if lack := _too_little(task, params, snapshot):
        raise NothingToLearnError(lack)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=bundle.parent)))
        (answers := scratch / LOG_SOURCE).mkdir()
        write_snapshot(snapshot, task.schema, params.dataset.columns, answers / "snapshot.parquet")
        sources = {
            name: answers
            if name == LOG_SOURCE
            else stack.enter_context(fetched(pin, task.workspace, name, f"tasks.{task.name}.sources.{name}"))
            for name, pin in params.sources.items()
        }
        ledger, kept = scratch / "splits.csv", task.workspace / Paths(task.name).ledger
        if kept.is_file():  # People's rows keep their splits, and the workspace's own file stays as it is.
            ledger.write_bytes(kept.read_bytes())
        rows = read_rows(sources, params.dataset)
        return fit(
            rows,
            params,
            bundle,
            name=task.name,
            root=task.workspace,
            embeddings=embeddings,
            sources=sources,
            ledger=ledger,
            scratch=scratch,
        )


def _too_little(task: LiveTask, params: TaskParams, snapshot: Snapshot) -> str | None:
    if len(params.sources) > 1:
        return None
    if len(snapshot.validating) < _LEAST_ROWS:
        return f"The teacher has answered fewer than {_LEAST_ROWS} distinct texts."
    if _all_alike(task.schema, [row.answered or {} for row in snapshot.rows]):
        return "The teacher has given every input the same answer. Check the prompt and the classes."
    return None


def _all_alike(schema: Schema, answers: list[Values]) -> bool:
    if schema.named:
        return all(answer[f.name] == answers[0][f.name] for f in schema.compared.named for answer in answers)
    return (
        len({label for answer in answers for label in schema.labels(answer)}) < schema.fields[0].least_choices
    )


def _is_worse(task: LiveTask, held_out: list[Outcome], snapshot: Snapshot, serving: Version) -> bool:
    """Compare on answers that neither model trained on, each weighted by its audit rate."""
    seen = {
        str(row.id): row
        for row in snapshot.recent
        if row.id > serving.last_request and row.version == serving.number and row.confidence is not None
    }
    pairs = [(o, seen[id]) for o in held_out if (id := o.id.removeprefix(f"{LOG_SOURCE}/")) in seen]
    if len(pairs) >= _LEAST_ROWS:
        losses = np.array([_is_wrong(o) - (not task.schema.agree(r.guessed, r.answered)) for o, r in pairs])
        weights = np.array([1 / row.audit_rate for _, row in pairs])
        loss = np.average(losses, weights=weights)
        return bool(loss > _STANDARD_ERRORS * np.linalg.norm(weights * (losses - loss)) / weights.sum())
    if not serving.claims or serving.claims.trial:
        return False
    # Both were validated on people's labels.
    folder = BundleStore(task).folder(serving.number, serving.model, serving.location)
    old, new = (np.array([*map(_is_wrong, rows)]) for rows in (read_outcomes(folder / VALIDATION), held_out))
    return bool(
        new.mean() - old.mean() > _STANDARD_ERRORS * np.sqrt(new.var() / len(new) + old.var() / len(old))
    )


def _is_wrong(outcome: Outcome) -> bool:
    return not outcome.correct or outcome.sublabel_correct is False
