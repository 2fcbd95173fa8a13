"""The quality checks that a model must pass to ship. None of them reads a test figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sortgate.report.figures import Figure
from sortgate.report.settings import Bound
from sortgate.runtime.certificate import Certificate
from sortgate.stats.intervals import Estimate


@dataclass(frozen=True)
class QualityCheck:
    name: str
    needs: str
    found: str
    passed: bool


def run_quality_checks(
    bounds: Mapping[str, Bound], validation: Sequence[Figure], certificate: Certificate
) -> list[QualityCheck]:
    """A leak or a lack of parity needs no check: either stops the pipeline before the report."""
    answer = certificate.answer
    found = f"{answer.errors} wrong of {answer.accepted} accepted"
    checks = [QualityCheck("certificate", f"risk ≤ {answer.risk_budget:g}", found, not answer.failure)]
    estimates = {figure.name: figure.model for figure in validation}
    return checks + [_check(name, bound, estimates.get(name)) for name, bound in bounds.items()]


def _check(name: str, bound: Bound, estimate: Estimate | None) -> QualityCheck:
    limits = {"≥": bound.min, "≤": bound.max}
    needs = " and ".join(f"{sign} {limit:g}" for sign, limit in limits.items() if limit is not None)
    if estimate is None:
        return QualityCheck(name, needs, "not measured", False)
    found = f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f}) on validation"
    return QualityCheck(name, needs, found, bound.holds(estimate.value))
