import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from classifiers import HEADS, TRAIN, VALIDATION, fit, make_tokenizer
from sortgate.runtime.bundle import model_files
from sortgate.runtime.files import write_json
from sortgate.train.classify import baseline
from sortgate.train.classify.settings import ClassifierBaselineSettings, ClassifierInputSettings
from sortgate.train.export import export_graph
from sortgate.train.int8 import quantise
from toy import bert


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A fine-tuned classifier, with its files in both precisions."""
    folder = tmp_path_factory.mktemp("exported")
    tokenizer, fp32 = make_tokenizer(folder), model_files(folder)
    int8 = replace(fp32, graph=folder / "int8.onnx")
    trainer, _ = fit(bert(tokenizer.backend.get_vocab_size(), width=128), tokenizer, learning_rate=1e-3)
    export_graph(trainer.network, HEADS, fp32.graph)
    quantise(fp32.graph, int8.graph)
    lexical, _ = baseline.fit(
        TRAIN, VALIDATION, HEADS, ClassifierBaselineSettings(c_values=(1,)), ClassifierInputSettings()
    )
    np.savez(fp32.lexical, labels=json.dumps(HEADS), **lexical)
    spec = {"kind": "classify", "labels": HEADS, "inputs": trainer.inputs}
    write_json(fp32.spec, spec | {"tokenizer_sha256": tokenizer.sha256})
    return SimpleNamespace(network=trainer.network, tokenizer=tokenizer, fp32=fp32, int8=int8)
