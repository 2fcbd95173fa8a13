import json

import pytest

from sortgate.proxy.forms import ENOUGH_ANSWERS, TooEarlyError, find_form
from sortgate.proxy.protocols import Format, LeftAloneError
from sortgate.schema import InvalidAnswerError


def replies(make, count=40):
    return [reply if isinstance(reply := make(i), str) else json.dumps(reply) for i in range(count)]


def types(schema):
    return {field.name: field.type for field in schema.named}


@pytest.mark.parametrize(
    "make",
    [
        lambda i: ["Yes.\n", "No.\n"][i % 2],
        lambda i: str(i % 5),
        lambda i: f"<label>\n{'abc'[i % 3]}\n</label>",
        lambda i: f'```json\n{{"kind": "{"abc"[i % 3]}"}}\n```',
        lambda i: {
            "result": {"spam": i % 2 == 0, "score": i % 7},
            "tags": ["a", "b"][: i % 3],
            "to": [None, "x"][i % 2],
        },
        lambda i: ["a", "b"][: i % 3],
    ],
)
def test_a_reply_is_written_as_the_upstream_wrote_it(make):
    form, schema = find_form(Format(), given := replies(make))
    assert [form.write(form.read(schema, reply)) for reply in given] == given


def test_each_key_gets_its_type_and_free_text_is_not_read():
    def make(i):
        decided = {
            "kind": "abc"[i % 3],
            "urgent": i % 2 == 0,
            "stars": 1 + i % 5,
            "tags": ["x", "y"][: i % 3],
        }
        return decided | {"reason": ["one", "other"][i % 2], "quote": f"text {i} " * 9, "confidence": i / 40}

    form, schema = find_form(Format("json"), given := replies(make))
    assert [*types(schema).values()] == ["choice", "yes_no", "score", "set", "text", "text", "confidence"]
    assert schema.missing_stand_ins == ["reason", "quote", "confidence"]
    assert [*form.read(schema, given[0])] == ["kind", "urgent", "stars", "tags"]


def test_a_declared_schema_gives_choices_that_no_answer_had_and_they_never_grow():
    inner = {"properties": {"kind": {"enum": ["a", "b", "c"]}}, "type": "object"}
    properties = {"found": {"$ref": "#/$defs/Inner"}, "version": {"const": 2}, "team": {"type": "string"}}
    declared = Format("schema", schema={"properties": properties, "$defs": {"Inner": inner}})
    given = replies(lambda i: {"found": {"kind": "a"}, "version": 2, "team": "xy"[i % 2]})
    form, schema = find_form(declared, given)
    assert [field.options for field in schema.named] == [("a", "b", "c"), ("x", "y")]
    assert form.write(form.read(schema, given[0])) == given[0]
    new = json.dumps({"found": {"kind": "d"}, "version": 2, "team": "z"})
    assert form.novelties(schema, new) == [("team", "z")]
    with pytest.raises(InvalidAnswerError):
        form.read(schema, new)


def test_an_object_that_may_be_null_is_followed():
    inner = {"anyOf": [{"type": "object"}, {"type": "null"}]}
    given = replies(lambda i: {"found": {"spam": i % 2 == 0}})
    form, schema = find_form(Format("schema", schema={"properties": {"found": inner}}), given)
    assert form.write(form.read(schema, given[0])) == given[0]


def test_a_value_that_one_input_had_is_no_class():
    _, schema = find_form(Format(), replies(lambda i: "ab"[i % 2] if i else "Call Ann on 555 0100"))
    assert sorted(entry.label for entry in schema.entries) == ["a", "b"]


def test_many_classes_wait_for_more_answers():
    with pytest.raises(TooEarlyError):
        find_form(Format(), replies(lambda i: f"class {i % 77}"))
    assert len(find_form(Format(), replies(lambda i: f"class {i % 77}", 160))[1].entries) == 77


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda i: f"Title {i}", "free_text"),
        (lambda i: {"name": f"Person {i}", "amount": 1.5 * i}, "free_text"),
        (lambda i: {f"key {i % 9}": True}, "unsteady_form"),
    ],
)
def test_answers_with_no_decision_are_left_alone(make, reason):
    with pytest.raises(LeftAloneError, match=reason):
        find_form(Format(), replies(make, ENOUGH_ANSWERS))
