"""End a trial, once every one of its audits has an answer.

The candidate scores the audits only then, so replicas need not load a model that may never serve.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
from sqlalchemy import ColumnElement, select

from sortgate.certify.trial import judge_trial, score
from sortgate.certify.walk import Sample
from sortgate.live import shelf
from sortgate.live.home import Home
from sortgate.live.labelling import Labelling
from sortgate.live.log import versions
from sortgate.live.log.database import Log
from sortgate.live.log.requests import Request, find
from sortgate.live.log.schema import OPEN, requests
from sortgate.live.log.versions import Service, State, Version
from sortgate.runtime.bundle import Bundle, open_bundle
from sortgate.runtime.gate import Gate, chunks
from sortgate.text import Document


def sample_of(bundle: Bundle, audits: Sequence[Request]) -> Sample:
    """An invalid answer is a disagreement. So is a forgotten row, which counts as accepted too."""
    model, readable = bundle.model, [row for row in audits if row.text is not None]
    assessed = [
        assessment
        for chunk in chunks(map(_document, readable))
        for assessment in model.assess(model.score(chunk, bundle.calibration), bundle.calibration)
    ]
    wrong = [Labelling.guessed(a) != row.labelling for a, row in zip(assessed, readable, strict=True)]
    lost = len(audits) - len(readable)
    return Sample(np.array([*map(score, assessed), *[1.0] * lost]), np.array([*wrong, *[True] * lost], bool))


def unanswered(log: Log, candidate: Version) -> int:
    """Of the audits that it has so far."""
    with log.read() as connection:
        calls = connection.scalars(select(requests.c.call).where(_of_trial(candidate)))
        return sum(call in OPEN for call in calls)


def conclude(home: Home, log: Log) -> Version | None:
    """The candidate in its new state, if its trial was ready and this process ended it."""
    with log.read() as connection:
        service = versions.read_service(connection, home.question)
    if not (candidate := service.candidate) or service.enrolling or unanswered(log, candidate):
        return None
    with log.read() as connection:
        audits = list(find(connection, _of_trial(candidate)))
    certificate = judge_trial(
        candidate.trial_plan, sample_of(open_bundle(shelf.built(home, candidate)), audits)
    )
    judged, claim = replace(candidate, certificate=asdict(certificate)), certificate.answer
    rival = _accepted_by(home, service.gate, audits) if service.gate else 0
    note = f"It accepted {claim.accepted:,} of {claim.rows:,} audits, and differed on {claim.errors:,}."
    if not claim.failure and claim.accepted > rival:
        shelf.certified(home, judged)

    with log.write() as connection:
        now = versions.read_service(connection, home.question)
        if _numbers(now) != _numbers(service):
            return None
        versions.update(connection, candidate.number, certificate=judged.certificate)
        people = (last := now.find(State.SERVING) or now.find(*versions.SERVED)) and last.by_people
        if claim.failure:
            versions.move(connection, judged, State.FAILED, note)
        elif claim.accepted <= rival:
            versions.move(connection, judged, State.NO_BETTER, f"{note} The gate accepted {rival:,}.")
        elif people or home.settings.learn.approve:
            versions.move(connection, judged, State.WAITING, note)
        else:
            versions.put_in_service(connection, now, judged, note)
        return versions.read_service(connection, home.question).version(candidate.number)


def _accepted_by(home: Home, gate: Version, audits: list[Request]) -> int:
    unseen = [_document(row) for row in audits if row.version != gate.number and row.text is not None]
    decisions = Gate(open_bundle(shelf.certified(home, gate))).predict(unseen) if unseen else []
    seen = sum(row.accepted for row in audits if row.version == gate.number)
    return seen + sum(decision.route == "accept" for decision in decisions)


def _numbers(service: Service) -> list[int | None]:
    return [version.number if version else None for version in (service.candidate, service.gate)]


def _of_trial(candidate: Version) -> ColumnElement[bool]:
    return requests.c.trial == candidate.trial_plan.trial.number


def _document(row: Request) -> Document:
    return Document(row.text or "", row.title or "")
