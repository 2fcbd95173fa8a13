"""How often is a stated bound wrong? Simulations in which the true risk of every threshold is known.

python -m benchmarks.certificate
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from sortgate.certify.evaluate import check
from sortgate.certify.intervals import ANYTIME, EXACT, BinomialTest
from sortgate.certify.walk import Sample, candidate_thresholds, certify, choose_budget
from sortgate.runtime.certificate import Claim

BUDGET = 0.02
SIZES = (300, 2000, 20_000)


@dataclass(frozen=True)
class Population:
    """Scores are uniform on [0, 1], and a row is wrong with chance `floor + slope * (1 - score) ** 4`."""

    floor: float
    slope: float

    def draw(self, rows: int, rng: np.random.Generator) -> Sample:
        scores = rng.random(rows)
        return Sample(scores, rng.random(rows) < self.floor + self.slope * (1 - scores) ** 4)

    def risk(self, threshold: float) -> float:
        """The true error among the rows that the threshold accepts."""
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
    """The loosest threshold whose observed error is within the budget."""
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
    """How often a model just over budget passes any of ten looks, with `step` more rows for each."""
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


if __name__ == "__main__":
    main()
