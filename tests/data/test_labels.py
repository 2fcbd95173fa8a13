import pytest

from sortgate.data.labels import LabelRules, lookalikes, merged_spellings, refuse_joined, unify_spellings
from sortgate.errors import SortgateError

RULES = LabelRules(merge={"lgpl": ["lgpl-*"], "gpl": ["*gpl*"], "memo": ["Memo [draft]"]}, drop=["gpl-0*"])


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("lgpl-2.1", "lgpl"),
        ("AGPL-3.0", "gpl"),
        ("memo  [Draft]", "memo"),
        ("gpl-0.9", None),
        ("Apache", "Apache"),
    ],
)
def test_drop_comes_first_then_the_first_matching_pattern_in_any_case(label, expected):
    assert RULES.apply(label) == expected


def test_otherwise_takes_only_what_no_rule_matches():
    rules = RULES.model_copy(update={"otherwise": "other"})
    assert [rules.apply(label) for label in ("mit", "gpl-2.0", "gpl-0.9")] == ["other", "gpl", None]


def test_spellings_take_the_commonest_form_and_are_listed():
    spellings = unify_spellings(["fire claim", "Fire Claim", "Fire Claim", "FIRE\xa0 CLAIM", "fire claims"])
    assert set(spellings.values()) == {"Fire Claim", "fire claims"}
    assert merged_spellings(spellings) == {"Fire Claim": ["FIRE\xa0 CLAIM", "fire claim"]}


def test_tie_between_spellings_does_not_depend_on_their_order():
    assert unify_spellings(["memo", "Memo"]) == unify_spellings(["Memo", "memo"])


@pytest.mark.parametrize("label", ["fire#theft", "Fire, theft", "fire#urgent", "fire; urgent", "urgent|fire"])
def test_several_classes_in_one_cell_are_refused(label):
    with pytest.raises(SortgateError, match=r"in row 7\. .*multi-label"):
        refuse_joined([("7", label)], {"fire", "theft", label})


@pytest.mark.parametrize("label", ["C#", "fire #12", "fire, other", "a|b"])
def test_a_name_may_hold_a_separator(label):
    refuse_joined([("7", label)], {"C", "fire", label})


def test_labels_that_differ_in_a_full_stop_are_pointed_out():
    [sentence] = lookalikes(["billing", "Billing.", "C", "C#", "C++", "1.1", "11"])
    assert sentence.startswith('"Billing." and "billing" are read as different classes')
