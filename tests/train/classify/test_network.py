from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from classifiers import HEADS, TRAIN, VALIDATION, fit, make_params
from sortgate.runtime.classify import TYPE_HEAD, subclass_head
from sortgate.train.classify.network import ClassifierTrainer, head_loss, select_epoch
from sortgate.train.classify.settings import ClassifierFinetuneSettings, SelectionSettings
from sortgate.train.classify.targets import IGNORED
from sortgate.train.kinds import TrainingData
from toy import bert

SUBCLASS_HEAD = subclass_head("contract")
CLASSES = {"common": 16, "middling": 4, "rare": 1}
ROWS = np.array(list(CLASSES.values()))
LOGITS = np.array([[2.0, -1, 0.5], [0, 1, 3], [1, 1, -2]])
PLAIN = -log_softmax(LOGITS, axis=1).diagonal()


def losses(head, **settings):
    """Of each row of `LOGITS`, whose class is its position."""
    settings = ClassifierFinetuneSettings(**settings)
    rows = [(torch.tensor(LOGITS[[i]]), torch.tensor([i])) for i in range(3)]
    return np.array([head_loss(head, logits, code, CLASSES, settings).item() for logits, code in rows])


@pytest.fixture
def encoder(tokenizer):
    return bert(tokenizer.backend.get_vocab_size())


def supervise(encoder, tokenizer, train, **settings):
    data = TrainingData(HEADS, tokenizer, train, VALIDATION)
    params = make_params(**settings)
    trainer = ClassifierTrainer(encoder, data, params.inputs, params.finetune)
    trainer.network.eval()
    return trainer


@pytest.mark.parametrize("head", [TYPE_HEAD, SUBCLASS_HEAD])
@pytest.mark.parametrize(
    ("name", "ratios"), [("none", [1, 1, 1]), ("sqrt", [1, 2, 4]), ("inverse", [1, 4, 16])]
)
def test_class_weights_favour_rare_classes_and_average_one(head, name, ratios):
    weights = np.array(ratios) / np.average(ratios, weights=ROWS)
    assert losses(head, class_weights=name) == pytest.approx(weights * PLAIN)


@pytest.mark.parametrize(
    ("setting", "head", "other"),
    [("label_smoothing", TYPE_HEAD, SUBCLASS_HEAD), ("sublabel_smoothing", SUBCLASS_HEAD, TYPE_HEAD)],
)
def test_each_level_has_its_own_smoothing(setting, head, other):
    uniform = -log_softmax(LOGITS, axis=1).mean(axis=1)
    assert losses(head, **{setting: 0.1}) == pytest.approx(0.9 * PLAIN + 0.1 * uniform)
    assert losses(other, **{setting: 0.1}) == pytest.approx(PLAIN)


def test_logit_adjustment_and_sublabel_weight_touch_only_the_subclass():
    settings = {"logit_adjustment": 0.5, "sublabel_weight": 2}
    adjusted = -log_softmax(LOGITS + 0.5 * np.log(ROWS), axis=1).diagonal()
    assert losses(SUBCLASS_HEAD, **settings) == pytest.approx(2 * adjusted)
    assert losses(TYPE_HEAD, **settings) == pytest.approx(PLAIN)


def test_ignored_rows_cost_nothing_even_with_smoothing():
    settings = ClassifierFinetuneSettings(sublabel_smoothing=0.1, class_weights="inverse")
    assert head_loss(SUBCLASS_HEAD, torch.tensor(LOGITS), torch.full((3,), IGNORED), CLASSES, settings) == 0


@pytest.mark.parametrize(("label", "trained"), [("contract", True), ("invoice", False)])
def test_subclass_head_learns_only_from_rows_of_its_type(encoder, tokenizer, label, trained):
    rows = [replace(TRAIN[0], label=label, sublabel="lease")]
    trainer = supervise(encoder, tokenizer, rows)
    trainer.loss(trainer.examples(np.random.default_rng(0))).backward()
    moved = (trainer.network.top.bias.grad != 0).tolist()
    assert moved == [True] * len(HEADS[TYPE_HEAD]) + [trained] * len(HEADS[SUBCLASS_HEAD])


def test_batch_loss_is_the_mean_of_its_windows_however_they_are_padded(encoder, tokenizer):
    rows = [replace(row, text=row.text[: 10 + 20 * i]) for i, row in enumerate(TRAIN[:4])]
    trainer = supervise(encoder, tokenizer, rows, class_weights="sqrt")
    windows = trainer.examples(np.random.default_rng(0))
    alone = torch.stack([trainer.loss([window]) for window in windows])
    torch.testing.assert_close(trainer.loss(windows), alone.mean())


def test_each_epoch_draws_rows_afresh_from_every_group_and_keeps_their_opening(encoder, tokenizer):
    rows = [replace(row, text=row.text * 4, group=str(i % 3)) for i, row in enumerate(TRAIN[:12])]
    trainer = supervise(encoder, tokenizer, rows, rows_per_group=2, windows_per_row=1)
    rng = np.random.default_rng(0)
    epochs = [trainer.examples(rng) for _ in range(10)]
    assert all(Counter(window.row % 3 for window in epoch) == {0: 2, 1: 2, 2: 2} for epoch in epochs)
    openings = {i: ids[:5] for i, ids in enumerate(tokenizer.encode([row.text for row in rows]))}
    assert {window.row: window.ids[1:6] for epoch in epochs for window in epoch} == openings


@pytest.mark.parametrize(
    ("epochs", "selected"),
    [
        pytest.param([(0.9, 0.5, 0.01), (0.897, 0.6, 0.01), (0.9, 0.4, 0.01)], 1, id="best subclass"),
        pytest.param([(0.9, 0.5, 0.01), (0.89, 0.9, 0.01)], 0, id="type must keep up"),
        pytest.param([(0.9, 0.5, 0.04), (0.9, 0.9, 0.06)], 0, id="must be calibrated"),
        pytest.param(
            [(0.9, 0.9, 0.2), (0.9, 0.5, 0.1), (0.5, 0.5, 0.01)], 0, id="no contender is calibrated"
        ),
        pytest.param([(0.9, 0.5, 0.01)] * 2, 1, id="later of equals"),
    ],
)
def test_selected_epoch_has_the_best_subclass_f1_of_those_that_keep_type_f1_and_ece(epochs, selected):
    curve = [dict(zip(("type_f1", "subclass_f1", "ece"), epoch, strict=True)) for epoch in epochs]
    assert select_epoch(curve, SelectionSettings()) == selected


@pytest.mark.parametrize("settings", [{}, {"mlm_weight": 0.1}, {"word_dropout": 0.1}], ids=str)
def test_classifier_learns_both_levels(encoder, tokenizer, settings):
    _, curve = fit(encoder, tokenizer, epochs=6, learning_rate=2e-3, **settings)
    [kept] = [epoch for epoch in curve if epoch["selected"]]
    assert min(kept["accuracy"], kept["subclass_f1"]) >= 0.8


def test_network_is_left_with_the_weights_of_the_selected_epoch(encoder, tokenizer, monkeypatch):
    monkeypatch.setattr(ClassifierTrainer, "select", lambda self, curve: 0)
    trainer, (first, last) = fit(encoder, tokenizer, epochs=2)
    with torch.no_grad():
        assert trainer.validate()["ece"] == first["ece"] != last["ece"]
    assert (first["selected"], last["selected"]) == (1, 0)


@pytest.mark.parametrize("frozen", [True, False])
def test_embeddings_train_unless_frozen(encoder, tokenizer, frozen):
    before = encoder.get_input_embeddings().weight.clone()
    fit(encoder, tokenizer, max_steps=1, freeze_embeddings=frozen, mlm_weight=0.1)
    assert torch.equal(encoder.get_input_embeddings().weight, before) == frozen


def test_each_epoch_draws_at_most_so_many_groups_afresh(encoder, tokenizer):
    trainer, rng = supervise(encoder, tokenizer, TRAIN, groups_per_epoch=10), np.random.default_rng(0)
    first, second = ({window.row for window in trainer.examples(rng)} for _ in range(2))
    assert (len(first), len(second), first == second) == (10, 10, False)
