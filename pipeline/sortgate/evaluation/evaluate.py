"""Score fresh rows through a bundle, as the `calibrate` stage scored the certification split."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sortgate.evaluation.fresh import FreshRows, fresh_rows
from sortgate.evaluation.verdict import Retest, Verdict, check_gate, selection, worst
from sortgate.export.evidence import Evidence, read_evidence
from sortgate.export.outcomes import Outcome, assess_rows, judge
from sortgate.inputs import Record
from sortgate.runtime.bundle import model_files, open_bundle, read_certificate
from sortgate.runtime.files import read_json


@dataclass(frozen=True)
class FreshEvaluation:
    bundle: Path
    evidence: Evidence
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
    bundle, evidence = open_bundle(folder), read_evidence(folder)
    certificate = read_certificate(folder)
    fresh = fresh_rows(records, read_json(model_files(folder).spec), evidence)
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
    return FreshEvaluation(folder, evidence, fresh, outcomes, answer, sublabel, warnings, picked)
