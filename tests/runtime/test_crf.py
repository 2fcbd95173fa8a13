from itertools import pairwise, product

import numpy as np
import pytest
from scipy.special import logsumexp

from sortgate.runtime.tag import forbidden
from sortgate.runtime.tag.lexical import log_partition, marginals, path_score, viterbi

TAGS = 5


def is_valid_bio(path):
    names = ["O", "B-a", "I-a", "B-b", "I-b"]
    tags = ["O", *(names[tag] for tag in path)]
    return all(after[0] != "I" or before[2:] == after[2:] for before, after in pairwise(tags))


def chain(seed, length, scale=3):
    rng = np.random.default_rng(seed)
    transitions = np.where(forbidden(TAGS), -np.inf, rng.normal(size=(TAGS + 1, TAGS + 1)))
    return scale * rng.normal(size=(3, length, TAGS)), transitions


def flat(emissions, transitions):
    return emissions.reshape(-1, TAGS), transitions, np.full(len(emissions), emissions.shape[1])


def every_valid_path(emissions, transitions):
    return {
        path: sum(emissions[i, tag] for i, tag in enumerate(path))
        + sum(transitions[a, b] for a, b in pairwise([TAGS, *path, TAGS]))
        for path in filter(is_valid_bio, product(range(TAGS), repeat=len(emissions)))
    }


@pytest.mark.parametrize("seed", range(8))
def test_scores_viterbi_and_marginals_equal_brute_force(seed):
    counts = np.random.default_rng(seed).integers(1, 6, size=4)
    strings = [chain(seed + i, length)[0][0] for i, length in enumerate(counts)]
    both = np.concatenate(strings), (transitions := chain(seed, 1)[1]), counts
    best, ends = viterbi(*both), counts.cumsum()[:-1]
    for row, one in enumerate(strings):
        scores = every_valid_path(one, transitions)
        total = logsumexp(list(scores.values()))
        expected = np.zeros(one.shape)
        for path, score in scores.items():
            expected[range(len(one)), path] += np.exp(score - total)

        assert tuple(np.split(best, ends)[row]) == max(scores, key=scores.get)
        assert path_score(*both, best)[row] == pytest.approx(max(scores.values()))
        assert log_partition(*both)[row] == pytest.approx(total)
        assert np.split(marginals(*both), ends)[row] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_only_valid_bio_is_decoded_however_much_the_emissions_want_otherwise(seed):
    emissions, transitions = chain(seed, length=12, scale=1e5)
    emissions[..., [2, 4]] += 1e6
    assert all(map(is_valid_bio, viterbi(*flat(emissions, transitions)).reshape(3, 12)))
    assert np.isfinite(log_partition(*flat(emissions, transitions))).all()


def test_a_sequence_scores_the_same_alone_as_in_a_batch():
    emissions, transitions = chain(0, length=9)
    alone, together = (log_partition(*flat(part, transitions)) for part in (emissions[1:2], emissions))
    assert alone[0] == together[1]
