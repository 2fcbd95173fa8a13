"""Each arm's figures on test, with their intervals, as an SVG that is the same on every rebuild."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sortgate.certify.scorecard import lower_is_better
from sortgate.project.study.conduct import TEST, Results
from sortgate.report.pages import NO_METADATA, STYLE

_COLOURS = {"control": "#5f646d", "pre-trained": "#1f5fbf", "exploratory": "#c77700"}


def write_plot(results: Results, measures: Sequence[str], path: Path) -> None:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(
            figsize=(1.4 + 2.5 * len(measures), 1.3 + 0.3 * len(results.arms)), layout="constrained"
        )
        panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
        for axes, name in zip(panels, measures, strict=True):
            for place, arm in enumerate(results.arms.values()):
                if found := arm.figures[TEST][name]:
                    axes.hlines(place, found.low, found.high, _COLOURS[arm.role])
                    axes.plot(found.value, place, "o", color=_COLOURS[arm.role], label=arm.role)
            axes.set_title(f"{name}\n{'lower' if lower_is_better(name) else 'higher'} is better", fontsize=9)
            axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=PercentFormatter(1))
        panels[0].set_yticks(range(len(results.arms)), list(results.arms))
        panels[0].invert_yaxis()
        roles = {line.get_label(): line for axes in panels for line in axes.lines}
        figure.legend(roles.values(), roles, loc="outside lower center", ncols=len(_COLOURS))
        figure.savefig(path, metadata=NO_METADATA)
