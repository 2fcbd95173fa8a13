"""Keep a router's steering policy up to date with the log, reading each row once."""

import json
from collections import deque
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, select

from sortgate.certify.steering import Checked, Policy, Score, plan
from sortgate.live import lifecycle
from sortgate.live.accounting import STEERED, labels_of, least_rate
from sortgate.live.lifecycle import Deployment
from sortgate.live.tables import OPEN, Call, requests
from sortgate.live.task import LiveTask

RECENT_REQUESTS, CHECKED_REQUESTS = 1000, 1500
_REACH = 100 * CHECKED_REQUESTS
"""How many requests back a router looks when it starts."""
_RECENT_VERSIONS, _LEAST_CHECKED = 3, 400
"""How earlier versions fared is forgotten, as long as enough is left to plan by."""

_READ = ("id", "version", "confidence", "guess", "rivals", "reasons", "accepted", "call", "answer")
_ROWS = select(*(requests.c[name] for name in _READ))
_SCORED = (
    _ROWS.where(requests.c.confidence.is_not(None), requests.c.budget.is_not(None))
    .where(requests.c.id > bindparam("after"), requests.c.id <= bindparam("last"))
    .order_by(requests.c.id.desc())
)
_RECENT = _SCORED.limit(RECENT_REQUESTS)
_ASKED = _SCORED.where(requests.c.audited).limit(2 * CHECKED_REQUESTS)
_AWAITED = _ROWS.where(requests.c.id.in_(bindparam("ids", expanding=True)))


def requests_per_plan(answers: int) -> int:
    """Return how many requests one plan serves. A young account changes faster."""
    return min(max(answers // 100, 50), 500)


class Steering:
    def __init__(self, task: LiveTask) -> None:
        self._task = task
        self._policy: Policy | None = None
        self._planned_for: object = None
        self._planned_at = 0
        self._recent: deque[Score] = deque(maxlen=RECENT_REQUESTS)
        self._checked: dict[int, tuple[int, Checked]] = {}
        """By request, with the version that guessed."""
        self._awaited: list[int] = []
        """The requests that the teacher may yet answer."""

    def policy(self, deployment: Deployment, owed: Iterable[float]) -> Policy | None:
        """`owed` has the rates of this router's audits in flight, most of which will be refunded."""
        task, budget = self._task, self._task.settings.risk_budget
        conditions = deployment.serving, least_rate(task, deployment)
        lasts_until = self._planned_at + requests_per_plan(deployment.account(budget).answers)
        if deployment.last_request >= lasts_until or conditions != self._planned_for:
            with task.log.read() as connection:
                deployment = lifecycle.read_deployment(connection)
                self._catch_up(connection, deployment)
            account, checked = deployment.account(budget), self._worth_planning_by()
            for rate in owed:
                account.refund(rate)
            self._policy = plan(account, [*self._recent], checked, conditions[1], task.missed_limit)
            self._planned_for = conditions
        return self._policy

    def _catch_up(self, connection: Connection, deployment: Deployment) -> None:
        """Read the requests since the last plan, and the replies that have come to earlier ones."""
        last = deployment.last_request
        new = {"after": max(self._planned_at, last - _REACH), "last": last}
        self._recent.extend(map(self._score, reversed(connection.execute(_RECENT, new).all())))
        asked = [*connection.execute(_ASKED, new)]
        if self._awaited:
            asked += connection.execute(_AWAITED, {"ids": self._awaited})
        for row in asked:
            # An audit that failed counts as a disagreement here too, so that the gate does not go unwatched.
            failed = row.accepted and row.call in (Call.FAILED, Call.CAPPED)
            if failed or row.call in (Call.ANSWERED, Call.INVALID, Call.REFUSED):
                self._checked[row.id] = row.version, self._check(row)
        self._awaited = sorted(row.id for row in asked if row.call in OPEN)[-CHECKED_REQUESTS:]
        since = max(deployment.last_change(self._task), last - _REACH)
        kept = sorted(self._checked)[-CHECKED_REQUESTS:]
        self._checked = {request: self._checked[request] for request in kept if request > since}
        self._planned_at = last

    def _worth_planning_by(self) -> list[Checked]:
        versions = sorted({version for version, _ in self._checked.values()})[-_RECENT_VERSIONS:]
        recent = sum(version in versions for version, _ in self._checked.values())
        return [checked for _, checked in self._checked.values()][-max(recent, _LEAST_CHECKED) :]

    def _score(self, row: Any) -> Score:
        labels = labels_of(self._task.schema, json.loads(row.guess or "null"))
        eligible = not row.reasons or row.reasons in STEERED
        return Score(row.confidence, labels, json.loads(row.rivals) if row.rivals else {}, eligible)

    def _check(self, row: Any) -> Checked:
        schema, guess, answer = self._task.schema, *(json.loads(v or "null") for v in (row.guess, row.answer))
        return Checked(self._score(row), not schema.agree(guess, answer), labels_of(schema, answer))
