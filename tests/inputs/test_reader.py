import io
import os
import subprocess
import sys

import pytest

from sortgate.errors import SortgateError
from sortgate.inputs import Columns, read, read_stdin
from sortgate.inputs.reader import first_table


@pytest.mark.parametrize(
    ("format", "data", "expected"),
    [
        ("lines", "\ufeffone\r\n\n  \n two\u2028too", [("1", "one"), ("4", " two\u2028too")]),
        ("text", "one\n\ntwo\n", [("1", "one\n\ntwo\n")]),
        ("jsonl", '{"id": "a", "text": "one"}\n', [("a", "one")]),
        ("jsonl", "", []),
        ("csv", "id;text\na;one\n", [("a", "one")]),
    ],
)
def test_standard_input_is_read_and_left_open(format, data, expected):
    stream = io.BytesIO(data.encode())
    assert [(r.id, r.text) for r in read_stdin(stream, Columns(), format)] == expected
    assert not stream.closed


def test_missing_path_is_refused_before_any_reading(tmp_path):
    with pytest.raises(SortgateError, match=r"gone\.txt does not exist"):
        read(tmp_path / "gone.txt", Columns())


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("a.parquet", "pyarrow.parquet"),
        ("a.xlsx", "python_calamine"),
        ("a.html", "bs4.dammit"),
        ("a.docx", "lxml.etree"),
        ("a.rtf", "striprtf.striprtf"),
        ("a.xls", "xlrd"),
        ("a.pdf", "pypdf"),
    ],
)
def test_missing_library_stops_a_batch_and_names_the_extra(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_bytes(b"\x09")
    with pytest.raises(SortgateError, match=r"sortgate\[files\]"):
        list(read(tmp_path, Columns()))


def test_plain_formats_import_no_optional_library(tmp_path):
    files = {"a.csv": "text\na", "a.jsonl": '{"text": "a"}', "a.conll": "a O", "a.md": "a", "a.eml": "\na"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    script = (
        "import pathlib, sys\n"
        "sys.modules.update(dict.fromkeys('pyarrow python_calamine bs4 tinycss2 pypdf lxml'.split()))\n"
        "from sortgate.inputs import Columns, read\n"
        "print(*(record.text for record in read(pathlib.Path(sys.argv[1]), Columns())))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "a a a a a\n"


def build(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def test_folder_levels_are_the_labels(tmp_path):
    names = [
        "loose.txt",
        "claim/water/old/b.txt",
        "claim/a.txt",
        "claim/README.md",
        ".git/x",
        "claim/.DS_Store",
    ]
    build(tmp_path, dict.fromkeys(names, "words"))
    assert [(r.id, r.label, r.sublabel) for r in read(tmp_path, Columns(label="label", sublabel="sub"))] == [
        ("claim/README.md", "claim", ""),
        ("claim/a.txt", "claim", ""),
        ("claim/water/old/b.txt", "claim", "water"),
        ("loose.txt", "", ""),
    ]
    assert {r.sublabel for r in read(tmp_path, Columns(label="label"))} == {""}
    assert {r.label for r in read(tmp_path, Columns())} == {""}
    assert first_table(tmp_path, Columns()) is None


def test_data_set_snapshot_takes_its_splits_from_paths(tmp_path):
    tables = ["data/dev/0000.csv", "data/latest.csv", "data/test-00000-of-00001.csv"]
    build(
        tmp_path,
        dict.fromkeys(tables, "text,label\na,x\n") | {"README.md": "card", "dataset_infos.json": "{}"},
    )
    build(tmp_path, {"data/train.csv": "text,label,split\na,x,certification\n"})
    assert [(r.id, r.label, r.split) for r in read(tmp_path, Columns(label="label", split="split"))] == [
        ("data/dev/0000.csv:1", "x", "validation"),
        ("data/latest.csv:1", "x", "train"),
        ("data/test-00000-of-00001.csv:1", "x", "test"),
        ("data/train.csv:1", "x", "certification"),
    ]
    assert first_table(tmp_path, Columns()).header == ["text", "label"]


def test_batch_goes_on_past_whatever_cannot_be_read(tmp_path):
    build(tmp_path, {"a.csv": "body\nx\n", "b.zip": "damaged", "z.txt": "fine"})
    (tmp_path / "c.txt").symlink_to("gone")
    os.mkfifo(tmp_path / "d.csv")
    assert [(r.id, bool(r.problem)) for r in read(tmp_path, Columns())] == [
        ("a.csv", True),
        ("b.zip", True),
        ("c.txt", True),
        ("d.csv", True),
        ("z.txt", False),
    ]


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    build(tmp_path, {"elsewhere/a.txt": "words", "root/b.txt": "words"})
    (tmp_path / "root/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    assert [r.id for r in read(tmp_path / "root", Columns())] == ["b.txt", "linked/a.txt"]
