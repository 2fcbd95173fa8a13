"""Turn a report into files: a self-contained page, a model card, and the metrics and plots that git keeps.

The page and the card escape every value that they are given. The charts are inline SVG that is the same on
every rebuild, and hold no user's text. Metrics and plots are rounded, so that a pull request shows only real
changes.
"""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sortgate.certify.intervals import EXACT, Estimate
from sortgate.markdown import escape
from sortgate.report.build import Report
from sortgate.report.tables import fits_a_matrix
from sortgate.runtime.certificate import percent

_MODEL, _BASELINE, _LIMIT = "#1f5fbf", "#8a8f98", "#b3261e"
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sortgate",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def render_page(report: Report) -> str:
    matrix = Counter(report.confusion if fits_a_matrix(report.confusion) else ())
    return _render("report.html.jinja", report, {"charts": charts(report), "confusion": matrix})


def render_card(report: Report) -> str:
    return _render("model_card.md.jinja", report, {})


def _render(template: str, report: Report, more: dict[str, Any]) -> str:
    is_html = ".html" in template
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=is_html,
        finalize=None if is_html else escape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"cell": _cell, "percent": "{:.1%}".format, "budget": percent}
    answer = report.artefacts.certificate.answer
    context = vars(report.artefacts) | vars(report) | {"best_budget": EXACT.upper_bound(answer.rows)}
    return environment.get_template(template).render(context | more, answer=answer)


def _cell(value: object, signed: bool = False) -> str:
    form = "+.3f" if signed else ".3f"
    match value:
        case None:
            return "not measured"
        case Estimate():
            return f"{value.value:{form}} ({value.low:{form}} to {value.high:{form}})"
        case float():
            return f"{value:{form}}"
        case int():
            return f"{value:,}"
    return str(value)


def charts(report: Report) -> dict[str, str]:
    """Return each chart as SVG, by its caption."""
    drawings = {}
    if report.artefacts.risk_coverage["model"]:
        drawings["Risk against coverage, on the certification split"] = _risk_coverage
    drawings[f"Reliability on {report.measured_on}; a dot's area is its rows"] = _reliability
    if len(report.artefacts.learning) > 1:
        drawings[f"The encoder alone on {report.artefacts.tuned_on}, by epoch"] = _learning
    return {caption: _svg(draw, report) for caption, draw in drawings.items()}


def _risk_coverage(axes: Axes, report: Report) -> None:
    for name, colour in (("baseline", _BASELINE), ("model", _MODEL)):
        curve = report.artefacts.risk_coverage[name]
        axes.plot([p["coverage"] for p in curve], [p["risk"] for p in curve], color=colour, label=name)
    answer = report.artefacts.certificate.answer
    axes.axhline(answer.risk_budget, color=_LIMIT, linestyle="--", linewidth=1, label="budget")
    if not answer.failure and not report.artefacts.certificate.trial:
        point = answer.accepted / answer.rows, answer.errors / answer.accepted
        axes.plot(*point, "o", color=_MODEL, label="certified")
    axes.set(xlabel="accepted", ylabel="wrong, of those accepted", xlim=(0, 1), ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left")


def _reliability(axes: Axes, report: Report) -> None:
    bins = report.reliability
    areas = [4 + 300 * bin.rows / sum(other.rows for other in bins) for bin in bins]
    axes.plot([0, 1], [0, 1], color=_BASELINE, linestyle="--", linewidth=1)
    axes.scatter([b.confidence for b in bins], [b.accuracy for b in bins], areas, color=_MODEL, clip_on=False)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1))


def _learning(axes: Axes, report: Report) -> None:
    curve = report.artefacts.learning
    kept = next(epoch for epoch in curve if epoch["selected"])
    axes.plot([e["epoch"] for e in curve], [e["accuracy"] for e in curve], ".-", color=_MODEL)
    axes.plot(kept["epoch"], kept["accuracy"], "o", color=_MODEL, label="kept")
    axes.set(xlabel="epoch", ylabel="accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="lower right")


def _svg(draw: Callable[[Axes, Report], None], report: Report) -> str:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, text = Figure(figsize=(3.6, 2.9), layout="constrained"), io.StringIO()
        draw(figure.subplots(), report)
        figure.savefig(text, format="svg", metadata=NO_METADATA)
    return "<svg" + text.getvalue().partition("<svg")[2]


_DIGITS = 4
_ON_VALIDATION = ("accuracy", "ece", "coverage", "sublabel_macro_f1")


def metrics(report: Report) -> dict[str, Any]:
    """Return the contents of a task's metrics file. A figure that could not be measured is null."""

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
        "parity_max_diff": float(f"{artefacts.parity['max_diff']:.0e}") if artefacts.parity else None,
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
        json.dumps({"actual": _without_markup(actual), "predicted": _without_markup(predicted)})
        for actual, predicted in report.confusion
    )
    (folder / "confusion.json").write_text("[\n" + ",\n".join(records) + "\n]\n", newline="\n")


def _without_markup(label: str) -> str:
    """Replace "<" with a character that looks like it.

    DVC decodes a plot's data and pastes it unescaped into a script element, so no escape would last.
    """
    return label.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")


def _rounded(estimate: Estimate | None) -> float | None:
    return None if estimate is None else round(estimate.value, _DIGITS)


def _write_csv(path: Path, records: Iterable[Mapping[str, float | None]]) -> None:
    rows = [
        {key: round(value, _DIGITS) if value else value for key, value in record.items()}
        for record in records
    ]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
