"""What `init` and `add` make of label files, and of a checkout on Windows."""

import json
import subprocess
from pathlib import Path

import pytest

from own_data import messages, write_csv, write_spans
from sortgate import SortgateError
from sortgate.project import workspace
from sortgate.project.columns import find_columns
from sortgate.project.tasks import add_source, init
from sortgate.task import load_tasks
from tables import delimited, json_array, json_lines

ROWS = messages(60)


@pytest.fixture
def summary(monkeypatch):
    """Without git and DVC, which take most of the time."""
    monkeypatch.setattr(workspace, "create", lambda folder, *_: folder.mkdir() or folder.resolve())
    return lambda data: " ".join(init(Path("ws"), str(data), None, None, {}).split())


def write(name, data):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data)
    return Path(name)


def studio(value):
    result = [{"from_name": "mine", "value": value}]
    return json_array([{"id": 1, "data": {"letter": "Ada left"}, "annotations": [{"result": result}]}])


@pytest.mark.parametrize(
    ("name", "data", "format", "columns"),
    [
        ("a.json", studio({"choices": ["a"]}), "Label Studio, as JSON", 'text="letter", label="mine"'),
        ("a.json", studio({"start": 0, "end": 3, "labels": ["a"]}), "Label Studio", 'spans="mine"'),
        (
            "a.csv",
            b"id,annotator,annotation_id,text,mine\n1,1,1,Ada,a\n",
            "Label Studio, as CSV",
            'label="mine"',
        ),
        ("a.jsonl", json_lines([{"text": "Ada", "accept": ["a"], "answer": "accept"}]), "Prodigy", "label="),
        (
            "a.jsonl",
            json_lines([{"id": 1, "text": "Ada", "label": ["a"], "Comments": []}]),
            "doccano",
            "label=",
        ),
        ("a.csv", delimited([["text", "label"], ["Ada", [(0, 3, "a")]]]), "CSV", 'spans="label"'),
        ("a.txt", b"1 Ada B-a\n2 left O\n", "CoNLL, with tokens in column 2 and tags in column 3", "spans="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_format_and_columns_are_found_with_no_option(name, data, format, columns):
    layout = find_columns(write(name, data), {})
    assert format in layout.format
    assert columns in layout.describe()


def test_a_column_for_each_label_is_called_multi_label():
    with pytest.raises(SortgateError, match="Give each of them with --field"):
        find_columns(write("a.csv", b"text,fire,theft\na,0,1\nb,1,1\n"), {})


def test_labels_joined_in_a_cell_are_refused(summary):
    with pytest.raises(SortgateError, match='several labels in one cell, such as "billing#claim"'):
        summary(write_csv(Path("a.csv"), [*ROWS, ROWS[0] | {"label": "billing#claim"}]))


def test_rejected_rows_and_rows_without_spans_are_counted(summary):
    rows = [json.loads(line) for line in write_spans(Path("a.jsonl"), 60).read_text().splitlines()]
    export = [{"text": row["text"], "answer": "accept"} for row in rows[:20]]
    export += [row | {"answer": "reject" if i < 10 else "accept"} for i, row in enumerate(rows[20:])]
    said = summary(write("a.jsonl", json_lines(export)))
    assert "Format an export of Prodigy, as JSON Lines" in said
    assert "Left out: 10 rows (rejected in Prodigy)" in said
    assert "20 of 50 rows have no span" in said


def test_every_file_in_a_folder_is_read_or_named(summary):
    sentences = [f"{n} B-number\nOak{n} B-street\nat O\n\n".encode() for n in range(60)]
    write("in/train.conll", b"".join(sentences[:50]))
    write("in/test.txt", b"".join(sentences[50:]))
    for name in ("notes.txt", ".old.conll", "README.md"):
        write(f"in/{name}", b"Labelled in May.")
    said = summary("in")
    assert "test 10" in said
    assert all(name in said for name in ("notes.txt", ".old.conll", "README.md"))


def test_data_cannot_send_the_terminal_a_control_sequence(summary, capsys):
    escapes = "\x1b]0;title\x07\x9b2J"
    rows = [
        row | {"label": row["label"] + escapes, "id": f"{i}{escapes}", escapes: ""}
        for i, row in enumerate(ROWS)
    ]
    said = summary(write_csv(Path("a.csv"), [*rows, rows[0] | {"text": "", "id": escapes}]))
    with pytest.raises(SortgateError) as refusal:
        find_columns(write_csv(Path(f"{escapes}.csv"), [{f"a{escapes}": "b"}]), {})
    assert not set(said + str(refusal.value) + "".join(capsys.readouterr())) & set("\x1b\x07\x9b")


def test_each_source_keeps_its_encoding_and_its_bytes_in_a_windows_checkout(monkeypatch):
    def table(name, rows, encoding):
        text = delimited([["text", "label"], *([f"{row['text']} à", row["label"]] for row in rows)]).decode()
        return str(write(name, text.replace("\r\n", "\n").encode(encoding)))

    def git(*arguments):
        settings = ["-c", "core.autocrlf=true", "-c", "user.name=a", "-c", "user.email=a@b.example"]
        subprocess.run(["git", *settings, *arguments], check=True, capture_output=True)

    Path("ws").mkdir()
    monkeypatch.chdir("ws")
    with pytest.raises(SortgateError, match="--encoding"):
        init(Path(), first := table("my claims.csv", ROWS[:40], "cp1252"), "t", None, {})
    init(Path(), first, "t", None, {}, encoding="windows-1252")
    add_source(table("more.csv", ROWS[40:], "cp850"), None, None, "cp850")
    assert load_tasks()["t"].params.dataset.encodings == {"data": "windows-1252", "more": "cp850"}

    write("splits/t.csv", b"a\nb\n")
    git("add", "--all")
    git("commit", "-m", "More")
    git("clone", ".", "../clone")
    hashed = [
        first,
        "more.csv",
        "params.yaml",
        "dvc.yaml",
        "splits/t.csv",
        *filter(Path.is_file, Path("code").rglob("*")),
    ]
    assert [name for name in hashed if Path("../clone", name).read_bytes() != Path(name).read_bytes()] == []
    assert b"\r\n" in Path("../clone/.github/workflows/sortgate.yaml").read_bytes()
