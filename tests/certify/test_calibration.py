import numpy as np
import pytest
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from sortgate.certify.calibration import cascade_cut_off, ece, fit_scales, reliability


def draw_classes(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def test_bins_and_ece_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    confidence = rng.beta(5, 1, 500)
    correct = rng.random(500) < confidence**2
    accuracy, stated = calibration_curve(correct, confidence, n_bins=15)
    rows = np.histogram(confidence, 15, (0, 1))[0]
    bins = reliability(confidence, correct)
    assert [bin.accuracy for bin in bins] == pytest.approx(accuracy)
    assert [bin.confidence for bin in bins] == pytest.approx(stated)
    assert ece(confidence, correct) == pytest.approx(rows[rows > 0] @ abs(accuracy - stated) / 500)


def test_confidences_of_zero_and_one_are_counted():
    assert ece([0, 1], [False, True]) == 0
    assert ece([0, 1], [True, False]) == 1


def test_ece_of_no_rows_is_not_a_perfect_score():
    assert np.isnan(ece([], []))


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_fitted_scale_undoes_a_known_temperature(temperature):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 4))
    [scale] = fit_scales([(temperature * logits[None], draw_classes(logits, rng))])
    assert 1 / scale == pytest.approx(temperature, rel=0.05)


def test_fusion_of_two_binary_models_agrees_with_logistic_regression():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2, 4000, 2))
    classes = draw_classes(0.5 * logits[0] + 2 * logits[1], rng)
    margins = (logits[..., 1] - logits[..., 0]).T
    expected = LogisticRegression(C=1e9, fit_intercept=False).fit(margins, classes).coef_[0]
    assert fit_scales([(logits, classes)]) == pytest.approx(expected, rel=0.01)


def test_misleading_model_gets_no_weight_rather_than_a_negative_one():
    rng = np.random.default_rng(0)
    good, bad = rng.normal(size=(2, 1000, 3))
    scales = fit_scales([(np.stack([good, bad]), draw_classes(good - bad, rng))])
    assert scales[0] > 0.5
    assert scales[1] == 0


def test_heads_share_one_scale():
    rng = np.random.default_rng(0)
    small, large = rng.normal(size=(2000, 2)), rng.normal(size=(2000, 5))
    heads = [(small[None], draw_classes(small, rng)), (large[None], draw_classes(3 * large, rng))]
    assert fit_scales(heads[:1])[0] + 0.2 < fit_scales(heads)[0] < fit_scales(heads[1:])[0] - 0.2


def test_twenty_right_rows_do_not_buy_certainty():
    classes = np.arange(20) % 2
    [scale] = fit_scales([(np.eye(2)[classes][None], classes)])
    assert softmax([scale, 0])[0] == pytest.approx(20.5 / 21, abs=1e-3)


@pytest.mark.parametrize(
    ("cheap", "full", "cut_off"),
    [
        ("1111", "1111", 0.5),
        ("1011", "1111", 0.5),  # One row is no trend.
        ("1001", "1111", 0.7),
        ("0011", "1111", 0.8),
        ("0011", "1101", 0.5),  # A gain makes up for a loss.
        ("1100", "1111", 0.5),  # The last row is under the least.
    ],
)
def test_cascade_answers_down_to_where_it_would_lose_answers(cheap, full, cut_off):
    right = (np.array(list(side)) == "1" for side in (cheap, full))
    found = cascade_cut_off(np.array([0.9, 0.8, 0.7, 0.4]), *right, least=0.5)
    assert found == pytest.approx(cut_off)
    assert found > cut_off or cut_off == 0.5
