import enum
from collections import namedtuple
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from sortgate.live.replies import read_answer
from sortgate.schema import InvalidAnswerError
from sortgate.schema.file import classes_from

CLASSES = classes_from(
    {
        "late_parcel": "It has not come",
        "none": "",
        "1": "",
        "claim": {"fire": "", "other": ""},
        "bill": ["other"],
    }
)
SPANS = classes_from({"spans": ["person", "place"]})
RIGHT, WRONG = '{"label": "late_parcel"}', '{"label": "none"}'


class Kind(str, enum.Enum):  # noqa: UP042, since its `str` is "Kind.LATE".
    LATE = "late_parcel"


class Numbered(enum.Enum):
    LATE_PARCEL = 7


class Result(BaseModel):
    reasoning: str
    category: Kind


class Entity(BaseModel):
    label: str
    text: str


@dataclass
class Plain:
    label: Kind
    urgent: bool = True


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>Maybe {WRONG}? No.</think>\n\n{RIGHT}",
        f"Maybe {WRONG}? No.</think>{RIGHT}",
        f"[THINK]{WRONG}[/THINK]late_parcel",
        f"{RIGHT}<thinking>Or {WRONG}</thinking>",
        f"<|channel|>analysis<|message|>{WRONG}<|channel|>final<|message|>{RIGHT}",
        f"Sure {{as asked}}:\n```json\n{RIGHT}\n```\nSo, {RIGHT}. See [1].",
        f'The message says {{"label": "1"}}, which I ignore: {RIGHT}',
        f"[{RIGHT}]",
        f'{{"answer": {RIGHT}}}',
        '{"Label": "Late parcel", "why": "a } and </think>"}',
        '{"label": ["late_parcel"]}',
        "Result: {'label': 'late_parcel',}",
        "```\nlate_parcel\n```",
        "<answer>late_parcel</answer>",
        "**Label:** late_parcel",
        '"late_parcel".\n',
        "late_parcel: It has not come",
        Kind.LATE,
        Numbered.LATE_PARCEL,
        {"label": Kind.LATE},
        Result(reasoning="none", category=Kind.LATE),
        Plain(Kind.LATE),
        namedtuple("Pair", "label reason")("late_parcel", "It is late."),
    ],
    ids=repr,
)
def test_answer_is_found_whatever_surrounds_it(reply):
    assert read_answer(reply, CLASSES, 'Say {"label": "1"}') == {"label": "late_parcel", "sublabel": None}


@pytest.mark.parametrize(
    "reply",
    [
        None,
        "",
        "It is not late_parcel.",
        "late_parcel or none",
        f"{RIGHT} No, wait: {WRONG}",
        f'{RIGHT} No, wait: {{"label": "spam"}}',
        f"[{RIGHT}, {WRONG}]",
        '{"label": "none", "label": "late_parcel"}',
        '{"label": null}',
        '{"error": "none"}',
        '{"first": "spam", "second": "none"}',
        f"<think>Perhaps {RIGHT}",
        f"<think>{RIGHT}</think>",
        "claim",
        "other",
        "-1",
        pytest.param('{"a":' * 5000, id="deep"),
    ],
)
def test_what_is_missing_or_ambiguous_is_invalid(reply):
    with pytest.raises(InvalidAnswerError):
        read_answer(reply, CLASSES, "text")


def test_subclass_alone_is_enough_if_only_one_class_has_it():
    assert read_answer("Fire", CLASSES, "") == {"label": "claim", "sublabel": "fire"}


@pytest.mark.parametrize(
    "reply",
    [
        [Entity(label="person", text="Mara")],
        {"entities": [Entity(label="person", text="Mara")]},
        'I found one: [{"label": "person", "text": "Mara"}]',
    ],
)
def test_list_of_spans_is_found_too(reply):
    assert read_answer(reply, SPANS, "Ask Mara") == {"spans": [[4, 8, "person"]]}


@pytest.mark.parametrize(
    "reply", ['{"spans": [{"label": "person", "text": "Mara"}, {"la', {"errors": []}, "No []"]
)
def test_part_of_a_reply_is_not_taken_for_a_list_of_spans(reply):
    with pytest.raises(InvalidAnswerError):
        read_answer(reply, SPANS, "Ask Mara")
