import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from sortgate.data.rows import HELD_OUT, SPLITS, Row
from sortgate.data.settings import DatasetSettings
from sortgate.data.splits import assign_splits
from texts import distinct_rows, near_copy, text


def split(rows, **settings):
    return assign_splits(rows, DatasetSettings(**settings)).rows


def places(rows):
    return {row.id: row.split for row in rows}


def copies(row, count):
    return [replace(row, id=f"{row.id}.{i}", text=near_copy(row.text, i)) for i in range(count)]


def tangled(seed):
    """Ids start with their family's. Near copies, a shared key, or a chain of both hold it together."""
    rng, rows = random.Random(seed), []
    for row in distinct_rows(60, prefix=f"s{seed}r"):
        relatives = copies(row, rng.randrange(4))
        if rng.random() < 0.4:
            keyed = Row(id=f"{row.id}.key", text=text(f"{row.id}.key"), label="memo", group=row.id)
            relatives += [keyed, *copies(replace(keyed, group=""), 1)]
            row = replace(row, group=row.id)
        rows += [row, *relatives]
    return rows


@pytest.mark.parametrize("seed", range(4))
def test_a_family_is_one_group_in_one_split_and_no_row_is_lost(seed):
    rows = tangled(seed)
    placed, families = split(rows, split={"seed": seed}), defaultdict(set)
    for row in placed:
        families[row.id.partition(".")[0]].add((row.group, row.split))
    assert {len(found) for found in families.values()} == {1}
    assert len({row.group for row in placed}) == 60
    assert [row.id for row in placed] == sorted(row.id for row in rows)


@pytest.mark.parametrize("seed", range(4))
def test_order_of_the_rows_changes_nothing(seed):
    rows = tangled(seed)
    shuffled = random.Random(seed).sample(rows, len(rows))
    assert split(rows, max_train_rows_per_group=2) == split(shuffled, max_train_rows_per_group=2)


def test_another_seed_gives_another_split():
    rows = distinct_rows(200)
    assert len(places(split(rows)).items() - places(split(rows, split={"seed": 1})).items()) > 80


@pytest.mark.parametrize("seed", range(4))
def test_five_percent_more_rows_move_under_five_percent_of_the_old(seed):
    rows = distinct_rows(400, prefix=f"old{seed}-")
    grown = rows + distinct_rows(20, prefix=f"new{seed}-")
    assert len(places(split(rows)).items() - places(split(grown)).items()) < 20


def test_each_type_is_split_by_the_shares():
    placed = split(distinct_rows(200, ("claim",)) + distinct_rows(20, ("memo",), "m"))
    counts = Counter((row.label, row.split) for row in placed)
    assert [counts["claim", name] for name in SPLITS] == [110, 20, 40, 30]
    assert [counts["memo", name] for name in SPLITS] == [11, 2, 4, 3]


def test_type_with_a_single_group_trains_even_when_the_training_share_is_small():
    shares = {"train": 0.1, "validation": 0.3, "certification": 0.3, "test": 0.3}
    assert places(split(distinct_rows(2), split=shares)) == {"r0": "train", "r1": "train"}


@pytest.mark.parametrize(("cap", "trained"), [(None, 5), (2, 2)])
def test_held_out_splits_score_one_row_of_a_group_and_training_caps_them(cap, trained):
    rows = [copy for row in distinct_rows(40) for copy in copies(row, 5)]
    sampled = [row for row in split(rows, max_train_rows_per_group=cap) if row.sampled]
    counts = Counter((row.split, row.group) for row in sampled)
    assert len(counts) == 40
    assert {(name, n) for (name, _), n in counts.items()} == {("train", trained), *((s, 1) for s in HELD_OUT)}
    assert len({row.id[-1] for row in sampled if row.split != "train"}) > 2, "not always the group's first"


def test_given_test_split_is_kept_as_it_is_and_the_missing_ones_are_carved_from_train():
    train = [replace(row, split="train") for row in distinct_rows(170, ("claim",))]
    test = [replace(row, split="test") for row in distinct_rows(7, ("claim",), "t")]
    placed = split(train + test)
    assert {row.id for row in placed if row.split == "test"} == {row.id for row in test}
    assert Counter(places(placed).values()) == {
        "train": 110,
        "validation": 20,
        "certification": 40,
        "test": 7,
    }


def test_four_given_splits_are_all_honoured():
    rows = [replace(row, split=SPLITS[i % 4]) for i, row in enumerate(distinct_rows(40))]
    assert places(split(rows)) == places(rows)


@pytest.mark.parametrize("given", ["train", ""])
def test_training_row_that_duplicates_a_held_out_one_is_dropped_and_counted(given):
    held_out = Row(id="held", text=text("held"), label="claim", split="test")
    exact = replace(held_out, id="exact", text=held_out.text.upper(), split=given)
    near = replace(held_out, id="near", text=near_copy(held_out.text), split=given)
    splits = assign_splits([exact, held_out, near, *distinct_rows(20)], DatasetSettings())
    assert splits.dropped == ["exact", "near"]
    assert places(splits.rows).keys() == {"held", *places(distinct_rows(20))}
