"""Gather all that the metrics, the plots, the page and the model card say, and run the quality checks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sortgate.certify.calibration import Bin, reliability
from sortgate.certify.intervals import Estimate
from sortgate.certify.rare import CutRanges
from sortgate.certify.scorecard import Evaluation, Figure, check_figures
from sortgate.certify.sweep import answer_sample
from sortgate.certify.walk import supported_budget
from sortgate.data.readers import Check
from sortgate.report import fields, tables
from sortgate.report.settings import Bound, ReportSettings
from sortgate.report.tables import ReportTable
from sortgate.runtime.certificate import Certificate, percent

if TYPE_CHECKING:
    from types import ModuleType

_UNTESTED = (
    "There is no test split, so these figures are from {}, by which the model was tuned. Where the labels "
    "are a teacher's, they show agreement with it, not accuracy."
)


@dataclass(frozen=True)
class QualityCheck:
    name: str
    needs: str
    found: str
    passed: bool


def run_quality_checks(
    bounds: Mapping[str, Bound], validation: Sequence[Figure], certificate: Certificate, tuned_on: str
) -> list[QualityCheck]:
    """Check the certificate and each bound in `report.gates`.

    A leak or a lack of parity needs no check, since either stops the pipeline before the report.
    """
    answer = certificate.answer
    found = f"{answer.errors} wrong of {answer.accepted} accepted"
    if answer.missed:
        found += f". {answer.missed}"
    checks = [QualityCheck("certificate", f"risk ≤ {answer.bound:g}", found, not answer.failure)]
    estimates = {figure.name: figure.model for figure in validation}
    return checks + [_check(name, bound, estimates.get(name), tuned_on) for name, bound in bounds.items()]


def _check(name: str, bound: Bound, estimate: Estimate | None, tuned_on: str) -> QualityCheck:
    limits = {"≥": bound.min, "≤": bound.max}
    needs = " and ".join(f"{sign} {limit:g}" for sign, limit in limits.items() if limit is not None)
    if estimate is None:
        return QualityCheck(name, needs, "not measured", False)
    found = f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f}) on {tuned_on}"
    return QualityCheck(name, needs, found, bound.holds(estimate.value))


@dataclass(frozen=True, kw_only=True)
class Artefacts:
    """What earlier stages recorded."""

    manifest: dict[str, Any]
    provenance: dict[str, Any]
    certificate: Certificate
    parity: dict[str, Any] | None
    learning: list[dict[str, float]]
    risk_coverage: dict[str, list[dict[str, Any]]]
    """One curve under "model", and one under "baseline"."""
    bundle_bytes: int

    @property
    def cross_validated(self) -> bool:
        """Whether training rows stood in for validation, each scored by a fit without it."""
        return not self.manifest["splits"]["validation"]["rows"]

    @property
    def tuned_on(self) -> str:
        return "cross-validation" if self.cross_validated else "validation"


@dataclass(frozen=True, kw_only=True)
class Report:
    artefacts: Artefacts
    settings: ReportSettings
    test: dict[str, Figure]
    measured_on: str
    """The rows behind `test`. A task that learns from its log has only those that it was tuned on."""
    validation: dict[str, Figure]
    headlines: Sequence[str]
    """The figures, beyond those of every kind, that go into the metrics."""
    checks: list[QualityCheck]
    supported_budget: float | None
    warnings: list[str]
    reliability: list[Bin]
    confusion: list[tuple[str, str]]
    tables: list[ReportTable]


def build_report(
    measures: "ModuleType",
    test: Evaluation,
    validation: Evaluation,
    checks: Sequence[Sequence[Check]],
    artefacts: Artefacts,
    settings: ReportSettings,
) -> Report:
    """Measure the model and gather the report. `checks` are the reader's, for the model and the baseline."""
    checked = check_figures(*checks)
    guiding = [check for check in checks[0] if check.guides_choices]
    certificate, untested = artefacts.certificate, test is validation
    if fields.schema_of(test.model).named:
        figures, details = (
            fields.figures,
            fields.details(test, settings.quote_inputs, certificate.answer.bound),
        )
    else:
        figures, details = measures.figures, measures.details(test, settings.quote_inputs)
    on_test = {figure.name: figure for figure in (*figures(test), *checked)}
    on_validation = [*figures(validation), *(on_test[check.name] for check in guiding)]
    by_field = [name for name in on_test if name.startswith("field_")]
    missed = tables.missed_shares(test.model)
    warnings = [*_warnings(on_test, certificate), *_class_warnings(missed, certificate)]
    served = answer_sample(validation.model.outcomes, CutRanges.at(certificate.thresholds.cuts))
    if untested:
        warnings.append(_UNTESTED.format(artefacts.tuned_on))
    return Report(
        artefacts=artefacts,
        settings=settings,
        test=on_test,
        measured_on=artefacts.tuned_on if untested else "test",
        validation={figure.name: figure for figure in on_validation},
        headlines=[*(by_field or measures.HEADLINES), *(figure.name for figure in checked)],
        checks=run_quality_checks(settings.gates, on_validation, certificate, artefacts.tuned_on),
        supported_budget=supported_budget(served, certificate.answer.rows),
        warnings=[*warnings, *details.warnings],
        reliability=reliability(test.model.confidence, test.model.correct),
        confusion=sorted(details.confusion),
        tables=[
            tables.missed_by_class(missed, certificate),
            tables.confused_pairs(details.confusion),
            *details.tables,
            *map(tables.failed_cases, guiding),
            tables.reasons(test.model),
            tables.thresholds(artefacts.risk_coverage["model"], certificate.thresholds.answer),
            *tables.data_tables(artefacts.manifest, len(validation.model.rows)),
        ],
    )


def _warnings(test: dict[str, Figure], certificate: Certificate) -> Iterator[str]:
    if certificate.answer.failure:
        yield f"{certificate.answer.failure} Until then, every input escalates."
    if certificate.sublabel and certificate.sublabel.failure:
        yield f"No subclass is certified, so every subclass stays unknown. {certificate.sublabel.failure}"
    for things, claim in (("Answers", certificate.answer), ("Subclasses", certificate.sublabel)):
        if claim and claim.missed:
            yield f"{things}: {claim.missed}"
    budget, risk, gain = certificate.answer.bound, test["risk"].model, test["accuracy"].gain
    if not certificate.trial and risk and risk.value > budget:
        if risk.low > budget:
            yield "The error on test is clearly over the bound. Is test drawn like the certification split?"
        else:
            yield "The error on test is over the bound, but its interval holds the bound: it may be chance."
    if gain and gain.high < 0:
        yield "The baseline alone is clearly more accurate on test."


def _class_warnings(missed: Mapping[str, Estimate], certificate: Certificate) -> Iterator[str]:
    for claim in certificate.classes:
        share, limit = missed.get(claim.label), percent(claim.limit)
        if share and share.low > claim.limit:
            yield (
                f"{share.value:.0%} of the {share.rows:,} test rows of {claim.label} are accepted as another "
                f"class, which is clearly over its limit of {limit}."
            )
        elif not claim.certified and claim.label in certificate.thresholds.cuts:
            yield (
                f"The gate protects {claim.label}, but the limit of {limit} on its missed share is not "
                f"certified: {claim.missed:,} of its {claim.rows:,} certification rows were missed. "
                "Label more rows."
            )
