"""How often is a stated bound wrong? Simulations in which the true risk of every threshold is known.

python -m benchmarks.certificate
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from scipy.stats import norm

from sortgate.certify.evaluate import check
from sortgate.certify.intervals import ANYTIME, EXACT, BinomialTest
from sortgate.certify.outcomes import Outcome
from sortgate.certify.settings import SweepSettings
from sortgate.certify.sweep import certify_gate
from sortgate.certify.walk import Sample, candidate_thresholds, certify, choose_budget
from sortgate.runtime.certificate import Claim
from sortgate.runtime.decision import Assessment, Guess, Thresholds

BUDGET = 0.02
SIZES = (300, 2000, 20_000)
CLASS_SIZES = (300, 1500, 5000)
RARE, COMMON = "fraud", "normal"


@dataclass(frozen=True)
class Population:
    """Scores are uniform on [0, 1], and a row is wrong with chance `floor + slope * (1 - score) ** 4`."""

    floor: float
    slope: float

    def draw(self, rows: int, rng: np.random.Generator) -> Sample:
        scores = rng.random(rows)
        return Sample(scores, rng.random(rows) < self.floor + self.slope * (1 - scores) ** 4)

    def risk(self, threshold: float) -> float:
        """Return the true error among the rows that the threshold accepts."""
        return self.floor + self.slope * (1 - threshold) ** 4 / 5


@dataclass(frozen=True)
class Record:
    certified: float
    violated: float
    """The share of draws whose threshold has a true risk over the budget."""
    coverage: float
    """The mean true share accepted. A draw that picks no threshold counts as zero."""


JUST_OVER = Population(floor=0.0205, slope=0.0)
NEAR_THE_CEILING = Population(floor=0.11, slope=0.0)
POPULATIONS = {
    "90% accurate": Population(floor=0.0, slope=0.5),
    "96% accurate": Population(floor=0.002, slope=0.19),
    "2.05% wrong at any score": JUST_OVER,
}


def naive_threshold(validation: Sample, certification: Sample) -> float | None:
    """Return the loosest threshold whose observed error is within the budget."""
    for threshold in reversed(candidate_thresholds(validation)):
        accepted, errors = certification.count(threshold)
        if accepted and errors <= BUDGET * accepted:
            return threshold
    return None


def simulate(
    population: Population, draws: int, rows: int, test: BinomialTest | None = EXACT, drift: float = 1
) -> Record:
    """`drift` multiplies the errors after the 750 validation rows. No test stands for the naive choice."""
    rng, later = np.random.default_rng(42), Population(population.floor * drift, population.slope * drift)
    samples = ((population.draw(750, rng), later.draw(rows, rng)) for _ in range(draws))
    found = (certify(*pair, BUDGET, test).threshold if test else naive_threshold(*pair) for pair in samples)
    picked = [threshold for threshold in found if threshold is not None]
    violations = sum(later.risk(threshold) > BUDGET for threshold in picked)
    return Record(len(picked) / draws, violations / draws, sum(1 - t for t in picked) / draws)


def false_passes(draws: int, step: int, recertify: bool = False) -> float:
    """Measure how often a model just over budget passes any of ten looks, with `step` more rows for each."""
    rng, passed = np.random.default_rng(42), 0
    for _ in range(draws):
        validation, rows = JUST_OVER.draw(750, rng), JUST_OVER.draw(10 * step, rng)
        looks = (Sample(rows.scores[:n], rows.wrong[:n]) for n in range(step, 11 * step, step))
        if recertify:
            passed += any(certify(validation, look, BUDGET, ANYTIME).threshold is not None for look in looks)
        else:
            passed += any(check(look, Claim(BUDGET, 0, 0, 0, 0, 0)).verdict == "holds" for look in looks)
    return passed / draws


def whole_procedure(population: Population, draws: int, rows: int, ceiling_ratio: float = 1.5) -> Record:
    """Validation chooses the budget, and a near miss ships. A draw is judged by the bound that it states."""
    rng, claims = np.random.default_rng(42), []
    for _ in range(draws):
        validation = population.draw(min(rows, 750), rng)
        budget = choose_budget(validation, rows)
        claims.append(certify(validation, population.draw(rows, rng), budget, ceiling=budget * ceiling_ratio))
    stated = [(claim.threshold, claim.bound) for claim in claims if claim.threshold is not None]
    violations = sum(population.risk(threshold) > bound for threshold, bound in stated)
    return Record(len(stated) / draws, violations / draws, sum(1 - t for t, _ in stated) / draws)


@dataclass(frozen=True)
class RareClass:
    """Two classes. A row's evidence for the rare one is normal, with a mean of `separation` if it is one.

    The model's log odds are the true ones plus `bias`, so a negative bias overlooks the rare class.
    """

    share: float
    separation: float
    bias: float = 0.0

    def _log_odds(self, evidence: NDArray) -> NDArray:
        return logit(self.share) + self.separation * (evidence - self.separation / 2) + self.bias

    def _below(self, chance: float, is_rare: bool) -> float:
        """Return the true share of one class's rows to which the model gives the rare class less chance."""
        evidence = (logit(chance) - self._log_odds(np.zeros(1))[0]) / self.separation
        return float(norm.cdf(evidence, self.separation if is_rare else 0))

    def draw(self, rows: int, rng: np.random.Generator) -> list[Outcome]:
        is_rare = rng.random(rows) < self.share
        chances = expit(self._log_odds(rng.normal(np.where(is_rare, self.separation, 0))))
        outcomes = []
        for label, chance in zip(np.where(is_rare, RARE, COMMON).tolist(), chances.tolist(), strict=True):
            guess, rival, doubt = (RARE, COMMON, 1 - chance) if chance > 0.5 else (COMMON, RARE, chance)
            assessment = Assessment(confidence=1 - doubt, guess=Guess(guess), rivals={rival: doubt})
            outcomes.append(Outcome("", "", True, label, None, guess == label, None, assessment))
        return outcomes

    def truth(self, thresholds: Thresholds) -> tuple[float, float, float]:
        """Return a gate's true coverage, its true error, and the rare class's true missed share."""
        if thresholds.answer is None:
            return 0.0, 0.0, 0.0
        doubt = min(1 - thresholds.answer, 0.5)
        low, high = min(doubt, thresholds.cuts.get(RARE, 1)), 1 - min(doubt, thresholds.cuts.get(COMMON, 1))
        missed, found = self._below(low, True), 1 - self._below(high, True)
        passed, accused = self._below(low, False), 1 - self._below(high, False)
        coverage = self.share * (missed + found) + (1 - self.share) * (passed + accused)
        errors = self.share * missed + (1 - self.share) * accused
        return coverage, errors / coverage if coverage else 0.0, missed


@dataclass(frozen=True)
class ClassRecord:
    certified: float
    """The share of draws that certify the rare class's limit."""
    limit_violated: float
    """The share of draws that certify it, though the true missed share is over it."""
    budget_violated: float
    missed: float
    coverage: float
    """Both are true means."""


RARE_CLASSES = {
    "2% rare, easy": RareClass(0.02, 3.0),
    "14% rare, hard": RareClass(0.14, 1.8),
    "14% rare, overlooked": RareClass(0.14, 1.8, bias=-1.5),
}


def protect(population: RareClass, draws: int, rows: int, test: BinomialTest = EXACT) -> ClassRecord:
    """Certify whole gates at a budget of 5%, which limits each class to 15%, with 750 validation rows."""
    rng, settings, results = np.random.default_rng(42), SweepSettings(risk_budget=0.05), []
    for _ in range(draws):
        gate = certify_gate(population.draw(750, rng), population.draw(rows, rng), settings, test)
        coverage, risk, missed = population.truth(gate.thresholds)
        certified = any(claim.certified for claim in gate.classes if claim.label == RARE)
        results.append((certified, certified and missed > 0.15, risk > 0.05, missed, coverage))
    return ClassRecord(*np.mean(results, axis=0).tolist())


def main() -> None:
    draws = 200

    def show(model: str, method: str, run: Callable[[int], Record | float]) -> None:
        cells = (
            f"{r.certified:.0%}, {r.violated:.1%}, {r.coverage:.0%}" if isinstance(r, Record) else f"{r:.1%}"
            for r in map(run, SIZES)
        )
        print(f"| {model} | {method} | {' | '.join(cells)} |", flush=True)

    print(f"Of {draws} draws on {SIZES} rows: certified, violated, mean coverage\n")
    methods = {
        "naive": (None, 1),
        "sweep": (EXACT, 1),
        "recertify": (ANYTIME, 1),
        "recertify, errors doubled": (ANYTIME, 2),
    }
    for name, (method, (test, drift)) in product(POPULATIONS, methods.items()):
        show(name, method, partial(simulate, POPULATIONS[name], draws, test=test, drift=drift))
    for name, population in (POPULATIONS | {"11% wrong at any score": NEAR_THE_CEILING}).items():
        show(name, "chosen budget and ceiling", partial(whole_procedure, population, draws))
    show("2.05% wrong at any score", "ten looks of evaluate", lambda rows: false_passes(draws, rows // 10))
    show(
        "2.05% wrong at any score",
        "ten recertifyings",
        lambda rows: false_passes(draws // 4, rows // 10, True),
    )

    print_classes(draws // 2)


def print_classes(draws: int) -> None:
    print(f"\nOn {CLASS_SIZES} rows: class certified, limit violated, budget violated, missed, coverage\n")
    for name, rare_class in RARE_CLASSES.items():
        cells = [
            f"{r.certified:.0%}, {r.limit_violated:.1%}, {r.budget_violated:.1%}, "
            f"{r.missed:.0%}, {r.coverage:.0%}"
            for r in (protect(rare_class, draws, rows) for rows in CLASS_SIZES)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
