"""A tagger of toy orders, trained, exported and calibrated by the pipeline's own code."""

import json
import random
from types import SimpleNamespace

import pytest

from sortgate.certify.outcomes import score_rows
from sortgate.data.rows import Row
from sortgate.runtime.bundle import Bundle, model_files
from sortgate.runtime.decision import Thresholds
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import write_arrays, write_json
from sortgate.runtime.model import open_model
from sortgate.text import Span
from sortgate.train.export import export_graph
from sortgate.train.kinds import TrainingData
from sortgate.train.tag import baseline, calibrate
from sortgate.train.tag.dataset import label_set
from sortgate.train.tag.finetune import TaggerTrainer
from sortgate.train.tag.settings import TaggerParams
from sortgate.train.tokenizer import train_tokenizer
from toy import MAX_TOKENS, bert, finetune

PARAMS = TaggerParams.model_validate(
    {
        "kind": "tag",
        "sources": {"main": {"path": "orders.jsonl"}},
        "dataset": {"columns": {"spans": "spans"}},
        "encoder": {"layers": 1, "width": 32},
        "inputs": {"max_tokens": MAX_TOKENS},
        "tokenizer": {"fold_digits": True},
        "baseline": {"l2_values": [0.1]},
        "finetune": {
            "epochs": 6,
            "learning_rate": 0.01,
            "word_dropout": 0.1,
            "mlm_weight": 0.1,
            "precision": "fp32",
            "distil": True,
        },
    }
)


def orders(count, seed):
    rng = random.Random(seed)
    for number in range(count):
        amount, item = str(rng.randrange(999)), rng.choice(["red figs", "figs", "dark rye bread", "oil"])
        before = rng.choice(["", "send ", "please, send "])
        start = len(before) + len(amount) + 1
        spans = Span("amount", len(before), start - 1, amount), Span("item", start, start + len(item), item)
        yield Row(
            id=f"{seed}-{number}", text=f"{before}{amount} {item}{rng.choice(['', ' today'])}", spans=spans
        )


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    files = model_files(tmp_path_factory.mktemp("tagger"))
    train, validation, test = (list(orders(count, seed)) for seed, count in enumerate((160, 40, 40)))
    labels = label_set(train)
    train_tokenizer([row.text for row in train], PARAMS.tokenizer, files.tokenizer.parent)
    tokenizer = FrozenTokenizer(files.tokenizer)
    lexical, _ = baseline.fit(train, validation, labels, PARAMS.baseline, PARAMS.inputs)
    unlabelled = [row.text for row in orders(50, 9)]
    data = TrainingData(labels, tokenizer, train, validation, lexical, unlabelled)
    trainer = TaggerTrainer(bert(tokenizer.backend.get_vocab_size()), data, PARAMS)
    network = trainer.network
    curve = finetune(trainer, PARAMS.finetune)
    write_arrays(files.student, trainer.conclude(curve).arrays["student"])

    export_graph(network, labels, files.graph)
    write_arrays(files.lexical, {"labels": json.dumps(labels), **lexical})
    spec = {
        "kind": "tag",
        "labels": labels,
        "inputs": trainer.inputs,
        "tokenizer_sha256": tokenizer.sha256,
    }
    write_json(files.spec, spec)
    model = open_model(files)
    fitted = calibrate.fit(model, validation, score_rows(model, validation), PARAMS.calibrate)
    bundles = {f"{name}_bundle": Bundle(model, value, Thresholds(0.5)) for name, value in fitted.items()}
    return SimpleNamespace(network=network, curve=curve, model=model, test=test, **bundles)
