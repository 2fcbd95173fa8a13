"""The metrics and plots that git keeps, rounded so that a pull request shows only real changes."""

import csv
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sortgate.measure.intervals import Estimate
from sortgate.report.build import Report

_DIGITS = 4
_ON_VALIDATION = ("accuracy", "ece", "coverage", "sublabel_macro_f1")


def metrics(report: Report) -> dict[str, Any]:
    """A figure that could not be measured is null."""

    def value(name: str) -> float | None:
        figure = report.test[name.removeprefix("baseline_")]
        return _rounded(figure.baseline if name.startswith("baseline_") else figure.model)

    artefacts, gain = report.artefacts, report.test["accuracy"].gain
    assert gain  # The test split is never empty.
    names = (
        "accuracy",
        "baseline_accuracy",
        "ece",
        "coverage",
        "baseline_coverage",
        "risk",
        *report.headlines,
    )
    return {
        "gates_passed": all(check.passed for check in report.checks),
        "risk_budget": artefacts.certificate.answer.risk_budget,
        "risk_bound": artefacts.certificate.answer.risk_bound,
        **{name: value(name) for name in names},
        "accuracy_gain_low": round(gain.low, _DIGITS),
        "accuracy_gain_high": round(gain.high, _DIGITS),
        "test_rows": gain.rows,
        "parity_max_diff": float(f"{artefacts.parity['max_diff']:.0e}"),
        "bundle_mb": round(artefacts.bundle_bytes / 1e6, 1),
        "validation": {
            name: _rounded(figure.model)
            for name, figure in report.validation.items()
            if name in _ON_VALIDATION or name in report.settings.gates
        },
    }


def write_plots(report: Report, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    nothing_accepted = [{"coverage": 0, "risk": 0}]  # DVC cannot plot an empty file.
    _write_csv(folder / "learning.csv", report.artefacts.learning)
    _write_csv(folder / "reliability.csv", map(asdict, report.reliability))
    _write_csv(folder / "risk_coverage.csv", report.artefacts.risk_coverage["model"] or nothing_accepted)
    # JSON, as a spreadsheet could take a label for a formula. DVC's template counts the records.
    records = (
        json.dumps({"actual": _inert(actual), "predicted": _inert(predicted)})
        for actual, predicted in report.confusion
    )
    (folder / "confusion.json").write_text("[\n" + ",\n".join(records) + "\n]\n", newline="\n")


def _inert(label: str) -> str:
    """DVC decodes a plot's data, and pastes it unescaped into a script element. So no escape would last."""
    return label.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")


def _rounded(estimate: Estimate | None) -> float | None:
    return None if estimate is None else round(estimate.value, _DIGITS)


def _write_csv(path: Path, records: Iterable[Mapping[str, float | None]]) -> None:
    rows = [{key: value and round(value, _DIGITS) for key, value in record.items()} for record in records]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
