"""What a release stored still opens. The bundles in released/ were trained by it, on generated text."""

import json
from pathlib import Path

import pytest

import sortgate

TESTS = Path(__file__).parent


def flat(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flat(item, (*path, name)).items()}


@pytest.mark.parametrize("file", sorted(TESTS.glob("released/*/*.json")), ids=lambda file: file.stem)
def test_bundle_of_a_release_gives_the_decisions_that_it_gave(file):
    recorded = json.loads(file.read_bytes())
    decisions = sortgate.load(file.with_suffix("")).predict(recorded["texts"])
    assert {decision.route for decision in decisions} == {"accept", "escalate"}
    assert flat([d.to_dict() for d in decisions]) == pytest.approx(flat(recorded["decisions"]), abs=1e-4)
