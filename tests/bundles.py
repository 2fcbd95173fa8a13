"""Real bundles of both kinds, each built in about a second without torch.

The encoder is a hand-made ONNX graph that averages one row of logits per token. The lexical model, the
calibration, the certificate and the packing are the pipeline's own code.
"""

import csv
import json
import random
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from sortgate.certify.evidence import write_evidence
from sortgate.certify.outcomes import judge, score_rows
from sortgate.certify.settings import SweepSettings
from sortgate.certify.sweep import certify_gate
from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.runtime import bundle
from sortgate.runtime.classify import Heads
from sortgate.runtime.files import sha256_file, write_json
from sortgate.runtime.model import open_model
from sortgate.runtime.tag import Labels, tag_count
from sortgate.text import Span
from sortgate.train.classify import baseline
from sortgate.train.classify.dataset import label_set
from sortgate.train.classify.settings import ClassifierBaselineSettings, ClassifierInputSettings
from sortgate.train.kinds import Kind
from sortgate.train.tag import baseline as tag_baseline
from sortgate.train.tag import dataset as tag_dataset
from sortgate.train.tag.settings import TaggerBaselineSettings, TaggerInputSettings

CLASSES = [("contract", "lease"), ("contract", "supply"), ("invoice", None), ("letter", None)]
SPLIT_SEEDS = {"train": 1, "validation": 2, "certification": 3}
"""`make_rows` with any other seed gives rows that the bundle has not seen."""

_STREETS, _CITIES = ["Main", "Oak", "Elm", "Mill"], ["Salem", "Dover", "Springfield"]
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


def make_addresses(count: int, seed: int) -> list[Row]:
    """Distinct, easy rows for a tagger, such as "4711 Oak St, Salem"."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        house, street = str(seed * 10_000 + number), f"{rng.choice(_STREETS)} St"
        text = f"{house} {street}, {(city := rng.choice(_CITIES))}"
        parts = {"number": house, "street": street, "city": city}
        spans = tuple(
            Span(name, (i := text.index(part)), i + len(part), part) for name, part in parts.items()
        )
        rows.append(Row(id=f"row-{seed}-{number}", text=text, spans=spans))
    return rows


def write_table(path: Path, rows: Iterable[Row], **columns: str) -> Path:
    """As CSV or JSON Lines. `columns` gives the column of each field to write; by default, the usual ones."""
    columns = columns or {field: field for field in ("id", "text", "label", "sublabel", "spans")}
    records = [{name: asdict(row)[field] for field, name in columns.items()} for row in rows]
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([columns.values(), *(record.values() for record in records)])
        else:
            file.writelines(f"{json.dumps(record)}\n" for record in records)
    return path


def build_bundle(
    folder: Path,
    dataset: DatasetSettings | None = None,
    *,
    certification_rows: int = 200,
    mask: tuple[str, ...] = (),
    ceiling_ratio: float = 1,
) -> Path:
    """Certified at 5% for type and subclass, unless the rows are too few. A title column turns titles on."""
    dataset = dataset or DatasetSettings.model_validate(
        {"columns": {"label": "label", "sublabel": "sublabel"}}
    )
    titles = dataset.columns.title is not None
    sizes = {"train": 120, "validation": 80, "certification": certification_rows}
    rows = {split: make_rows(sizes[split], seed, titles=titles) for split, seed in SPLIT_SEEDS.items()}
    heads = label_set(rows["train"])
    inputs = ClassifierInputSettings(window_tokens=32, overlap_tokens=4, mask=mask)
    lexical, _ = baseline.fit(
        rows["train"], rows["validation"], heads, ClassifierBaselineSettings(c_values=(1,)), inputs
    )
    spec = {"kind": "classify", "labels": heads, "inputs": inputs.model_dump() | {"titles": titles}}
    return _pack(folder, spec, _graph(heads), lexical, rows, dataset, ceiling_ratio)


def build_tag_bundle(folder: Path) -> Path:
    """Certified at 5%. The encoder's scores are all zero, so the feature CRF decides."""
    rows = {split: make_addresses(100, seed) for split, seed in SPLIT_SEEDS.items()}
    labels, settings = tag_dataset.label_set(rows["train"]), TaggerBaselineSettings(l2_values=(0.1,))
    lexical, _ = tag_baseline.fit(rows["train"], rows["validation"], labels, settings, TaggerInputSettings())
    spec = {"kind": "tag", "labels": labels, "inputs": {"max_tokens": 32}}
    dataset = DatasetSettings.model_validate({"columns": {"spans": "spans"}})
    return _pack(folder, spec, _tag_graph(labels), lexical, rows, dataset)


def _pack(
    folder: Path,
    spec: dict,
    graph: onnx.ModelProto,
    lexical: dict,
    rows: dict[str, list[Row]],
    dataset: DatasetSettings,
    ceiling_ratio: float = 1,
) -> Path:
    files, sweep, labels = (
        bundle.model_files(folder),
        SweepSettings(risk_budget=0.05, ceiling_ratio=ceiling_ratio, budget_was_auto=True),
        json.dumps(spec["labels"]),
    )
    folder.mkdir(parents=True)
    _tokenizer().save(str(files.tokenizer))
    helper.set_model_props(graph, {"labels": labels})
    onnx.save(graph, files.graph)
    np.savez(files.lexical, labels=labels, **lexical)
    write_json(files.spec, spec | {"tokenizer_sha256": sha256_file(files.tokenizer)})

    model, kind = open_model(files), Kind(spec["kind"])
    settings = kind.params.model_fields["calibrate"].default
    scores = {split: score_rows(model, rows[split]) for split in ("validation", "certification")}
    calibration = kind.calibrate.fit(model, rows["validation"], scores["validation"], settings)["model"]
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
    return _model(nodes, outputs, tables)


def _tag_graph(labels: Labels) -> onnx.ModelProto:
    tags, size = tag_count(labels), len(_VOCABULARY)
    tables = [
        numpy_helper.from_array(np.zeros((size, tags), "f4"), "per_token"),
        numpy_helper.from_array(np.zeros((size, tags + 1, tags + 1), "f4"), "per_string"),
    ]
    nodes = [
        helper.make_node("Gather", ["per_token", "input_ids"], ["emissions"]),
        helper.make_node("Gather", ["per_string", "input_ids"], ["repeated"]),
        helper.make_node("ReduceMean", ["repeated"], ["transitions"], axes=[1], keepdims=0),
    ]
    outputs = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in ("emissions", "transitions")
    ]
    return _model(nodes, outputs, tables)


def _model(nodes: list, outputs: list, tables: list) -> onnx.ModelProto:
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
    graph = helper.make_graph(nodes, "tiny", [ids], outputs, tables)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
