"""The real words that synthetic addresses are made of."""

from collections.abc import Iterable, Sequence

from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import ZipCode
from sortgate.examples.addresses.vocabulary import DIRECTIONS, STATES, STREET_WORDS, SUFFIXES, key

_REUSED_LABELS = ("street", "unit", "po_box", "venue", "recipient", "locality")


def build_pools(
    train: Sequence[Row], streets: Iterable[str], places: Sequence[ZipCode]
) -> dict[str, list[str]]:
    """The grammar's pools. Values are distinct, so that a long street counts no more than a short one."""
    spans = [span for row in train for span in row.spans or ()]
    pools = {f"real_{label}": {s.text for s in spans if s.label == label} for label in _REUSED_LABELS}
    # "86" is a street only in "Highway 76 & 86", and "300 East Randolph" only by a slip of the labeller.
    pools["real_street"] = {street for street in pools["real_street"] if not street.split()[0].isdigit()}
    pools["pooled_street"] = set(streets)
    pools["pooled_name"] = set(filter(None, map(_name, pools["pooled_street"])))
    pools["pooled_word"] = {word for name in pools["pooled_name"] for word in name.split() if word.isalpha()}
    pools["town"] = {place.city for place in places}
    pools["confusing_town"] = set(filter(_starts_like_a_street_ends, pools["town"]))
    pools["rare_suffix"] = {spellings[0] for spellings in SUFFIXES}
    pools["state_name"] = {spellings[0] for spellings in STATES.values()}
    pools["state_code"] = set(STATES)
    ordinals = [_ordinal(number) for limit in (10, 10, 30, 30, 100, 200) for number in range(1, limit)]
    return {name: sorted(values) for name, values in pools.items()} | {"ordinal": ordinals}


def _name(street: str) -> str:
    """What is left without the directionals and the suffix. Numbered streets have rules of their own."""
    name = [word for word in street.split() if STREET_WORDS.get(key(word)) not in DIRECTIONS]
    if name and key(name[-1]) in STREET_WORDS:
        name.pop()
    return "" if any(word[0].isdigit() for word in name) else " ".join(name)


def _starts_like_a_street_ends(town: str) -> bool:
    """As "North Miami" and "Saint Paul" do: without a comma, the first word could go either way."""
    first, *rest = town.split()
    return bool(rest) and (key(first) in STREET_WORDS or first == "Saint")


def _ordinal(number: int) -> str:
    ending = "th" if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"
