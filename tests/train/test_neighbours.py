import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from sortgate.runtime.classify.neighbours import Neighbours
from sortgate.train.classify.probe import fit_probe, remember, self_trained

HEADS = {"type": {"a": 1, "b": 1, "c": 1}}


def clusters(rows, seed, noise=1.0):
    codes, centres = np.arange(rows) % 3, np.random.default_rng(0).normal(size=(3, 384)) * 0.2
    return centres[codes] + noise * np.random.default_rng(seed).normal(size=(rows, 384)) + 3, codes


def test_votes_are_the_mean_cosine_of_each_classs_two_nearest_rows():
    (train, codes), (queries, _) = clusters(60, 1), clusters(9, 2)
    votes, nearest = Neighbours(remember(train, {"type": codes}, HEADS), 3).read(queries)
    cosines = cosine_similarity(queries - train.mean(axis=0), train - train.mean(axis=0))
    expected = np.stack(
        [np.sort(cosines[:, codes == code])[:, -2:].mean(axis=1) for code in range(3)], axis=1
    )
    assert votes / 10 == pytest.approx(expected, abs=0.005)
    assert nearest == pytest.approx(cosines.max(axis=1), abs=0.005)


def test_votes_do_not_depend_on_the_batch():
    (train, codes), (queries, _) = clusters(900, 1), clusters(70, 2)
    neighbours = Neighbours(remember(train, {"type": codes}, HEADS), 3)
    assert neighbours.read(queries)[0].tolist() == [neighbours.read(q[None])[0][0].tolist() for q in queries]


def test_unlabelled_text_sharpens_a_probe_of_few_rows_but_does_not_widen_the_guard():
    (train, codes), (unlabelled, _), (test, truth) = clusters(18, 1), clusters(900, 2), clusters(600, 3)
    probe = fit_probe(train, {"type": codes}, HEADS)
    taught = self_trained(probe, train, {"type": codes}, HEADS, unlabelled)
    before, after = (np.mean(p.read(test)["encoder"].argmax(axis=1) == truth) for p in (probe, taught))
    assert after > before + 0.03
    assert taught.read(unlabelled)["nearest"].max() < 0.5
