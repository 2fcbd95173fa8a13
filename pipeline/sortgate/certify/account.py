"""The account: a bound on the answers that a router has given, for any traffic and any model.

Each request goes to the teacher with a probability p, its audit rate, which is fixed before the coin is
tossed. An audit that differs is charged about (1 - p) / p, the number of wrong answers that it stands for. If
D counts the wrong answers that were served, exp(level x (D - charges)) is a martingale. So by Ville's
inequality, D never exceeds the least debt, with probability 95%. The model answers only while that debt is
within the credit.

A high level starts with a small debt and needs high audit rates. A low one suits a long life.
"""

import math
from dataclasses import dataclass, field
from functools import cache

from sortgate.runtime.certificate import CONFIDENCE

LEVELS = (0.128, 0.032, 0.008, 0.002)
FIRST_DEBTS = tuple(math.log(len(LEVELS) / (1 - CONFIDENCE)) / level for level in LEVELS)


@cache
def charges(rate: float) -> tuple[float, ...]:
    """Return what one disagreement costs at each level. It is infinite where the rate is too low."""
    left = [1 - (1 - rate) * math.expm1(level) / rate for level in LEVELS]
    return tuple(-math.log(x) / level if x > 0 else math.inf for x, level in zip(left, LEVELS, strict=True))


@dataclass
class Account:
    budget: float
    answers: int = 0
    """Those that were given. A request that got none earns no credit."""
    debts: list[float | None] = field(default_factory=lambda: [*FIRST_DEBTS])
    """By level, or None for one that is retired. An audit is charged until the teacher is known to agree."""

    @property
    def credit(self) -> float:
        return self.budget * self.answers

    @property
    def debt(self) -> float:
        """The least debt, which bounds the number of wrong answers so far."""
        return min(debt for debt in self.debts if debt is not None)

    def allows(self, rate: float) -> bool:
        """Say whether the model may answer one more request, if it is audited at this rate."""
        return any(debt is not None and debt <= self.credit + self.budget for debt in self._debts_at(rate))

    def record(self, rate: float, audited: bool) -> None:
        """Enter a request that the model was allowed to answer, whichever way its coin fell."""
        self.debts = self._debts_at(rate)
        if audited:
            self._add(rate, 1)
        else:
            self.answers += 1

    def refund(self, rate: float) -> None:
        """Take back the charge of an audit on which the teacher agreed."""
        self._add(rate, -1)

    def _debts_at(self, rate: float) -> list[float | None]:
        pairs = zip(self.debts, charges(rate), strict=True)
        return [debt if math.isfinite(charge) else None for debt, charge in pairs]

    def _add(self, rate: float, sign: int) -> None:
        pairs = zip(self.debts, charges(rate), strict=True)
        self.debts = [None if debt is None else debt + sign * charge for debt, charge in pairs]
