from itertools import pairwise, product

import numpy as np
import pytest
from scipy.special import logsumexp

from sortgate.kinds.tag.finetune.student import expectations
from sortgate.runtime.tag.labels import forbidden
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


def every_valid_path(emissions, transitions):
    return {
        path: sum(emissions[i, tag] for i, tag in enumerate(path))
        + sum(transitions[a, b] for a, b in pairwise([TAGS, *path, TAGS]))
        for path in filter(is_valid_bio, product(range(TAGS), repeat=len(emissions)))
    }


@pytest.mark.parametrize(("seed", "length"), list(product(range(3), range(1, 6))))
def test_scores_viterbi_and_marginals_equal_brute_force(seed, length):
    emissions, transitions = chain(seed, length)
    best = viterbi(emissions, transitions)
    for row, one in enumerate(emissions):
        scores = every_valid_path(one, transitions)
        total = logsumexp(list(scores.values()))
        expected = np.zeros((length, TAGS))
        for path, score in scores.items():
            expected[range(length), path] += np.exp(score - total)

        assert tuple(best[row]) == max(scores, key=scores.get)
        assert path_score(emissions, transitions, best)[row] == pytest.approx(max(scores.values()))
        assert log_partition(emissions, transitions)[row] == pytest.approx(total)
        assert marginals(emissions, transitions)[row] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_only_valid_bio_is_decoded_however_much_the_emissions_want_otherwise(seed):
    emissions, transitions = chain(seed, length=12, scale=1e5)
    emissions[..., [2, 4]] += 1e6
    assert all(map(is_valid_bio, viterbi(emissions, transitions)))
    assert np.isfinite(log_partition(emissions, transitions)).all()


def test_a_sequence_scores_the_same_alone_as_in_a_batch():
    emissions, transitions = chain(0, length=9)
    assert log_partition(emissions[1:2], transitions)[0] == log_partition(emissions, transitions)[1]


@pytest.mark.parametrize("length", range(1, 5))
def test_expected_uses_of_tags_and_transitions_equal_brute_force(length):
    emissions, transitions = chain(0, length)
    steps = np.zeros_like(transitions)
    for one in emissions:
        scores = every_valid_path(one, transitions)
        total = logsumexp(list(scores.values()))
        for path, score in scores.items():
            np.add.at(steps, ([TAGS, *path], [*path, TAGS]), np.exp(score - total))
    found = expectations(emissions, transitions)
    assert found.transitions == pytest.approx(steps)
    assert found.tags == pytest.approx(marginals(emissions, transitions), abs=1e-6)
