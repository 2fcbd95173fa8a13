"""Check the graph against the PyTorch checkpoint, and pack what was certified into a bundle."""

import shutil
from pathlib import Path

from sortgate.certify.evidence import write_evidence
from sortgate.certify.outcomes import read_outcomes
from sortgate.certify.sweep import with_budget
from sortgate.data.rows import SPLITS, read_split, read_validation
from sortgate.data.settings import DatasetSettings
from sortgate.runtime import bundle
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import read_json, sha256_file, write_json
from sortgate.runtime.model import open_model
from sortgate.task import Task, run
from sortgate.train.encoder import load_checkpoint
from sortgate.train.export import check_parity


def main(task: Task) -> None:
    paths = task.paths
    network = load_checkpoint(paths.finetune, FrozenTokenizer(paths.tokenizer), task.kind.network.build)
    fp32 = open_model(paths.model_files("fp32.onnx"))
    sequences = fp32.sequences([row.document for row in read_validation(paths.dataset)])
    write_json(paths.parity, check_parity(network, fp32.graph, sequences))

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


if __name__ == "__main__":
    run(main)
