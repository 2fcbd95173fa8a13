"""What `predict` and `evaluate` say of the files that they read, and what they keep from harm."""

import json
import os
import subprocess
import sys
from email.message import EmailMessage
from pathlib import Path

import pytest

from bundles import make_rows, write_table
from tables import delimited, json_lines

ROWS = make_rows(20, 9)
TEXT = ROWS[0].text


def test_attachments_are_named_in_the_decision(cli, bundle):
    mail = EmailMessage()
    mail.set_content(TEXT)
    mail.add_attachment(b"%PDF-", "application", "pdf", filename="Rechnung März.pdf")
    Path("a.eml").write_bytes(mail.as_bytes())
    [decision] = cli("predict", bundle, "a.eml").decisions
    assert decision["detail"] == "Attachments were not read: Rechnung März.pdf."


def test_table_without_the_text_column_is_not_one_document_in_silence(cli, bundle):
    Path("a.txt").write_text(f"ref;body\n1;{TEXT}\n2;{TEXT}\n")
    assert "a.txt: It looks like a table" in cli("predict", bundle, "a.txt").err
    assert len(cli("predict", bundle, "a.txt", "--text-column", "body").decisions) == 2


def test_skipped_files_are_named(cli, bundle):
    Path("in").mkdir()
    for name in ("a.txt", ".draft.txt", "~$b.docx"):
        Path("in", name).write_text(TEXT)
    result = cli("predict", bundle, "in")
    assert [decision["id"] for decision in result.decisions] == ["a.txt"]
    assert "starts with a dot): .draft.txt" in result.err
    assert "keeps it for itself): ~$b.docx" in result.err


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_error_names_the_line_and_the_option_that_reads_it(cli, bundle, command):
    grid = [["text", "label"], *([row.text, row.label] for row in ROWS), [f"{TEXT} café", ROWS[0].label]]
    Path("a.csv").write_bytes(delimited(grid).decode().encode("cp1252"))
    refused = cli(command, bundle, "a.csv")
    assert refused.code == 1
    assert "not UTF-8 text at line 22. Give its encoding with --encoding" in refused.err
    assert "error" not in cli(command, bundle, "a.csv", "--encoding", "latin1").err
    assert 'no encoding "klingon"' in cli(command, bundle, "a.csv", "--encoding", "klingon").err


def test_rejected_annotation_is_not_evaluated_but_is_decided(cli, bundle):
    answers = ["accept", "reject"] * 10
    rows = [{"text": r.text, "label": r.label, "answer": a} for r, a in zip(ROWS, answers, strict=True)]
    Path("a.jsonl").write_bytes(json_lines(rows))
    result = cli("evaluate", bundle, "a.jsonl")
    assert "Scored 10 of 20 rows" in result.out
    assert "rejected in Prodigy" in result.err
    assert len(cli("predict", bundle, "a.jsonl").decisions) == 20


def test_several_labels_in_a_cell_are_not_evaluated_as_a_wrong_answer(cli, bundle):
    Path("a.csv").write_bytes(delimited([["text", "label"], [TEXT, "invoice#contract"]]))
    assert "cannot be multi-label" in cli("evaluate", bundle, "a.csv").err


@pytest.mark.parametrize("output", ["in/sub/x.csv", "in/sub/../sub/x.csv", "link.csv", "hard.csv"])
def test_output_never_replaces_an_input_inside_a_folder(cli, bundle, output):
    Path("in/sub").mkdir(parents=True)
    before = write_table(Path("in/sub/x.csv"), ROWS).read_bytes()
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
    write_table(Path("in/a.csv"), ROWS)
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
