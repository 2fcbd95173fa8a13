import numpy as np
import pytest

import sortgate
from bundles import build_bundle, make_rows
from classifiers import HEADS, TRAIN, VALIDATION, make_params
from sortgate.text import hash_ngrams, hash_strings
from sortgate.train.classify.network import ClassifierTrainer, tokenise
from sortgate.train.classify.settings import ClassifierInputSettings
from sortgate.train.kinds import TrainingData
from toy import bert

MASK = (r"\bLEASE\d\b",)


def test_masked_words_reach_neither_the_lexical_model_nor_a_decision(tmp_path):
    word = hash_ngrams(hash_strings(["lease1"]), 1)[0]
    text = make_rows(3, seed=7)[2].text
    for name, mask, is_hidden in (("plain", (), False), ("masked", MASK, True)):
        folder = build_bundle(tmp_path / name, mask=mask)
        without, with_words = (sortgate.load(folder).predict([t]) for t in (text, f"Lease1 lease2 {text}"))
        assert (word not in np.load(folder / "lexical.npz")["table"]) == is_hidden
        assert (without == with_words) == is_hidden
    assert sortgate.load(folder).predict(["lease1"])[0].reasons == ("empty",)


@pytest.mark.parametrize(("mask", "is_hidden"), [((), False), (MASK, True)])
def test_masked_words_reach_neither_pre_training_nor_fine_tuning(tokenizer, mask, is_hidden):
    inputs = ClassifierInputSettings(mask=mask)
    params = make_params().model_copy(update={"inputs": inputs})
    trainer = ClassifierTrainer(
        bert(), TrainingData(HEADS, tokenizer, TRAIN, VALIDATION), params.inputs, params.finetune
    )
    pretraining = tokenise([row.text for row in TRAIN], tokenizer, inputs)
    for examples in (pretraining, trainer.examples(np.random.default_rng(0))):
        assert all("lease" not in tokenizer.backend.decode(e.ids) for e in examples) == is_hidden
    assert trainer.inputs["mask"] == mask


@pytest.mark.parametrize(
    ("pattern", "message"), [("(", "not a regular expression"), (r"\d*", "empty string")]
)
def test_a_pattern_that_cannot_work_is_refused(pattern, message):
    with pytest.raises(ValueError, match=message):
        ClassifierInputSettings(mask=[pattern])
