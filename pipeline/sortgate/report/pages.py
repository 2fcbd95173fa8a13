"""Render the self-contained page and the model card. Both escape every value that they are given."""

from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sortgate.markdown import escape
from sortgate.report.build import Report
from sortgate.report.charts import charts
from sortgate.stats.binomial import EXACT
from sortgate.stats.intervals import Estimate


def render_page(report: Report) -> str:
    return _render(
        "report.html.jinja", report, {"charts": charts(report), "confusion": Counter(report.confusion)}
    )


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
    environment.filters |= {"cell": _cell, "percent": "{:.1%}".format, "budget": lambda b: f"{b * 100:g}%"}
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
