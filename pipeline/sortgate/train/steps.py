"""The steps from rows to a bundle, in order. Each reads and writes the files of a task's `Paths`.

A stage of dvc.yaml runs one step, and `fit` runs them all, so both give the same model. A step imports
PyTorch only when it needs it.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sortgate.certify.evidence import write_evidence
from sortgate.certify.outcomes import Outcome, assess_rows, judge, read_outcomes, write_outcomes
from sortgate.certify.sweep import certify_gate, risk_coverage, with_budget
from sortgate.data.build import FORMAT_VERSION, build_dataset
from sortgate.data.fetch import fetch
from sortgate.data.rows import (
    SPLITS,
    Row,
    TrainingText,
    read_split,
    read_training_rows,
    read_validation,
    unlabelled_text,
)
from sortgate.data.settings import DatasetSettings
from sortgate.runtime import bundle
from sortgate.runtime.certificate import Certificate
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import read_arrays, read_json, sha256_file, sha256_files, write_arrays, write_json
from sortgate.runtime.model import open_model
from sortgate.task import Task
from sortgate.train import int8
from sortgate.train.tokenizer import copy_tokenizer, train_tokenizer

if TYPE_CHECKING:
    from sortgate.train.loop import Checkpoints, Course, History

Launch = Callable[["Course", Callable[["History", "Checkpoints"], None]], None]
"""Trains somewhere, and then calls its second argument to write the step's outputs."""

_MAX_TOKENIZER_TEXTS = 1_000_000  # SentencePiece holds its sample in memory.


def fetch_encoder(task: Task, root: Path) -> None:
    pin = task.params.encoder.pin
    if pin:
        fetch(pin, task.paths.encoder, key=f"tasks.{task.name}.encoder.pin", root=root, repo_type="model")
    write_json(task.paths.encoder / "pin.json", pin.record() if pin else None)


def dataset(
    task: Task, rows: Sequence[Row], sources: dict[str, Path] | None, ledger: Path | None
) -> dict[str, Any]:
    """Normalise, group, split and audit the rows, and return their manifest."""
    settings, paths = task.params.dataset, task.paths
    cleaned = task.kind.dataset.clean(rows, settings)
    account = build_dataset(cleaned, settings, paths.dataset, sources, ledger)
    write_json(paths.labels, task.kind.dataset.label_set(read_split(paths.dataset, "train")))
    manifest = {
        "format_version": FORMAT_VERSION,
        "sources": {name: pin.record() for name, pin in sorted(task.params.sources.items())},
        **account,
        "files": sha256_files(paths.dataset),
    }
    write_json(paths.manifest, manifest)
    return manifest


def tokenizer(task: Task) -> None:
    """Copy the pinned encoder's tokenizer, or train one on the training text."""
    folder = task.paths.tokenizer.parent
    if task.params.encoder.pin:
        copy_tokenizer(task.paths.encoder, folder)
        return
    text = TrainingText(task.paths.dataset)
    sample = islice(text, 0, None, 1 + len(text) // _MAX_TOKENIZER_TEXTS)
    train_tokenizer(sample, task.params.tokenizer, folder)


def baseline(task: Task) -> None:
    """Fit the lexical model, which is both the one to beat and the encoder's partner."""
    params, paths = task.params, task.paths
    train, validation = read_split(paths.dataset, "train"), read_validation(paths.dataset)
    labels = read_json(paths.labels)
    model, held_out = task.kind.baseline.fit(train, validation, labels, params.baseline, params.inputs)
    write_arrays(paths.lexical, {"labels": json.dumps(labels), **model})
    write_arrays(paths.held_out[0], held_out)


def pretrain(task: Task, launch: Launch) -> None:
    """Pre-train the encoder without labels. The objective `none` passes it on as it is."""
    import torch

    from sortgate.train.batches import streamed
    from sortgate.train.encoder import initial_encoder
    from sortgate.train.loop import History
    from sortgate.train.pretrain import pretraining

    params, paths = task.params, task.paths
    torch.manual_seed(params.pretrain.seed)
    tokenizer = FrozenTokenizer(paths.tokenizer)
    encoder = initial_encoder(params.encoder, paths.encoder, tokenizer, params.inputs.sequence_tokens)

    def finish(history: History, _: object = None) -> None:
        encoder.save_pretrained(paths.pretrain)
        write_json(paths.pretrain / "work.json", history.work)

    if params.pretrain.objective == "none":
        finish(History())
        return
    tokenise = partial(task.kind.corpus.tokenise, tokenizer=tokenizer, settings=params.inputs)
    feed = streamed(TrainingText(paths.dataset), tokenise, params.pretrain)
    mask_id = read_json(paths.special_ids)["mask"]
    launch(pretraining(encoder, feed, params.pretrain, mask_id, params.inputs.sequence_tokens), finish)


def finetune(task: Task, launch: Launch) -> None:
    """Train the encoder and its heads, and keep the epoch that validation selects."""
    import torch

    from sortgate.train.encoder import load_encoder, save_checkpoint
    from sortgate.train.finetune import finetuning, keep_selected
    from sortgate.train.loop import Checkpoints, History

    params, paths = task.params, task.paths
    torch.manual_seed(params.finetune.seed)
    tokenizer, labels = FrozenTokenizer(paths.tokenizer), read_json(paths.labels)
    train, validation = read_training_rows(paths.dataset), read_validation(paths.dataset)
    lexical = read_arrays(paths.lexical) | read_arrays(paths.held_out[0])
    network = task.kind.network.build(load_encoder(paths.pretrain, tokenizer), labels)
    supervision = task.kind.finetune.supervise(
        network, labels, tokenizer, train, validation, params, lexical, unlabelled_text(paths.dataset)
    )

    def finish(history: History, checkpoints: Checkpoints | None = None) -> None:
        kept = supervision.conclude(
            keep_selected(supervision, history.curve, checkpoints) if checkpoints else []
        )
        spec = {
            "kind": params.kind,
            "labels": labels,
            "inputs": supervision.inputs,
            "tokenizer_sha256": tokenizer.sha256,
        }
        save_checkpoint(supervision.network, spec, paths.finetune)
        for name, arrays in kept.arrays.items():
            write_arrays(paths.finetune / f"{name}.npz", arrays)
        write_json(paths.finetune / "curve.json", kept.curve)
        write_json(paths.finetune / "work.json", history.work)

    if not params.finetune.epochs:
        finish(History())
        return
    launch(finetuning(supervision, params.finetune, read_json(paths.special_ids)["mask"]), finish)


def graph(task: Task) -> None:
    """Export the ONNX graph that will ship: int8 if validation allows it, or else fp32."""
    from sortgate.train.encoder import load_checkpoint
    from sortgate.train.export import export_graph

    paths = task.paths
    fp32, shipped = paths.model_files("fp32.onnx"), paths.model_files()
    network = load_checkpoint(paths.finetune, FrozenTokenizer(paths.tokenizer), task.kind.network.build)
    export_graph(network, read_json(fp32.spec)["labels"], fp32.graph)

    trial = None
    if task.params.graph.try_int8:
        int8.quantise(fp32.graph, shipped.graph)
        validation = read_validation(paths.dataset)
        trial = int8.compare(open_model(fp32), open_model(shipped), validation, task.params.graph)
        trial |= {"fp32_bytes": fp32.graph.stat().st_size, "int8_bytes": shipped.graph.stat().st_size}
    precision = "int8" if trial and trial["allowed"] else "fp32"
    if precision == "fp32":
        shutil.copyfile(fp32.graph, shipped.graph)
    write_json(paths.graph / "precision.json", {"precision": precision, "int8_trial": trial})


def calibrate(task: Task) -> list[Outcome]:
    """Calibrate on validation, score the rows that certify, and return the model's validation outcomes."""
    paths, step = task.paths, task.kind.calibrate
    model = open_model(paths.model_files())
    certification = read_split(paths.dataset, "certification")
    validation, scores = step.validation_scores(model, read_validation(paths.dataset), paths.held_out)
    validated = {}
    for name, calibration in step.fit(model, validation, scores, task.params.calibrate).items():
        validated[name] = judge(validation, model.assess(scores, calibration))
        certified = judge(certification, assess_rows(model, certification, calibration))
        write_json(paths.calibrate / name / bundle.CALIBRATION, calibration)
        write_outcomes(paths.calibrate / name / "validation.parquet", validated[name])
        write_outcomes(paths.calibrate / name / "certification.parquet", certified)
    return validated["model"]


def sweep(task: Task) -> Certificate:
    """Certify the model's thresholds, and the baseline's for comparison. Return the model's certificate."""
    settings, paths, certificates = task.params.sweep, task.paths, {}
    for name in ("model", "baseline"):
        validation = read_outcomes(paths.calibrate / name / "validation.parquet")
        certification = read_outcomes(paths.calibrate / name / "certification.parquet")
        certificates[name] = certify_gate(validation, certification, settings)
        settings = with_budget(settings, certificates[name])
        write_json(paths.sweep / name / bundle.CERTIFICATE, certificates[name])
        write_json(paths.sweep / name / "risk_coverage.json", risk_coverage(validation, certification))
    return certificates["model"]


def export(task: Task) -> None:
    """Check the graph against its checkpoint, and pack what was certified into a bundle."""
    paths = task.paths
    write_json(paths.parity, _parity(task))
    paths.bundle.mkdir(parents=True, exist_ok=True)
    for file in (
        *filter(Path.exists, vars(paths.model_files()).values()),
        paths.calibrate / "model" / bundle.CALIBRATION,
        paths.sweep / "model" / bundle.CERTIFICATE,
    ):
        shutil.copyfile(file, paths.bundle / file.name)
    if certificate := task.params.sweep.trials.get(bundle.model_digest(paths.bundle)):
        write_json(paths.bundle / bundle.CERTIFICATE, certificate)
    manifest = read_json(paths.manifest)
    write_evidence(
        paths.bundle,
        DatasetSettings(**manifest["rules"]),
        with_budget(task.params.sweep, bundle.read_certificate(paths.bundle)),
        # Test rows too: a study, or whoever read the report, may have chosen this model by them.
        seen=(row for split in SPLITS for row in read_split(paths.dataset, split, all_rows=True)),
        validation=read_outcomes(paths.calibrate / "model" / "validation.parquet"),
    )
    provenance = {
        "task": task.name,
        "sources": manifest["sources"],
        "manifest_sha256": sha256_file(paths.manifest),
        "encoder": read_json(paths.encoder / "pin.json"),
        **read_json(paths.graph / "precision.json"),
    }
    bundle.seal(paths.bundle, provenance)


def _parity(task: Task) -> dict[str, Any]:
    from sortgate.train.encoder import load_checkpoint
    from sortgate.train.export import check_parity

    paths = task.paths
    network = load_checkpoint(paths.finetune, FrozenTokenizer(paths.tokenizer), task.kind.network.build)
    fp32 = open_model(paths.model_files("fp32.onnx"))
    sequences = fp32.sequences([row.document for row in read_validation(paths.dataset)])
    return check_parity(network, fp32.graph, sequences)
