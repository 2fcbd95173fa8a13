import json

import pytest

from sortgate.errors import SortgateError
from sortgate.schema.file import read_classes, to_yaml


def read(tmp_path, text):
    (tmp_path / "classes.yaml").write_text(text, "utf-8")
    return read_classes(tmp_path / "classes.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "no: A refusal\n007: A spy\n",
        "\ufeffClasses:\r\n\r\n  - no\r\n  - 007\r\n",
        "- name: no\n  Description: A refusal\n- name: 007\n  description: A spy\n",
        '{"no": "A refusal", "007": ""}',
        "task: Sort the mail\nversion: 2\nlabels: [no, 007]\n",
        "categories:\n  no: {desc: A refusal}\n  007: {definition: A spy}\n",
        "- label: no\n  description: A refusal\n- label: 007\n",
        '[{"id": 1, "name": "no"}, {"id": 2, "name": "007"}]',
    ],
)
def test_each_usual_form_gives_the_names_as_text(tmp_path, text):
    assert [choice.name for choice in read(tmp_path, text).entries] == ["no", "007"]


@pytest.mark.parametrize(
    ("text", "kind", "names"),
    [
        ("claim: [fire, water]\nbill: 'Due: soon'", "classify", ["claim / fire", "claim / water", "bill"]),
        ("labels: {subclasses: [torn]}\nname: A name", "classify", ["labels / torn", "name"]),
        ("- name: A name\n- label: A label", "classify", ["name", "label"]),
        ("task: Addresses\nspans: [city]", "tag", ["city"]),
        ("spans:\n  city: A town", "tag", ["city"]),
    ],
)
def test_subclasses_and_spans_survive_the_workspaces_copy(tmp_path, text, kind, names):
    classes = read(tmp_path, text)
    assert (classes.kind, [choice.name for choice in classes.fields[0].choices]) == (kind, names)
    assert read(tmp_path, to_yaml(classes)) == classes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bill: x\nBill: y", "one name"),
        ("bill: x", "two classes"),
        ("bill: Due: soon\nmemo: x", "holds a colon"),
        ("a:\n  b:\n    c: x\nd: y", "two levels"),
        ("model: small\nlabels: [bill, memo]", '"model" stands beside the list `labels:`'),
        ("- {name: bill, colour: red}\n- {name: memo}", '"bill" has `colour`'),
        ("type: object\nproperties: {urgent: yes}", "JSON Schema"),
        ("type: Object\nproperties: {urgent: {type: boolean}}", "the type 'Object'"),
        ("bill\nmemo", "no list of classes"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(SortgateError, match=cause):
        read(tmp_path, text)


def test_init_shows_the_classes_and_points_out_examples_that_became_subclasses(cli, tmp_path):
    (tmp_path / "c.yaml").write_text("bill:\n  - You charged me twice\nmemo: A short note\n")
    said = cli("init", "ws", "--classes", "c.yaml", "--teacher", "none").out
    assert "\n    bill / You charged me twice\n  memo: A short note\n" in said
    assert "If those are examples" in said


def test_json_keeps_its_emoji_and_null_is_no_description(tmp_path):
    classes = [
        {"name": "👍", "description": "Fine 👌"},
        {"name": "👎", "description": None, "subclasses": None},
    ]
    entries = read(tmp_path, json.dumps(classes)).entries
    assert [(entry.name, entry.description) for entry in entries] == [("👍", "Fine 👌"), ("👎", "")]
