import json
from pathlib import Path

import pytest

from own_data import messages, write_csv, write_tree
from sortgate import SortgateError
from sortgate.project.columns import find_columns


def table(*header):
    return write_csv(Path("data.csv"), [dict.fromkeys(header, "some words")])


def read(layout):
    return layout.columns.model_dump(exclude_none=True)


def test_usual_names_are_found_whatever_their_spelling():
    layout = find_columns(table("Body", "Doc Type", "sub-category", "SUBJECT", "thread_id", "Region"), {})
    assert read(layout) == {
        "text": "Body",
        "label": "Doc Type",
        "sublabel": "sub-category",
        "title": "SUBJECT",
        "group": "thread_id",
    }
    assert layout.unused() == ['"Region"']


def test_a_field_s_own_name_wins_over_the_usual_ones():
    assert read(find_columns(table("body", "text", "category", "label"), {})) == {
        "text": "text",
        "label": "label",
    }


def test_options_win_and_can_turn_a_field_off():
    choices = {"text": "title", "label": "team", "group": None}
    assert read(find_columns(table("title", "team", "label", "group"), choices)) == {
        "text": "title",
        "label": "team",
    }


@pytest.mark.parametrize(
    ("header", "choices", "message"),
    [
        (("body", "message", "label"), {}, '"body" or "message". Choose with --text-column'),
        (("words", "label"), {}, r'candidates: "words"\). Name it with --text-column'),
        (("text", "team"), {}, r'candidates: "team"\). Name it with --label-column'),
        (("text", "team"), {"label": "team", "group": "Team"}, "name the same column"),
        (("text", "a", "b"), {"spans": "a", "label": "b"}, "Leave out --label-column"),
    ],
)
def test_doubt_is_an_error_that_names_the_option(header, choices, message):
    with pytest.raises(SortgateError, match=message):
        find_columns(table(*header), choices)


def test_an_empty_file_is_called_empty():
    Path("a.csv").touch()
    with pytest.raises(SortgateError, match="is empty"):
        find_columns(Path("a.csv"), {})


def test_titles_that_are_left_out_are_still_audited_for_the_label():
    rows = [{"text": "a", "label": "lease", "title": title} for title in ("scan 1.pdf", "Lease Agreement")]
    [note] = find_columns(write_csv(Path("a.csv"), rows), {}).notes
    assert "gives the label away in 1 of the rows, as in row 2 (lease)" in note


def test_a_title_of_file_names_is_not_read():
    layout = find_columns(write_csv(Path("a.csv"), [{"text": "a", "label": "b", "title": "scan 1.pdf"}]), {})
    assert layout.columns.title is None
    assert "scan 1.pdf" in layout.notes[0]


@pytest.mark.parametrize("key", ["spans", "entities", "label", "labels"])
def test_spans_make_a_tag_task_even_when_called_labels(key):
    rows = [{"text": "nothing", key: []}, {"text": "12 Main St", key: [[0, 2, "number"]]}]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    layout = find_columns(Path("a.jsonl"), {})
    assert (layout.kind, read(layout)) == ("tag", {"text": "text", "spans": key})


@pytest.mark.parametrize(("levels", "sublabel"), [(1, None), (2, "sublabel")])
def test_a_tree_has_as_many_levels_of_label_as_of_folder(levels, sublabel):
    assert find_columns(write_tree(Path("tree"), messages(4), levels), {}).columns.sublabel == sublabel


def test_folders_that_are_splits_are_not_taken_for_types():
    for split in ("train", "test"):
        write_tree(Path("tree", split), messages(4), levels=1)
    with pytest.raises(SortgateError, match="are splits"):
        find_columns(Path("tree"), {})


def test_a_flat_folder_is_told_the_layout():
    with pytest.raises(SortgateError, match="type/subclass/file"):
        find_columns(write_tree(Path("tree"), messages(4), levels=0), {})
