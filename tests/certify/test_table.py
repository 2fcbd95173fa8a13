import numpy as np
import pytest

from sortgate.certify.steering import Checked, Score
from sortgate.certify.table import TableTest, cuts_from_audits, rank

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


@pytest.mark.parametrize(("missed", "is_cut"), [(0.02, False), (0.3, True)])
def test_audits_keep_a_class_near_its_limit_where_the_ranking_was_wrong(missed, is_cut):
    rng, shares = np.random.default_rng(0), []
    scores = [Score(0.9, ["a"], {"b": chance}) for chance in rng.random(2000)]
    for _ in range(200):
        chances = np.sqrt(rng.random(int(missed * 5000)))  # A miss is likelier where its chance is higher.
        audited = chances[rng.random(len(chances)) < 0.03]
        audits = [Checked(Score(0.9, ["a"], {"b": chance}), True, ["b"]) for chance in audited]
        cuts = cuts_from_audits(scores, audits, 0.03, {"b": 5000}, lambda _: 0.15)
        assert bool(cuts) == is_cut
        shares.append((chances < cuts.get("b", 1)).sum() / 5000)
    assert np.quantile(shares, 0.85) < 0.15
    assert np.mean(shares) > min(missed, 0.15) / 2
