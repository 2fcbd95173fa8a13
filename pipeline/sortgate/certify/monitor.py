"""The fast reaction to a change: a Shiryaev-Roberts detector on a uniform sample of a gate's answers.

The detector bets on several rates of disagreement above the budget, and starts each bet afresh at every
audit. While the true rate is within budget, their mean takes at least `ALARM` audits on average to reach
`ALARM`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from sortgate.certify.intervals import EXACT

ALARM = 10_000
FIRST_AUDITS = 200
"""From these, a monitor that was given no budget takes one."""
_ODDS_RATIOS = (1.5, 2, 3, 5, 10)
"""Each bet's odds of a disagreement, relative to the budget's. As odds, they exceed any budget."""
_HIGHEST_BUDGET = 0.95
_SURPRISE, _SURPRISE_ODDS, _LEAST_DOUBT = 15, 4, 0.03


@dataclass(kw_only=True)
class Monitor:
    budget: float | None
    bets: list[float] = field(default_factory=lambda: [0.0] * len(_ODDS_RATIOS))
    audits: int = 0
    disagreements: int = 0
    calm_at: int = 0
    """The last request at which nothing seemed amiss: after an alarm, about where the change began."""

    @property
    def evidence(self) -> float:
        return fmean(self.bets)

    @property
    def alarmed(self) -> bool:
        return self.evidence >= ALARM

    @property
    def wants_audits(self) -> bool:
        """Within budget, the evidence idles at about 2 / budget or less."""
        return self.budget is None or self.evidence > min(20 / self.budget, ALARM / 4)

    def observe(self, request: int, disagrees: bool) -> None:
        self.audits += 1
        self.disagreements += disagrees
        if (budget := self.budget) is None:
            if self.audits >= FIRST_AUDITS:
                self.budget = min(EXACT.upper_bound(self.audits, self.disagreements), _HIGHEST_BUDGET)
            self.calm_at = request
            return
        factors = [(ratio if disagrees else 1) / (1 + budget * (ratio - 1)) for ratio in _ODDS_RATIOS]
        self.bets = [min(factor * (bet + 1), 1e12) for factor, bet in zip(factors, self.bets, strict=True)]
        if self.evidence < 2 / budget:
            self.calm_at = max(request, self.calm_at)


def last_surprise(confidences: Iterable[float], differed: Iterable[bool]) -> int | None:
    """Return the place where a model last began to differ far more often than its confidence says.

    It is a CUSUM test, and it sees the changes that raise no alarm because steering closed the gate in time.
    It only guides training, so a false finding costs little.
    """
    evidence, began, found = 0.0, 0, None
    for place, (confidence, differs) in enumerate(zip(confidences, differed, strict=True)):
        expected = max(1 - confidence, _LEAST_DOUBT)
        evidence += math.log((_SURPRISE_ODDS if differs else 1) / (1 + expected * (_SURPRISE_ODDS - 1)))
        if evidence <= 0:
            evidence, began = 0.0, place + 1
        elif evidence >= _SURPRISE:
            evidence, found = _SURPRISE, began
    return found
