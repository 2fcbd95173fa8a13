import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from sortgate.train.classify.targets import f1_per_class, macro_f1


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-1, 6)), min_size=1, max_size=30))
def test_macro_f1_agrees_with_scikit_learn_on_the_classes_present(pairs):
    truth, predicted = np.array(pairs).T
    expected = f1_score(truth, predicted, labels=np.unique(truth), average="macro")
    assert macro_f1(truth, predicted) == pytest.approx(expected)


def test_absent_class_has_no_f1_and_an_abstention_is_a_miss():
    scores = f1_per_class(np.array([0, 0, 0, 2]), np.array([0, -1, 1, 2]), 3)
    np.testing.assert_allclose(scores, [0.5, np.nan, 1])


def test_macro_f1_of_no_rows_is_undefined():
    assert np.isnan(macro_f1(np.array([], int), np.array([], int)))
