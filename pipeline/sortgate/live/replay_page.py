"""A replay's page: its figures, its curve and its versions, in the report's look."""

import io

import matplotlib
import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from sortgate.live.lifecycle import State
from sortgate.live.replay import FINAL_ROWS, Replay
from sortgate.report.pages import NO_METADATA, STYLE
from sortgate.runtime.certificate import percent

_GATE, _SAVED, _LIMIT, _MUTED = "#1f5fbf", "#1a7f37", "#b3261e", "#8a8f98"
_WINDOW_ROWS, _POINTS, _LEAST_ANSWERS = 500, 250, 100


def headline(replay: Replay) -> str:
    figures = replay.figures()
    if figures["disagreement"] is None:
        return f"The gate answered none of {figures['rows']:,} rows. More rows or a looser budget may help."
    return (
        f"The gate would have saved {figures['saved']:.0%} of {figures['rows']:,} calls, and by the end "
        f"accepts {figures['final_coverage']:.0%}. It differed from the LLM on {figures['disagreement']:.1%} "
        f"of its answers, with a budget of {percent(replay.risk_budget)}."
    )


def render(replay: Replay, name: str) -> str:
    loader = ChoiceLoader([PackageLoader("sortgate.live"), PackageLoader("sortgate.report")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: "–" if share is None else f"{share:.1%}"
    context = {"name": name, "headline": headline(replay), "curve": curve(replay), "final_rows": FINAL_ROWS}
    return environment.get_template("replay.html.jinja").render(
        context | replay.figures(), history=replay.history, classes=replay.missed()
    )


def curve(replay: Replay) -> str:
    """Draw the replay as SVG, with none of the user's text."""
    sums = np.cumsum(
        [
            (0, 0, 0, 0),
            *((s.accepted, not s.called, s.differed is not None, bool(s.differed)) for s in replay.steps),
        ],
        axis=0,
    )
    rows = np.unique(np.linspace(1, len(replay.steps), _POINTS).astype(int))
    since = np.maximum(rows - _WINDOW_ROWS, 0)
    accepted, saved, answered, differed = sums[rows].T
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, text = Figure(figsize=(8, 4), layout="constrained"), io.StringIO()
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        top.plot(
            rows,
            (accepted - sums[since, 0]) / (rows - since),
            color=_GATE,
            label=f"accepted, of the last {_WINDOW_ROWS}",
        )
        top.plot(rows, saved / rows, color=_SAVED, label="calls saved so far, audits counted")
        for change in replay.history:
            if change.state in (State.SERVING, State.ALARM):
                name, colour = (
                    ("alarm", _LIMIT) if change.state == State.ALARM else (f"v{change.version}", _MUTED)
                )
                top.axvline(change.row, color=colour, linewidth=0.8, linestyle=":")
                top.text(change.row, 1.02, name, color=colour, horizontalalignment="center")
        top.set(xlim=(0, len(replay.steps)), ylim=(0, 1))
        top.legend(loc="lower right")
        shown = answered >= _LEAST_ANSWERS
        bottom.plot(
            rows[shown],
            differed[shown] / answered[shown],
            color=_GATE,
            label="differed from the teacher so far",
        )
        bottom.axhline(replay.risk_budget, color=_LIMIT, linewidth=1, linestyle="--", label="budget")
        bottom.set(xlabel="requests", ylim=(0, max(bottom.get_ylim()[1], 1.8 * replay.risk_budget)))
        bottom.legend(loc="upper right", ncols=2, borderpad=0)
        bottom.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        for axes in (top, bottom):
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.savefig(text, format="svg", metadata=NO_METADATA)
    return "<svg" + text.getvalue().partition("<svg")[2]
