"""Copy a bundle with thresholds certified on fresh rows. The stored validation scores fix their order."""

import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from sortgate.errors import SortgateError
from sortgate.evaluation.evaluate import FreshEvaluation
from sortgate.export.evidence import write_seen
from sortgate.export.sweep import certify_gate
from sortgate.runtime.bundle import CERTIFICATE, MANIFEST, seal
from sortgate.runtime.certificate import Certificate
from sortgate.runtime.files import read_json, sha256_file, write_json
from sortgate.stats.binomial import ANYTIME


def recertify(evaluation: FreshEvaluation, target: Path) -> Certificate:
    """Write the new bundle, whole or not at all, and return its certificate."""
    old, evidence, rows = evaluation.bundle, evaluation.evidence, evaluation.fresh.rows
    if not rows:
        raise SortgateError("Every row was seen in training, so none can certify. Label new inputs.")
    if evaluation.picked:
        raise SortgateError(
            f"{evaluation.picked} Only a random sample can certify. If this is one, the inputs have "
            "changed too much for this model: train again with `sortgate add`."
        )
    # Whoever fails here labels more and tries again, so the test must allow for that.
    certificate = certify_gate(evidence.validation, evaluation.outcomes, evidence.sweep, ANYTIME)
    manifest = read_json(old / MANIFEST)
    digests = sorted(_sha256(asdict(row) | {"id": ""}) for row in evaluation.fresh.sampled)
    renewal = {
        "bundle_sha256": sha256_file(old / MANIFEST),
        "rows": len(digests),
        "rows_sha256": _sha256(digests),
    }
    provenance = manifest["provenance"]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".recertify-", dir=target.parent) as scratch:
            new = Path(scratch) / "bundle"
            for name in manifest["files"]:
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(old / name, new / name)
            write_json(new / CERTIFICATE, certificate)
            # These rows chose the threshold, so they are no longer fresh.
            write_seen(new, rows, evidence.dataset, evidence.seen)
            seal(new, provenance | {"recertified": [*provenance.get("recertified", []), renewal]})
            new.rename(target)
    except OSError as error:
        raise SortgateError(
            f"{target} cannot be written ({error.strerror}). Choose another folder."
        ) from error
    return certificate


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
