"""A user's path, from the wheel to a decision, through real DVC runs on tiny data."""

import json

import pytest

from own_data import messages, write_csv
from sortgate.data.rows import read_split

pytestmark = [pytest.mark.pipeline, pytest.mark.xdist_group("pipeline")]

HEADLINES = {"accuracy", "ece", "coverage", "risk", "risk_budget", "baseline_accuracy", "gates_passed"}


def stages_run(printed):
    return {line.split("'")[1].split("@")[0] for line in printed.splitlines() if "Running stage" in line}


def test_a_second_repro_does_nothing(runs):
    assert {"sources", "report"} <= stages_run(runs["first"])
    assert stages_run(runs["second"]) == set()


def test_an_experiment_on_epochs_reruns_only_finetuning_and_what_follows(runs, home):
    assert stages_run(runs["experiment"]) == {"finetune", "graph", "calibrate", "sweep", "export", "report"}
    assert len(json.loads((home / "one/data/claims/finetune/curve.json").read_text())) == 4


def test_metrics_and_plots_can_be_compared(runs, full, home):
    table = full.run("dvc", "metrics", "diff", "--all", cwd=home / "one").stdout
    assert {f"claims.{name}" for name in HEADLINES} <= set(table.split())
    full.run("dvc", "plots", "show", cwd=home / "one")
    page = (home / "one/dvc_plots/index.html").read_text()
    assert "claims: risk against coverage" in page
    assert '"predicted": "billing"' in page


def test_an_experiment_in_a_temporary_copy_finds_the_data_and_the_code(runs, full, home):
    result = full.run("dvc", "exp", "run", "--temp", "--force", "sources@claims", cwd=home / "one")
    assert stages_run(result.stdout) == {"sources"}


def test_the_base_install_answers_from_a_table(runs, base, home):
    rows = messages(440)[400:]
    decisions = base.predict(home / "one/data/claims/bundle", write_csv(home / "new.csv", rows, text="Body"))
    answers = [(d["label"], row["label"]) for d, row in zip(decisions, rows, strict=True)]
    accepted = [label == truth for label, truth in answers if label != "unknown"]
    assert len(accepted) > len(rows) / 2
    assert all(accepted)


def test_the_base_install_has_no_heavy_package(base, home):
    heavy = ["torch", "transformers", "dvc", "sklearn", "pandas"]
    script = f"from importlib.util import find_spec; print([name for name in {heavy} if find_spec(name)])"
    assert base.run("python", "-c", script, cwd=home).stdout.strip() == "[]"


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("init three --from claims.csv", "train"),
        ("upgrade one", "train"),
        ("check", "experiments"),
        ("stage sweep claims", "train"),
        ("evaluate one/data/claims/bundle claims.csv", "evaluate"),
        ("serve one/data/claims/bundle", "serve"),
    ],
)
def test_a_command_names_the_extra_that_it_needs(runs, base, home, command, extra):
    assert f"sortgate[{extra}]" in base.run("sortgate", *command.split(), cwd=home, succeeds=False).stderr


def test_rows_of_the_test_split_are_not_fresh(runs, full, home):
    rows = read_split(home / "one/data/claims/dataset", "test")
    data = write_csv(home / "test.csv", [{"Body": row.text, "label": row.label} for row in rows])
    result = full.run(
        "sortgate", "evaluate", "one/data/claims/bundle", data, "--json", cwd=home, succeeds=False
    )
    assert json.loads(result.stdout)["rows"]["left_out"] == {"seen in training": len(rows)}
