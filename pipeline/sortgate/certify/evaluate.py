"""Test a bundle's certificate on fresh labelled rows, or copy the bundle with a new one. No retraining."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sortgate.certify.binomial import ANYTIME
from sortgate.certify.evidence import read_evidence, write_seen
from sortgate.certify.fresh import FreshRows, fresh_rows
from sortgate.certify.sweep import certify_gate
from sortgate.certify.verdict import Retest, Verdict, check_gate, selection, worst
from sortgate.errors import SortgateError
from sortgate.inputs import Record
from sortgate.measure.outcomes import Outcome, assess_rows, judge
from sortgate.runtime.bundle import CERTIFICATE, MANIFEST, open_bundle, read_certificate, seal
from sortgate.runtime.certificate import Certificate
from sortgate.runtime.files import read_json, sha256_file, write_json


@dataclass(frozen=True)
class FreshEvaluation:
    bundle: Path
    fresh: FreshRows
    outcomes: list[Outcome]
    answer: Retest
    sublabel: Retest | None
    warnings: list[str]
    picked: str | None
    """Why the rows look like no random sample."""

    @property
    def verdict(self) -> Verdict:
        return worst((self.answer, self.sublabel))

    def to_dict(self) -> dict[str, Any]:
        scored = len(self.outcomes)
        return {
            "verdict": self.verdict,
            "rows": {"read": self.fresh.read, "scored": scored, "left_out": self.fresh.left_out},
            "accuracy": sum(outcome.correct for outcome in self.outcomes) / scored if scored else None,
            "coverage": self.answer.accepted / scored if scored else None,
            "answer": asdict(self.answer),
            "sublabel": self.sublabel and asdict(self.sublabel),
            "warnings": self.warnings,
        }


def evaluate(folder: Path, records: Iterable[Record]) -> FreshEvaluation:
    bundle, certificate = open_bundle(folder), read_certificate(folder)
    fresh = fresh_rows(records, folder)
    outcomes = judge(fresh.sampled, assess_rows(bundle.model, fresh.sampled, bundle.calibration))
    answer, sublabel = check_gate(outcomes, certificate)
    warnings = list(fresh.warnings)
    if outcomes and sublabel is None and bundle.thresholds.sublabel is not None:
        warnings.append("No row has a subclass, so that certificate is not tested. Give --sublabel-column.")
    picked = None
    if route := selection(answer, certificate.answer):
        share = certificate.answer.accepted / certificate.answer.rows
        picked = (
            f"The gate accepts {answer.accepted:,} of these {answer.rows:,} rows, against {share:.0%} "
            f"when it was certified, so they look like {route} inputs and no random sample."
        )
        warnings.append(picked)
    return FreshEvaluation(folder, fresh, outcomes, answer, sublabel, warnings, picked)


def recertify(evaluation: FreshEvaluation, target: Path) -> Certificate:
    """Write the new bundle, whole or not at all, and return its certificate."""
    old, evidence, rows = evaluation.bundle, read_evidence(evaluation.bundle), evaluation.fresh.rows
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
