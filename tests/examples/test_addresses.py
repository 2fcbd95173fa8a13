import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from sortgate.examples import addresses
from sortgate.examples.addresses import (
    Gazetteer,
    distance_km,
    read_cases,
    render,
    split_points,
    street_of,
    unmark,
)
from sortgate.examples.addresses.archives import LABEL_OF_TAG, read_points, read_zip_codes
from sortgate.text import Span

OPTIONS = addresses.Options(synthetic_rows=3000, resolver_share=0.4)
LABELS = set(LABEL_OF_TAG.values()) - {None}


def fields(row):
    return [(span.label, span.text) for span in row.spans]


def all_texts(augmentation):
    return [row.text for row in augmentation.synthetic] + augmentation.unlabelled + augmentation.pooled


@pytest.fixture(scope="module")
def real(sources):
    return list(addresses.read(sources, OPTIONS))


@pytest.fixture(scope="module")
def augmentation(sources, real):
    return addresses.augment(sources, OPTIONS, real, lambda text: False)


@pytest.fixture(scope="module")
def held_out_points(sources):
    return split_points(read_points(sources["points"]), OPTIONS.resolver_share, OPTIONS.seed)[1]


def test_tokens_merge_into_spans_without_edge_punctuation(real):
    assert real[0].text == "12 N. Quince St., # 4, Springfield, IL 62701"
    assert fields(real[0]) == [
        ("house_number", "12"),
        ("street", "N. Quince St"),
        ("unit", "# 4"),
        ("locality", "Springfield"),
        ("region", "IL"),
        ("postcode", "62701"),
    ]


def test_the_words_that_join_two_streets_lie_outside_them(real):
    assert real[3].text == "Corner of Fig & Plum"
    assert fields(real[3]) == [("street", "Fig"), ("street", "Plum")]


def test_spellings_of_one_building_share_a_group_and_its_neighbour_does_not(real):
    assert real[0].group == real[1].group != real[2].group
    assert real[3].group == ""


def test_real_synthetic_and_harness_spans_follow_one_convention(real, augmentation):
    for row in [*real, *augmentation.synthetic, *read_cases()]:
        edges = {edge for word in re.finditer(r"[^\W_]+|\S", row.text) for edge in word.span()}
        assert not set(row.text) & set("{}|[]"), row
        assert not re.search(r"\d\*", row.text), row
        end, label = 0, None
        for span in row.spans:
            assert span.label in LABELS, row
            assert span.start >= end, row
            assert {span.start, span.end} <= edges, row
            assert row.text[span.start : span.end] == span.text, row
            assert span.text[0].isalnum() or (span.label, span.text[0]) == ("unit", "#"), row
            assert span.text[-1].isalnum(), row
            assert span.label != label or row.text[end : span.start].strip(" ,.;-"), row
            end, label = span.end, span.label


def test_synthetic_rows_cover_every_label_partial_addresses_and_each_habit(augmentation):
    rows = augmentation.synthetic
    layouts = Counter(" ".join(span.label for span in row.spans) for row in rows)
    assert {span.label for row in rows for span in row.spans} == LABELS
    assert all(layouts[layout] > 20 for layout in ("street", "house_number street", "locality region"))
    for habit in (
        r"[^A-Z]*[a-z][^A-Z]*",
        r"\d+ [A-Z ]+ (ST|AVE|RD|DR) [A-Z ]+ [A-Z]{2} \d{5}(-\d{4})?",
        r"\d+ [A-Z][a-z].*, [A-Z][a-z].*, [A-Z]{2} \d{5}",
    ):
        assert sum(bool(re.fullmatch(habit, row.text)) for row in rows) > 5, habit


def test_synthetic_rows_draw_on_every_source(augmentation):
    text = " ".join(row.text for row in augmentation.synthetic).lower()
    assert all(word in text for word in ("quince", "zebulon", "gooseberry", "biscayne"))
    assert "5 damson way, nowhere" in augmentation.unlabelled


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("70 Gooseberry Rd Marion IA", "gooseberry"),
        ("Zebulon & Sons P.O. Box 9 Springfield", "zebulon"),
        ("5 damson way, nowhere", "damson"),
    ],
)
def test_no_part_of_a_held_out_text_is_used(sources, real, augmentation, text, word):
    assert text in all_texts(augmentation)
    guarded = addresses.augment(sources, OPTIONS, real, text.__eq__)
    assert word not in " ".join(all_texts(guarded)).lower()


def test_a_synthetic_row_that_happens_to_be_held_out_is_dropped(sources, real, augmentation):
    text = augmentation.synthetic[0].text
    assert text not in all_texts(addresses.augment(sources, OPTIONS, real, text.__eq__))


def test_the_streets_that_judge_the_resolver_are_never_pooled(augmentation, held_out_points):
    text = " ".join(all_texts(augmentation)).lower()
    names = {street_of(point).split()[0].lower() for point in held_out_points}
    assert names
    assert not [name for name in names if name in text]


def test_rows_are_drawn_without_any_training_rows(sources):
    assert len(addresses.augment(sources, OPTIONS, [], lambda text: False).synthetic) == 3000


def test_synthetic_rows_depend_on_the_seed_and_not_on_the_process(sources):
    script = """
import sys
from pathlib import Path
from sortgate.examples import addresses
sources = dict(zip(addresses.SOURCES, map(Path, sys.argv[2:])))
options = addresses.Options(synthetic_rows=300, seed=int(sys.argv[1]))
print(ascii(addresses.augment(sources, options, list(addresses.read(sources, options)), lambda text: False)))
"""

    def drawn(seed, hash_seed):
        command = [sys.executable, "-c", script, seed, *(sources[name] for name in addresses.SOURCES)]
        return subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed})

    assert drawn("1", "1") == drawn("1", "2") != drawn("2", "1")


def test_a_marked_case_gives_offsets_into_the_bare_text():
    row = unmark("case", "At [house_number 7] [street Cañada Rd].")
    assert row.text == "At 7 Cañada Rd."
    assert row.spans == (Span("house_number", 3, 4, "7"), Span("street", 5, 14, "Cañada Rd"))


def pass_rates(sources, points, without=None):
    """Of a tagger that is perfect, but for a label that it never finds."""
    rows = [render(point, OPTIONS.seed, with_zip=with_zip) for point in points for with_zip in (True, False)]
    truth = {row.text: tuple(s for s in row.spans if s.label != without) for row in rows + read_cases()}
    checks = addresses.checks(sources, OPTIONS, lambda texts: [truth[text] for text in texts])
    return {check.name: sum(check.passed) / len(check.cases) for check in checks}


def test_a_perfect_parse_passes_every_check(sources, held_out_points):
    rates = pass_rates(sources, held_out_points)
    assert rates == {"resolver_acc1": 1, "resolver_acc1_no_zip": 1, "harness_pass_rate": 1}


def test_a_missed_state_picks_the_wrong_springfield_unless_the_zip_code_is_there(sources, held_out_points):
    rates = pass_rates(sources, held_out_points, without="region")
    assert (rates["resolver_acc1"], rates["resolver_acc1_no_zip"]) == (1, 0)
    assert 0 < rates["harness_pass_rate"] < 0.5


def test_every_checked_text_is_reserved_and_only_the_harness_guides_choices(sources):
    checks = addresses.checks(sources, OPTIONS, lambda texts: [() for _ in texts])
    assert {case for check in checks for case in check.cases} == set(addresses.reserved(sources, OPTIONS))
    assert [check.name for check in checks if check.guides_choices] == ["harness_pass_rate"]
    passed = [case for check in checks for case, ok in zip(check.cases, check.passed, strict=True) if ok]
    assert passed == [case.text for case in read_cases() if case.id.startswith("no_address")]


def test_synthetic_rows_hold_words_of_no_field_and_strings_that_are_no_address(augmentation):
    def outside(row):
        return "".join(c for i, c in enumerate(row.text) if not any(s.start <= i < s.end for s in row.spans))

    rows = augmentation.synthetic
    assert 0.05 < sum(not row.spans for row in rows) / len(rows) < 0.11
    strays = [outside(row).casefold() for row in rows if row.spans]
    for kind in (r"\d{3}-\d{4}", "county", "block", r"\b(nan|null)\b", r"\w@\w"):
        assert any(re.search(kind, words) for words in strays), kind
    assert any(span.label == "house_number" and "½" in span.text for row in rows for span in row.spans)


@pytest.mark.parametrize(
    ("parse", "place"),
    [
        pytest.param(
            "[locality Springfield] [region IL] [postcode 01103-2000]", (42.10, -72.59), id="zip first"
        ),
        pytest.param(
            "[locality springfield] [region Mass] [postcode 99999]", (42.10, -72.59), id="unknown zip"
        ),
        pytest.param("[locality Springfield]", (39.81, -89.645), id="largest namesake"),
        pytest.param("[locality ST. LOUIS] [postcode 63199]", (38.63, -90.19), id="zip without a position"),
        pytest.param("[locality Biscayne Pk] [region Florida]", (25.89, -80.18), id="alias"),
        pytest.param("[locality Mound City] [region MO]", (40.13, -95.23), id="own name before alias"),
        pytest.param("[locality Springfield] [region FL]", None, id="not in that state"),
        pytest.param("[street Springfield] [region IL]", None, id="city tagged as a street"),
    ],
)
def test_a_parse_resolves_to_its_place(sources, parse, place):
    gazetteer = Gazetteer(read_zip_codes(sources["zipcodes"]))
    assert gazetteer.resolve(unmark("", parse).spans) == (place and pytest.approx(place))


def test_distance_follows_the_great_circle():
    quarter_circle_km = 10_007.5
    assert distance_km((0, 0), (90, 0)) == pytest.approx(quarter_circle_km, abs=0.1)
    assert distance_km((60, -90), (60, 90)) == pytest.approx(quarter_circle_km * 2 / 3, abs=0.1)
