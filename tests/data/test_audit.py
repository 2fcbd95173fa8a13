from dataclasses import replace

import pytest

from sortgate.data.audit import audit, opening_codes, refuse_leaks
from sortgate.data.rows import SPLITS, Row
from sortgate.data.settings import DuplicateSettings
from sortgate.errors import SortgateError
from texts import near_copy, text

CLEAN = [
    Row(id=name, text=text(name), label="claim", sublabel="water damage", group=name, split=name)
    for name in SPLITS
]
TRAIN = CLEAN[0]

LEAKS = [
    ("exact_duplicates_across_splits", {"text": TRAIN.text}),
    ("exact_duplicates_across_splits", {"text": TRAIN.text.upper().replace(" ", ",\n")}),
    ("near_duplicates_across_splits", {"text": near_copy(TRAIN.text)}),
    ("groups_across_splits", {"group": TRAIN.group}),
    ("filename_shaped_titles", {"title": "Scan 0042.PDF"}),
    ("filename_shaped_titles", {"title": "acme_2021_final"}),
    ("filename_shaped_titles", {"title": "scan0042", "filename": "scan0042"}),
]
WARNINGS = [
    ("conflicting_labels", {"text": TRAIN.text, "split": "train", "label": "invoice"}),
    ("conflicting_labels", {"text": TRAIN.text, "split": "train", "sublabel": "fire"}),
    ("groups_of_mixed_types", {"group": TRAIN.group, "split": "train", "label": "invoice"}),
    ("label_in_filename", {"filename": "2021/WaterDamage_17.pdf"}),
    ("label_in_title", {"title": "Your CLAIM of 3 May"}),
    ("label_in_opening", {"text": f"Claim: {text('planted')}"}),
]
HARMLESS = [
    {},
    {"title": "Report no. 5 of Acme, Inc."},
    {"title": "Reclaimed land"},
    {"text": f"{text('planted')} claim"},
    {"text": near_copy(TRAIN.text), "split": "train"},
    {"text": TRAIN.text, "split": "train", "sublabel": None},
]


def plant(**fields):
    row = replace(CLEAN[-1], **{"id": "planted", "text": text("planted"), "group": "planted"} | fields)
    return audit([*CLEAN, row], DuplicateSettings())


def raised(findings):
    return {finding.check: finding.fatal for finding in findings if finding.rows}


@pytest.mark.parametrize(("check", "fields"), LEAKS, ids=[check for check, _ in LEAKS])
def test_planted_leak_fails_the_build_and_is_named(check, fields):
    findings = plant(**fields)
    assert raised(findings) == {check: True}
    with pytest.raises(SortgateError, match="planted"):
        refuse_leaks(findings)


@pytest.mark.parametrize(("check", "fields"), WARNINGS, ids=[check for check, _ in WARNINGS])
def test_planted_weakness_warns_and_is_named(check, fields):
    findings = plant(**fields)
    assert raised(findings) == {check: False}
    assert any("planted" in row for finding in findings for row in finding.rows)
    refuse_leaks(findings)


@pytest.mark.parametrize("fields", HARMLESS)
def test_harmless_row_raises_nothing(fields):
    assert raised(plant(**fields)) == {}


@pytest.mark.parametrize("original", CLEAN, ids=SPLITS)
def test_near_duplicate_is_caught_between_any_two_splits(original):
    for other in set(SPLITS) - {original.split}:
        assert raised(plant(text=near_copy(original.text), split=other)) == {
            "near_duplicates_across_splits": True
        }


def test_rows_without_a_group_key_share_no_group():
    assert raised(audit([replace(row, group="") for row in CLEAN], DuplicateSettings())) == {}


def rows(opening, label, sublabel=None, count=30):
    return [
        Row(id=f"{opening}-{label}-{sublabel}-{i}", text=opening, label=label, sublabel=sublabel)
        for i in range(count)
    ]


MAIL = rows("Dear all", "mail")


def test_an_exhibit_number_that_fixes_the_subclass_is_named_though_it_spells_no_label():
    listed, bylaws = rows("<PAGE> EX-21.1", "record", "subsidiaries"), rows("Exhibit A", "record", "bylaws")
    found, codes = opening_codes(listed + bylaws + MAIL)
    assert found == sorted(row.id for row in listed)
    assert codes == ['"ex 21" opens 30 of 30 groups of record / subsidiaries']


def test_a_number_that_several_classes_share_is_no_code():
    assert opening_codes(rows("Form 10", "record") + rows("Form 10", "contract") + MAIL) == ([], [])


def test_copies_of_one_document_make_no_code():
    assert opening_codes([replace(row, group="one") for row in rows("Exhibit 21", "record")] + MAIL) == (
        [],
        [],
    )
