import json
from enum import Enum
from typing import Literal

import pydantic
import pytest

from own_data import FIELDS, ticket_answer
from sortgate.errors import SortgateError
from sortgate.live.replies import read_answer
from sortgate.schema import InvalidAnswerError
from sortgate.schema.file import read_classes, to_yaml
from sortgate.schema.specs import from_json_schema, from_specs, to_specs, with_stand_ins

SCHEMA = from_specs(FIELDS)
ANSWER = ticket_answer("fire middling photo receipt")


class Team(Enum):
    SALES = "sales"
    LEGAL = "legal"


class Triage(pydantic.BaseModel):
    reason: str
    team: Team | None = pydantic.Field(description="Who takes it")
    is_urgent: bool = pydantic.Field(alias="isUrgent")
    stars: int = pydantic.Field(gt=0, le=5)
    tags: set[Literal["a", "b"]]
    keywords: list[str]
    confidence: float = pydantic.Field(ge=0, le=1)


def test_a_pydantic_model_gives_each_field_its_type_and_its_instance_is_an_answer():
    schema = from_json_schema(Triage)
    assert to_specs(schema) == {
        "reason": {"type": "text"},
        "team": {
            "type": "choice",
            "choices": ["sales", "legal"],
            "nullable": True,
            "description": "Who takes it",
        },
        "isUrgent": {"type": "yes_no"},
        "stars": {"type": "score", "min": 1, "max": 5, "within": 0},
        "tags": {"type": "set", "choices": ["a", "b"]},
        "keywords": {"type": "text", "form": {"type": "array", "items": {"type": "string"}}},
        "confidence": {"type": "confidence", "form": {"type": "number", "minimum": 0, "maximum": 1}},
    }
    assert schema.missing_stand_ins == ["reason", "keywords", "confidence"]
    given = {"reason": "r", "team": "legal", "isUrgent": True, "stars": 2, "tags": ["a", "b"]}
    given |= {"keywords": ["k"], "confidence": 0.5}
    assert read_answer(Triage(**given), schema, "") == given


def test_a_schema_survives_its_file_and_its_json_schema(tmp_path):
    (file := tmp_path / "classes.yaml").write_text(to_yaml(SCHEMA))
    assert read_classes(file) == SCHEMA
    file.write_text(json.dumps({"type": "json_schema", "json_schema": {"schema": SCHEMA.json_schema()}}))
    assert read_classes(file).json_schema() == SCHEMA.json_schema()


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ({"type": "object", "properties": {}}, "is an object"),
        ({"type": "number"}, "fractions"),
        ({"type": "integer"}, "no range"),
        ({"type": "integer", "minimum": float("nan"), "maximum": float("inf")}, "no range"),
        ({"type": "integer", "minimum": 0, "maximum": 100}, "coarser scale"),
        ({"type": "array", "items": {"type": "object"}}, "is a list of"),
        ({"enum": ["Yes", "yes"]}, "twice"),
        ({"const": "x"}, "at least 2"),
        ({"$ref": "#/properties/odd"}, "refers to itself"),
        ({"anyOf": [{"type": "string"}, {"type": "integer"}]}, "no single `type`"),
    ],
)
def test_a_field_that_cannot_be_learnt_is_refused_by_name(form, reason):
    with pytest.raises(SortgateError, match=f'"odd" .*{reason}'):
        from_json_schema({"properties": {"fine": {"type": "boolean"}, "odd": form}})


def test_free_text_alone_is_nothing_to_learn():
    with pytest.raises(SortgateError, match="nothing to learn"):
        from_json_schema({"properties": {"summary": {"type": "string"}}})


@pytest.mark.parametrize(
    "stand_ins", [{"keywords": "none"}, {"confidence": 2}, {"reason": None}, {"stars": 3}]
)
def test_a_stand_in_must_fit_a_field_that_takes_one(stand_ins):
    with pytest.raises(SortgateError, match=next(iter(stand_ins))):
        with_stand_ins(from_json_schema(Triage), stand_ins)


@pytest.mark.parametrize(
    ("change", "agrees"),
    [
        ({"reason": "Another", "confidence": 0.1}, True),
        ({"tags": ["receipt", "Photo", "photo"]}, True),
        ({"stars": "4", "urgent": "No"}, True),
        ({"stars": 5}, False),
        ({"tags": ["photo"]}, False),
        ({"damage": None}, False),
        ({"urgent": True}, False),
    ],
)
def test_an_answer_is_right_if_all_its_compared_fields_are(change, agrees):
    assert SCHEMA.agree(SCHEMA.parse(ANSWER | change, ""), ANSWER) is agrees


@pytest.mark.parametrize(
    "change", [{"topic": None}, {"stars": 6}, {"stars": True}, {"urgent": 2}, {"tags": ["x"]}]
)
def test_a_value_outside_its_field_is_invalid(change):
    with pytest.raises(InvalidAnswerError, match=next(iter(change))):
        read_answer(json.dumps(ANSWER | change), SCHEMA, "")


@pytest.mark.parametrize("reply", ["", "{}", '{"error": "busy"}', "I cannot say.", None])
@pytest.mark.parametrize("name", ["damage", "tags"])
def test_no_answer_is_never_read_as_null_or_as_the_empty_set(name, reply):
    with pytest.raises(InvalidAnswerError):
        read_answer(reply, from_specs({name: FIELDS[name]}), "")
