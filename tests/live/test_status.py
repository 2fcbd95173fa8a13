"""The figures that audits give: weighted by their rates, and with intervals that hold the truth."""

from collections import Counter, defaultdict
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

from lives import make_task
from sortgate.live import requests, totals
from sortgate.live.requests import Request
from sortgate.live.status import disagreement, missed, read_status

RIGHT, MISSED, MISTAKEN = ("letter", "letter"), ("letter", "invoice"), ("invoice", "letter")
FOUND = ("invoice", "invoice")
"""Each is a guess and the teacher's answer."""
LIVES = {  # By audit rate: its share of requests, and the chances of MISSED, MISTAKEN and FOUND.
    "steady at 3%": {0.03: (1, 0.02, 0.02, 0.1)},
    "steady at 75%": {0.75: (1, 0.02, 0.02, 0.1)},
    "worse at 3% than at 75%": {0.75: (0.5, 0.005, 0.005, 0.1), 0.03: (0.5, 0.06, 0.02, 0.05)},
    "a short drift at 3%": {0.75: (0.95, 0, 0, 0.1), 0.03: (0.05, 0.3, 0, 0)},
    "steered": {0.03: (0.7, 0.003, 0.002, 0.05), 0.1: (0.2, 0.03, 0.03, 0.05), 0.4: (0.1, 0.1, 0.1, 0.1)},
    "a rare class that is often guessed wrongly": {0.03: (1, 0.005, 0.02, 0.01)},
}


def request(rate, audited, guess, answer):
    guess, answer = (f'{{"label": "{label}", "sublabel": null}}' for label in (guess, answer))
    reply = {"call": "answered", "answer": answer} if audited else {}
    drawn = {"audit_rate": rate, "audited": audited, "weight": (1 - rate) / rate}
    return Request(time=0, fingerprint="", accepted=True, budget=0.05, guess=guess, **drawn, **reply)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    with make_task(tmp_path_factory.mktemp("status")) as task:
        yield task


@pytest.fixture(scope="module")
def totals_of(task):
    """What the log's own code adds to the totals for one request."""

    @cache
    def totals_of(rate, audited, pair):
        with task.log.write() as connection:
            requests.count(connection, task.schema, [request(rate, audited, *pair)])
            added = totals.read(connection)
            connection.rollback()
        return added

    return totals_of


def test_audits_at_75_and_3_percent_are_weighted_by_their_rates(tmp_path):
    """Pooled, they would show 7 of 780. The gate's own answers have 5 x 32.3 + 2 x 0.33 of 1,220."""
    numbers = {(0.75, True, RIGHT): 748, (0.75, True, MISSED): 2, (0.75, False, RIGHT): 250}
    numbers |= {(0.03, True, RIGHT): 25, (0.03, True, MISSED): 5, (0.03, False, RIGHT): 970}
    rows = [request(rate, audited, *pair) for (rate, audited, pair), n in numbers.items() for _ in range(n)]
    with make_task(tmp_path) as task, task.log.write() as connection:
        requests.count(connection, task.schema, rows)
    found = read_status(task).disagreement
    assert (found.audits, found.differed) == (780, 7)
    assert found.rate == pytest.approx((5 * 97 / 3 + 2 / 3) / 1220)
    assert 0.03 < found.low < 0.06 < 0.25 < found.high < 0.35


@pytest.mark.parametrize("size", [300, 3000, 100_000])
@pytest.mark.parametrize("life", LIVES)
def test_intervals_hold_the_truth_in_95_percent_of_lives(task, totals_of, life, size):
    rng, outside, widths, errors, draws = np.random.default_rng(0), Counter(), [], [], 500
    for _ in range(draws):
        counts, served, every = defaultdict(float), Counter(), Counter()
        for rate, (share, *chances) in LIVES[life].items():
            cells = np.outer([rate, 1 - rate], [*chances, 1 - sum(chances)]).ravel()
            kinds = product((True, False), (MISSED, MISTAKEN, FOUND, RIGHT))
            for (audited, pair), n in zip(kinds, rng.multinomial(round(share * size), cells), strict=True):
                every[pair] += n
                if not audited:
                    served[pair] += n
                for name, amount in totals_of(rate, audited, pair).items():
                    counts[name] += n * amount
        found, truth = disagreement(counts), (served[MISSED] + served[MISTAKEN]) / served.total()
        outside["all"] += not found.low <= truth <= found.high
        widths.append(found.high - found.low)
        errors.append((found.rate or 0) - truth)
        if rare := missed(counts, task).get("invoice"):
            outside["rare"] += (
                not rare.low <= served[MISSED] / max(every[MISSED] + every[FOUND], 1) <= rare.high
            )
    assert max(outside.values()) <= binom.ppf(0.995, draws, 0.05)
    if size == 100_000:  # With many audits, it is little wider than the estimate's own errors need.
        assert np.mean(widths) < 1.5 * 2 * 1.96 * np.std(errors)
