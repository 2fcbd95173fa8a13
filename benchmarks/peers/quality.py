"""What the quality benchmarks share: sortgate's own certificate, given to a peer."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sortgate.certify.intervals import Estimate, mean, paired_bootstrap, proportion
from sortgate.certify.scorecard import read_scorecard
from sortgate.certify.walk import Sample, certify
from sortgate.data.rows import HELD_OUT, Row, read_split
from sortgate.task import Task

Peer = Callable[[Sequence[Row]], tuple[NDArray, NDArray]]
"""Each row's confidence, and whether it is answered rightly."""


def compared(task: Task, baseline: str, name: str, peer: Peer) -> Iterator[str]:
    """The peer has no guards, so it pays nothing to catch foreign input."""
    scored = (peer(read_split(task.paths.dataset, split)) for split in HELD_OUT)
    validation, certification, test = (Sample(confidence, ~right) for confidence, right in scored)
    threshold = certify(validation, certification, task.params.sweep.risk_budget).threshold
    sides = {}
    for label, side in (("sortgate", "model"), (baseline, "baseline")):
        entries = read_scorecard(task.paths.scorecard, "test", side)
        sides[label] = np.array([(entry.correct, entry.accepted) for entry in entries]).T
    sides[name] = ~test.wrong, test.scores >= (np.inf if threshold is None else threshold)
    for label, (right, accepted) in sides.items():
        *_, gap = paired_bootstrap(mean(sides["sortgate"][0]), mean(right), len(right))
        cells = (
            proportion(right),
            None if label == "sortgate" else gap,
            proportion(accepted),
            proportion(~right[accepted]),
        )
        yield f"| {task.name}: {label} | {' | '.join(map(_cell, cells))} |"


def _cell(found: Estimate | None) -> str:
    return f"{found.value:.3f} ({found.low:.3f} to {found.high:.3f})" if found else ""
