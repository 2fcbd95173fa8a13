"""Gather all that the metrics, the plots, the page and the model card say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sortgate.data.extension import Check
from sortgate.export.sweep import answer_sample
from sortgate.kinds import MeasuresStep
from sortgate.report import tables
from sortgate.report.evaluation import Evaluation
from sortgate.report.figures import Figure, check_figures
from sortgate.report.gates import QualityCheck, run_quality_checks
from sortgate.report.settings import ReportSettings
from sortgate.report.tables import ReportTable
from sortgate.runtime.certificate import Certificate
from sortgate.stats.calibration import Bin, reliability
from sortgate.stats.certificate import supported_budget


@dataclass(frozen=True, kw_only=True)
class Artefacts:
    """What earlier stages recorded."""

    manifest: dict[str, Any]
    provenance: dict[str, Any]
    certificate: Certificate
    parity: dict[str, Any]
    learning: list[dict[str, float]]
    risk_coverage: dict[str, list[dict[str, Any]]]
    """Of the model and of the baseline."""
    bundle_bytes: int


@dataclass(frozen=True, kw_only=True)
class Report:
    artefacts: Artefacts
    settings: ReportSettings
    test: dict[str, Figure]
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
    measures: MeasuresStep,
    test: Evaluation,
    validation: Evaluation,
    checks: Sequence[Sequence[Check]],
    artefacts: Artefacts,
    settings: ReportSettings,
) -> Report:
    """`checks` are the reader's, for the model and for the baseline."""
    checked = check_figures(*checks)
    guiding = [check for check in checks[0] if check.guides_choices]
    on_test = {figure.name: figure for figure in (*measures.figures(test), *checked)}
    on_validation = [*measures.figures(validation), *(on_test[check.name] for check in guiding)]
    details = measures.details(test, settings.quote_inputs)
    certificate = artefacts.certificate
    return Report(
        artefacts=artefacts,
        settings=settings,
        test=on_test,
        validation={figure.name: figure for figure in on_validation},
        headlines=[*measures.HEADLINES, *(figure.name for figure in checked)],
        checks=run_quality_checks(settings.gates, on_validation, certificate),
        supported_budget=supported_budget(answer_sample(validation.model.outcomes), certificate.answer.rows),
        warnings=[*_warnings(on_test, certificate), *details.warnings],
        reliability=reliability(test.model.confidence, test.model.correct),
        confusion=sorted(details.confusion),
        tables=[
            *details.tables,
            *map(tables.failed_cases, guiding),
            tables.reasons(test.model),
            tables.thresholds(artefacts.risk_coverage["model"], certificate.thresholds.answer),
            *tables.data_tables(artefacts.manifest),
        ],
    )


def _warnings(test: dict[str, Figure], certificate: Certificate) -> Iterator[str]:
    if failure := certificate.answer.failure:
        yield f"Nothing is certified, so every input escalates. {failure}"
    if certificate.sublabel and (failure := certificate.sublabel.failure):
        yield f"No subclass is certified, so every subclass stays unknown. {failure}"
    if (risk := test["risk"].model) and risk.value > (budget := certificate.answer.risk_budget):
        if risk.low > budget:
            yield "The error on test is clearly over the budget. Is test drawn like the certification split?"
        else:
            yield "The error on test is over the budget, but its interval holds the budget: it may be chance."
    if (gain := test["accuracy"].gain) and gain.high < 0:
        yield "The baseline alone is clearly more accurate on test."
