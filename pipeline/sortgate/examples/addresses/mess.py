"""Write clean fields the way people type them. A habit mostly holds for a whole address."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from random import Random
from string import ascii_lowercase

from sortgate.data.rows import Row
from sortgate.examples.addresses.vocabulary import CITY_WORDS, STATES, STREET_WORDS, SUFFIXES, Field, assemble

_CASES: list[Callable[[str], str]] = [str, str.upper, str.lower]
_WORDY_LABELS = ("street", "locality", "venue", "recipient", "unit")


def type_out(id: str, fields: Sequence[Field], rng: Random, *, typo_rate: float = 0) -> Row:
    """`typo_rate` is the chance that a field made of words holds a slip."""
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
            text = _slip(text, rng)
        typed.append((label, (case or rng.choice(_CASES))(text)))
    return assemble(id, _punctuate(typed, rng), tight=rng.random() < 0.03)


def mailing_line(id: str, fields: Sequence[Field], rng: Random) -> Row:
    """As a mailing list holds it: postal abbreviations, no full stops, at most a comma around the city."""
    case = str.upper if rng.random() < 0.75 else str
    commas = rng.choices([(), ("region",), ("locality", "region")], (6, 2, 2))[0]
    typed = []
    for (label, text), (following, _) in pairwise([*fields, (None, "")]):
        text = " ".join(text.replace(".", " " * (label != "po_box")).replace(",", "").split())
        if label == "street":
            text = _respell(text, STREET_WORDS, 1, 0, rng, rare_spellings=0)
        elif label == "locality":
            text = _respell(text, CITY_WORDS, 0.25, 0, rng)
        typed.append((label, case(text) + "," * (following in commas)))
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
        words[position] = word + "." * is_dotted
    return " ".join(words)


def _is_suffix(word: str) -> bool:
    return STREET_WORDS.get(word.lower()) in SUFFIXES


def _slip(text: str, rng: Random) -> str:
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
            chance = label == "locality"
        else:
            chance = usual * (0.6 if following == "unit" else 0.85 if following == "region" else 1)
        marked.append((label, text + mark * (rng.random() < chance)))
    label, text = fields[-1]
    return [*marked, (label, text + rng.choices(("", ".", ","), (97, 2, 1))[0])]
