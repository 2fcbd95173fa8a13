import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from sortgate.data.rows import AUDITED, HELD_OUT, SPLITS, TRAIN_ONLY, Row
from sortgate.data.settings import DatasetSettings
from sortgate.data.splits import BRIDGE, DUPLICATE, OUTRANKED, assign_splits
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


def grow(*stages, **settings):
    """The splits after each stage's rows are added."""
    rows, results = [], []
    for added in stages:
        rows += added
        results.append(
            assign_splits(rows, DatasetSettings(**settings), results[-1].ledger if results else None)
        )
    return results


@pytest.mark.parametrize("seed", range(4))
def test_no_row_moves_or_stops_being_scored_when_copies_and_new_rows_arrive(seed):
    rows = tangled(seed)
    near = [copy for row in rows for copy in copies(replace(row, id=f"{row.id}+"), 1)]
    shouted = [replace(row, id=f"{row.id}!", text=f"{row.text.upper()}!") for row in rows]
    first, *later = grow(rows, near + shouted, distinct_rows(100, prefix="new"), [])
    for result in later:
        assert places(first.rows).items() <= places(result.rows).items()
        assert {r.text for r in first.rows if r.sampled} <= {r.text for r in result.rows if r.sampled}
    assert later[-1] == later[-2], "a rebuild changes nothing"


def test_rows_that_arrive_one_at_a_time_fill_every_split():
    rows = distinct_rows(20) + distinct_rows(150, prefix="new")
    counts = Counter(row.split for row in grow(rows[:20], *([row] for row in rows[20:]))[-1].rows)
    assert [counts[name] / 170 for name in SPLITS] == pytest.approx([0.55, 0.1, 0.2, 0.15], abs=0.09)


def test_row_that_leaves_and_comes_back_returns_to_its_split():
    rows, settings = distinct_rows(60), DatasetSettings()
    first = assign_splits(rows, settings)
    fewer = assign_splits(rows[:20], settings, first.ledger)
    assert assign_splits(rows, settings, fewer.ledger).rows == first.rows


def test_new_row_that_would_join_two_splits_is_left_out_and_its_neighbours_stay():
    rows = [replace(row, group=row.id) for row in distinct_rows(40)]
    before = places(split(rows))
    trained, tested = (next(row for row in rows if before[row.id] == name) for name in ("train", "test"))
    bridge = replace(tested, id="bridge", text=near_copy(tested.text), group=trained.group)
    friend = Row(id="friend", text=text("friend"), label="claim", group=trained.group)
    _, after, again = grow(rows, [bridge, friend], [])
    assert after.dropped[BRIDGE] == ["bridge"]
    assert places(after.rows) == before | {"friend": "train"}
    assert again == after


def test_row_that_the_user_marks_anew_follows_its_mark():
    rows = [replace(row, split="test" if i < 5 else "train") for i, row in enumerate(distinct_rows(40))]
    first = assign_splits(rows, DatasetSettings())
    rows[0], rows[9] = replace(rows[0], split="train"), replace(rows[9], split="test")
    after = places(assign_splits(rows, DatasetSettings(), first.ledger).rows)
    assert (after["r9"], after["r0"] == "test") == ("test", False)


@pytest.mark.parametrize("mark", ["train", TRAIN_ONLY])
def test_escalations_marked_for_training_are_never_held_out(mark):
    escalations = [replace(row, split=mark) for row in distinct_rows(200, prefix="e")]
    placed = split(distinct_rows(100) + escalations)
    assert {row.split for row in placed if row.id.startswith("e")} == {"train"}
    assert {row.split for row in placed} == set(SPLITS)


def test_training_only_rows_change_no_other_split_and_give_way_to_held_out_ones():
    rows = [replace(row, group=row.id) for row in distinct_rows(40)]
    only = [replace(row, id=f"near-{row.id}", text=near_copy(row.text), group="") for row in rows]
    only += [replace(row, id=f"key-{row.id}", text=text(f"key{row.id}")) for row in rows]
    before, splits = places(split(rows)), grow(rows + [replace(row, split=TRAIN_ONLY) for row in only])[0]
    assert before.items() <= places(splits.rows).items()
    assert splits.dropped[DUPLICATE] == sorted(
        r.id for r in only if before[r.id.partition("-")[2]] != "train"
    )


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
    assert splits.dropped[DUPLICATE] == ["exact", "near"]
    assert places(splits.rows).keys() == {"held", *places(distinct_rows(20))}


@pytest.mark.parametrize("role", [TRAIN_ONLY, AUDITED])
def test_a_persons_label_wins_over_the_teachers_and_no_answer_is_certified_on(role):
    people = distinct_rows(40)
    answers = [replace(row, split=role) for row in distinct_rows(20, prefix="llm")]
    rival = replace(people[0], id="rival", label="other", split=role)
    splits = assign_splits([rival, *answers, *people], DatasetSettings())
    assert splits.dropped[OUTRANKED] == ["rival"]
    assert places(splits.rows) == places(split(people)) | {row.id: "train" for row in answers}


def test_without_validation_tiny_types_fill_the_shares_and_only_the_population_has_folds():
    rows = distinct_rows(600, tuple(f"class{i}" for i in range(100)))
    only = [replace(row, split=TRAIN_ONLY) for row in distinct_rows(20, prefix="e")]
    placed = split(rows + only, split={"train": 0.7, "validation": 0, "certification": 0.22, "test": 0.08})
    counts = Counter(row.split for row in placed if not row.id.startswith("e"))
    assert [counts[name] / 600 for name in SPLITS] == pytest.approx([0.7, 0, 0.22, 0.08], abs=0.025)
    assert all((row.fold >= 0) == (row.split == "train" and not row.id.startswith("e")) for row in placed)
    assert max(Counter((row.label, row.fold) for row in placed if row.fold >= 0).values()) == 1


def test_of_many_training_groups_one_fold_is_a_sample_that_stays_as_they_grow(monkeypatch):
    monkeypatch.setattr("sortgate.data.splits._FOLDED_GROUPS", 100)
    shares = {"train": 0.8, "validation": 0, "certification": 0.17, "test": 0.03}
    first, later = grow(distinct_rows(400), distinct_rows(100, prefix="new"), split=shares)
    before, after = ({row.id for row in splits.rows if row.fold >= 0} for splits in (first, later))
    assert {row.fold for row in later.rows} == {-1, 0}
    assert (before <= after, len(before)) == (True, pytest.approx(64, abs=20))
