import csv
import io
import json
import struct
import sys
import tracemalloc
import zipfile
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sortgate.errors import SortgateError
from sortgate.inputs import Columns, limits, read, read_stdin
from sortgate.inputs.reader import first_table
from tables import delimited, xls, xlsx, zipped

LABELLED = Columns(label="label")
CLEAN = [("1", "Roof; leaking, badly", "NA"), ("2", "007", "claim")]


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def rows_of(path, columns=LABELLED):
    return [r.problem.reason if r.problem else (r.id, r.text, r.label) for r in read(path, columns)]


MESSY = {
    "clean.csv": 'text,label\n"Roof; leaking, badly",NA\n007,claim\n',
    "semicolons.CSV": 'text;label\n"Roof; leaking, badly";NA\n007;claim',
    "windows.csv": '\ufeff Text ,LA BEL\r\n"Roof; leaking, badly",NA\r\n007,claim\r\n',
    "blank-rows.csv": '\ntext,label\n,\n"Roof; leaking, badly",NA\n \n007,claim\n\n',
    "titles.csv": 'Claims, 2024;;\nBy;me;\n\ntext;label;x\n"Roof; leaking, badly";NA;1\n007;claim;2\n',
    "title-says-text.csv": 'Text\ntext,label\n"Roof; leaking, badly",NA\n007,claim\n',
    "typed.csv": 'label, text\nNA, "Roof; leaking, badly"\nclaim, 007\n',
    "trailing.csv": 'text,label\n"Roof; leaking, badly",NA,\n007,claim,\n',
    "pandas.csv": ',text,label\n0,"Roof; leaking, badly",NA\n1,007,claim\n',
    "tabs.tsv": "text\tlabel\nRoof; leaking, badly\tNA\n007\t claim \n",
    "a.ndjson": '\ufeff{"Text": "Roof; leaking, badly", "label": "NA"}\r\n\n{"label":"claim","text":"007"}',
}


@pytest.mark.parametrize("name", MESSY)
def test_messy_table_gives_the_clean_result(tmp_path, name):
    assert rows_of(write(tmp_path, name, MESSY[name])) == CLEAN


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.text("a7é😀 ,;|\t\"'\r\n\u2028"), st.sampled_from(["NA", "007"])), max_size=40
    ),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from(["", "\ufeff", "Claims, 2024\n\n"]),
)
def test_whatever_a_csv_writer_wrote_is_read_back_verbatim(rows, separator, ending, above):
    out = io.StringIO()
    quoting = csv.QUOTE_MINIMAL if ending == "\r\n" else csv.QUOTE_ALL  # Or a bare "\r" goes unquoted.
    writer = csv.writer(out, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([("text", "label"), *rows])
    records = read_stdin(io.BytesIO((above + out.getvalue()).encode()), LABELLED, "csv")
    for number, (record, (text, label)) in enumerate(zip(records, rows, strict=True), start=1):
        assert (record.id, record.text, record.label) == (str(number), text, label)
        if record.problem:  # These bytes could as well be rows between two stray quotes.
            assert separator in text
            assert "each line looks like a row" in record.problem.detail


def test_every_field_comes_from_its_column(tmp_path):
    path = write(tmp_path, "a.csv", "Claims\nID,a,b,c,d,e,f,g\n007, body ,head,x.pdf,claim,water,g1,test\n")
    [r] = read(
        path, Columns(text="a", title="b", filename="c", label="d", sublabel="e", group="f", split="g")
    )
    assert (r.id, r.where, r.text, r.title, r.filename) == ("007", f"{path} row 3", " body ", "head", "x.pdf")
    assert (r.label, r.sublabel, r.group, r.split) == ("claim", "water", "g1", "test")


def test_tsv_written_without_quoting_keeps_its_quotes(tmp_path):
    path = write(tmp_path, "a.tsv", 'text\tlabel\n"No" she said\ta\nnext\tb\n')
    assert rows_of(path) == [("1", '"No" she said', "a"), ("2", "next", "b")]


def test_million_character_cell_is_read_and_a_longer_one_than_the_limit_is_oversized(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_CHARS", 1_000_000)
    path = write(tmp_path, "a.csv", f"text,id\n{'x' * 1_000_001},big\n{'x' * 1_000_000},fits\n")
    big, fits = read(path, Columns())
    assert (big.id, big.problem.reason) == ("big", "oversized")
    assert (len(fits.text), fits.problem) == (1_000_000, None)


def test_line_too_long_to_hold_stops_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 900)
    with pytest.raises(SortgateError, match="line of more than 900 characters"):
        rows_of(write(tmp_path, "a.csv", "text,label\n" + "x" * 90_000))


@pytest.mark.parametrize("bad", ["a,one, two", "a,one,", "cut short"])
def test_misaligned_csv_row_is_a_problem_and_the_rest_go_on(tmp_path, bad):
    assert rows_of(write(tmp_path, "a.csv", f"label,text\n{bad}\nb,fine\n")) == [
        "unreadable",
        ("2", "fine", "b"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,category,region\na,b,c\n", r'no column "label" \(found: text, category, region\)'),
        ("a.csv", "body,kind\na,b\ntext,label\nc,d\n", r'no column "text" \(found: body, kind\)'),
        ("a.jsonl", '{"text": "a", "kind": "b"}', r'no column "label" \(found: text, kind\)'),
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label,Text\na,b,c\n", '2 columns called "text"'),
        ("a.csv", "text,label,café\n".encode("cp1252"), "not UTF-8 text at line 1.*--encoding"),
        ("a.csv", "text,label\na,b\n".encode("utf-16-le"), "not UTF-8.*--encoding"),
        ("a.csv", 'text,label\n"open,a\nnext,b\n', "row 2 .* quote"),
        ("a.tsv", 'text\tlabel\n"open\ta\n"next"\tb\n', "row 2 .* quote"),
        ("a.jsonl", "[1]", "one JSON object per line"),
        ("a.xlsx", "text,label\n", "cannot be read"),
        ("a.parquet", "text,label\n", "cannot be read"),
    ],
)
def test_unreadable_or_ambiguous_table_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(SortgateError, match=f"{name} .*{message}"):
        rows_of(write(tmp_path, name, content))


def test_typed_cells_are_spelled_as_in_a_csv(tmp_path):
    rows = [{"id": 7, "text": "007", "label": 7.0}, {"id": 8, "text": "NA", "label": 0.5}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    write(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows)))
    workbook(tmp_path / "a.xlsx", data=[list(rows[0]), *(list(row.values()) for row in rows)])
    for name in ("a.parquet", "a.jsonl", "a.xlsx"):
        assert rows_of(tmp_path / name) == [("7", "007", "7"), ("8", "NA", "0.5")]


def test_xlsx_data_is_found_behind_a_cover_sheet_and_a_title(tmp_path):
    data = [["Claims"], [], ["Text", "Label"], ["a_x000D_\nb", datetime(2024, 1, 2), "a note"], [], ["c"]]
    path = workbook(tmp_path / "a.xlsx", cover=[["Read me"]], data=data)
    assert rows_of(path) == [("1", "a\r\nb", "2024-01-02"), ("2", "c", "")]


def test_xlsx_with_the_column_on_two_sheets_is_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", jan=[["text"], ["a"]], feb=[["text"], ["b"]])
    with pytest.raises(SortgateError, match=r"several sheets \(jan, feb\)"):
        rows_of(path, Columns())


def test_xlsx_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_XLSX_UNPACKED_BYTES", 1000)
    with pytest.raises(SortgateError, match="unpacks to more than 1,000 bytes"):
        rows_of(workbook(tmp_path / "a.xlsx", data=[["text", "label"]]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Claims, 2024\n\nBody;Kind\na, b, c;x\nd;y\n"),
        ("b.csv", ",Body,Kind\n0,a,x\n1,b,y\n"),
        ("a.jsonl", '{"Body": "a"}\n{"Body": "b", "Kind": "x"}\n'),
    ],
)
def test_header_is_found_without_knowing_any_column(tmp_path, name, content):
    assert first_table(write(tmp_path, name, content), Columns()).header[-2:] == ["Body", "Kind"]


@pytest.mark.parametrize(
    ("name", "header", "row"), [("a.csv", "text\n", "%s\n"), ("a.jsonl", "", '{"text":"%s"}\n')]
)
def test_rows_are_not_kept_in_memory(tmp_path, name, header, row):
    path = write(tmp_path, name, header + row % ("x" * 2000) * 2000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read(path, Columns())) == 2000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_long_rows_of_a_csv_are_not_held_once_they_are_read(tmp_path):
    path = write(tmp_path, "long.csv", "text\n" + ("ab " * 400_000 + "\n") * 50)
    tracemalloc.start()
    try:
        lengths = [len(record.text) for record in read(path, Columns())]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(lengths) == 50
    assert peak < sum(lengths) / 2


@pytest.mark.parametrize("first", ["sep=;\n", '\ufeff"SEP=|"\r\n', "sep=\t\n"])
def test_sep_line_sets_the_separator(tmp_path, first):
    path = write(tmp_path, "a.csv", f"{first}text\nCold, again\n")
    assert [(r.text, r.where, r.problem) for r in read(path, Columns())] == [
        ("Cold, again", f"{path} row 3", None)
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label\na,x\ntext,label\ntext,y\n"),
        ("b.csv", '\ufeff"text","label"\na,x\n\ufeff"Text","Label"\ntext,y\n'),
        ("a.xlsx", xlsx([["text", "label"], ["a", "x"], ["text", "label"], ["text", "y"]])),
    ],
    ids=["joined", "marked", "sheet"],
)
def test_repeated_header_is_skipped_and_named(tmp_path, name, content):
    said = []
    found = read(write(tmp_path, name, content), LABELLED, said.append)
    assert [(r.id, r.text, r.label) for r in found] == [("1", "a", "x"), ("2", "text", "y")]
    assert said == [f"Skipped 1 of the rows of {name} (the header again): row 3."]


@pytest.mark.parametrize(
    ("body", "title", "hints"), [(" ", None, 1), (" ", "subject", 0), ("Since May", None, 0)]
)
def test_rows_without_text_point_to_a_subject_that_is_not_read(tmp_path, body, title, hints):
    path, said = write(tmp_path, "a.csv", delimited([["Subject", "Text"], ["No heat", body]])), []
    list(read(path, Columns(title=title), said.append))
    assert sum('"Subject" is not read' in sentence for sentence in said) == hints


def edited_xlsx(grid, edits):
    with zipfile.ZipFile(io.BytesIO(xlsx(grid))) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for old, new in edits.items():
        assert any(old in xml for xml in parts.values())
        parts = {name: xml.replace(old, new) for name, xml in parts.items()}
    return zipped(parts)


def test_strict_xlsx_is_read(tmp_path):
    usual, strict = "http://schemas.openxmlformats.org", "http://purl.oclc.org/ooxml"
    edits = {
        f"{usual}/spreadsheetml/2006/main": f"{strict}/spreadsheetml/main",
        f"{usual}/officeDocument/2006/relationships": f"{strict}/officeDocument/relationships",
    }
    path = write(tmp_path, "a.xlsx", edited_xlsx([["text", "label"], ["a", "x"]], edits))
    assert rows_of(path) == [("1", "a", "x")]


def test_xlsx_keeps_every_digit_of_a_long_id(tmp_path):
    ids = [str(1234567890123456789 + n) for n in range(2)]
    edits = {"<v>1</v>": f"<v>{ids[0]}</v>", "<v>2</v>": f"<v>{ids[1]}</v>"}
    path = write(tmp_path, "a.xlsx", edited_xlsx([["id", "text"], [1, "a"], [2, "b"]], edits))
    assert [r.id for r in read(path, Columns())] == ids


def test_xlsx_escapes_are_decoded_once(tmp_path):
    path = write(tmp_path, "a.xlsx", xlsx([["text"], ["a_x000b_b_x4E2D_ _x005F_x0009_"]]))
    assert rows_of(path, Columns()) == [("1", "a\vb中 _x0009_", "")]


@pytest.mark.parametrize(("name", "writer"), [("a.xlsx", xlsx), ("a.xls", xls)])
def test_sheet_keeps_its_row_numbers_and_error_cells_wherever_it_starts(tmp_path, name, writer):
    path = write(tmp_path, name, writer([[], [None, "text", "label"], [None, " a ", "#N/A"]]))
    assert [(r.where, r.text, r.label) for r in read(path, LABELLED)] == [(f"{path} row 3", " a ", "#N/A")]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
@pytest.mark.parametrize("column", ["AZ", "XFD"])
def test_xlsx_with_a_far_away_cell_is_refused(tmp_path, column):
    far = f'<row r="1000000"><c r="{column}1000000"><v>1</v></c></row></sheetData>'
    path = write(tmp_path, "a.xlsx", edited_xlsx([["text"], ["a"]], {"</sheetData>": far}))
    with pytest.raises(SortgateError, match=r"bytes of memory.*stray cell") as refusal:
        rows_of(path, Columns())
    assert refusal.value.problem.reason == "oversized"


@pytest.mark.parametrize(
    ("content", "message"),
    [(xlsx([]), "is empty"), (edited_xlsx([["text"], ["a"]], {"</sheetData>": "<row"}), "cannot be read")],
    ids=["empty", "damaged"],
)
def test_xlsx_without_a_readable_sheet_names_the_cause(tmp_path, content, message):
    with pytest.raises(SortgateError, match=message):
        rows_of(write(tmp_path, "a.xlsx", content), Columns())


def test_xls_that_is_a_bare_biff_stream_is_read(tmp_path):
    start, end = struct.pack("<6H", 0x809, 8, 0, 0x10, 0, 0), struct.pack("<2H", 10, 0)
    cells = [struct.pack("<6H4s", 0x204, 12, row, 0, 0, 4, s) for row, s in enumerate([b"text", b"Leak"])]
    assert rows_of(write(tmp_path, "a.xls", b"".join([start, *cells, end])), Columns()) == [("1", "Leak", "")]
