import random
from itertools import product

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from letters import MAKES, letters
from sortgate.data import duplicates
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


@pytest.mark.parametrize(("size", "least"), [(5, 0.8), (5, 0.88), (1, 0.96), (3, 0.85)])
@pytest.mark.parametrize("make", MAKES)
def test_form_letters_on_both_sides_of_the_limit_equal_brute_force(make, size, least):
    texts = [item for changes in (3, 4, 5, 7) for item in letters(make, 20, changes, seed=changes)]
    texts += [*texts[::9], *families()[:16]]
    random.Random(0).shuffle(texts)
    near, known = brute_force(texts, size) >= least, 80
    index = DuplicateIndex(texts[:known], DuplicateSettings(shingle_words=size, min_jaccard=least))
    expected = [np.flatnonzero(row[:known]).tolist() for row in near]
    assert [list(index.matches(item)) for item in texts] == expected
    assert [item in index for item in texts] == list(map(bool, expected))
    assert [sorted(index.neighbours(i)) for i in range(known)] == expected[:known]
    count, component = connected_components(near[:known, :known])
    parts = {frozenset(np.flatnonzero(component == c).tolist()) for c in range(count)}
    assert set(map(frozenset, index.clusters().subsets())) == parts


@pytest.mark.parametrize("changes", [3, 5, 7])
@pytest.mark.parametrize("make", MAKES)
def test_form_letters_are_not_compared_pair_by_pair(make, changes, monkeypatch):
    compared = []
    monkeypatch.setattr(duplicates, "jaccard", lambda a, b: compared.append(1) or jaccard(a, b))
    DuplicateIndex(letters(make, 400, changes), DuplicateSettings()).clusters()
    assert 0 < len(compared) < 4 * 400


def test_form_letters_exactly_at_the_limit_are_found_and_none_just_under_it():
    template = text(0, 44)  # 40 shingles, and a pair's tails add 10 or 11.
    index = DuplicateIndex([f"{template} {text(f'tail{i}', 5)}" for i in range(100)], DuplicateSettings())
    assert len(list(index.matches(f"{template} {text('other', 5)}"))) == 100
    assert f"{template} {text('other', 6)}" not in index
    assert index.clusters().n_subsets == 1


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
