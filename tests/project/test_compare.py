from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import f1_score

from sortgate.certify.calibration import ece
from sortgate.certify.scorecard import Entry, marks
from sortgate.errors import SortgateError
from sortgate.project.experiments import compare, ranking

ROWS = 400
TRUTH = np.random.default_rng(0).choice(list("abcd"), ROWS, p=[0.5, 0.3, 0.18, 0.02])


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
