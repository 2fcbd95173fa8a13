"""`sortgate add` for a task with a teacher that has never trained."""

from pathlib import Path

import pytest

from bundles import make_rows, write_table
from imports import run_without
from sortgate.task import load_tasks


@pytest.fixture(autouse=True)
def workspace(cli, monkeypatch):
    Path("classes.yaml").write_text("[contract, invoice, letter]")
    cli("init", "inbox", "--classes", "classes.yaml", "--teacher", "none")
    monkeypatch.chdir("inbox")
    assert cli("status").code == 0


def files():
    paths = (path for path in Path().rglob("*") if ".git" not in path.parts and "sqlite" not in path.name)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def test_labels_are_added_before_the_first_training_and_again_in_a_clone(cli):
    result = cli("add", write_table(Path("../gold.csv"), make_rows(60, seed=1), text="text", label="label"))
    assert "sortgate learn" in result.out, result.err
    Path("live/inbox/snapshot.parquet").unlink()
    cli("add", write_table(Path("../more.csv"), make_rows(60, seed=2), text="text", label="label"))
    assert list(load_tasks()["inbox"].params.sources) == ["log", "gold", "more"]


def test_preset_suits_the_language_of_the_new_texts_and_needs_no_torch():
    rows = (f"Пожалуйста, оплатите этот счёт номер {n} до пятницы {'да ' * n},{n % 2}" for n in range(60))
    Path("ru.csv").write_text("\n".join(["text,label", *(row.replace(",", "", 1) for row in rows)]), "utf-8")
    without = ("torch", "transformers", "dvc")
    added = run_without(without, "from sortgate.cli import app; app(['add', 'ru.csv'])")
    assert added.returncode == 0, added.stderr
    assert "multilingual" in Path("params.yaml").read_text("utf-8").partition("\ntasks:")[2]


@pytest.mark.parametrize("table", ["note,label\na,letter\n", "text\na\n"])
def test_failed_add_takes_everything_back(cli, table):
    Path("bad.csv").write_text(table)
    before = files()
    result = cli("add", "bad.csv")
    assert (result.code, files()) == (1, before)
    assert "Rename the column" in result.err
