"""The risk budget to start with, given how many rows will certify it."""

import math
from dataclasses import dataclass
from itertools import count

from sortgate.export.settings import SweepSettings
from sortgate.stats.binomial import EXACT

DEFAULT = SweepSettings().risk_budget
_FALLBACKS = (0.05, 0.1)
"""Anything looser is for the user to choose."""
_COVERAGE = 0.7
_ERRORS = 1
"""A budget that only a flawless model can meet would nearly always escalate everything."""


@dataclass(frozen=True)
class Budget:
    rows: int
    """In the certification split, one per group."""
    tightest: float
    """With every row accepted and none wrong."""
    chosen: float
    reachable: bool

    @property
    def realistic(self) -> float:
        """The tightest whole percent that a good model certifies."""
        return math.ceil(100 * EXACT.upper_bound(math.floor(self.rows * _COVERAGE), _ERRORS)) / 100


def choose_budget(rows: int) -> Budget:
    supported = [budget for budget in (DEFAULT, *_FALLBACKS) if rows >= certification_rows_for(budget)]
    return Budget(rows, EXACT.upper_bound(rows), supported[0] if supported else DEFAULT, bool(supported))


def certification_rows_for(budget: float) -> int:
    """With which a good model certifies it."""
    accepted = next(rows for rows in count(1) if EXACT.passes(rows, _ERRORS, budget))
    return math.ceil(accepted / _COVERAGE)
