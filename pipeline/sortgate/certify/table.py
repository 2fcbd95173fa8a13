"""Certify one whole table: with 95% confidence, at most the budget's share of its answers differ.

The model's guesses are put in order, the surest first, and each row is audited with one fixed probability. At
the m-th disagreement, all that is left goes to the teacher. More than `allowed` wrong answers are served only
if fewer than m of the first `allowed` + m wrong guesses were audited, and m is chosen to make that unlikely.
The only randomness is the coin's, so this holds for any table and any model.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, pdtrc

from sortgate.certify.steering import OWN_AIM, Checked, Rivals, Score, error_curve
from sortgate.runtime.certificate import CONFIDENCE

_THINNER = (0.25, 0.35, 0.5, 0.7)
_STRAY_MISSES, _LEAST_WITHHELD = 2, 50
_MARGIN = 0.93
"""Live traffic can make up for a low estimate of a class's misses later on, and a table cannot."""


@dataclass(frozen=True)
class TableTest:
    allowed: int
    """The most answers that may differ."""
    rate: float
    """Each row's chance of an audit."""
    limit: int
    """The disagreement at which the model stops answering."""

    @classmethod
    def of(cls, rows: int, budget: float) -> "TableTest":
        allowed = math.floor(round(budget * rows, 6))
        return cls.at(allowed, min(1.3 / math.sqrt(allowed or 1), 1))

    @classmethod
    def at(cls, allowed: int, rate: float) -> "TableTest":
        limits = np.arange(1, allowed + 2)
        return cls(allowed, rate, int((bdtr(limits - 1, allowed + limits, rate) <= 1 - CONFIDENCE).sum()))

    def thinned(self, wrong: float) -> "TableTest":
        """Return the test, at this rate or a lower one, that costs least with so many wrong guesses."""
        tests = [self.at(self.allowed, share * self.rate) for share in _THINNER]
        wrong_so_far = wrong * np.linspace(0, 1, 50)

        def called(test: TableTest) -> float:
            return test.rate + pdtrc(test.limit - 1, test.rate * wrong_so_far).mean()

        return min([self, *(test for test in tests if test.limit)], key=called)

    def draw(self, copies: Sequence[int], coin: Callable[[], float]) -> list[int]:
        """Toss a coin for each row, and return how many of each text's copies are audited."""
        return [sum(coin() < self.rate for _ in range(count)) for count in copies]

    def cut_off(self, audited: Sequence[int], differed: Sequence[bool]) -> int:
        """Return how many of the texts, in their order, stand before the audit that ends the model's part."""
        return int(np.cumsum(np.multiply(audited, differed)).searchsorted(self.limit))


def rank(
    scores: Sequence[Score],
    copies: NDArray,
    checked: Sequence[Checked],
    test: TableTest,
    budget: float,
    may_miss: Callable[[str], float],
    answered: dict[str, int],
) -> tuple[NDArray, NDArray, TableTest]:
    """Split the texts into those that the model can likely answer, and those that it cannot.

    Both are positions, the least risky first, and with them comes the test that suits the first. `answered`
    counts each class's rows that have an answer already. This only steers: a bad estimate costs calls, and
    never validity.
    """
    curve = error_curve([row for row in checked if row.score.eligible])
    confidences = np.array([score.confidence for score in scores])
    risks = curve(confidences) * copies
    order, rivals = np.lexsort((-confidences, risks)), Rivals(scores, checked, copies, answered)

    def affordable(among: NDArray) -> NDArray:
        wrong = risks[among].cumsum()
        fits = (wrong <= test.limit / test.rate) & (wrong <= OWN_AIM * budget * copies[among].cumsum())
        return among[: np.flatnonzero(fits).max(initial=-1) + 1]

    def unprotected(among: NDArray, served: NDArray) -> NDArray:
        cuts = rivals.cuts(np.isin(np.arange(len(scores)), served) * (1 - test.rate), may_miss)
        return np.array([i for i in among.tolist() if not scores[i].reaches(cuts)], int)

    eligible = np.array([i for i in order.tolist() if scores[i].eligible], int)
    # What the first cuts take out leaves budget for other texts, among which the classes are missed again.
    served = affordable(unprotected(eligible, affordable(eligible)))
    served = unprotected(served, served)
    return served, order[~np.isin(order, served)], test.thinned(risks[served].sum())


def likely_missed(
    scores: Sequence[Score],
    copies: NDArray,
    checked: Sequence[Checked],
    may_miss: Callable[[str], float],
    answered: Mapping[str, int],
) -> list[int]:
    """Return the positions of the next guesses to withhold, or none once no class is missed too often.

    `rank` could judge only by earlier models, while `checked` holds this one's audits and what was withheld
    so far. Half of what must go is returned, the likeliest first, since its answers show more exactly where
    the misses lie. Withholding a guess can only help the certificate.
    """
    misses = Counter(label for row in checked for label in {*row.labels} - {*row.score.labels})
    rivals = Rivals(scores, checked, copies, answered)
    cuts = rivals.cuts(np.ones(len(scores)), lambda label: _MARGIN * may_miss(label))
    cuts = {
        label: cut for label, cut in cuts.items() if misses[label] > _STRAY_MISSES and may_miss(label) < 1
    }
    over = [place for place, score in enumerate(scores) if score.reaches(cuts)]
    over.sort(key=lambda place: -max(scores[place].rivals.get(label, 0) for label in cuts))
    return over[: max(len(over) // 2, _LEAST_WITHHELD)]
