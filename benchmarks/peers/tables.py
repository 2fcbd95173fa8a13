"""BARGAIN on the tables that `route --learn` labels, at the same true disagreement.

BARGAIN has no learner, so it gets one: logistic regression on all-MiniLM-L6-v2's frozen embeddings, trained
on a random sample whose calls count too. Each size of sample is tried, and the best is reported, which
favours it.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from BARGAIN import BARGAIN_A, Oracle, Proxy
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from benchmarks.peers.streams import at_same_disagreement, embedded, line
from benchmarks.replays import STEADY, shuffled, steady

COLUMNS = ["table", "tool", "saved", "true disagreement, of all"]
_SAMPLE_ROWS = (500, 1000, 2000, 3000)
_BUDGET_MULTIPLES = (0.5, 0.75, 1, 1.25, 1.5, 2, 3)


class _Model(Proxy):
    def __init__(self, guesses: NDArray, confidences: NDArray) -> None:
        super().__init__(verbose=False, max_workers=1)
        self._guesses, self._confidences = guesses, confidences

    def proxy_func(self, row: int) -> tuple[int, float]:
        return self._guesses[row], self._confidences[row]


class _Teacher(Oracle):
    def __init__(self, answers: NDArray) -> None:
        super().__init__(verbose=False, max_workers=1)
        self._answers = answers

    def oracle_func(self, row: int, guess: int) -> tuple[bool, int]:
        return self._answers[row] == guess, self._answers[row]


def run_bargain(
    vectors: NDArray, answers: NDArray, sample: int, budget: float
) -> Iterator[tuple[float, float]]:
    """Yield the share saved and the true disagreement, at each multiple of the budget."""
    trained, rest = np.split(np.random.default_rng(0).permutation(len(answers)), [sample])
    model = LogisticRegression(C=20).fit(vectors[trained], answers[trained])
    proxy = _Model(model.predict(vectors), model.predict_proba(vectors).max(axis=1))
    for multiple in _BUDGET_MULTIPLES:
        target = 1 - multiple * budget * len(answers) / len(rest)
        method = BARGAIN_A(proxy, _Teacher(answers), target, 0.05, verbose=False)
        given, asked = map(np.array, method.process(rest.tolist(), return_oracle_usage=True))
        yield (~asked).sum() / len(answers), (given != answers[rest]).sum() / len(answers)


def measure(data: Path, folder: Path) -> Iterator[str]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (file, column, budget) in STEADY.items():
        ours, table = steady(data, folder.absolute(), name, 0, as_table=True), shuffled(data, file, column)
        yield line(name, "sortgate", ours["saved"], differed := ours["disagreement_of_all"])
        vectors, answers = embedded(table.text), np.unique(table.answer, return_inverse=True)[1]
        runs = {
            n: at_same_disagreement(run_bargain(vectors, answers, n, budget), differed) for n in _SAMPLE_ROWS
        }
        best = max(runs, key=runs.__getitem__)
        yield line(name, f"BARGAIN, trained on {best:,}", *runs[best])
