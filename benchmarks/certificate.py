"""How often is the certificate wrong? A simulation in which the true risk of every threshold is known.

python -m benchmarks.certificate
"""

from dataclasses import dataclass

import numpy as np

from sortgate.stats.certificate import Sample, candidate_thresholds, certify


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
    violated: float
    """The share of draws whose threshold has a true risk over the budget."""
    coverage: float
    """The mean true share accepted. A draw that picks no threshold counts as zero."""


POPULATIONS = {
    "90% accurate": Population(floor=0.0, slope=0.5),
    "96% accurate": Population(floor=0.002, slope=0.19),
    "2.1% wrong at any score": Population(floor=0.021, slope=0.0),
}


def naive_threshold(validation: Sample, certification: Sample, risk_budget: float) -> float | None:
    """The loosest threshold whose observed error is within the budget."""
    for threshold in reversed(candidate_thresholds(validation)):
        accepted, errors = certification.count(threshold)
        if accepted and errors <= risk_budget * accepted:
            return threshold
    return None


def simulate(
    population: Population, draws: int, rows: int = 1500, risk_budget: float = 0.02, seed: int = 42
) -> dict[str, Record]:
    """Each draw has `rows` certification rows and, as in the default split, half as many for validation."""
    rng = np.random.default_rng(seed)
    certified, naive = [], []
    for _ in range(draws):
        samples = population.draw(rows // 2, rng), population.draw(rows, rng)
        certified.append(certify(*samples, risk_budget).threshold)
        naive.append(naive_threshold(*samples, risk_budget))

    def record(thresholds: list[float | None]) -> Record:
        picked = [threshold for threshold in thresholds if threshold is not None]
        violations = sum(population.risk(threshold) > risk_budget for threshold in picked)
        return Record(violations / draws, sum(1 - threshold for threshold in picked) / draws)

    return {"certified": record(certified), "naive": record(naive)}


def main() -> None:
    draws, rows, risk_budget = 2000, 1500, 0.02
    print(f"{draws} draws of {rows} certification rows, at a risk budget of {risk_budget:.0%}\n")
    print(f"{'model':<25}{'threshold':<11}{'violated':>9}{'mean coverage':>15}")
    for name, population in POPULATIONS.items():
        for method, record in simulate(population, draws, rows, risk_budget).items():
            print(f"{name:<25}{method:<11}{record.violated:>9.1%}{record.coverage:>15.1%}")


if __name__ == "__main__":
    main()
