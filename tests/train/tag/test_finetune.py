import numpy as np
import pytest

from sortgate.runtime.tag import split_all
from sortgate.runtime.tag.lexical import FeatureCrf, features, log_partition, marginals, valid
from sortgate.train.tag.finetune import distil, expectations

TAGS = 5


@pytest.mark.parametrize("length", range(1, 5))
def test_expected_uses_are_the_slopes_of_the_log_partition(length):
    rng = np.random.default_rng(length)
    emissions, transitions = 3 * rng.normal(size=(3, length, TAGS)), valid(rng.normal(size=(TAGS + 1,) * 2))
    flat, counts = emissions.reshape(-1, TAGS), np.full(3, length)
    found = expectations(emissions, transitions)
    assert found.tags.reshape(-1, TAGS) == pytest.approx(marginals(flat, transitions, counts), abs=1e-6)
    for step in np.eye(transitions.size).reshape(-1, *transitions.shape):
        rise = log_partition(flat, transitions + 1e-6 * step, counts) - log_partition(
            flat, transitions, counts
        )
        assert (found.transitions * step).sum() == pytest.approx(rise.sum() / 1e-6, abs=1e-4)


def test_student_learns_the_taggers_doubts_as_well_as_its_answers():
    texts = ["sure 1", "maybe 1"] * 20
    words, emissions = split_all(texts), np.zeros((80, TAGS))
    emissions[0::4, 1], emissions[2::4, [1, 3]], emissions[1::2, 0] = 9, 9, 9
    transitions, hashes = valid(np.zeros((TAGS + 1,) * 2)), features(words)
    student = FeatureCrf(distil(hashes, words.counts, emissions, transitions, np.ones(40, int)))
    learnt = marginals(student.emissions(hashes), valid(student.transitions), words.counts)
    assert learnt[[0, 2], 1] == pytest.approx([1, 0.5], abs=0.02)
