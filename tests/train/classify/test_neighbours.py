import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import cosine_similarity

from sortgate.runtime.classify.neighbours import Neighbours, rounded
from sortgate.train.classify import finetune
from sortgate.train.classify.finetune import fit_neighbours, read_neighbours, self_trained
from sortgate.train.ridge import PENALTY

HEADS = {"type": {"a": 1, "b": 1, "c": 1}}


def clusters(rows, seed, noise=1.0):
    codes, centres = np.arange(rows) % 3, np.random.default_rng(0).normal(size=(3, 384)) * 0.2
    return centres[codes] + noise * np.random.default_rng(seed).normal(size=(rows, 384)) + 3, codes


def cosines(queries, train):
    return cosine_similarity(queries - train.mean(axis=0), train - train.mean(axis=0))


def test_scores_are_kernel_ridge_regression_on_centred_cosines():
    (train, codes), (queries, _) = clusters(60, 1), clusters(9, 2)
    scores, nearest = Neighbours(fit_neighbours(train, {"type": codes}, HEADS)[0], 3).read(queries)
    model = KernelRidge(alpha=PENALTY, kernel="precomputed")
    model.fit(np.exp(2 * cosines(train, train) - 2), np.eye(3)[codes])
    assert scores / 10 == pytest.approx(model.predict(np.exp(2 * cosines(queries, train) - 2)), abs=0.01)
    assert nearest == pytest.approx(cosines(queries, train).max(axis=1), abs=0.005)


def test_format_2_scores_the_mean_cosine_of_each_class_s_two_nearest_rows():
    (train, codes), (queries, _) = clusters(60, 1), clusters(9, 2)
    arrays = {
        "centre": train.mean(axis=0),
        "vectors": rounded(train, train.mean(axis=0)),
        "classes": np.stack([codes, np.full(60, -1)], axis=1),
        "labelled": np.array(60),
    }
    expected = [np.sort(cosines(queries, train)[:, codes == code])[:, -2:].mean(axis=1) for code in range(3)]
    assert pytest.approx(np.array(expected), abs=0.005) == Neighbours(arrays, 3).read(queries)[0].T / 10


def test_scores_do_not_depend_on_the_batch():
    (train, codes), (queries, _) = clusters(901, 1), clusters(70, 2)
    neighbours = Neighbours(fit_neighbours(train, {"type": codes}, HEADS)[0], 3)
    assert neighbours.read(queries)[0].tolist() == [neighbours.read(q[None])[0][0].tolist() for q in queries]


def test_held_out_row_is_not_near_its_own_group():
    vectors, codes = clusters(30, 1)
    twice = np.vstack([vectors, vectors]), {"type": np.tile(codes, 2)}, HEADS
    assert fit_neighbours(*twice, np.arange(60) % 30, range(30))[1]["nearest"].max() < 0.5
    assert fit_neighbours(*twice, np.arange(60), range(30))[1]["nearest"].min() > 0.95


def test_of_too_many_rows_the_largest_type_gives_some_up(monkeypatch):
    monkeypatch.setattr(finetune, "_MAX_NEIGHBOURS", 20)
    vectors, codes = clusters(300, 1)
    chosen = (codes == 0) | (np.arange(300) < 15)
    model, _ = fit_neighbours(vectors[chosen], {"type": codes[chosen]}, HEADS)
    assert np.bincount(model["coefficients"].argmax(axis=1)).tolist() == [10, 5, 5]


def test_unlabelled_text_sharpens_a_probe_of_few_rows_but_does_not_widen_the_guard():
    (train, codes), (unlabelled, _), (test, truth) = clusters(18, 1), clusters(900, 2), clusters(600, 3)
    plain, _ = fit_neighbours(train, {"type": codes}, HEADS)
    taught = self_trained(plain, train, {"type": codes}, HEADS, unlabelled)
    before, after = (read_neighbours(m, test)["encoder"].argmax(axis=1) == truth for m in (plain, taught))
    assert after.mean() > before.mean() + 0.03
    assert read_neighbours(taught, unlabelled)["nearest"].max() < 0.5
