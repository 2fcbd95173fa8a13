"""A real classify bundle, built in about a second without torch.

The encoder is a hand-made ONNX graph that averages one row of logits per token. The lexical model, the
calibration, the certificate and the packing are the pipeline's own code.
"""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.export.evidence import write_evidence
from sortgate.export.outcomes import judge, score_rows
from sortgate.export.settings import SweepSettings
from sortgate.export.sweep import certify_gate
from sortgate.kinds.classify import baseline, calibrate
from sortgate.kinds.classify.dataset import label_set
from sortgate.kinds.classify.settings import BaselineSettings, CalibrateSettings, InputSettings
from sortgate.runtime import bundle
from sortgate.runtime.classify.labels import Heads
from sortgate.runtime.files import sha256_file, write_json
from sortgate.runtime.model import open_model

CLASSES = [("contract", "lease"), ("contract", "supply"), ("invoice", None), ("letter", None)]
SPLIT_SEEDS = {"train": 1, "validation": 2, "certification": 3}
"""`make_rows` with any other seed gives rows that the bundle has not seen."""

_FILLER = [f"word{number}" for number in range(40)]
_CUES = {name: [f"{name}{number}" for number in range(6)] for pair in CLASSES for name in pair if name}
_VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", *_FILLER, *(cue for cues in _CUES.values() for cue in cues)]


def make_rows(count: int, seed: int, *, titles: bool = False) -> list[Row]:
    """Distinct, easy rows of each class in turn. A title is one more cue to the type."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        label, sublabel = CLASSES[number % len(CLASSES)]
        words = rng.choices(_FILLER, k=10) + rng.choices(_CUES[label], k=4)
        words += rng.choices(_CUES[sublabel or label], k=3)
        rng.shuffle(words)
        row = Row(id=f"row-{seed}-{number}", text=" ".join(words), label=label, sublabel=sublabel)
        rows.append(replace(row, group=row.id, title=rng.choice(_CUES[label]) if titles else ""))
    return rows


def build_bundle(
    folder: Path, dataset: DatasetSettings | None = None, *, certification_rows: int = 200
) -> Path:
    """Certified at 5% for type and subclass, unless the rows are too few. A title column turns titles on."""
    dataset = dataset or DatasetSettings.model_validate(
        {"columns": {"label": "label", "sublabel": "sublabel"}}
    )
    sweep, titles = SweepSettings(risk_budget=0.05), dataset.columns.title is not None
    sizes = {"train": 120, "validation": 80, "certification": certification_rows}
    rows = {split: make_rows(sizes[split], seed, titles=titles) for split, seed in SPLIT_SEEDS.items()}
    heads, files = label_set(rows["train"]), bundle.model_files(folder)

    folder.mkdir(parents=True)
    _tokenizer().save(str(files.tokenizer))
    onnx.save(_graph(heads), files.graph)
    lexical = baseline.fit(rows["train"], rows["validation"], heads, BaselineSettings(c_values=(1,)))
    np.savez(files.lexical, labels=json.dumps(heads), **lexical)
    inputs = InputSettings(window_tokens=32, overlap_tokens=4).model_dump() | {"titles": titles}
    spec = {"kind": "classify", "labels": heads, "inputs": inputs}
    write_json(files.spec, spec | {"tokenizer_sha256": sha256_file(files.tokenizer)})

    model = open_model(files)
    scores = {split: score_rows(model, rows[split]) for split in ("validation", "certification")}
    calibration = calibrate.fit(model, rows["validation"], scores["validation"], CalibrateSettings())["model"]
    validation, certification = (judge(rows[s], model.assess(scores[s], calibration)) for s in scores)
    write_json(folder / bundle.CALIBRATION, calibration)
    write_json(folder / bundle.CERTIFICATE, certify_gate(validation, certification, sweep))
    seen = (row for split in rows.values() for row in split)
    write_evidence(folder, dataset, sweep, seen=seen, validation=validation)
    bundle.seal(folder, {"task": "tiny", "sources": {}, "precision": "fp32"})
    return folder


def _tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(_VOCABULARY)}, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


def _graph(heads: Heads) -> onnx.ModelProto:
    nodes, tables, outputs = [], [], []
    for head, classes in heads.items():
        table = np.array([[10 * (word in _CUES[name]) for name in classes] for word in _VOCABULARY], "f4")
        tables.append(numpy_helper.from_array(table, f"{head}.table"))
        nodes.append(helper.make_node("Gather", [f"{head}.table", "input_ids"], [f"{head}.tokens"]))
        nodes.append(helper.make_node("ReduceMean", [f"{head}.tokens"], [head], axes=[1], keepdims=0))
        outputs.append(helper.make_tensor_value_info(head, TensorProto.FLOAT, ["batch", len(classes)]))
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
    graph = helper.make_graph(nodes, "tiny", [ids], outputs, tables)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {"labels": json.dumps(heads)})
    return model
