"""The base install's commands. They need no extra, so `make lowest` runs them on its oldest libraries."""

import csv
import json
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import sortgate
from sortgate.cli import app
from sortgate.cli.output import show_decisions
from sortgate.runtime.bundle import read_schema

RELEASED = Path(__file__).parent / "released" / "0.1.0"
COMMANDS = [
    [name, *below]
    for name, command in get_command(app).commands.items()
    for below in ([], *([each] for each in getattr(command, "commands", ())))
]


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)


@pytest.fixture(params=["orders", "tickets"])
def bundle(request):
    return RELEASED / request.param


@pytest.fixture
def recorded(bundle):
    return json.loads(bundle.with_suffix(".json").read_bytes())


@pytest.fixture
def table(recorded, tmp_path):
    with (path := tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text"], *([text] for text in recorded["texts"] if text.strip())])
    return path


@pytest.mark.parametrize("command", [[], *COMMANDS], ids=" ".join)
def test_command_gives_help(command):
    result = run(*command, "--help")
    assert (result.exit_code, "Usage" in result.stdout) == (0, True)
    assert "<bool>" not in result.stdout


def test_help_leaves_out_the_command_that_only_dvc_runs():
    assert "Run one stage" in run("stage", "--help").stdout
    assert "Run one stage" not in run("--help").stdout


def test_help_explains_the_arguments():
    assert "A folder such as" in run("inspect", "--help").stdout


@pytest.mark.parametrize(("arguments", "said"), [(["--outptu"], "No such option"), ([], "Missing argument")])
def test_mistake_on_the_command_line_is_a_usage_error(arguments, said):
    result = run("inspect", *arguments)
    assert (result.exit_code, said in result.output) == (2, True)


def test_predict_gives_a_table_the_recorded_routes(bundle, recorded, table):
    printed = run("predict", bundle, table, "--text-column", "text").stdout
    routes = [
        d["route"] for text, d in zip(recorded["texts"], recorded["decisions"], strict=True) if text.strip()
    ]
    assert [json.loads(line)["route"] for line in printed.splitlines()] == routes


def test_inspect_states_the_certificate(bundle):
    assert "95% confidence" in run("inspect", bundle).stdout


def test_decisions_make_a_table_for_a_terminal(bundle, recorded, capsys):
    decisions = sortgate.load(bundle).predict(recorded["texts"])
    show_decisions([decisions], read_schema(bundle))
    printed = capsys.readouterr().out
    assert printed.count("escalate") == sum(decision.route == "escalate" for decision in decisions)
