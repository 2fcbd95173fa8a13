"""The gates that a model must pass to ship. None of them reads a test figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sortgate.report.figures import Figure
from sortgate.report.settings import Bound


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
    values = {figure.name: figure.model.value for figure in validation if figure.model}
    for name, bound in bounds.items():
        value = values.get(name)
        limits = [
            f"{sign} {limit:g}" for sign, limit in (("≥", bound.min), ("≤", bound.max)) if limit is not None
        ]
        found = "not measured" if value is None else f"{value:.3f} on validation"
        gates.append(QualityGate(name, " and ".join(limits), found, value is not None and bound.holds(value)))
    return gates
