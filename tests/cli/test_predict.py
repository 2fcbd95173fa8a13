import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from email.message import EmailMessage
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sortgate
from bundles import make_rows, write_table
from tables import delimited, json_lines

ROWS = make_rows(300, 9, titles=True)
TEXT = ROWS[0].text
UNTITLED = make_rows(20, 9)
PLAIN = UNTITLED[0].text


def from_python(bundle, documents):
    return [decision.to_dict() for decision in sortgate.load(bundle).predict(documents)]


def test_table_gives_the_decisions_of_the_python_api_in_order(cli, bundle):
    result = cli("predict", bundle, write_table(Path("rows.csv"), ROWS))
    assert result.code == 0
    assert result.decisions == from_python(bundle, [row.document for row in ROWS])
    assert f"{sum(d['route'] == 'accept' for d in result.decisions)} accepted" in result.err


def test_bad_documents_and_rows_escalate_and_the_rest_go_on(cli, bundle):
    Path("in").mkdir()
    files = {"a.pdf": "no PDF", "b.txt": "", "c.jsonl": f'{{\n{{"text": "{TEXT}"}}', "d.txt": TEXT}
    for name, content in files.items():
        Path("in", name).write_text(content)
    result = cli("predict", bundle, "in")
    assert result.code == 0
    assert [(d["id"], d["reasons"]) for d in result.decisions] == [
        ("a.pdf", ["unreadable"]),
        ("b.txt", ["empty"]),
        ("c.jsonl:1", ["unreadable"]),
        ("c.jsonl:2", []),
        ("d.txt", []),
    ]


def test_missing_path_or_column_fails_the_run_but_not_the_other_inputs(cli, bundle):
    wrong, right = (
        write_table(Path("a.csv"), ROWS, text="body"),
        write_table(Path("b.csv"), ROWS[:1], text="text"),
    )
    result = cli("predict", bundle, "gone.txt", wrong, right)
    assert result.code == 1
    routes = {d["id"]: d["route"] for d in result.decisions}
    assert routes == {"gone.txt": "escalate", "a.csv": "escalate", "b.csv:1": "accept"}
    assert 'no column "text" (found: body)' in result.err
    assert "--text-column" in result.err


def test_a_mistyped_input_does_not_overwrite_earlier_decisions(cli, bundle):
    Path("out.csv").write_text("earlier")
    result = cli("predict", bundle, "gone.csv", "--output", "out.csv")
    assert (result.code, Path("out.csv").read_text()) == (1, "earlier")
    assert "gone.csv does not exist" in result.err


@pytest.mark.parametrize(("folder", "why"), [("damaged", "model.onnx does not match"), ("gone", "not exist")])
def test_broken_bundle_escalates_every_row_and_fails(cli, damaged_bundle, folder, why):
    result = cli("predict", folder, write_table(Path("rows.csv"), ROWS[:3]))
    assert result.code == 1
    assert why in result.err
    assert [(d["id"], d["route"], d["reasons"]) for d in result.decisions] == [
        (row.id, "escalate", ["bundle_unavailable"]) for row in ROWS[:3]
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("text", "title", "options"),
    [
        ("body", "subject", []),
        ("text", "title", []),
        ("t", "h", ["--text-column", "t", "--title-column", "h"]),
    ],
)
def test_title_reaches_the_model_as_in_training(cli, custom_bundle, suffix, text, title, options):
    table = write_table(Path(f"rows.{suffix}"), ROWS[:4], id="id", text=text, title=title)
    result = cli("predict", custom_bundle, table, *options)
    assert result.decisions == from_python(custom_bundle, [row.document for row in ROWS[:4]])
    assert result.decisions != from_python(custom_bundle, [replace(r.document, title="") for r in ROWS[:4]])
    assert "warning" not in result.err


def test_inputs_without_the_titles_of_training_are_decided_with_a_warning(cli, custom_bundle):
    result = cli("predict", custom_bundle, write_table(Path("rows.csv"), ROWS[:4]))
    assert (result.code, len(result.decisions)) == (0, 4)
    assert 'trained with titles (column "subject")' in result.err


def test_standard_input_is_one_document_for_a_classifier(cli, bundle):
    result = cli("predict", bundle, stdin=f"{TEXT}\n{TEXT}\n")
    assert len(result.decisions) == 1
    assert "--stdin-format" in result.err
    assert len(cli("predict", bundle, "--stdin-format", "lines", stdin=f"{TEXT}\n{TEXT}\n").decisions) == 2


def test_standard_input_is_one_text_per_line_for_a_tagger(cli, tag_bundle):
    first, second = cli("predict", tag_bundle, stdin=" 12 Oak St, Salem\r\n7 Elm St, Dover\n").decisions
    assert first["spans"][1] == {"label": "street", "start": 4, "end": 10, "text": "Oak St"}
    assert [span["text"] for span in second["spans"]] == ["7", "Elm St", "Dover"]
    assert "label" not in first


@pytest.mark.parametrize("kind", ["bundle", "tag_bundle"])
def test_every_output_format_holds_the_same_decisions(cli, request, kind):
    bundle = request.getfixturevalue(kind)
    table = write_table(Path("rows.csv"), [replace(ROWS[0], text=t) for t in ("", TEXT, "7 Elm St, Dover")])
    piped = cli("predict", bundle, table)
    for name in ("out.jsonl", "out.csv", "new/out.parquet"):
        assert cli("predict", bundle, table, "--output", name).out == ""
    assert Path("out.jsonl").read_text() == piped.out
    stored = pq.read_table("new/out.parquet").to_pylist()
    assert [{k: v for k, v in row.items() if v is not None} for row in stored] == piped.decisions
    flat = csv.DictReader(Path("out.csv").read_text().splitlines())
    for row, decision in zip(flat, piped.decisions, strict=True):
        assert (row["route"], row["reasons"].split()) == (decision["route"], decision["reasons"])
        assert (float(row["confidence"]), row.get("label")) == (decision["confidence"], decision.get("label"))
        assert json.loads(row.get("spans", "null")) == decision.get("spans")


def test_csv_cell_cannot_become_a_formula(cli, bundle):
    ids = ["=1+1", "+1", "-1", "@SUM(A1)", "a=1"]
    table = write_table(Path("rows.jsonl"), [replace(ROWS[0], id=id) for id in ids])
    cli("predict", bundle, table, "--output", "out.csv")
    written = [row["id"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())]
    assert written == ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "a=1"]


@pytest.mark.parametrize(
    ("output", "why"),
    [
        ("rows.csv", "overwrite the input"),
        ("out.xlsx", "must end in"),
        ("rows.csv/a.csv", "cannot be written"),
    ],
)
def test_bad_output_is_refused_and_nothing_is_touched(cli, bundle, output, why):
    before = write_table(Path("rows.csv"), ROWS[:2]).read_bytes()
    result = cli("predict", bundle, "rows.csv", "--output", output)
    assert (result.code, why in result.err) == (1, True)
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_file_name_that_is_not_utf8_can_be_written(cli, bundle):
    Path(os.fsdecode(b"caf\xe9.txt")).write_text(TEXT)
    assert cli("predict", bundle, ".", "--output", "out.parquet").code == 0
    assert pq.read_table("out.parquet")["id"].to_pylist() == ["caf\\udce9.txt"]


def test_terminal_gets_a_table_without_markup_or_control_sequences(cli, bundle, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    table = write_table(Path("rows.jsonl"), [replace(ROWS[0], id="[/b]\x1b[2J")])
    header, row = cli("predict", bundle, table).out.splitlines()
    assert header.split() == ["id", "route", "label", "confidence", "reasons"]
    assert row.split()[:6] == ["[/b]", "[2J", "accept", "contract", "/", "lease"]


def test_attachments_are_named_in_the_decision(cli, bundle):
    mail = EmailMessage()
    mail.set_content(PLAIN)
    mail.add_attachment(b"%PDF-", "application", "pdf", filename="Rechnung März.pdf")
    Path("a.eml").write_bytes(mail.as_bytes())
    [decision] = cli("predict", bundle, "a.eml").decisions
    assert decision["detail"] == "Attachments were not read: Rechnung März.pdf."


def test_table_without_the_text_column_is_not_one_document_in_silence(cli, bundle):
    Path("a.txt").write_text(f"ref;body\n1;{PLAIN}\n2;{PLAIN}\n")
    assert "a.txt: It looks like a table" in cli("predict", bundle, "a.txt").err
    assert len(cli("predict", bundle, "a.txt", "--text-column", "body").decisions) == 2


def test_skipped_files_are_named(cli, bundle):
    Path("in").mkdir()
    for name in ("a.txt", ".draft.txt", "~$b.docx"):
        Path("in", name).write_text(PLAIN)
    result = cli("predict", bundle, "in")
    assert [decision["id"] for decision in result.decisions] == ["a.txt"]
    assert "starts with a dot): .draft.txt" in result.err
    assert "keeps it for itself): ~$b.docx" in result.err


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_error_names_the_line_and_the_option_that_reads_it(cli, bundle, command):
    grid = [
        ["text", "label"],
        *([row.text, row.label] for row in UNTITLED),
        [f"{PLAIN} café", UNTITLED[0].label],
    ]
    Path("a.csv").write_bytes(delimited(grid).decode().encode("cp1252"))
    refused = cli(command, bundle, "a.csv")
    assert refused.code == 1
    assert "not UTF-8 text at line 22. Give its encoding with --encoding" in refused.err
    assert "error" not in cli(command, bundle, "a.csv", "--encoding", "latin1").err
    assert 'no encoding "klingon"' in cli(command, bundle, "a.csv", "--encoding", "klingon").err


def test_rejected_annotation_is_not_evaluated_but_is_decided(cli, bundle):
    answers = ["accept", "reject"] * 10
    rows = [{"text": r.text, "label": r.label, "answer": a} for r, a in zip(UNTITLED, answers, strict=True)]
    Path("a.jsonl").write_bytes(json_lines(rows))
    result = cli("evaluate", bundle, "a.jsonl")
    assert "Scored 10 of 20 rows" in result.out
    assert "rejected in Prodigy" in result.err
    assert len(cli("predict", bundle, "a.jsonl").decisions) == 20


def test_several_labels_in_a_cell_are_not_evaluated_as_a_wrong_answer(cli, bundle):
    Path("a.csv").write_bytes(delimited([["text", "label"], [PLAIN, "invoice#contract"]]))
    assert "name the column with --field" in cli("evaluate", bundle, "a.csv").err


@pytest.mark.parametrize("output", ["in/sub/x.csv", "in/sub/../sub/x.csv", "link.csv", "hard.csv"])
def test_output_never_replaces_an_input_inside_a_folder(cli, bundle, output):
    Path("in/sub").mkdir(parents=True)
    before = write_table(Path("in/sub/x.csv"), UNTITLED).read_bytes()
    Path("link.csv").symlink_to("in/sub/x.csv")
    Path("hard.csv").hardlink_to("in/sub/x.csv")
    result = cli("predict", bundle, "in", "-o", output)
    assert (result.code, Path(output).read_bytes()) == (1, before)
    assert "would overwrite the input" in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        "BUNDLE in/a.csv --text-column typo",
        "BUNDLE in --text-column typo",
        "BUNDLE in --id-column typo",
        "BUNDLE in late.csv",
        "typo in",
    ],
)
def test_failed_run_leaves_earlier_output_as_it_is(cli, bundle, arguments):
    Path("in").mkdir()
    write_table(Path("in/a.csv"), UNTITLED)
    Path("late.csv").write_bytes(b"text\nfine\ncaf\xe9\n")
    Path("out.csv").write_text("earlier")
    result = cli("predict", *arguments.replace("BUNDLE", str(bundle)).split(), "-o", "out.csv")
    assert (result.code, Path("out.csv").read_text()) == (1, "earlier")
    assert "out.csv is left as it is" in result.err
    assert not list(Path().glob(".*"))


def test_output_survives_a_cp1252_pipe(tag_bundle, tmp_path):
    (tmp_path / "東京.txt").write_text("12 東京 St", "utf-8")
    command = [sys.executable, "-c", "from sortgate.cli import main; main()", "predict", tag_bundle, tmp_path]
    out = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert json.loads(out)["id"] == "東京.txt"
