from pathlib import Path

import pytest
from typer.testing import CliRunner

from own_data import messages, write_csv, write_spans
from projects import run_stage
from sortgate import SortgateError
from sortgate.cli import app
from sortgate.data.rows import SPLITS, TrainingText, read_split

ROWS = messages(400)


def sortgate(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def build():
    """Each text's split."""
    run_stage("sources")
    run_stage("dataset")
    return {row.text: s for s in SPLITS for row in read_split(Path("data/t/dataset"), s, all_rows=True)}


@pytest.fixture
def before():
    rows = [row | {"thread": str(i)} for i, row in enumerate(ROWS[:100])]
    sortgate("init", ".", "--from", write_csv(Path("first.csv"), rows, text="Body"), "--name", "t")
    params = Path("params.yaml").read_text()
    start, end = params.index("      pin:\n"), params.index("    tokenizer:")
    Path("params.yaml").write_text(
        params[:start] + "      {pin: null, layers: 1, width: 32}\n" + params[end:]
    )
    return build()


def test_pin_takes_a_changed_file_and_its_old_rows_stay_in_their_splits(before):
    assert "No source has changed" in sortgate("pin")
    write_csv(Path("first.csv"), [r | {"thread": str(i)} for i, r in enumerate(ROWS[:200])], text="Body")
    with pytest.raises(SortgateError, match="run `sortgate pin`"):
        build()
    assert "tasks.t.sources.data" in sortgate("pin")
    assert before.items() < build().items()
    assert "# Case and spacing do not matter." in Path("params.yaml").read_text()


def test_added_file_fills_every_split_though_it_lacks_the_extra_columns(before):
    said = sortgate("add", write_csv(Path("more.csv"), ROWS[100:]))
    after = build()
    assert before.items() < after.items()
    added = [after[row["text"]] for row in ROWS[100:]]
    assert ", ".join(f"{split} {added.count(split)}" for split in ("train", "certification", "test")) in said


def test_training_only_source_is_never_held_out_whatever_its_own_splits_say(before):
    rows = [row | {"split": "test"} for row in ROWS[100:]]
    assert ": train 300." in sortgate("add", write_csv(Path("answers.csv"), rows), "--train-only")
    assert build() == before | {row["text"]: "train" for row in rows}


def test_unlabelled_source_gives_text_and_no_row(before):
    sortgate(
        "add", write_csv(Path("data.csv"), [{"text": row["text"]} for row in ROWS[100:]]), "--unlabelled"
    )
    assert build() == before
    assert ROWS[-1]["text"] in list(TrainingText(Path("data/t/dataset")))


def test_upgrade_records_the_splits_of_a_workspace_that_has_no_ledger(before):
    Path("splits/t.csv").unlink()
    sortgate("add", write_csv(Path("more.csv"), ROWS[100:]))
    sortgate("upgrade")
    assert before.items() < build().items()


def test_source_that_cannot_be_added_leaves_the_params_as_they_were(before):
    write_csv(Path("bare.csv"), [{"text": "no label"}])
    write_csv(Path("blank.csv"), [row | {"text": ""} for row in ROWS[100:103]])
    write_csv(Path("more.csv"), ROWS[100:])
    sortgate("init", ".", "--from", write_spans(Path("addresses.jsonl"), 60))
    params = Path("params.yaml").read_text()
    for arguments, message in [
        ("more.csv", "Give --task one of .*: t, addresses"),
        ("first.csv --task t", "already has first.csv"),
        ("bare.csv --task t", 'bare.csv has no column "label".*--unlabelled'),
        ("blank.csv --task t", r'"blank" has no row to add to t.*3 rows \(empty text'),
        ("absent.csv --task t", "does not exist"),
        ("more.csv --train-only --unlabelled", "not both"),
    ]:
        with pytest.raises(SortgateError, match=message):
            sortgate("add", *arguments.split())
        assert Path("params.yaml").read_text() == params


def test_workspace_that_has_never_learnt_says_why_it_takes_no_source():
    Path("classes.yaml").write_text("claim: A claim\nletter: A letter\n")
    sortgate("init", ".", "--classes", "classes.yaml", "--teacher", "none", "--name", "t")
    with pytest.raises(SortgateError, match=r"no task yet\. The first `sortgate learn`"):
        sortgate("add", write_csv(Path("more.csv"), ROWS))
