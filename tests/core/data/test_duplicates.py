import random
from itertools import product

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from sortgate.data.duplicates import DuplicateIndex, fingerprint, jaccard, shingles
from sortgate.data.settings import DuplicateSettings
from texts import text


def families():
    """Texts of many lengths, each with copies that are edited from lightly to heavily."""
    rng, texts = random.Random(0), []
    for family in range(16):
        words = text(family, rng.choice([3, 12, 40, 150])).split()
        for _ in range(8):
            words = [*words, f"end{len(texts)}"]
            if rng.random() < 0.5:
                words[rng.randrange(len(words))] = f"edit{len(texts)}"
            texts.append(" ".join(words))
    return texts


def brute_force(texts, size):
    words = [item.split() for item in texts]
    sets = [{tuple(w[i : i + size]) for i in range(max(len(w) - size + 1, 1))} for w in words]
    return np.array([[len(a & b) / len(a | b) for b in sets] for a in sets])


def test_jaccard_equals_that_of_sets_of_word_tuples():
    texts = families()[:32]
    found = [jaccard(a, b) for a, b in product([shingles(item, 5) for item in texts], repeat=2)]
    assert found == brute_force(texts, 5).ravel().tolist()


@pytest.mark.parametrize(("size", "least"), [(5, 0.8), (5, 0.3), (3, 0.5), (1, 0.9), (2, 0.95)])
def test_matches_and_clusters_equal_brute_force(size, least):
    texts = families()
    near = brute_force(texts, size) >= least
    assert len(texts) < near.sum() < 8 * len(texts), "some relatives are near, and some are not"
    index = DuplicateIndex(texts, DuplicateSettings(shingle_words=size, min_jaccard=least))
    assert [list(index.matches(item)) for item in texts] == [np.flatnonzero(row).tolist() for row in near]
    count, component = connected_components(near)
    expected = {frozenset(np.flatnonzero(component == c).tolist()) for c in range(count)}
    assert set(map(frozenset, index.clusters().subsets())) == expected


def test_every_pair_exactly_at_the_limit_is_found_and_none_just_under_it():
    texts = [text(seed, 44) for seed in range(300)]
    index = DuplicateIndex(texts, DuplicateSettings())
    assert all(f"{item} {text('tail', 10)}" in index for item in texts)  # 40 shingles of 50.
    assert not any(f"{item} {text('tail', 11)}" in index for item in texts)


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("Dear Sir, the roof leaks.", "dear  sir\nthe ROOF leaks", True),
        ("roof leaks", "leaks roof", False),
        ("roof leaks", "roofleaks", False),
        ("!!!", "!!!", True),
        ("!!!", "???", False),
    ],
)
def test_only_case_spacing_and_punctuation_are_ignored_however_short_the_text(a, b, same):
    assert (fingerprint(a) == fingerprint(b)) == same
    assert (b in DuplicateIndex([a], DuplicateSettings(min_jaccard=1))) == same
