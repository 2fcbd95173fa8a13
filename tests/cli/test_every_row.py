"""Rows in equal decisions out plus rows named as skipped. Otherwise the command fails, and names the line."""

import random
import re
from pathlib import Path

import pytest

from sortgate.inputs.conll import open_conll
from sortgate.inputs.formats import OPENERS
from tables import WRITERS

PIECES = ["word1", "word2", " ", "é", "😀", ",", ";", "|", "\t", '"', "'", "\n", "\u2028", "NA", "#", "\\"]
SEEDS = range(6)


def random_grid(rng):
    """With empty cells, blank rows, and whatever needs quotes."""
    grid = [["id", "text", "region"]]
    for number in range(1, rng.randint(3, 40)):
        text = "".join(rng.choices(PIECES, k=rng.choice([0, 1, 3, 12])))
        grid.append(["", "", ""] if rng.random() < 0.1 else [f"r{number}", text, rng.choice(["", "north"])])
    return grid


def predict(cli, bundle, name, data, in_folder):
    Path("in").mkdir(exist_ok=True)
    Path("in", name).write_bytes(data)
    result = cli("predict", bundle, "in" if in_folder else Path("in", name))
    named = re.findall(r"Skipped \d+ of the rows of .*: (.*)", result.err)
    return result, [int(number) for places in named for number in re.findall(r"row (\d+)", places)]


def test_every_format_is_tried():
    suffixes = {Path(name).suffix for name in WRITERS}
    assert {suffix for suffix, opener in OPENERS.items() if opener is not open_conll} <= suffixes


@pytest.mark.parametrize("name", WRITERS)
def test_each_row_is_decided_or_named_as_skipped(cli, bundle, name):
    for seed in SEEDS:
        grid = random_grid(random.Random(f"{name} {seed}"))
        while name in ("a.xlsx", "a.xlsm", "a.xls") and not any(grid[-1]):  # A sheet ends at its last cell.
            grid.pop()
        result, skipped = predict(cli, bundle, name, WRITERS[name](grid), in_folder=seed % 2)
        assert result.code == 0 or "each line looks like a row" in result.err  # The bytes could mean that.
        assert len(result.decisions) + len(skipped) == len(grid) - 1
        assert not any(any(grid[number - 1]) for number in skipped)
        ids = [decision["id"].removeprefix(f"{name}:") for decision in result.decisions]
        assert [id for id in ids if id.startswith("r")] == [row[0] for row in grid[1:] if row[0]]


@pytest.mark.parametrize("name", ["a.conll", "a.conllu", "a.iob", "a.iob2", "a.bio", "a.txt"])
def test_each_tagged_sentence_is_decided(cli, tag_bundle, name):
    for seed in SEEDS:
        rng = random.Random(f"{name} {seed}")
        words = ["Oak", "7", "#", "#tag", "O", '"', ",", "B-52"]
        sentences = [
            "".join(f"{word}\t{rng.choice(['O', 'B-a', 'I-a'])}\n" for word in rng.choices(words, k=length))
            for length in rng.choices(range(1, 6), k=rng.randint(5, 30))
        ]
        data = rng.choice(["\n", "\n\n", " \n"]).join(sentences).encode()
        result, _ = predict(cli, tag_bundle, name, data, in_folder=seed % 2)
        assert (result.code, len(result.decisions)) == (0, len(sentences))


@pytest.mark.parametrize("fault", [b'"', b"\xe9", b"\0"], ids=["quote", "byte", "nul"])
@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json"])
def test_damage_loses_no_row_in_silence(cli, bundle, name, fault):
    grid = [["id", "text"], *([str(number), f"<word{number}>"] for number in range(1, 13))]
    for seed in SEEDS:
        rng, data = random.Random(f"{name} {seed}"), WRITERS[name](grid)
        first, last = sorted(rng.sample(range(1, 13), 2))
        data = data.replace(b"<word%d>" % first, fault + b"word")
        data = data.replace(b"<word%d>" % last, b"word" + fault * rng.randint(0, 1))
        result, _ = predict(cli, bundle, name, data, in_folder=seed % 2)
        if result.code:
            assert re.search(r"error: .*line \d+", result.err)
        else:
            assert len(result.decisions) == len(grid) - 1
