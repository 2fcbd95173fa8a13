"""A tiny tagging project, whose stage scripts run in this process and without DVC."""

import json
import runpy
from pathlib import Path

from ruamel.yaml import YAML

from own_data import write_spans
from sortgate.runtime.files import sha256_file, sha256_files
from sortgate.task import load_tasks
from sortgate.train.runners import Job

STAGES = Path(__file__).parent.parent / "stages"
TRAINING = ["pretrain", "finetune"]

_LOOP = {"epochs": 2, "batch_size": 8, "accumulation": 2, "dropout": 0.1, "precision": "fp32"}
_TASK = {
    "kind": "tag",
    "dataset": {"columns": {"spans": "spans"}},
    "encoder": {"layers": 1, "width": 32},
    "baseline": {"l2_values": [0.1]},
    "pretrain": _LOOP | {"objective": "mlm"},
    "finetune": _LOOP | {"word_dropout": 0.1, "mlm_weight": 0.1},
}


def write_project():
    write_spans(Path("rows.jsonl"), 150)
    task = _TASK | {"sources": {"data": pinned("rows.jsonl")}}
    Path("params.yaml").write_text(json.dumps({"checkpoint_seconds": 0, "tasks": {"t": task}}))


def pinned(path):
    return {"path": path, "sha256": sha256_file(Path(path))}


def set_params(stage=None, **values):
    """At the top level, or in a section of the task."""
    params = YAML(typ="safe").load(Path("params.yaml"))
    (params["tasks"]["t"].setdefault(stage, {}) if stage else params).update(values)
    Path("params.yaml").write_text(json.dumps(params))


def job(stage):
    return Job(STAGES / f"{stage}.py", load_tasks()["t"])


def run_stage(stage):
    runpy.run_path(str(STAGES / f"{stage}.py"))["main"](load_tasks()["t"])


def outputs(stage):
    return sha256_files(Path("data/t", stage))
