import numpy as np
import pytest
from scipy.stats import binom, binomtest

from benchmarks.certificate import (
    JUST_OVER,
    NEAR_THE_CEILING,
    POPULATIONS,
    SIZES,
    false_passes,
    simulate,
    whole_procedure,
)
from sortgate.certify.intervals import ANYTIME, EXACT
from sortgate.certify.walk import (
    Sample,
    candidate_thresholds,
    certify,
    choose_budget,
    plan_walk,
    supported_budget,
)


def sample(*bands):
    """From bands of (score, rows, errors)."""
    scores = [score for score, rows, _ in bands for _ in range(rows)]
    wrong = [row < errors for _, rows, errors in bands for row in range(rows)]
    return Sample(np.array(scores, float), np.array(wrong, bool))


@pytest.mark.parametrize(("errors", "rows"), [(0, 149), (1, 236), (2, 313), (3, 386)])
def test_two_percent_takes_exactly_so_many_accepted_rows(errors, rows):
    validation = sample((0.9, 100, 0))
    assert certify(validation, sample((0.9, rows, errors)), 0.02).threshold is not None
    assert certify(validation, sample((0.9, rows - 1, errors)), 0.02).threshold is None


@pytest.mark.parametrize(("accepted", "errors"), [(10, 0), (149, 0), (300, 7), (5000, 80)])
def test_tightest_budget_is_the_exact_bound_and_the_point_at_which_the_test_turns(accepted, errors):
    bound = EXACT.upper_bound(accepted, errors)
    assert bound == pytest.approx(binomtest(errors, accepted, alternative="less").proportion_ci().high)
    assert EXACT.passes(accepted, errors, bound * 1.001)
    assert not EXACT.passes(accepted, errors, bound * 0.999)


def test_no_accepted_rows_certify_nothing():
    assert not EXACT.passes(0, 0, 0.99)
    assert EXACT.upper_bound(0) == EXACT.upper_bound(5, 5) == 1


@pytest.mark.parametrize("errors", [2100, 2000, 1950])
def test_gate_refuses_a_model_just_over_budget_or_too_near_it_to_tell(errors):
    assert certify(sample((0.9, 1000, 0)), sample((0.9, 100_000, errors)), 0.02).threshold is None


def test_walk_keeps_the_last_pass_and_stops_at_the_first_failure():
    validation = sample((0.9, 500, 0), (0.8, 100, 10), (0.7, 100, 20), (0.6, 300, 60))
    certification = sample((0.9, 300, 0), (0.8, 100, 1), (0.7, 100, 15), (0.6, 5000, 0))
    assert EXACT.passes(*certification.count(0.6), 0.02), "a walk that went on would get this far"
    certificate = certify(validation, certification, 0.02)
    assert (certificate.start_threshold, certificate.threshold) == (0.9, 0.8)
    assert (certificate.rows, certificate.accepted, certificate.errors) == (5500, 400, 1)
    assert certificate.failure is None


def test_walk_that_fails_at_its_start_tries_nothing_stricter():
    validation = sample((0.9, 100, 0), (0.8, 400, 0), (0.7, 500, 200))
    certificate = certify(validation, sample((0.9, 200, 0), (0.8, 400, 40)), 0.02)
    assert (certificate.start_threshold, certificate.threshold) == (0.8, None)


@pytest.mark.parametrize("seed", range(3))
def test_walk_starts_where_it_is_likely_to_pass_and_the_more_rows_the_stricter(seed):
    population = POPULATIONS["90% accurate"]
    validation = population.draw(500, np.random.default_rng(seed))

    def power(threshold):
        accepted = round(1000 * (1 - threshold))
        return binom.cdf(binom.ppf(0.05, accepted, 0.02) - 1, accepted, population.risk(threshold))

    thresholds, walk = candidate_thresholds(validation), plan_walk(validation, 1000, 0.02)
    assert power(walk[0]) > 0.8 > power(thresholds[0])
    assert plan_walk(validation, 20_000, 0.02)[0] > walk[0]
    assert (walk == sorted(set(walk) & set(thresholds), reverse=True), walk[-1]) == (True, 0)


@pytest.mark.parametrize("rows", [160, 200, 230])
def test_a_faultless_model_with_rows_to_spare_does_not_start_where_it_has_just_enough(rows):
    rng = np.random.default_rng(0)
    draws = ([Sample(rng.random(n), np.zeros(n, bool)) for n in (rows // 2, rows)] for _ in range(20))
    assert all(certify(*samples, 0.02).threshold == 0 for samples in draws)


def test_guarded_rows_are_accepted_at_no_threshold():
    rows = sample((0.9, 200, 0), (-np.inf, 200, 200))
    certificate = certify(rows, rows, 0.02)
    assert (certificate.threshold, certificate.accepted, certificate.errors) == (0, 200, 0)


def test_failure_says_when_the_guards_reject_everything():
    certificate = certify(sample((-np.inf, 50, 0)), sample((0.9, 500, 0)), 0.02)
    assert certificate.threshold is None
    assert "guards" in certificate.failure


def test_failure_says_how_many_more_rows_it_would_take():
    half_guarded = sample((0.9, 50, 0), (-np.inf, 50, 0))
    failure = certify(half_guarded, half_guarded, 0.02).failure
    assert "accepts 50 of 100 certification rows with 0 wrong" in failure
    assert failure.startswith(f"Label about {2 * 149 - 100} more")


def test_failure_by_one_row_does_not_round_the_bound_down_to_the_budget():
    rows = sample((0.9, 148, 0))
    assert "certifies 2.1%, not 2.0%" in certify(rows, rows, 0.02).failure


def test_failure_says_when_more_rows_will_not_help():
    rows = sample((0.9, 1000, 50))
    assert "more rows will not help" in certify(rows, rows, 0.02).failure


@pytest.mark.parametrize("error_rate", [0, 0.005, 0.01, 0.018])
def test_rows_needed_would_pass_and_a_tenth_fewer_would_not(error_rate):
    needed = EXACT.rows_needed(error_rate, 0.02)
    for rows, expected in ((needed, True), (int(0.9 * needed), False)):
        assert EXACT.passes(rows, np.ceil(rows * error_rate), 0.02) == expected


def test_simulated_risk_is_the_risk_of_the_simulated_rows():
    for population in POPULATIONS.values():
        accepted, errors = population.draw(400_000, np.random.default_rng(0)).count(0.3)
        assert errors / accepted == pytest.approx(population.risk(0.3), abs=0.001)


@pytest.mark.parametrize(("test", "drift"), [(EXACT, 1), (ANYTIME, 1), (ANYTIME, 2)])
def test_success_does_not_fall_as_rows_grow_and_the_bound_holds(test, drift):
    few, some, many = (simulate(POPULATIONS["90% accurate"], 60, rows, test, drift) for rows in SIZES)
    assert few.certified <= some.certified <= many.certified == 1
    assert some.coverage > 0.35, "refusing nearly everything would be safe too"
    assert np.mean([few.violated, some.violated, many.violated]) <= 0.05


@pytest.mark.parametrize("rows", SIZES)
def test_model_just_over_budget_is_certified_in_at_most_5_percent_of_draws_and_naively_in_more(rows):
    assert simulate(JUST_OVER, 200, rows).violated <= 0.05
    assert simulate(JUST_OVER, 50, rows, None).violated > 0.3


@pytest.mark.parametrize("step", [200, 2000])
def test_ten_looks_at_a_growing_sample_falsely_hold_in_at_most_5_percent_of_draws(step):
    assert false_passes(200, step) <= 0.05


def test_ten_attempts_to_recertify_on_a_growing_sample_falsely_pass_in_at_most_5_percent_of_draws():
    assert false_passes(20, 200, recertify=True) <= 0.05


@pytest.mark.parametrize("budget", [0.02, 0.1])
def test_anytime_test_is_wrong_at_most_one_time_in_twenty_with_a_look_after_every_row(budget):
    """Exactly: carry the chance of each count of errors forward, and take out the counts that pass."""
    alive = np.array([1.0])
    for rows in range(1, 3001):
        alive = np.convolve(alive, [1 - budget, budget])[: int(rows * budget) + 120]
        alive[ANYTIME.passes(rows, np.arange(len(alive)), budget)] = 0
    assert 0.02 < 1 - alive.sum() <= 0.05


def test_failure_does_not_blame_the_model_when_a_stricter_threshold_would_do():
    failure = certify(sample((0.9, 100, 0)), sample((0.99, 500, 0), (0.9, 500, 60)), 0.02).failure
    assert "will not help" not in failure


def test_supported_budget_is_the_tightest_that_usually_passes():
    validation, rng = sample((0.9, 1000, 20)), np.random.default_rng(0)
    budget, errors = supported_budget(validation, 300), rng.binomial(300, 0.0205, 500)
    at_budget, tighter = (np.mean([EXACT.passes(300, e, b) for e in errors]) for b in (budget, budget - 0.02))
    assert tighter < 0.8 <= at_budget
    assert supported_budget(validation, 3) is None


def test_one_error_in_a_few_rows_does_not_condemn_the_model():
    rows = Sample(np.ones(20), np.arange(20) == 0)
    assert "do not show whether the model meets the budget" in certify(rows, rows, 0.02).failure


@pytest.mark.parametrize(("errors", "bound"), [(1, 0.02), (3, 0.026), (5, None)])
def test_near_miss_ships_with_its_exact_bound_if_that_is_under_the_ceiling(errors, bound):
    claim = certify(sample((0.9, 100, 0)), sample((0.9, 300, errors)), 0.02, ceiling=0.03)
    assert (claim.risk_budget, claim.risk_bound, claim.threshold is None) == (0.02, bound, bound is None)
    assert claim.describe("answers").startswith("The budget of 2% was missed: 2.6%") == (errors == 3)
    assert not bound or bound >= binomtest(errors, 300, alternative="less").proportion_ci().high


@pytest.mark.parametrize(
    ("errors", "rows", "budget"), [(2, 2000, 0.02), (20, 2000, 0.05), (20, 140, 0.1), (300, 2000, 0.1)]
)
def test_chosen_budget_is_the_tightest_that_is_likely_to_pass(errors, rows, budget):
    validation = sample((0.9, 1000, errors))
    assert choose_budget(validation, rows) == budget


def test_budget_that_only_a_few_inputs_would_meet_is_not_chosen():
    assert choose_budget(sample((0.9, 300, 0), (0.8, 700, 28)), 20_000) == 0.05


@pytest.mark.parametrize(
    ("population", "rows"), [(POPULATIONS["90% accurate"], 130), (JUST_OVER, 2000), (NEAR_THE_CEILING, 500)]
)
def test_whole_procedure_violates_its_stated_bound_in_at_most_5_percent_of_draws(population, rows):
    record = whole_procedure(population, 200, rows)
    assert record.violated <= 0.05
    assert record.certified > 0.6
