"""The command in a process of its own, with only the libraries that an install would have."""

import json
import select
import subprocess
import sys

import pytest

from bundles import make_addresses, make_rows, write_table

TRAIN = ["torch", "transformers", "sklearn", "pandas", "dvc", "onnx", "pycrfsuite", "yaml", "jinja2"]
EXTRAS = [
    *TRAIN,
    "pyarrow",
    "scipy",
    "rensa",
    "fastapi",
    "uvicorn",
    "bs4",
    "python_calamine",
    "ray",
    "fsspec",
]


def command(without, *arguments):
    script = f"""
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in {without}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Absent())
from sortgate.cli import main
main()
"""
    return [sys.executable, "-c", script, *arguments]


def run(without, *arguments):
    return subprocess.run(command(without, *arguments), capture_output=True, text=True)


def test_base_install_predicts_and_inspects(bundle, tmp_path):
    table = write_table(tmp_path / "rows.csv", make_rows(4, 9))
    assert "4 accepted" in run(EXTRAS, "predict", bundle, table, "--output", tmp_path / "out.csv").stderr
    assert "95% confidence" in run(EXTRAS, "inspect", bundle).stdout


@pytest.mark.parametrize(("format", "line"), [("lines", "7 Elm St"), ("jsonl", '{"text": "7 Elm St"}')])
def test_line_is_answered_while_standard_input_stays_open(tag_bundle, format, line):
    arguments = command(EXTRAS, "predict", tag_bundle, "--stdin-format", format)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(line, file=process.stdin, flush=True)
        assert select.select([process.stdout], [], [], 60)[0]
        assert json.loads(process.stdout.readline())["spans"][0]["text"] == "7"


@pytest.mark.parametrize("extra", ["evaluate", "serve", "files", "ray"])
def test_command_names_the_extra_that_it_lacks(bundle, tmp_path, extra):
    table = write_table(tmp_path / "rows.csv", make_rows(1, 9))
    arguments = {
        "evaluate": ["evaluate", bundle, table],
        "serve": ["serve", bundle],
        "files": ["predict", bundle, table, "--output", tmp_path / "out.parquet"],
        "ray": ["predict", bundle, table, "--engine", "ray", "--output", tmp_path / "out"],
    }
    result = run(EXTRAS, *arguments[extra])
    assert result.returncode == 1
    assert f'"sortgate[{extra}]"' in result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == [table]


@pytest.mark.parametrize(("kind", "make"), [("bundle", make_rows), ("tag_bundle", make_addresses)])
def test_recertifying_needs_no_training_library(request, tmp_path, kind, make):
    table = write_table(tmp_path / "rows.jsonl", make(150, 9))
    result = run(TRAIN, "evaluate", request.getfixturevalue(kind), table, "--recertify", tmp_path / "new")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "new" / "bundle.json").exists()


def test_workspace_is_made_without_dvc_or_torch_and_dvc_accepts_it(tmp_path):
    (tmp_path / "classes.yaml").write_text("billing: About money.\nclaim: About damage.\n")
    without = ["torch", "transformers", "accelerate", "onnx", "dvc", "hydra", "psutil", "pooch", "unearth"]
    folder = tmp_path / "tickets"
    result = run(without, "init", folder, "--classes", tmp_path / "classes.yaml", "--teacher", "none")
    assert result.returncode == 0, result.stderr

    def dvc(*arguments):
        return subprocess.check_output([sys.executable, "-m", "dvc", *arguments], cwd=folder, text=True)

    assert dvc("config", "--project", "core.analytics").strip() == "false"
    assert json.loads(dvc("status", "--json")) == {}
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=folder) == b""
