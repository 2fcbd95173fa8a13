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
_MARKS = {State.SERVING: ("a new version", _MUTED), State.ALARM: ("alarm", _LIMIT)}
_WINDOW_ROWS, _POINTS = 500, 250


def headline(replay: Replay) -> str:
    figures = replay.figures()
    if figures["disagreement"] is None:
        return f"The gate answered none of {figures['rows']:,} rows. More rows or a looser budget may help."
    return (
        f"The gate would have saved {figures['saved']:.0%} of {figures['rows']:,} calls. Of all answers, "
        f"{figures['disagreement_of_all']:.1%} differ from the LLM's, with a budget of "
        f"{percent(replay.risk_budget)}."
    )


def render(replay: Replay, name: str) -> str:
    loader = ChoiceLoader([PackageLoader("sortgate.live"), PackageLoader("sortgate.report")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: "–" if share is None else f"{share:.1%}"
    context = {"name": name, "headline": headline(replay), "final_rows": FINAL_ROWS}
    context |= {"certificate": replay.certificate, "curve": None if replay.certificate else curve(replay)}
    return environment.get_template("replay.html.jinja").render(
        context | replay.figures(), history=replay.history, classes=replay.missed()
    )


def curve(replay: Replay) -> str:
    """Draw the replay as SVG, with none of the user's text."""
    sums = np.cumsum(
        [
            (0, 0, 0),
            *((s.accepted, not s.called, bool(s.differed)) for s in replay.steps),
        ],
        axis=0,
    )
    rows = np.unique(np.linspace(1, len(replay.steps), _POINTS).astype(int))
    since = np.maximum(rows - _WINDOW_ROWS, 0)
    accepted, saved, differed = sums[rows].T
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, text = Figure(figsize=(8, 4), layout="constrained"), io.StringIO()
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        top.plot(
            rows,
            (accepted - sums[since, 0]) / (rows - since),
            color=_GATE,
            label=f"accepted, of the last {_WINDOW_ROWS}",
        )
        top.plot(rows, saved / rows, color=_SAVED, label="calls saved so far")
        for change in replay.history:
            if change.state in _MARKS:
                name, colour = _MARKS[State(change.state)]
                top.axvline(change.row, color=colour, linewidth=0.8, linestyle=":", label=name)
        top.set(xlim=(0, len(replay.steps)), ylim=(0, 1))
        lines = {line.get_label(): line for line in top.lines}
        figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
        bottom.plot(rows, differed / rows, color=_GATE, label="answers so far that differ from the LLM's")
        bottom.axhline(replay.risk_budget, color=_LIMIT, linewidth=1, linestyle="--", label="budget")
        bottom.set(xlabel="requests", ylim=(0, max(bottom.get_ylim()[1], 1.8 * replay.risk_budget)))
        bottom.legend(loc="upper right", ncols=2, borderpad=0)
        bottom.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        for axes in (top, bottom):
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.savefig(text, format="svg", metadata=NO_METADATA)
    return "<svg" + text.getvalue().partition("<svg")[2]
