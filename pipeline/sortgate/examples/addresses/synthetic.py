"""Synthetic addresses: a grammar fills fields from pools of real parts, and they are typed as people would.

A habit of typing, such as a case or an abbreviation, mostly holds for a whole address.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from random import Random
from string import ascii_lowercase

from sortgate.data.rows import Row
from sortgate.examples.addresses.archives import (
    CITY_WORDS,
    DIRECTIONS,
    STATES,
    STREET_WORDS,
    SUFFIXES,
    Field,
    ZipCode,
    assemble,
    key,
    read_yaml,
)

_RULE = re.compile(r"\{(\w+)\}")
_WEIGHTED = re.compile(r"(?:(\d+)\*)?(.*)")
_REUSED_LABELS = ("street", "unit", "po_box", "venue", "recipient", "locality")
_NO_ADDRESS_SHARE, _STRAY_SHARE = 0.08, 0.15
_CASES: list[Callable[[str], str]] = [str, str.upper, str.lower]
_WORDY_LABELS = ("street", "locality", "venue", "recipient", "unit")


def synthesise(
    train: Sequence[Row], streets: Iterable[str], zip_codes: Sequence[ZipCode], count: int, rng: Random
) -> Iterator[Row]:
    # Drawing a ZIP code, not a city, makes large cities common.
    places = [place for place in zip_codes if place.is_standard and place.state in STATES]
    grammar = Grammar(build_pools(train, streets, places), rng)
    layouts = [[span.label for span in row.spans] for row in train if row.spans]
    for number in range(count):
        place = rng.choice(places)
        cities = place.aliases if place.aliases and rng.random() < 0.25 else [place.city]
        grammar.pools |= {"city": cities, "state": [place.state], "zip": [place.code]}
        id, kind = f"synthetic-{number}", rng.random()
        if kind < 0.15:
            yield mailing_line(id, _fill(grammar.expand("postal_layout").split(), grammar, rng), rng)
        elif kind < 1 - _NO_ADDRESS_SHARE:
            layout = rng.choice(layouts) if layouts and kind < 0.62 else grammar.expand("layout").split()
            fields = _fill(_vary_layout(layout, rng), grammar, rng)
            if rng.random() < _STRAY_SHARE:
                _add_stray(fields, grammar, rng)
            yield type_out(id, fields, rng, typo_rate=0.04)
        else:
            case = rng.choice((str, str, str.lower, str.upper, str.capitalize, str.title))
            yield Row(id=id, text=case(grammar.expand("no_address")), spans=())


class Grammar:
    def __init__(self, pools: Mapping[str, Sequence[str]], rng: Random) -> None:
        self.pools = dict(pools)
        """Rules whose values are data, and so are never expanded further."""
        self._rng = rng
        rules = read_yaml("grammar.yaml") | read_yaml("strays.yaml")
        self._rules = {name: self._alternatives(rule) for name, rule in rules.items()}

    def expand(self, name: str) -> str:
        if name in self.pools:
            return self._rng.choice(self.pools[name])
        return _RULE.sub(lambda inner: self.expand(inner[1]), self._rng.choice(self._rules[name]))

    def _alternatives(self, rule: str) -> list[str]:
        """List each alternative as often as its weight, but none that needs an empty pool."""
        alternatives = []
        for weight, form in (_WEIGHTED.findall(part.strip())[0] for part in rule.split("|")):
            if all(self.pools.get(name, True) for name in _RULE.findall(form)):
                alternatives += [form] * int(weight or 1)
        return alternatives


def build_pools(
    train: Sequence[Row], streets: Iterable[str], places: Sequence[ZipCode]
) -> dict[str, list[str]]:
    """Build the grammar's pools of distinct values, so that a long street counts as much as a short one."""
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
    """Return a street's name without directionals and suffix, or "" for a numbered street."""
    name = [word for word in street.split() if STREET_WORDS.get(key(word)) not in DIRECTIONS]
    if name and key(name[-1]) in STREET_WORDS:
        name.pop()
    return "" if any(word[0].isdigit() for word in name) else " ".join(name)


def _starts_like_a_street_ends(town: str) -> bool:
    """Say whether a town's first word could end a street instead, as in "North Miami" and "Saint Paul"."""
    first, *rest = town.split()
    return bool(rest) and (key(first) in STREET_WORDS or first == "Saint")


def _ordinal(number: int) -> str:
    ending = "th" if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def _vary_layout(layout: Sequence[str], rng: Random) -> list[str]:
    """Now and then drop a field, or move one. A house number stays in front of its street."""
    labels = list(layout)
    movable = [i for i, label in enumerate(labels) if label not in ("house_number", "street")]
    chance = rng.random()
    if len(labels) > 1 and movable and chance < 0.08:
        label = labels.pop(rng.choice(movable))
        if chance < 0.015:
            gaps = [i + 1 for i, other in enumerate(labels) if other != "house_number"]
            labels.insert(rng.choice([0, *gaps]), label)
    return labels


def _fill(labels: Sequence[str], grammar: Grammar, rng: Random) -> list[Field]:
    fields: list[Field] = []
    if list(labels[:2]) == ["street", "street"] and rng.random() < 0.15:
        fields.append((None, grammar.expand("corner")))
    for previous, label in zip([None, *labels], labels, strict=False):
        if label == previous == "street":
            fields.append((None, grammar.expand("joiner")))
        # With no number before it, a bare name would as well be a town.
        needs_suffix = label == "street" and previous != "house_number" and labels.count("street") == 1
        fields.append((label, grammar.expand("whole_street" if needs_suffix else label)))
    return fields


def _add_stray(fields: list[Field], grammar: Grammar, rng: Random) -> None:
    """Insert words of no field, at one of the places that strays.yaml names."""
    places = [(0, "before_all", 2.0), (len(fields), "after_all", 6.0)]
    for place, (label, _) in enumerate(fields, 1):
        if label == "locality":
            places.append((place, "after_locality", 2.5))
        if label == "postcode":
            places.append((place, "for_postcode", 4.0))
        if label == "house_number":
            places.append((place, "after_number", 1.5))
        elif place < len(fields):
            places.append((place, "between_fields", 1.5))
    [(place, rule, _)] = rng.choices(places, [weight for *_, weight in places])
    # As when a table's columns slip, or its empty cells are printed.
    replaces = rule == "for_postcode" or (rule == "between_fields" and place > 2 and rng.random() < 0.3)
    start = place - 1 if replaces else place
    fields[start:place] = [(None, grammar.expand(rule))]


def type_out(id: str, fields: Sequence[Field], rng: Random, *, typo_rate: float = 0) -> Row:
    """Type the fields with random habits. `typo_rate` is the chance that a field of words has a typo."""
    shorten, dot = rng.choice((0, 0.5, 1, 1, 1)), rng.choice((0, 0, 0, 0.5, 1))
    case = rng.choices([*_CASES, None], (46, 25, 24, 5))[0]
    typed = []
    for label, text in fields:
        if label == "street":
            text = _respell(text, STREET_WORDS, shorten, dot, rng)
        elif label == "locality":
            text = _respell(text, CITY_WORDS, shorten / 2, dot, rng)
        elif label == "region" and text in STATES:
            name, code, *others = STATES[text]
            text = rng.choices((code, name, code.title(), rng.choice(others or [code])), (76, 17, 3, 4))[0]
        if label in _WORDY_LABELS and rng.random() < typo_rate:
            text = _typo(text, rng)
        typed.append((label, (case or rng.choice(_CASES))(text)))
    return assemble(id, _punctuate(typed, rng), tight=rng.random() < 0.03)


def mailing_line(id: str, fields: Sequence[Field], rng: Random) -> Row:
    """Write the fields as a mailing list does: abbreviated, with at most commas around the city."""
    case = str.upper if rng.random() < 0.75 else str
    commas = rng.choices([(), ("region",), ("locality", "region")], (6, 2, 2))[0]
    typed = []
    for (label, text), (following, _) in pairwise([*fields, (None, "")]):
        text = " ".join(text.replace(".", "" if label == "po_box" else " ").replace(",", "").split())
        if label == "street":
            text = _respell(text, STREET_WORDS, 1, 0, rng, rare_spellings=0)
        elif label == "locality":
            text = _respell(text, CITY_WORDS, 0.25, 0, rng)
        typed.append((label, f"{case(text)}," if following in commas else case(text)))
    return assemble(id, typed)


def _respell(
    text: str,
    spellings: Mapping[str, Sequence[str]],
    shorten: float,
    dot: float,
    rng: Random,
    rare_spellings: float = 0.12,
) -> str:
    words = text.split()
    for position, word in enumerate(words):
        if word.lower() not in spellings:
            continue
        full, postal, *others = spellings[word.lower()]
        # In "Cedar Ridge Road", "Ridge" is part of the name, and seldom shortened.
        is_name = _is_suffix(word) and any(map(_is_suffix, words[position + 1 :]))
        # A short form is never spelt out: "St" may be a saint, and "E" the name of a street.
        if word.lower() == full.lower() and rng.random() < shorten * (0.15 if is_name else 1):
            word = rng.choice(others) if others and rng.random() < rare_spellings else postal
        is_dotted = len(word) < min(len(full), 5) and word.isalpha() and rng.random() < dot
        words[position] = f"{word}." if is_dotted else word
    return " ".join(words)


def _is_suffix(word: str) -> bool:
    return STREET_WORDS.get(word.lower()) in SUFFIXES


def _typo(text: str, rng: Random) -> str:
    """Drop, double, swap or replace a letter inside a word."""
    spots = [i for i in range(1, len(text) - 2) if text[i - 1 : i + 3].isalpha()]
    if not spots:
        return text
    i = rng.choice(spots)
    this, following = text[i], text[i + 1]
    slips = (following, this * 2 + following, following + this, rng.choice(ascii_lowercase) + following)
    return text[:i] + rng.choice(slips) + text[i + 2 :]


def _punctuate(fields: Sequence[Field], rng: Random) -> list[Field]:
    usual, unusual = rng.choices([(0, 0), (1, 0.05), (0.5, 0.05), (None, 0)], (38, 32, 16, 14))[0]
    mark = rng.choices((",", ";", " -", "."), (96, 2, 1, 1))[0]
    marked = []
    for (label, text), (following, _) in pairwise(fields):
        if label == "house_number" or ("street" in (label, following) and None in (label, following)):
            chance = unusual / 5
        elif (label, following) == ("region", "postcode"):
            chance = unusual * 2
        elif usual is None:  # The lines of a postal label, run together: only the city had a comma.
            chance = 1 if label == "locality" else 0
        else:
            chance = usual * (0.6 if following == "unit" else 0.85 if following == "region" else 1)
        marked.append((label, text + mark if rng.random() < chance else text))
    label, text = fields[-1]
    return [*marked, (label, text + rng.choices(("", ".", ","), (97, 2, 1))[0])]
