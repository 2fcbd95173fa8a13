import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from mailroom_copy import write_copy
from own_data import STREETS, messages, write_csv, write_spans, write_tree
from projects import run_stage
from sortgate import SortgateError
from sortgate.cli import app
from sortgate.data.fetch import fetch
from sortgate.data.rows import SPLITS, Row, TrainingText, read_split
from sortgate.data.settings import ColumnSettings, Pin
from sortgate.examples import mailroom
from sortgate.project.presets import profile, render
from sortgate.project.tasks import init as start
from sortgate.project.workspace import missing_params
from sortgate.task import load_tasks

COMMIT = "0123456789" * 4
ROWS = messages(400)


def init(data, *options, folder="ws"):
    result = CliRunner().invoke(app, ["init", folder, "--from", str(data), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def params(task, folder="ws"):
    file = Path(folder, "params.yaml")
    assert not missing_params(YAML(typ="safe").load(file))
    return load_tasks(file)[task].params


def git(*arguments, folder="ws"):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(message, data, *options, folder="ws"):
    """The error says so, and nothing on disk has changed."""
    before = everything()
    with pytest.raises(SortgateError, match=message):
        init(data, *options, folder=folder)
    assert everything() == before


@pytest.fixture
def claims():
    return write_csv(Path("claims.csv"), messages(60))


def test_a_table_becomes_a_committed_workspace_whose_pin_holds(claims):
    said = init(claims)
    assert "billing 30 (invoice 15, refund 15) claim 30 (fire 15, water 15)" in said
    assert "git config user.name" in said
    assert git("status", "--porcelain") == ""
    assert {"dvc.yaml", "params.yaml", ".dvc/config"} <= set(git("ls-files").split())
    fetch(params("claims").sources["data"], Path("copy"), key="pin", root=Path("ws"))
    assert Path("copy/claims.csv").read_bytes() == claims.read_bytes()


def test_git_is_kept_from_the_data_but_not_from_the_manifest(claims):
    init(claims)
    for name in ("sources/data/claims.csv", "manifest.json"):
        write_csv(Path("ws/data/claims", name), messages(1))
    assert git("status", "--porcelain") == "?? data/claims/manifest.json\n"


def test_options_reach_the_params():
    data = write_csv(Path("a.csv"), messages(60), text="What they wrote", label="Team")
    options = "--text-column", "what they wrote", "--label-column", "team", "--sublabel-column", "none"
    init(data, "--name", "mail", *options)
    columns = params("mail").dataset.columns
    assert columns.model_dump(exclude_none=True) == {"text": "what they wrote", "label": "team"}


@pytest.mark.parametrize("name", ["no", "1e3", "a: b # c", "it's [x], y", "null", "größe", "two\nlines"])
def test_no_column_name_is_taken_for_yaml(name):
    init(write_csv(Path("a.csv"), messages(60), label=name), "--label-column", name)
    assert params("a").dataset.columns.label == name


@pytest.mark.parametrize(
    ("rows", "advice", "share"),
    [(60, "probably escalate everything", 0.22), (400, "to certify 5%", 0.22), (2000, "will choose", 0.16)],
)
def test_splits_are_sized_to_the_data_and_the_budget_is_left_to_validation(rows, advice, share):
    said = init(write_csv(Path("a.csv"), messages(rows)))
    certifying = int(re.search(r"(\d+) certification rows", said)[1])
    assert f"{1 - 0.05 ** (1 / certifying):.1%} at the tightest" in said
    assert advice in said
    assert (params("a").sweep.risk_budget, params("a").sweep.ceiling_ratio) == ("auto", 1.5)
    assert (params("a").dataset.split.validation, params("a").dataset.split.certification) == (0, share)


def test_a_given_budget_is_kept_and_one_in_percent_is_refused(claims):
    refused("such as 0.05 for 5%, not 5", claims, "--risk-budget", "5")
    assert "in all to certify 3%" in init(claims, "--risk-budget", "0.03")
    assert params("claims").sweep.risk_budget == 0.03


@pytest.mark.parametrize(
    ("text", "kind", "preset"),
    [
        ("Please send the card to my new flat in {}", "classify", "default"),
        ("Play the newest album by {} in the kitchen", "tag", "default"),
        ("Ik wil graag mijn rekening opzeggen bij {}", "classify", "multilingual"),
        ("أريد إلغاء البطاقة من فضلك {}", "classify", "multilingual"),
        ("请帮我取消订单 {}", "tag", "multilingual"),
        ("4021 {} St Apt 7 Reno NV 89501", "tag", "scratch"),
    ],
)
def test_the_text_chooses_a_recipe_that_is_valid(text, kind, preset):
    shape = profile([Row(id="", text=text.format(name)) for name in STREETS], groups=10)
    assert shape.preset(kind) == preset
    columns = ColumnSettings(**{"label" if kind == "classify" else "spans": "truth"})
    Path("params.yaml").write_text(
        render(kind, preset, shape, name="t", pin=Pin(path="a.csv"), columns=columns)
    )
    pin = params("t", ".").encoder.pin
    assert (pin is None, "multilingual" in str(pin)) == (preset == "scratch", preset == "multilingual")


def test_long_documents_get_the_guards_that_suit_them():
    init(write_csv(Path("a.csv"), [row | {"text": f"{row['text']} " * 6} for row in messages(60)]))
    assert params("a").calibrate.passage_percentile
    assert params("a").calibrate.novelty_percentile


def test_a_folder_tree_makes_a_classify_task():
    assert "type/subclass/file" in init(write_tree(Path("2024 Post room"), messages(60)))
    assert params("post-room").dataset.columns.sublabel


def test_json_lines_and_conll_make_a_tag_task():
    Path("b.conll").write_text("".join(f"{i} B-number\nMain B-street\nSt I-street\n\n" for i in range(60)))
    assert "street 60" in init(write_spans(Path("a.jsonl"), 60))
    assert "street 60" in init("b.conll")
    assert params("a").kind == params("b").kind == "tag"


def test_the_mailwoman_preset_is_its_recipe():
    init(write_spans(Path("a.jsonl"), 60), "--preset", "mailwoman")
    task = params("a")
    assert (task.encoder.layers, task.encoder.width, task.inputs.max_tokens) == (6, 256, 128)
    assert task.tokenizer.vocabulary_size == 16_000
    assert (task.pretrain.objective, task.pretrain.masking.rate) == ("mlm", 0.4)
    assert task.finetune.learning_rate < task.pretrain.learning_rate
    assert task.finetune.label_smoothing
    assert task.finetune.mlm_weight


def test_the_mailroom_preset_reads_a_copy_of_its_corpus_with_its_rules_and_gates():
    write_copy(Path("corpus"))
    printed = init(Path("corpus"), "--preset", "mailroom", "--name", "mailroom")
    task = params("mailroom")
    assert (task.dataset.reader, len(task.report.gates)) == ("mailroom", 4)
    assert "test 9" in printed
    assert "merger_agreement" in printed
    assert "co_branding 23" in printed


def test_the_mailroom_preset_needs_no_data_but_the_others_do(monkeypatch):
    monkeypatch.setattr("sortgate.data.fetch.fetch", lambda pin, folder, **_: write_copy(folder))
    start(Path("ws"), None, None, "mailroom", {})
    assert params("mailroom").sources == {"data": mailroom.PIN}
    with pytest.raises(SortgateError, match="--from"):
        start(Path("other"), None, None, "modernbert", {})


def test_the_modernbert_preset_is_the_reference_recipe_on_any_data(claims):
    init(claims, "--preset", "modernbert")
    write_copy(Path("corpus"))
    init(Path("corpus"), "--preset", "modernbert")
    for task, gates in ((params("claims"), 0), (params("corpus"), 4)):
        assert (task.encoder.pin.hub, len(task.report.gates)) == ("answerdotai/ModernBERT-base", gates)
        assert (task.inputs.window_tokens, task.inputs.overlap_tokens, task.inputs.max_windows) == (
            8192,
            512,
            None,
        )
        assert (task.finetune.batch_size, task.finetune.accumulation, task.finetune.learning_rate) == (
            4,
            8,
            2e-5,
        )
        assert task.finetune.gradient_checkpointing


def test_a_second_task_keeps_the_user_s_edits(claims):
    init(claims)
    file = Path("ws/params.yaml")
    edited = file.read_text().replace("ceiling_ratio: 1.5 #", "ceiling_ratio: 1.2 # Agreed with legal.")
    file.write_text(edited)
    assert "dvc repro report@addresses" in init(write_spans(Path("addresses.jsonl"), 60))
    assert file.read_text().startswith(edited)
    assert params("addresses").kind == "tag"


def test_changed_data_is_told_its_new_pin(claims):
    init(claims)
    write_csv(claims, messages(80))
    refused("`sortgate pin` if its data has changed", claims)


def test_a_hub_data_set_is_pinned_and_keeps_its_splits(monkeypatch):
    rows = messages(80)
    write_csv(Path("snapshot/en/train.csv"), rows[:70])
    write_csv(Path("snapshot/en/test.csv"), rows[70:])
    write_csv(Path("snapshot/fr/train.csv"), [{"other": "columns"}])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: "snapshot")
    assert "test 10" in init(f"hf://datasets/acme/Tickets@{COMMIT}/en")
    pin = params("tickets").sources["data"]
    assert (pin.hub, pin.revision) == ("acme/Tickets", COMMIT)


def test_a_floating_revision_is_refused_with_the_pin_to_use(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "repo_info", lambda *_, **__: SimpleNamespace(sha=COMMIT))
    refused(f"Use hf://datasets/acme/tickets@{COMMIT}$", "hf://datasets/acme/tickets@main")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "billing"}, "rows of at least one more class"),
        ({"text": "always the same words"}, "Add distinct examples"),
        ({"label": ""}, "no usable row"),
        ({"split": "holdout"}, 'a.csv row 2 has the split "holdout"'),
    ],
)
def test_data_that_cannot_train_says_what_to_change(change, message):
    refused(message, write_csv(Path("a.csv"), [row | change for row in messages(60)]))


def test_a_class_of_one_row_is_kept_and_pointed_out():
    rows = [*messages(60), {"text": "a letter from the lawyers", "label": "legal", "sublabel": ""}]
    assert "too few to learn or to measure: legal" in init(write_csv(Path("a.csv"), rows))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv does not exist"),
        (["claims.csv", "--name", "my task"], "cannot name a task"),
        (["claims.csv", "--preset", "nonesuch"], "Choose from: default, mailroom, mailwoman"),
        (["claims.csv", "--preset", "mailwoman"], "is for a tag task"),
        (["claims.csv", "--text-column", "body"], '^claims.csv has no column "body"'),
        (["claims.csv", "--text-column", "none"], "No text column"),
    ],
)
def test_a_wrong_argument_is_named(claims, arguments, message):
    refused(message, *arguments)


@pytest.mark.parametrize("name", ["params.yaml", "dvc.yaml", "metrics/claims.json", "data/claims/report/a"])
def test_the_user_s_files_are_never_in_harm_s_way(claims, name):
    Path("ws", name).parent.mkdir(parents=True, exist_ok=True)
    Path("ws", name).write_text("mine")
    refused(name.removesuffix("/report/a"), claims)


def test_a_workspace_cannot_lie_within_its_data():
    refused("among its own data", write_tree(Path("tree"), messages(60)), folder="tree/ws")


def test_a_failure_of_git_leaves_nothing(claims, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_DATE", "not a date")
    refused("git failed", claims, folder="new/ws")
    monkeypatch.setenv("PATH", "")
    refused("needs git", claims)


def test_inside_a_repository_only_the_workspace_is_committed(claims):
    git("init", folder=".")
    git("add", claims, folder=".")
    assert f"as a commit in {Path.cwd()}" in init(claims)
    assert git("status", "--porcelain", folder=".") == "A  claims.csv\n"


def test_the_workspace_and_its_data_can_move_together():
    init(write_csv(Path("old/claims.csv"), messages(60)), folder="old/ws")
    shutil.move("old", "new")
    fetch(params("claims", "new/ws").sources["data"], Path("copy"), key="pin", root=Path("new/ws"))
    assert Path("copy/claims.csv").exists()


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
