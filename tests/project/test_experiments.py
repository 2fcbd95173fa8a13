import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from scipy.stats import bootstrap
from sklearn.metrics import f1_score

from sortgate.certify.calibration import ece
from sortgate.certify.scorecard import Entry, marks
from sortgate.errors import SortgateError
from sortgate.project import experiments
from sortgate.project.experiments import compare, override, ranking, read_arms
from sortgate.project.tools import git

ROOT = Path(__file__).parents[2]
ROWS = 400
TRUTH = np.random.default_rng(0).choice(list("abcd"), ROWS, p=[0.5, 0.3, 0.18, 0.02])


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "params.yaml", tmp_path)

    def run(text, *names):
        Path("arms.yaml").write_text(text)
        return read_arms(Path("arms.yaml"), names)

    return run


def test_the_repositorys_own_arms_are_valid(read):
    assert read((ROOT / "arms.yaml").read_text())


def test_keys_may_be_dotted_or_nested_and_arms_chosen_by_name(read):
    text = "a: {epochs: 4}\nb: {tasks.licenses: {finetune: {dropout: 0.1}}}"
    assert read(text, "b") == {"b": {"tasks.licenses.finetune.dropout": 0.1}}


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("a: {epohcs: 4}", (), '(?s)the arm a .* Did you mean "epochs"'),
        ("a: {tasks.licenses.finetune.batch_size: 0}", (), "greater than 0"),
        ("a: {epochs: 4}", ("b",), 'no arm "b"'),
        ("a: {epochs: 4}\na: {epochs: 5}", (), "duplicate key"),
        ("--temp: {epochs: 4}", (), "cannot name an arm"),
        ("- epochs=4", (), "must give each arm a name"),
        ("", (), "must give each arm a name"),
    ],
)
def test_a_mistake_shows_before_anything_is_queued(read, text, names, message):
    with pytest.raises(SortgateError, match=message):
        read(text, *names)


@pytest.mark.parametrize(
    "value", [None, True, 5e-05, "4", "a,b", "it's $(x)", [0.5, 1], [r"\bex\d+\\", "é:"]]
)
def test_dvcs_parser_reads_back_the_value_that_was_written(value):
    parsed = OverridesParser.create().parse_override(override("a.b", value))
    assert (parsed.key_or_group, parsed.value(), parsed.is_sweep_override()) == ("a.b", value, False)


def test_an_arm_is_done_even_if_a_commit_was_made_while_it_ran(read, monkeypatch):
    def commit():
        git("-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "--allow-empty", "--message=x")
        return git("rev-parse", "HEAD")

    git("init")
    baseline, queued = commit(), []

    def dvc(*arguments, show=False):
        if "--queue" in arguments:
            queued.append({"name": "a", "executor": {"state": "queued"}})
        if "--run-all" in arguments:
            git("update-ref", f"refs/exps/{baseline[:2]}/{baseline[2:]}/{queued.pop()['name']}", baseline)
            commit()
        return json.dumps([{"experiments": queued}])

    monkeypatch.setattr(experiments, "dvc", dvc)
    assert [arm.state for arm in experiments.launch(read("a: {epochs: 4}"), run=True)] == ["done"]
    assert git("rev-parse", "HEAD") != baseline


def test_a_stage_in_a_copy_of_the_repository_runs_the_copys_code(tmp_path):
    for folder in ("stages", "pipeline"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "pipeline/sortgate/errors.py").write_text("raise SystemExit('the copy')")
    command = [sys.executable, "-m", "stages.sweep", "licenses"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr == "the copy\n"


@dataclass
class Arm:
    """Stands in for a run: it is right on about this share of the rows."""

    name: str
    skill: float
    seed: int = 1
    rows: range = range(ROWS)
    settings: dict = field(default_factory=dict)
    failing: str = ""
    threshold: float = 0.7

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.confidence = rng.uniform(2 * self.skill - 1, 1, ROWS)
        self.guess = np.where(rng.random(ROWS) < self.confidence, TRUTH, rng.choice(list("abcde"), ROWS))
        self.correct, self.accepted = self.guess == TRUTH, self.confidence > self.threshold

    def scorecard(self, task, split):
        return [
            Entry(
                id=f"{self.name}-{i}",
                group=str(i),
                key=str(i),
                confidence=self.confidence[i],
                correct=self.correct[i],
                accepted=self.accepted[i],
                sublabel_correct=None,
                sublabel_accepted=False,
                marks=tuple(marks([("type", TRUTH[i])], [("type", self.guess[i])])),
            )
            for i in self.rows
        ]

    def figures(self, rows):
        truth, guess = TRUTH[rows], self.guess[rows]
        f1 = [
            2 * np.sum((truth == name) & (guess == name)) / (np.sum(truth == name) + np.sum(guess == name))
            for name in np.unique(truth)
        ]
        correct, accepted = self.correct[rows], self.accepted[rows]
        calibration = ece(self.confidence[rows], correct)
        return np.array(
            [correct.mean(), np.mean(f1), calibration, accepted.mean(), 1 - correct[accepted].mean()]
        )

    def params(self, task):
        return self.settings

    def digest(self, output):
        return str(sorted(self.rows))

    def metrics(self, task):
        validation = {"accuracy": self.correct.mean(), "coverage": self.accepted.mean()}
        return {"risk_budget": 0.05, "gates_passed": not self.failing, "validation": validation}

    def json(self, path):
        return [{"name": name, "passed": name != self.failing} for name in ("certificate", "coverage", "ece")]


def test_an_arm_against_itself_differs_by_exactly_zero_in_any_row_order():
    found = compare(Arm("a", 0.8), Arm("b", 0.8, rows=range(ROWS)[::-1]), "task")
    assert [d.figure for d in found.differences] == ["accuracy", "macro_f1:type", "ece", "coverage", "risk"]
    assert {(d.b_minus_a.value, d.b_minus_a.low, d.b_minus_a.high) for d in found.differences} == {(0, 0, 0)}
    assert {d.verdict for d in found.differences} == {"no clear difference"}
    assert (found.params, found.notes) == ({}, [])


def test_intervals_agree_with_scipys_bootstrap():
    a, b = Arm("a", 0.75), Arm("b", 0.85, seed=2)
    expected = bootstrap(
        (np.arange(ROWS),),
        lambda rows: b.figures(rows) - a.figures(rows),
        n_resamples=4000,
        vectorized=False,
        method="percentile",
        rng=np.random.default_rng(7),
    ).confidence_interval
    gaps = [d.b_minus_a for d in compare(a, b, "task").differences]
    everything = np.arange(ROWS)
    assert [gap.value for gap in gaps] == pytest.approx(b.figures(everything) - a.figures(everything))
    for gap, low, high in zip(gaps, expected.low, expected.high, strict=True):
        assert (gap.low, gap.high) == pytest.approx((low, high), abs=0.07 * (high - low))


def test_macro_f1_averages_the_classes_in_the_truth_as_scikit_learn_does():
    arm = Arm("a", 0.7)
    expected = f1_score(TRUTH, arm.guess, labels=list("abcd"), average="macro")
    assert "e" in arm.guess
    assert compare(arm, arm, "task").differences[1].a.value == pytest.approx(expected)


@pytest.mark.parametrize(("order", "verdict"), [(1, "better"), (-1, "worse")])
def test_more_accuracy_and_less_risk_are_both_better(order, verdict):
    found = compare(*[Arm("weak", 0.6), Arm("strong", 0.99)][::order], "task")
    verdicts = {d.figure: d.verdict for d in found.differences}
    assert verdicts["accuracy"] == verdicts["risk"] == verdict


def test_with_other_manifests_only_shared_rows_count_and_it_says_so():
    a, b = Arm("a", 0.8, rows=range(300)), Arm("b", 0.8, seed=2, rows=range(200, 400))
    found = compare(a, b, "task")
    assert (found.rows, found.differences[0].b.value) == (100, b.correct[200:300].mean())
    assert "Only the 100 rows" in found.notes[0]
    with pytest.raises(SortgateError, match="no validation row of task in common"):
        compare(a, Arm("c", 0.8, rows=range(300, 400)), "task")


def test_a_param_that_one_side_leaves_at_its_default_is_shown():
    a, b = Arm("a", 0.8, settings={"same": 1, "epochs": 2}), Arm("b", 0.8, settings={"same": 1, "cap": None})
    assert compare(a, b, "task").params == {"cap": ("(default)", None), "epochs": (2, "(default)")}


def test_an_override_of_epochs_is_set_beside_the_tasks_own():
    a, b = (Arm("a", 0.8, settings={"epochs": n, "tasks.task.finetune.epochs": 15}) for n in (None, 4))
    assert compare(a, b, "task").notes == [
        "Where epochs is null, the task's own finetune.epochs applies: 15."
    ]


def test_an_arm_that_fails_a_quality_check_ranks_last_however_accurate():
    arms = [Arm("fails", 0.99, failing="ece"), Arm("weak", 0.6), Arm("strong", 0.9)]
    assert ranking(arms, "task") == ["strong", "weak", "fails"]


@pytest.mark.parametrize("failing", ["certificate", "coverage"])
def test_ranking_ignores_whether_an_arm_was_certified(failing):
    assert ranking([Arm("weak", 0.6), Arm("strong", 0.9, failing=failing)], "task") == ["strong", "weak"]


def test_of_equally_accurate_arms_the_one_that_knows_its_errors_wins_whatever_its_threshold():
    blind, knowing = Arm("blind", 0.8, threshold=0), Arm("knowing", 0.8, threshold=0.9)
    blind.confidence = blind.confidence[::-1]
    assert ranking([blind, knowing], "task") == ["knowing", "blind"]
