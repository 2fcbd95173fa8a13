import re

import pytest

from sortgate.schema import InvalidAnswerError
from sortgate.schema.file import classes_from

SPANS = classes_from({"spans": ["name"]})


def placed(text, quotes):
    """Return the text with brackets around its spans. A quote is its text, or that and the word before it."""
    pairs = [(quote, None) if isinstance(quote, str) else quote for quote in quotes]
    reply = [{"label": "name", "text": quote, "before": before} for quote, before in pairs]
    for start, end, _ in reversed(SPANS.parse(reply, text)["spans"]):
        text = f"{text[:start]}[{text[start:end]}]{text[end:]}"
    return text


@pytest.mark.parametrize(
    ("marked", "quotes"),
    [
        ("Fly to [ROME] with Rome Diaz", [("Rome", "to")]),
        ("into Rome, or to: [Rome]", [("Rome", "to")]),
        ("born in Rome, lives in [Rome]", [("Rome", "lives in")]),
        ("Ann, [Bo] and Ann Bo", [("Bo", "Ann,")]),
        ("[bill] will bill you", [("bill", "")]),
        ("bill me. [Bill] pays", [("Bill", "")]),
        ("[Ann] met [ANN]", [("Ann", ""), ("Ann", "")]),
        ("[Ann] met [Bo] in [Oslo], then [Ann] left", [("Ann", ""), ("Ann", "then"), "Oslo", "Bo"]),
        ("[12] [Oak St], [Oak]", ["Oak", "oak  st", "12"]),
        ("[Ann] saw [Bo] and Ann", ["Ann", "Bo"]),
        ("Ask [Ann]", ["Ann", "Ann"]),
        ("[D’Arcy] of “[Lyon–Est]”", ["D'Arcy", "Lyon-Est"]),
        ("[Zoe\u0308] and Zoe", ["Zoë"]),
        ("[Straße\u00a0５], [co\u00adop]", ["STRASSE 5", "coop"]),
        ("it costs [30]USD, not 30", [("30", "costs")]),
        ("東京から[東京]へ", [("東京", "から")]),
    ],
)
def test_quote_is_placed_by_the_word_before_it_whatever_the_llm_changed_in_copying(marked, quotes):
    assert placed(re.sub(r"[\[\]]", "", marked), quotes) == marked


@pytest.mark.parametrize(
    ("text", "quotes", "cause"),
    [
        ("12 Oak St", ["Oak Street"], "does not stand"),
        ("12 Oak St", ["1"], "does not stand"),
        ("Annette", ["Ann"], "does not stand"),
        ("Zoë", ["Zoe"], "does not stand"),
        ("12 Oak St, Oak", ["Oak"], "several places"),
        ("to Rome or to Rome", [("Rome", "to")], "several places"),
        ("12 Oak St", ["12 Oak", "Oak St"], "overlap"),
    ],
)
def test_quote_with_no_single_place_is_invalid(text, quotes, cause):
    with pytest.raises(InvalidAnswerError, match=cause):
        placed(text, quotes)
