"""Watch a gate in service: a Shiryaev-Roberts e-detector on its audits, and its accepted share.

The detector bets on several rates of disagreement above the budget, and starts each bet afresh at every
audit. While the true rate is within budget, their mean takes at least `ALARM` audits on average to reach
`ALARM`. The accepted share decides nothing. A shift in it only asks for more audits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from sortgate.certify.intervals import EXACT

ALARM = 10_000
FIRST_AUDITS = 200
"""From which a gate that people's labels certified takes its budget."""
_MULTIPLES = (1.5, 2, 3, 5, 10)
_WINDOW_REQUESTS = 400
_SHIFT_DEVIATIONS, _LEAST_SHIFT = 4, 0.05
_WARY_AUDITS = 300


@dataclass(frozen=True, kw_only=True)
class Monitor:
    budget: float | None
    """None until `FIRST_AUDITS` have set it."""
    usual_share: float
    share: float
    """Accepted, of about the last `_WINDOW_REQUESTS`."""
    bets: Sequence[float] = (0.0,) * len(_MULTIPLES)
    audits: int = 0
    disagreements: int = 0
    wary_audits: int = 0
    """How many more to take at the higher rate, after a shift."""
    calm_at: int = 0
    """The last request at which nothing seemed amiss: after an alarm, about where the change began."""

    @property
    def evidence(self) -> float:
        rates = self._rates()
        return fmean(self.bets[: len(rates)]) if rates else 0.0

    @property
    def alarmed(self) -> bool:
        return self.evidence >= ALARM

    @property
    def wants_audits(self) -> bool:
        """Within budget, the evidence idles at about 2 / budget or less."""
        return self.budget is None or self.wary_audits > 0 or self.evidence > min(10 / self.budget, ALARM / 4)

    def after_audit(self, request: int, disagrees: bool) -> Self:
        """Of an input that the gate would have accepted."""
        counted = replace(self, audits=self.audits + 1, disagreements=self.disagreements + disagrees)
        if (budget := self.budget) is None:
            enough = counted.audits >= FIRST_AUDITS
            bound = EXACT.upper_bound(counted.audits, counted.disagreements) if enough else None
            return replace(counted, budget=bound, calm_at=request)
        factors = (q / budget if disagrees else (1 - q) / (1 - budget) for q in self._rates())
        bets = [min(factor * (bet + 1), 1e12) for factor, bet in zip(factors, self.bets, strict=False)]
        after = replace(counted, bets=bets, wary_audits=max(self.wary_audits - 1, 0))
        if self.wary_audits == 1:  # The new traffic has been checked, so its share is now the usual one.
            after = replace(after, usual_share=self.share)
        return replace(after, calm_at=max(request, self.calm_at)) if after.evidence < 2 / budget else after

    def after_requests(self, requests: int, accepted: int) -> Self:
        kept = (1 - 1 / _WINDOW_REQUESTS) ** requests
        share = kept * self.share + (1 - kept) * accepted / requests
        deviation = math.sqrt(self.usual_share * (1 - self.usual_share) / _WINDOW_REQUESTS)
        shifted = abs(share - self.usual_share) > max(_SHIFT_DEVIATIONS * deviation, _LEAST_SHIFT)
        return replace(self, share=share, wary_audits=self.wary_audits or shifted * _WARY_AUDITS)

    def _rates(self) -> list[float]:
        budget = self.budget or 1
        return [multiple * budget for multiple in _MULTIPLES if multiple * budget < 1]
