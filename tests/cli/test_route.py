"""`route`: which columns it reads, and what it refuses before anything is paid for."""

import shutil
from pathlib import Path

import pytest

from lives import logged, make_task
from teachers import fake_server


@pytest.fixture
def server(monkeypatch):
    with fake_server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture
def task(cli, server):
    with make_task(Path.cwd(), model="m") as task:
        yield task


@pytest.mark.parametrize(
    ("table", "options", "asked"),
    [
        ("n,Message\n1,an invoice\n", [], "an invoice"),
        ("subject,body\nHi,an invoice\n", [], "Hi\n\nan invoice"),
        ("subject,body\nHi,an invoice\n", ["--title-column", "none"], "an invoice"),
        ("subject,body\nHi,an invoice\n", ["--text-column", "subject"], "Hi"),
        ("title,body\nscan.pdf,an invoice\n", [], "an invoice"),
        ("Tickets of May\n\nn;body\n1;an invoice\n", [], "an invoice"),
    ],
)
def test_text_and_title_are_found_as_init_finds_them(cli, server, task, table, options, asked):
    Path("in.csv").write_text(table)
    assert cli("route", "in.csv", *options).code == 0
    assert server.texts == [asked]


def test_trainings_columns_win_over_the_usual_names(cli, server, task, custom_bundle):
    shutil.copytree(custom_bundle, task.pipeline_bundle)
    cli("stop")
    Path("in.csv").write_text("text,body,title,subject\nno,an invoice,no,Hi\n")
    cli("route", "in.csv")
    assert server.texts == ["Hi\n\nan invoice"]


def test_no_title_is_read_for_a_recipe_that_has_none(cli, server, task):
    Path("params.yaml").write_text("tasks: {t: {dataset: {columns: {text: note, label: label}}}}")
    Path("in.csv").write_text("subject,note\nHi,an invoice\n")
    cli("route", "in.csv")
    assert server.texts == ["an invoice"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("other.csv", "no text column (found: a, b). Name it with --text-column"),
        ("two.csv", 'could be in "body" or "comment"'),
        ("in.csv other.csv", 'other.csv has no column "text"'),
        ("folder --learn", 'other.csv has no column "text"'),
        ("in.csv --text-column txet", 'no column "txet"'),
        ("in.csv --title-column subject", 'no column "subject"'),
        ("in.csv --id-column key", 'no column "key"'),
        ("- --stdin-format csv", 'no column "text"'),
        ("in.csv -o out.xlsx", "must end in"),
        ("in.csv -o in.csv/out.csv", "cannot be written"),
        ("in.csv -o in.csv/out.csv --keep-columns", "cannot be written"),
    ],
)
def test_wrong_column_or_output_writes_logs_and_pays_nothing(cli, server, task, arguments, cause):
    Path("in.csv").write_text("text\nan invoice\n")
    Path("other.csv").write_text("a,b\n1,2\n")
    Path("two.csv").write_text("body,comment\n1,2\n")
    shutil.copytree(".", "folder", ignore=shutil.ignore_patterns("live"))
    result = cli("route", "-o", "out.csv", *arguments.split(), stdin="a,b\n1,2\n")
    assert (result.code, server.texts, logged(task), list(Path().glob("*out.*"))) == (1, [], [], [])
    assert cause in result.err


def test_answers_come_back_beside_their_own_rows(cli, server, task):
    kinds = ["invoice", "letter", "invoice", "invoice", "letter"] * 20
    Path("in.csv").write_text("label,body\n" + "".join(f"{k},{k} {n}\n" for n, k in enumerate(kinds)))
    rows = cli("route", "in.csv", "--keep-columns").decisions
    assert [row["body"] for row in rows] == [f"{kind} {n}" for n, kind in enumerate(kinds)]
    assert [row["sortgate_label"] for row in rows] == [row["label"] for row in rows] == kinds


def test_replay_finds_its_text_column_too(cli):
    Path("past.csv").write_text("message,llm\nPay,invoice\nDear Ann,letter\n")
    assert cli("replay", "past.csv", "--answer-column", "llm", "--json").json["rows"] == 2
