"""The bodies of the POST routes, their limits, and what a caller is told about one that does not fit."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from sortgate.runtime.decision import Decision
from sortgate.text import Document

MAX_BODY_BYTES = 32_000_000
MAX_TEXTS = 1_000
RETRY = {"Retry-After": "1"}
_TEXTS_SHAPE = (
    'Send {"texts": [...]} as application/json, where each item is a string or an object with "text" and, '
    'if you like, "title" and "id".'
)
_ANSWERS_SHAPE = 'Send {"answers": [{"request_id": 1, "answer": ...}]} as application/json.'


class Text(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str
    title: str | None = Field(None, description="Read only by a model that was trained with titles.")
    id: str | StrictInt | None = Field(None, description='By default its position, from "0".')


def _from_string(item: object) -> object:
    return {"text": item} if isinstance(item, str) else item


class PredictRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"texts": ["A text to sort."]}]}
    )

    texts: list[Annotated[Text, BeforeValidator(_from_string, json_schema_input_type=str | Text)]] = Field(
        max_length=MAX_TEXTS, fail_fast=True
    )

    def documents(self) -> list[Document]:
        return [
            Document(item.text, item.title or "", str(position if item.id is None else item.id))
            for position, item in enumerate(self.texts)
        ]


class HandedBack(BaseModel):
    model_config = ConfigDict(extra="forbid")

    request_id: StrictInt = Field(description="As POST /route gave it.")
    answer: Any = Field(
        description="A class's name, a [type, subclass] pair, a list of spans, an object of fields, "
        "or null if the LLM gave none."
    )


class AnswersRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    answers: list[HandedBack] = Field(max_length=MAX_TEXTS, fail_fast=True)


class PredictResponse(BaseModel):
    decisions: list[Decision] = Field(
        description="One per text, in order. Fields that do not apply are absent."
    )


class Refusal(BaseModel):
    detail: str


REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        401: "The server has a token, and the request does not carry it",
        408: "The body stalled",
        413: f"More than {MAX_BODY_BYTES:,} bytes or {MAX_TEXTS:,} texts",
        422: "The body has the wrong shape",
        503: "The server is full or stopping. Retry-After says when to try again",
    }.items()
}
"""What any POST route may answer, for the OpenAPI schema."""


def shape(path: str) -> str:
    """Return a sentence on the body that the route takes."""
    return _ANSWERS_SHAPE if path.endswith("/answers") else _TEXTS_SHAPE


def explain(errors: Sequence[Mapping[str, Any]], path: str) -> tuple[int, str]:
    """Return a status and a message that quotes no value or key of the caller's, as they may be private."""
    first = errors[0]
    if first["type"] == "too_long":
        return 413, f"The request has more than {MAX_TEXTS:,} {first['loc'][1]}. Send fewer at a time."
    if first["type"] == "json_invalid":
        return 422, f"The body is not JSON. {shape(path)}"
    models = (PredictRequest, Text, AnswersRequest, HandedBack)
    ours = {"body", *(name for model in models for name in model.model_fields)}
    place = ".".join(str(part) for part in first["loc"] if isinstance(part, int) or part in ours)
    fault = {"extra_forbidden": "has an unknown key", "missing": "is missing"}.get(
        first["type"], "has the wrong type"
    )
    return 422, f"{place} {fault}. {shape(path)}"
