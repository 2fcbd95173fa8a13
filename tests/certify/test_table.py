import numpy as np
import pytest

from sortgate.certify.steering import Checked, Score
from sortgate.certify.table import TableTest, likely_missed, rank

TABLES = 2000
WRONG = {  # Which guesses are wrong, the surest first.
    "every guess": lambda rng, n: np.ones(n, bool),
    "the surest fifth": lambda rng, n: np.arange(n) < n // 5,
    "sorted, the last half": lambda rng, n: np.arange(n) >= n // 2,
    "just over the budget": lambda rng, n: rng.random(n) < 0.065,
}


def failures(test, rows, pattern, copies=1):
    rng, failed = np.random.default_rng(0), 0
    for _ in range(TABLES):
        wrong, audited = WRONG[pattern](rng, rows // copies), rng.binomial(copies, test.rate, rows // copies)
        end = test.cut_off(audited, wrong)
        failed += copies * (wrong & (audited == 0))[:end].sum() > test.allowed
    return failed / TABLES


@pytest.mark.parametrize("rows", [400, 3000])
@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize("pattern", WRONG)
def test_certificate_fails_in_at_most_one_table_in_twenty(rows, copies, pattern):
    assert failures(TableTest.of(rows, 0.05), rows, pattern, copies) <= 0.05


@pytest.mark.parametrize("pattern", WRONG)
def test_thinner_test_is_as_safe_when_the_estimate_of_wrong_guesses_is_far_too_low(pattern):
    full = TableTest.of(3000, 0.05)
    assert full.thinned(10).rate < full.rate
    assert full.thinned(full.allowed) == full
    assert failures(full.thinned(10), 3000, pattern) <= 0.05


def test_a_test_that_stops_too_late_fails_more_often():
    test = TableTest.of(3000, 0.05)
    assert failures(TableTest(test.allowed, test.rate, test.limit + 3), 3000, "every guess") > 0.05


def test_tiny_table_is_audited_whole():
    assert TableTest.of(20, 0.05).rate == 1


def test_each_copy_of_a_text_has_its_own_coin():
    coins = iter([0, 1, 0, 1, 1])
    assert TableTest.of(3000, 0.05).draw([3, 2], coins.__next__) == [2, 0]


def test_repeated_guarded_and_rare_texts_are_asked_about_before_equally_sure_ones():
    plain, rare = Score(0.99, ["a"], {"b": 0.001}), Score(0.9, ["a"], {"b": 0.1})
    scores = [*[plain] * 300, Score(0.99, ["a"]), plain._replace(eligible=False), *[rare] * 50]
    copies = np.array([*[1] * 300, 5000, *[1] * 51])
    checked = [Checked(rare, n < 10, ["b" if n < 10 else "a"]) for n in range(100)]
    sure, unsure, _ = rank(scores, copies, checked, TableTest.of(1000, 0.05), 0.05, lambda _: 0.15, {"b": 10})
    assert (sorted(sure), sorted(unsure)) == ([*range(300)], [*range(300, 352)])


@pytest.mark.parametrize(("overlooked", "least_served"), [(0.2, 0.94), (3, 0.5)])
def test_withholding_keeps_a_class_within_its_limit_where_the_model_misjudges_it(overlooked, least_served):
    """The true chance of "b" is so many times what the model says. It has 2,000 rows that were answered."""
    rng, missed, served = np.random.default_rng(0), [], []
    for _ in range(10):
        chances = 0.2 * rng.random(4000) ** 2
        scores = [Score(1 - chance, ["a"], {"b": chance}) for chance in chances]
        is_b, asked = rng.random(4000) < overlooked * chances, rng.random(4000) < 0.05
        while True:
            checked = [Checked(scores[i], is_b[i], ["b" if is_b[i] else "a"]) for i in np.flatnonzero(asked)]
            rest, answered = np.flatnonzero(~asked), {"b": 2000 + is_b[asked].sum()}
            more = likely_missed(
                [scores[i] for i in rest], np.ones(len(rest)), checked, lambda _: 0.15, answered
            )
            if not more:
                break
            asked[rest[more]] = True
        missed.append(is_b[rest].sum() / (2000 + is_b.sum()))
        served.append(len(rest) / 4000)
    assert np.quantile(missed, 0.8) < 0.15
    assert np.mean(served) > least_served
