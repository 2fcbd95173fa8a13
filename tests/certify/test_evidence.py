import numpy as np
import pytest
from scipy.stats import binom

from letters import MAKES, letters
from sortgate.certify.evidence import Evidence, _sketch
from sortgate.certify.settings import SweepSettings
from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings


@pytest.mark.parametrize("make", MAKES)
def test_a_form_letter_is_seen_exactly_when_some_sketch_agrees_enough(make):
    settings = DatasetSettings()
    old = [Row(id="", text=text) for text in letters(make, 100, 7)]
    new = [Row(id="", text=text) for n in (3, 7, 10, 16) for text in letters(make, 25, n, seed=1)] + old[:5]
    seen = np.array([_sketch(row, settings) for row in old], order="F")
    glance, whole = binom.ppf([1e-4, 1e-3], [16, 256], 0.8)
    agreeing = [seen == _sketch(row, settings) for row in new]
    expected = [((same[:, :16].sum(1) >= glance) & (same.sum(1) >= whole)).any() for same in agreeing]
    assert 5 < sum(expected) < len(new)
    assert list(map(Evidence(settings, SweepSettings(), seen, []).has_seen, new)) == expected
