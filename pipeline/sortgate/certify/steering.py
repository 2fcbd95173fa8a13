"""Choose each request's audit rate, so as to save most calls.

Steering is no part of the account's proof: a bad estimate here costs calls, and never validity. It learns
from recent answers how likely a guess is to differ, and picks the rates that, on traffic like the recent
requests,

- leave the account solvent for as long again as half its life so far,
- keep the gate's own answers within the budget, so that saved credit is not spent in a burst, and
- miss no class more often than its limit allows.

The teacher's answers were picked by their confidence alone, so they need no weights to show what it means.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from sortgate.certify.account import LEVELS, Account, charges

_RATES = np.array(
    [0.003, 0.005, 0.008, 0.012, 0.02, 0.03, 0.05, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.55, 0.75, 1]
)
_PRICES = np.geomspace(0.05, 300, 60)
"""What one unit of debt may be worth, in calls."""
OWN_AIM = 0.9
"""The part of the budget to aim at. The rest is for errors of estimation."""
_MISSED_AIMS = (0, 200), (0.7, 0.85)
"""The same for a class's limit, by how many of its rows the model was seen to miss."""
_LEAST_HORIZON, _LEAST_REQUESTS, _SAMPLED_REQUESTS = 1000, 50, 200
_SMOOTHING_ROWS, _LEAST_ERROR = 31, 0.002


class Score(NamedTuple):
    """What the model thought of one request."""

    confidence: float
    labels: Collection[str] = ()
    """The guess's class, or one for each of its fields' values."""
    rivals: Mapping[str, float] = {}
    """The chances of the next likeliest classes."""
    eligible: bool = True
    """False if a guard sends it to the teacher."""

    def reaches(self, cuts: Mapping[str, float]) -> bool:
        """Say whether it may be of a class that would otherwise be missed too often."""
        return any(chance >= cuts.get(label, np.inf) for label, chance in self.rivals.items())


class Checked(NamedTuple):
    """A request that the teacher answered too."""

    score: Score
    differed: bool
    labels: Collection[str] = ()
    """The teacher's."""


ErrorCurve = Callable[[NDArray], NDArray]
"""From confidences to chances of differing."""


@dataclass(frozen=True)
class Policy:
    curve: ErrorCurve
    choices: NDArray
    """The audit rates to choose from, lowest first."""
    costs: NDArray
    """For each, the price of the debt that one wrong guess is expected to bring."""
    cuts: Mapping[str, float] = field(default_factory=dict)
    """A request escalates if one of these classes is a rival with at least this chance."""

    def rates(self, scores: Sequence[Score]) -> list[float]:
        errors = self.curve(np.array([score.confidence for score in scores]))
        best = self.choices[(1 - self.choices - errors[:, None] * self.costs).argmax(axis=1)].tolist()
        return [
            rate if s.eligible and not s.reaches(self.cuts) else 1.0
            for rate, s in zip(best, scores, strict=True)
        ]


def plan(
    account: Account,
    recent: Sequence[Score],
    checked: Sequence[Checked],
    least_rate: float,
    missed_limit: Callable[[str], float],
) -> Policy | None:
    """Return the policy that saves most, or None if the model should not answer for now."""
    if len(recent) < _LEAST_REQUESTS:
        return None
    curve = error_curve([row for row in checked if row.score.eligible])
    if not (
        policy := _cheapest(account, curve, [s.confidence for s in recent if s.eligible], recent, least_rate)
    ):
        return None
    rivals = Rivals(recent, checked)
    if not (cuts := rivals.cuts(1 - np.array(policy.rates(recent)), missed_limit)):
        return policy
    # What the cuts escalate leaves budget for other requests, among which the classes are then missed again.
    left = [score.confidence for score in recent if score.eligible and not score.reaches(cuts)]
    policy = _cheapest(account, curve, left, recent, least_rate) or policy
    return replace(policy, cuts=rivals.cuts(1 - np.array(policy.rates(recent)), missed_limit))


def _cheapest(
    account: Account, curve: ErrorCurve, confidences: list[float], recent: Sequence[Score], least_rate: float
) -> Policy | None:
    """Try each level and price on `confidences`, those of the recent requests that the model may answer."""
    if not confidences:
        return None
    errors = curve(np.quantile(confidences, (np.arange(_SAMPLED_REQUESTS) + 0.5) / _SAMPLED_REQUESTS))
    horizon, eligible = max(_LEAST_HORIZON, account.answers / 2), len(confidences) / len(recent)
    best, most_saved = None, 0.0
    for place, (level, debt) in enumerate(zip(LEVELS, account.debts, strict=True)):
        if debt is None or debt > max(account.credit, account.debt):
            continue
        rates = np.unique(_RATES.clip(min=least_rate))
        rates = rates[rates >= 1.5 * level]
        charged = np.array([charges(rate)[place] for rate in rates.tolist()])
        expected = rates * charged
        chosen = (1 - rates - _PRICES[:, None, None] * errors[:, None] * expected).argmax(axis=2)
        saved = (1 - rates[chosen]).mean(axis=1)
        wrong = (errors * (1 - rates[chosen])).mean(axis=1)
        owed = debt + horizon * eligible * (errors * expected[chosen]).mean(axis=1) + 2 * charged[0]
        fits = (owed <= account.credit + account.budget * horizon) & (
            wrong <= OWN_AIM * account.budget * saved
        )
        if fits.any() and saved[price := fits.argmax()] > most_saved:
            best, most_saved = Policy(curve, rates, _PRICES[price] * expected), saved[price]
    return best


def error_curve(checked: Sequence[Checked]) -> ErrorCurve:
    """Average a logistic curve with an isotonic one, which sees the floor that a noisy teacher sets."""
    doubts = _log_odds(1 - np.array([row.score.confidence for row in checked]))
    wrong = np.array([row.differed for row in checked], float)
    [(shift, slope)] = _recalibrate(np.zeros(len(doubts), int), doubts, wrong, groups=1)
    order, window = doubts.argsort(), np.ones(_SMOOTHING_ROWS)
    steps = None
    if len(checked) >= 3 * _SMOOTHING_ROWS:
        smooth = np.convolve(wrong[order], window, "same") / np.convolve(np.ones(len(wrong)), window, "same")
        steps = isotonic_regression(smooth).x

    def curve(confidences: NDArray) -> NDArray:
        doubt = _log_odds(1 - confidences)
        line = expit(shift + slope * doubt)
        if steps is None:
            return _LEAST_ERROR + line
        # Beyond the surest answer that was checked, the steps fall as the line does.
        fall = np.minimum(line / expit(shift + slope * doubts.min()), 1)
        return _LEAST_ERROR + (line + fall * np.interp(doubt, doubts[order], steps)) / 2

    return curve


class Rivals:
    """For each class, the recent requests that may be of it although the model guessed another."""

    def __init__(
        self,
        recent: Sequence[Score],
        checked: Sequence[Checked],
        copies: NDArray | None = None,
        answered: Mapping[str, int] | None = None,
    ) -> None:
        """A request stands for its `copies`. `answered` counts each class's rows that cannot be missed."""
        self._copies = np.ones(len(recent)) if copies is None else copies
        codes = {label: code for code, label in enumerate({name: 0 for s in recent for name in s.rivals})}
        seen = [
            (codes[label], chance, label in row.labels)
            for row in checked
            for label, chance in row.score.rivals.items()
            if label in codes
        ]
        groups, chances, hits = np.array(seen).reshape(-1, 3).T
        lines = _recalibrate(groups.astype(int), _log_odds(chances), hits, len(codes))
        self._lines = dict(zip(codes, lines, strict=True))
        misses = np.bincount(groups.astype(int), hits, len(codes))
        self._aims = dict(zip(codes, np.interp(misses, *_MISSED_AIMS), strict=True))
        self._guessed: dict[str, float] = defaultdict(float, (answered or {}).items())
        self._places: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for place, score in enumerate(recent):
            for label in score.labels:
                self._guessed[label] += score.confidence * self._copies[place]
            for label, chance in score.rivals.items():
                self._places[label].append((chance, place))

    def cuts(self, served: NDArray, limit: Callable[[str], float]) -> dict[str, float]:
        """Return the highest cut that keeps each class within its limit, for those that need one.

        `served` is each request's chance of getting the model's answer.
        """
        cuts = {}
        for label, places in self._places.items():
            (shift, slope), (chances, rows) = self._lines[label], np.array(sorted(places)).T
            likely = expit(shift + slope * _log_odds(chances)) * self._copies[rows.astype(int)]
            # One request more than expected, so that a class that is absent for now sets no cut.
            allowed = self._aims[label] * limit(label) * (self._guessed[label] + likely.sum() + 1)
            missed = np.cumsum(likely * served[rows.astype(int)])
            if missed[-1] > allowed and limit(label) < 1:
                cuts[label] = float(chances[missed.searchsorted(allowed)])
        return cuts


def _recalibrate(groups_of: NDArray, odds: NDArray, hits: NDArray, groups: int) -> NDArray:
    """Fit each group's shift and slope of the log-odds. With few rows, the model's own chances stand."""
    prior, firmness = np.array([0.0, 1.0]), np.array([1.0, 8.0])
    lines = np.tile(prior, (groups, 1))
    for _ in range(10):
        chances = expit(lines[groups_of, 0] + lines[groups_of, 1] * odds)
        gaps, spreads = hits - chances, chances * (1 - chances)
        terms = gaps, gaps * odds, spreads, spreads * odds, spreads * odds, spreads * odds**2
        sums = np.stack([np.bincount(groups_of, term, groups) for term in terms], axis=1)
        gradient = sums[:, :2] - firmness * (lines - prior)
        steps = np.linalg.solve(sums[:, 2:].reshape(-1, 2, 2) + np.diag(firmness), gradient[..., None])[
            ..., 0
        ]
        lines += steps / np.abs(steps).max(axis=1, keepdims=True, initial=1)  # Newton's, at most 1 long.
    return lines.clip(min=[-np.inf, 0])


def _log_odds(chances: NDArray | float) -> NDArray:
    return logit(np.clip(chances, 1e-6, 1 - 1e-6))
