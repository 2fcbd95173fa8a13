"""The risk budget to start with, given how many rows will certify it."""

import math
from dataclasses import dataclass

from sortgate.export.settings import SweepSettings
from sortgate.stats.certificate import rows_needed, tightest_budget

DEFAULT = SweepSettings().risk_budget
_FALLBACKS = (0.05, 0.1)
"""Anything looser is for the user to choose."""
_PAST_THE_GUARDS = 0.9
"""The guards escalate some rows whatever the threshold, and those certify nothing."""


@dataclass(frozen=True)
class Budget:
    rows: int
    """In the certification split, one per group."""
    tightest: float
    """With every row accepted and none wrong."""
    chosen: float
    reachable: bool


def choose_budget(rows: int) -> Budget:
    supported = [budget for budget in (DEFAULT, *_FALLBACKS) if rows >= certification_rows_for(budget)]
    return Budget(rows, tightest_budget(rows), supported[0] if supported else DEFAULT, bool(supported))


def certification_rows_for(budget: float) -> int:
    """The fewest, which is for a model that makes no mistake."""
    return math.ceil((rows_needed(0, budget) or 0) / _PAST_THE_GUARDS)
