import json
from pathlib import Path

import pytest

from sortgate.inputs import Columns, read
from tables import delimited, json_array, json_lines

TEXT = "Ada left Bath"
SPAN = {"start": 0, "end": 3, "label": "PER"}
STUDIO_SPAN = {"start": 0, "end": 3, "text": "Ada", "labels": ["PER"]}


@pytest.fixture(params=["a.json", "a.jsonl"])
def exported(request, tmp_path):
    def records(rows, **columns):
        path = tmp_path / request.param
        path.write_bytes(json_array(rows) if path.suffix == ".json" else json_lines(rows))
        return list(read(path, Columns(**columns)))

    return records


def from_csv(tmp_path: Path, grid, **columns):
    (tmp_path / "a.csv").write_bytes(delimited(grid))
    return list(read(tmp_path / "a.csv", Columns(**columns)))


def marked(record):
    return record.spans and [(span.label, span.text) for span in record.spans]


def task(id, *annotations):
    guess = {"result": [{"from_name": "topic", "value": {"choices": ["guessed"]}}]}
    return {"id": id, "data": {"text": f"{TEXT} {id}"}, "annotations": annotations, "predictions": [guess]}


def annotation(*values, **marks):
    return {"result": [{"from_name": "topic", "to_name": "text", "value": v} for v in values], **marks}


def choice(*names, **marks):
    return annotation({"choices": names}, **marks)


def test_only_what_prodigy_accepted_is_a_label(exported):
    rows = [{"text": TEXT, "spans": [SPAN], "answer": answer} for answer in ("reject", "accept", "ignore")]
    rows += [
        {"text": TEXT, "answer": "accept"},
        {"text": TEXT, "spans": [SPAN | {"answer": "reject"}], "answer": "accept"},
        {"text": TEXT, "spans": [SPAN], "answer": "accept", "_view_id": "ner"},
    ]
    records = exported(rows, spans="spans")
    assert list(map(marked, records)) == [None, [("PER", "Ada")], None, (), None, None]
    assert [bool(record.left_out) for record in records] == [True, False, True, False, True, True]
    assert not any(record.left_out for record in exported(rows))


def test_prodigy_s_chosen_option_is_the_label(exported):
    rows = [{"text": TEXT, "accept": chosen, "answer": "accept"} for chosen in (["a"], [], ["a", "b"])]
    one, none, two = exported(rows, label="label")
    assert (one.label, none.label, none.problem) == ("a", "", None)
    assert "name the column with --field" in two.problem.detail


def test_prodigy_s_answers_count_in_a_csv_too_but_other_answers_do_not(tmp_path):
    for answers, labels in [(("accept", "reject"), ["a", ""]), (("yes", "reject"), ["a", "a"])]:
        grid = [["text", "label", "answer"], *([TEXT, "a", answer] for answer in answers)]
        assert [record.label for record in from_csv(tmp_path, grid, label="label")] == labels


def test_label_studio_gives_annotations_and_never_predictions(exported):
    rows = [task(1), task(2, choice("a")), task(3, choice("b", was_cancelled=True))]
    assert [(r.id, r.label, r.left_out) for r in exported(rows, label="topic")] == [
        ("1", "", ""),
        ("2", "a", ""),
        ("3", "", "skipped in Label Studio"),
    ]


@pytest.mark.parametrize(
    ("annotations", "label"),
    [
        ([choice("a"), choice("b")], "a"),
        ([choice("a"), choice("b"), choice("b")], "b"),
        ([choice("a"), choice("a"), choice("b", ground_truth=True)], "b"),
        ([choice("a", was_cancelled=True), choice("b")], "b"),
        ([annotation(), annotation(), choice("b")], "b"),
    ],
    ids=["first", "commonest", "ground truth", "skipped", "nothing chosen"],
)
def test_one_annotation_of_a_text_is_used_and_the_others_are_counted(exported, annotations, label):
    records = exported([task(1, *annotations)], label="topic")
    assert ([r.label for r in records if not r.left_out], len(records)) == ([label], len(annotations))
    assert len(exported([task(1, *annotations)])) == 1


def test_label_studio_tells_nothing_to_tag_from_not_annotated(exported, tmp_path):
    nested = exported([task(1, annotation(STUDIO_SPAN)), task(2, annotation()), task(3)], spans="topic")
    header = ["id", "text", "annotator", "annotation_id", "topic"]
    rows = [[1, TEXT, 1, 1, json.dumps([STUDIO_SPAN])], [2, TEXT, 1, 2, ""], [3, TEXT, "", "", ""]]
    for records in (nested, from_csv(tmp_path, [header, *rows], spans="topic")):
        assert list(map(marked, records)) == [[("PER", "Ada")], (), None]


@pytest.mark.parametrize(
    "spans",
    [
        [[0, 3, "PER"]],
        [{"id": 7, "label": "PER", "start_offset": 0, "end_offset": 3}],
        [STUDIO_SPAN],
        "[(0, 3, 'PER')]",
        str([SPAN]),
    ],
)
def test_each_tool_s_spelling_of_a_span_is_read_and_is_never_a_class(exported, spans):
    rows = [{"text": TEXT, "label": spans}]
    assert list(map(marked, exported(rows, spans="label"))) == [[("PER", "Ada")]]
    assert "list of spans" in exported(rows, label="label")[0].problem.detail


@pytest.mark.parametrize("span", [[3, 6, "PER"], STUDIO_SPAN | {"start": 3, "end": 6}])
def test_offsets_that_count_an_emoji_as_two_are_corrected(exported, span):
    rows = [{"id": 1, "text": f"😀 {TEXT}", "label": [span], "Comments": []}]
    assert list(map(marked, exported(rows, spans="label"))) == [[("PER", "Ada")]]


@pytest.mark.parametrize("cell", [["a"], "['a']", '["a"]', {"choices": ["a"]}, {"a": 1, "b": 0}])
def test_a_list_of_one_label_is_that_label(exported, cell):
    assert exported([{"text": TEXT, "label": cell}], label="label")[0].label == "a"


@pytest.mark.parametrize("cell", [["a", "b"], "['a', 'b']", "['a' 'b']", '{"choices": ["a", "b"]}'])
def test_several_labels_are_refused_by_name(exported, cell):
    assert "multi-label" in exported([{"text": TEXT, "label": cell}], label="label")[0].problem.detail
