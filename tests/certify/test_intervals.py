import numpy as np
import pytest
from scipy import stats

from sortgate.certify.intervals import bootstrap, paired_bootstrap, proportion


def mean_of(values):
    return lambda positions: values[positions].mean()


@pytest.mark.parametrize(("hits", "rows"), [(0, 10), (1, 1), (7, 30), (990, 1000)])
def test_proportion_has_the_textbook_wilson_interval(hits, rows):
    z, share = 1.959964, hits / rows
    centre = (hits + z**2 / 2) / (rows + z**2)
    reach = z * np.sqrt(rows * share * (1 - share) + z**2 / 4) / (rows + z**2)
    estimate = proportion(np.arange(rows) < hits)
    assert (estimate.value, estimate.rows) == (share, rows)
    assert (estimate.low, estimate.high) == pytest.approx((centre - reach, centre + reach), abs=1e-6)


def test_bootstrap_agrees_with_scipy_and_repeats_itself():
    values = np.random.default_rng(0).exponential(size=200)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    estimate = bootstrap(mean_of(values), 200)
    assert estimate.value == values.mean()
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=0.012)
    assert estimate == bootstrap(mean_of(values), 200)


def test_paired_difference_sees_a_gain_that_is_small_beside_the_noise_of_either_side():
    before = np.random.default_rng(0).normal(size=100)
    *_, gain = paired_bootstrap(mean_of(before), mean_of(before + 0.01), 100)
    assert (gain.value, gain.low, gain.high) == pytest.approx((0.01, 0.01, 0.01))


def test_resamples_on_which_the_figure_is_undefined_are_left_out():
    estimate = bootstrap(lambda positions: 0.5 if 0 in positions else np.nan, 20)
    assert (estimate.low, estimate.high) == (0.5, 0.5)


def test_undefined_figures_have_no_estimate():
    assert proportion([]) is None
    assert bootstrap(lambda positions: 1.0, 0) is None
    assert bootstrap(lambda positions: np.nan, 10) is None
