import io
import subprocess
import sys

import pytest

from sortgate.errors import SortgateError
from sortgate.inputs import Columns, read, read_stdin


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
        ("a.xlsx", "openpyxl"),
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
        "sys.modules.update(dict.fromkeys(['pyarrow', 'openpyxl', 'bs4', 'tinycss2', 'pypdf', 'lxml']))\n"
        "from sortgate.inputs import Columns, read\n"
        "print(*(record.text for record in read(pathlib.Path(sys.argv[1]), Columns())))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "a a a a a\n"
