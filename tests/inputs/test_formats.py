import gzip
import json

import pytest

from sortgate.errors import SortgateError
from sortgate.inputs import Columns, formats, limits, read
from sortgate.inputs.documents import Content
from sortgate.inputs.table import Table, TableRow
from tables import WRITERS, zipped

GRID = [["text", "label"], ["Zoë, again", "a"], ["007", "b"]]


def records(tmp_path, name, content, **columns):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read(tmp_path / name, Columns(**columns)))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    assert [[r.text, r.label] for r in records(tmp_path, name, WRITERS[name](GRID), label="label")] == GRID[
        1:
    ]


@pytest.mark.parametrize(
    "value",
    [
        ["a", "b"],
        {"count": 2, "results": [{"text": "a"}, {"text": "b"}]},
        {"text": ["a", "b"], "n": [1, 2]},
        {"text": {"0": "a", "1": "b"}, "n": {"0": 1, "1": 2}},
        {"columns": ["text"], "index": [0, 1], "data": [["a"], ["b"]]},
    ],
)
@pytest.mark.parametrize("name", ["a.json", "a.txt"])
def test_rows_are_found_however_json_wraps_them(tmp_path, name, value):
    assert [r.text for r in records(tmp_path, name, json.dumps(value))] == ["a", "b"]


@pytest.mark.parametrize("content", ['[["text"], ["a"]]', "[1, 2]", "[{'text': 'a'}]", '[{"body": "a"}]'])
def test_array_that_has_no_texts_is_an_error_and_no_document(tmp_path, content):
    with pytest.raises(SortgateError, match=r"line 1|no column"):
        records(tmp_path, "a.txt", content)


@pytest.mark.parametrize("above", ["```json\n", "// Exported in May\n", "var rows = "])
def test_text_before_an_array_is_an_error_and_no_document(tmp_path, above):
    with pytest.raises(SortgateError, match="line 1 is not JSON"):
        records(tmp_path, "a.json", above + '[{"text": "a"}, {"text": "b"}]')


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "ref,body\n1,The pipe burst\n"),
        ("a.dat", "ref, body\n1, The pipe burst\n2, It froze\n"),
        ("a.md", "| id | text |\n|---|---|\n| 1 | a |\n"),
        ("a.html", "id,text\n1,a b\n2,c d\n"),
        ("a.txt", '```json\n[{"text": "a"}, {"text": "b"}]\n```\n'),
        ("a.json", '{"bodies": ["a", "b"]}'),
        ("a.eml", "From a@b.example Mon Jan  1 00:00:00 2024\nSubject: a\n\nx\n\n" * 2),
    ],
)
def test_one_text_that_may_be_several_says_so(tmp_path, name, content):
    [record] = records(tmp_path, name, content)
    assert "read as one text" in record.doubt


@pytest.mark.parametrize(
    "content",
    ["Dear Sir,\nI write, again\nto you, today\nRegards,\nAda", "[1] See below.", "Plan B\nType O\n"],
)
def test_prose_is_no_table(tmp_path, content):
    assert [(r.text, r.doubt) for r in records(tmp_path, "a.txt", content)] == [(content, "")]


def test_markdown_in_a_cell_does_not_hide_its_table(tmp_path):
    text = "| a | text |\n|---|---|\n| 1 | 2 |"
    assert [r.text for r in records(tmp_path, "a.csv", f'id,text\n1,"{text}"\n')] == [text]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.ods", zipped({"content.xml": ""}), "OpenDocument spreadsheet"),
        ("a.csv.zst", b"(\xb5/\xfd", "Zstandard"),
        ("a.tar.gz", gzip.compress(bytes(512)), "tar archive"),
        ("a.zip", zipped({"a.csv": "", "b.csv": ""}), r"2 files \(a.csv, b.csv\)"),
        ("a.xls", b"<table><tr><td>text", "HTML or XML"),
        ("a.csv", WRITERS["a.xlsx"](GRID), "Office file"),
        ("a.xml", b"<calls><call><note>a</note></call><call><note>b</note></call></calls>", "table in XML"),
        ("b.xml", b'<x><by/><rows><r note="a"/><r note="b"/><r note="c"/><r/></rows></x>', "table in XML"),
        ("a.dat", b"<x><r><text>a</text></r><r><text>b</text></r></x>", "table in XML"),
        ("a.txt", b"__label__a The pipe burst\n", "fastText"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_table_that_is_not_read_is_refused_by_its_format_s_name(tmp_path, name, content, named):
    with pytest.raises(SortgateError, match=named):
        records(tmp_path, name, content)


@pytest.mark.parametrize(
    ("text", "written", "given"),
    [
        ("“€5”", "cp1252", "latin1"),
        ("①", "cp932", "shift_jis"),
        ("é", "cp850", "cp850"),
        ("é", "utf-16", None),
    ],
)
def test_encoding_means_what_it_does_on_the_web(tmp_path, text, written, given):
    [record] = records(tmp_path, "a.csv", f"text\n{text}\n".encode(written), encoding=given)
    assert (record.text, record.problem) == (text, None)


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("MAX_ZIP_MEMBERS", "a.xlsx"),
        ("MAX_XLS_BYTES", "a.xls"),
        ("MAX_PARQUET_PAGE_BYTES", "a.parquet"),
        ("MAX_ROW_VALUES", "a.json"),
        ("MAX_LINE_CHARS", "a.csv.gz"),
    ],
)
def test_table_over_a_limit_is_refused(tmp_path, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(SortgateError) as refusal:
        records(tmp_path, name, WRITERS[name](GRID))
    assert refusal.value.problem.reason == "oversized"


@pytest.mark.parametrize(
    "content", ["<memo><to>Ada</to><body>Hi</body></memo>", "<d><s><p>a</p><p>b</p></s><s><p>c</p></s></d>"]
)
def test_xml_that_is_one_document_is_read_as_one_text(tmp_path, content):
    assert [(r.text, r.doubt) for r in records(tmp_path, "a.xml", content)] == [(content, "")]


def test_one_entry_adds_a_format_of_document_or_of_table(tmp_path, monkeypatch):
    def open_words(stream, name, columns):
        return Table(
            name, ["text"], [TableRow("line 1", {"text": word}) for word in stream.read().split(b",")]
        )

    monkeypatch.setitem(formats.EXTRACTORS, ".loud", lambda data, encoding: Content(data.decode().upper()))
    monkeypatch.setitem(formats.OPENERS, ".words", open_words)
    assert [r.text for r in records(tmp_path, "a.loud", "text,b\nc,d")] == ["TEXT,B\nC,D"]
    assert [r.text for r in records(tmp_path, "a.words", "a,b")] == ["a", "b"]
