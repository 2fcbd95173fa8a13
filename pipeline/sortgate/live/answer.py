"""What the router gives back for one input."""

from dataclasses import dataclass
from typing import Any, Literal, cast

from sortgate.live.labelling import Labelling
from sortgate.live.log.requests import Request
from sortgate.live.log.schema import Call
from sortgate.runtime.decision import UNKNOWN
from sortgate.text import Span

Source = Literal["gate", "teacher", "none"]

ASK_TEACHER = "ask_teacher"
_REASONS: dict[str | None, str] = {
    Call.PENDING: ASK_TEACHER,
    Call.FAILED: "teacher_failed",
    Call.CAPPED: "daily_cap",
    Call.CACHED: "cached",
    Call.INVALID: "teacher_invalid",
    Call.REFUSED: "teacher_refused",
    Call.FORGOTTEN: "forgotten",
}
WORTH_ANOTHER_TRY = {_REASONS[Call.FAILED], _REASONS[Call.CAPPED]}


@dataclass(frozen=True, kw_only=True)
class Answer:
    """With the source "none", `label` is "unknown" and `spans` is empty. Nothing is ever a guess."""

    id: str
    source: Source
    label: str = UNKNOWN
    sublabel: str = UNKNOWN
    spans: tuple[Span, ...] | None = None
    version: int | None = None
    """Of the gate that saw the input. None if there was none."""
    reasons: tuple[str, ...] = ()
    """Why the gate did not answer, and then what became of the call."""
    request_id: int
    """The input's row in the log."""
    detail: str | None = None

    @property
    def ask_teacher(self) -> bool:
        """Whether to call your LLM, and hand its answer back."""
        return ASK_TEACHER in self.reasons

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, without the fields that do not apply."""
        fields = vars(self) | {"reasons": list(self.reasons)}
        if self.spans is not None:
            fields["spans"] = [{**vars(span)} for span in self.spans]
            del fields["label"], fields["sublabel"]
        return {name: value for name, value in fields.items() if value is not None or name == "version"}


def answer_of(row: Request, id: str, text: str, kind: str, detail: str | None = None) -> Answer:
    """`text` is the caller's own, which the spans index."""
    given = row.guess if row.source == "gate" else row.answer
    labelling = Labelling.load(given) if given else Labelling(spans=() if kind == "tag" else None)
    reasons = row.reasons.split()
    reasons += ["audit"] * bool(row.call and row.audited and row.version) + ["truncated"] * bool(
        row.truncated
    )
    return Answer(
        id=id,
        source=cast(Source, row.source),
        label=labelling.label or UNKNOWN,
        sublabel=labelling.sublabel or UNKNOWN,
        spans=labelling.spans_in(text),
        version=row.version,
        reasons=(*reasons, *filter(None, [_REASONS.get(row.call)])),
        request_id=row.id,
        detail=detail,
    )
