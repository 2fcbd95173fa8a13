"""What the router gives back for one input, and the answers that a team hands back from its own LLM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from sortgate.errors import SortgateError
from sortgate.live import requests
from sortgate.live.accounting import settle
from sortgate.live.requests import Reply, Request
from sortgate.live.tables import OPEN, Call
from sortgate.live.task import LiveTask
from sortgate.schema import Answered, Schema

Source = Literal["gate", "teacher", "none"]

ASK_TEACHER, UNFINISHED = "ask_teacher", "table_unfinished"
_REASONS: dict[str | None, str] = {
    Call.PENDING: ASK_TEACHER,
    Call.FAILED: "teacher_failed",
    Call.CAPPED: "daily_cap",
    Call.CACHED: "cached",
    Call.CORRECTED: "corrected",
    Call.INVALID: "teacher_invalid",
    Call.REFUSED: "teacher_refused",
    Call.FORGOTTEN: "forgotten",
}
WORTH_ANOTHER_TRY = {_REASONS[Call.FAILED], _REASONS[Call.CAPPED], UNFINISHED}


@dataclass(frozen=True, kw_only=True)
class Answer(Answered):
    """With the source "none", `label` is "unknown" and `spans` is empty. A guess is never the answer."""

    id: str
    source: Source
    version: int | None = None
    """The one that was in service, or None if none was."""
    reasons: tuple[str, ...] = ()
    """Why the gate did not answer, and then what became of the call."""
    request_id: int
    """The input's row in the log."""
    guess: Answered | None = None
    """What the model would have said, if the teacher failed to answer."""
    detail: str | None = None

    @property
    def ask_teacher(self) -> bool:
        """Whether to call your LLM, and hand its answer back."""
        return ASK_TEACHER in self.reasons

    def to_dict(self) -> dict[str, Any]:
        fields = {"id": self.id, "source": self.source} | super().to_dict()
        fields |= {"version": self.version, "reasons": list(self.reasons)}
        return fields | {"guess": self.guess.to_dict()} if self.guess else fields


def answer_of(row: Request, schema: Schema, id: str, text: str, detail: str | None = None) -> Answer:
    """`text` is the caller's own, which the spans index."""
    reasons, guess = row.reasons.split(), None
    if row.audited and (row.accepted or row.monitor):
        reasons.append("audit")
    if row.truncated:
        reasons.append("truncated")
    if row.call in _REASONS:
        reasons.append(_REASONS[row.call])
    if row.source == "none" and row.call != Call.PENDING and row.guess:
        guess = Answered(**schema.to_cells(row.guessed, text))
    return Answer(
        **schema.to_cells(row.guessed if row.source == "gate" else row.answered, text),
        id=id,
        source=cast(Source, row.source),
        version=row.version,
        reasons=tuple(reasons),
        request_id=row.id,
        guess=guess,
        detail=detail,
    )


def hand_back(task: LiveTask, answers: Sequence[tuple[int, Any]]) -> list[Answer]:
    """Log an answer to each request, or none at all if one of them was never for the teacher."""
    with task.log.read() as connection:
        possible = [request_id for request_id, _ in answers if 0 < request_id < 2**63]
        rows = {row.id: row for row in requests.find_among(connection, "id", possible)}
    replies, usd = {}, task.settings.teacher.prices.of(0, 0)
    for request_id, answer in answers:
        if not (row := rows.get(request_id)):
            raise SortgateError(f"The log has no request {request_id}. Give an answer's request_id.")
        if not row.call:
            raise SortgateError(
                f"Request {request_id} was not for the teacher, so it takes no answer. A person's label goes "
                "to `sortgate labels import`."
            )
        if row.call in OPEN and row.text is not None and request_id not in replies:
            replies[request_id] = replace(Reply.parsed(answer, task.schema, row.text), usd=usd)
    settled = rows | {row.id: row for row in (settle(task, [*replies.items()]) if replies else ())}
    details = {id: reply.detail for id, reply in replies.items()}
    return [
        answer_of(settled[id], task.schema, str(id), rows[id].text or "", details.get(id))
        for id, _ in answers
    ]
