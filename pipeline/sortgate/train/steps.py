"""The steps from rows to a bundle, in order. Each reads and writes the files of a task's `Paths`.

A stage of dvc.yaml runs one step, and `fit` runs them all, so both give the same model. A step imports
PyTorch and ONNX, which take seconds, only when it needs them.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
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
from sortgate.runtime.encoder import Embeddings, FrozenTokenizer, Graph
from sortgate.runtime.files import read_arrays, read_json, sha256_file, sha256_files, write_arrays, write_json
from sortgate.runtime.model import open_model
from sortgate.task import Task
from sortgate.train.kinds import Finetuned, TrainingData
from sortgate.train.tokenizer import copy_tokenizer, train_tokenizer

if TYPE_CHECKING:
    from sortgate.train.encoder import Network
    from sortgate.train.loop import Checkpoints, History, TrainingPlan

Launch = Callable[["TrainingPlan", Callable[["History", "Checkpoints"], None]], None]
"""Trains somewhere, and then calls its second argument to write the step's outputs."""

_NO_WORK = {"flops": 0, "losses": []}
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
    train = read_split(paths.dataset, "train")
    write_json(paths.labels, task.kind.dataset.label_set(train))
    if cleaned.schema:
        write_json(paths.answers, task.kind.dataset.describe_answers(cleaned.schema, train))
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
    from sortgate.train import bert

    params, paths = task.params, task.paths
    tokenizer = FrozenTokenizer(paths.tokenizer)
    if params.pretrain.objective == "none" and (
        plain := bert.read_bert(paths.encoder, params.encoder.layers)
    ):
        plain.require_reads(tokenizer, params.inputs.sequence_tokens)
        plain.save(paths.pretrain, tokenizer)
        write_json(paths.pretrain / "work.json", _NO_WORK)
        return

    import torch

    from sortgate.train.encoder import initial_encoder
    from sortgate.train.loop import streamed
    from sortgate.train.objectives import pretraining

    torch.manual_seed(params.pretrain.seed)
    encoder = initial_encoder(params.encoder, paths.encoder, tokenizer, params.inputs.sequence_tokens)

    def finish(history: "History | None" = None, _: object = None) -> None:
        encoder.save_pretrained(paths.pretrain)
        write_json(paths.pretrain / "work.json", history.work if history else _NO_WORK)

    if params.pretrain.objective == "none":
        finish()
        return
    tokenise = partial(task.kind.network.tokenise, tokenizer=tokenizer, settings=params.inputs)
    stream = streamed(TrainingText(paths.dataset), tokenise, params.pretrain)
    mask_id = read_json(paths.special_ids)["mask"]
    launch(pretraining(encoder, stream, params.pretrain, mask_id, params.inputs.sequence_tokens), finish)


def freeze(task: Task) -> None:
    """Write the frozen encoder's int8 graph, if there is a probe. The probe learns through this very file."""
    from sortgate.train import int8

    if not task.params.has_probe:
        return
    task.paths.frozen.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=task.paths.frozen.parent) as scratch:
        fp32, rounded = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        _write_frozen_graph(task, fp32)
        int8.quantise(fp32, rounded, whole_numbers=True)
        rounded.replace(task.paths.frozen)  # Another training process may be reading its own copy.


def _write_frozen_graph(task: Task, path: Path) -> None:
    from sortgate.train import bert

    if plain := bert.read_bert(task.paths.pretrain):
        bert.write_graph(plain, path)
        return

    from sortgate.train.encoder import load_encoder
    from sortgate.train.export import export_frozen

    encoder = load_encoder(task.paths.pretrain, FrozenTokenizer(task.paths.tokenizer))
    export_frozen(encoder, task.params.inputs.sequence_tokens, path)


def finetune(task: Task, launch: Launch, embeddings: Embeddings | None = None) -> None:
    """Fit the probe if there is one, train the network, and keep the epoch that validation selects."""
    params, paths = task.params, task.paths
    data = TrainingData(
        labels=read_json(paths.labels),
        tokenizer=FrozenTokenizer(paths.tokenizer),
        train=read_training_rows(paths.dataset),
        validation=read_validation(paths.dataset),
        lexical=read_arrays(paths.lexical) | read_arrays(paths.held_out[0]),
        unlabelled=unlabelled_text(paths.dataset),
    )
    probe = None
    if params.has_probe:
        probe = task.kind.finetune.Probe(Graph(paths.frozen, memo=embeddings), data, params)
        if not params.finetune.epochs:
            _write_finetuned(task, data, probe.alone([]), _NO_WORK)
            return

    import torch

    from sortgate.train.encoder import load_encoder, save_checkpoint
    from sortgate.train.objectives import finetuning, keep_selected

    torch.manual_seed(params.finetune.seed)
    trainer = task.kind.finetune.trainer(load_encoder(paths.pretrain, data.tokenizer), data, params, probe)

    def finish(history: "History", checkpoints: "Checkpoints") -> None:
        result = trainer.conclude(keep_selected(trainer, history.curve, checkpoints))
        if not result.frozen:
            save_checkpoint(trainer.network, paths.finetune)
        _write_finetuned(task, data, result, history.work)

    launch(finetuning(trainer, params.finetune, read_json(paths.special_ids)["mask"]), finish)


def _write_finetuned(task: Task, data: TrainingData, result: Finetuned, work: dict[str, Any]) -> None:
    spec = {
        "kind": task.params.kind,
        "labels": data.labels,
        "inputs": result.inputs,
        "tokenizer_sha256": data.tokenizer.sha256,
    }
    if result.frozen:
        spec["frozen"] = True
    if task.paths.answers.is_file():
        spec |= read_json(task.paths.answers)
    write_json(task.paths.model_files().spec, spec)
    for name, arrays in result.arrays.items():
        write_arrays(task.paths.finetune / f"{name}.npz", arrays)
    write_json(task.paths.finetune / "curve.json", result.curve)
    write_json(task.paths.finetune / "work.json", work)


def graph(task: Task) -> None:
    """Write the ONNX graph that will ship. A network is int8 only if validation allows it."""
    from sortgate.train import int8

    paths, settings = task.paths, task.params.graph
    fp32, shipped = paths.model_files("fp32.onnx"), paths.model_files()
    paths.graph.mkdir(parents=True, exist_ok=True)
    trial, is_int8 = None, settings.try_int8
    if not _is_frozen(task):
        _export_network(task, fp32.graph)
        if settings.try_int8:
            int8.quantise(fp32.graph, shipped.graph)
            trial = int8.compare(
                open_model(fp32), open_model(shipped), read_validation(paths.dataset), settings
            )
            trial |= {"fp32_bytes": fp32.graph.stat().st_size, "int8_bytes": shipped.graph.stat().st_size}
            is_int8 = trial["allowed"]
        if not is_int8:
            shutil.copyfile(fp32.graph, shipped.graph)
    elif settings.try_int8:
        shutil.copyfile(paths.frozen, shipped.graph)
    else:
        _write_frozen_graph(task, shipped.graph)
    write_json(
        paths.graph / "precision.json", {"precision": "int8" if is_int8 else "fp32", "int8_trial": trial}
    )


def _is_frozen(task: Task) -> bool:
    return read_json(task.paths.model_files().spec).get("frozen", False)


def _load_network(task: Task) -> "Network":
    from sortgate.train.encoder import load_checkpoint

    return load_checkpoint(
        task.paths.finetune, FrozenTokenizer(task.paths.tokenizer), task.kind.network.build
    )


def _export_network(task: Task, path: Path) -> None:
    from sortgate.train.export import export_graph

    export_graph(_load_network(task), read_json(task.paths.labels), path)


def calibrate(task: Task, embeddings: Embeddings | None = None) -> list[Outcome]:
    """Calibrate on validation, score the rows that certify, and return the model's validation outcomes."""
    paths, step = task.paths, task.kind.calibrate
    model = open_model(paths.model_files(), lazily=True, embeddings=embeddings)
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
        curve = risk_coverage(validation, certification, certificates[name].thresholds)
        write_json(paths.sweep / name / "risk_coverage.json", curve)
    return certificates["model"]


def export(task: Task) -> None:
    """Check a trained network's graph against PyTorch, and pack what was certified into a bundle."""
    paths = task.paths
    write_json(paths.parity, None if _is_frozen(task) else _check_parity(task))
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


def _check_parity(task: Task) -> dict[str, Any]:
    from sortgate.train.export import check_parity

    fp32 = open_model(task.paths.model_files("fp32.onnx"))
    sequences = fp32.sequences([row.document for row in read_validation(task.paths.dataset)])
    return check_parity(_load_network(task), fp32.graph, sequences)
