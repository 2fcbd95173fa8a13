"""The gates that a model must pass to ship. None of them reads a test figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sortgate.report.figures import Figure
from sortgate.report.settings import Bound
from sortgate.stats.intervals import Estimate


@dataclass(frozen=True)
class QualityGate:
    name: str
    needs: str
    found: str
    passed: bool


def judge_gates(
    bounds: Mapping[str, Bound], validation: Sequence[Figure], certificate: dict[str, Any]
) -> list[QualityGate]:
    """A leak or a lack of parity needs no gate: either stops the pipeline before the report."""
    answer = certificate["answer"]
    found = f"{answer['errors']} wrong of {answer['accepted']} accepted"
    gates = [QualityGate("certificate", f"risk ≤ {answer['risk_budget']:g}", found, not answer["failure"])]
    estimates = {figure.name: figure.model for figure in validation}
    return gates + [_gate(name, bound, estimates.get(name)) for name, bound in bounds.items()]


def _gate(name: str, bound: Bound, estimate: Estimate | None) -> QualityGate:
    limits = {"≥": bound.min, "≤": bound.max}
    needs = " and ".join(f"{sign} {limit:g}" for sign, limit in limits.items() if limit is not None)
    if estimate is None:
        return QualityGate(name, needs, "not measured", False)
    found = f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f}) on validation"
    return QualityGate(name, needs, found, bound.holds(estimate.value))
