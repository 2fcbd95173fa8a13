import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sortgate.text import hash_ngrams, hash_strings, normalise, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  one \t two\xa0three ", "one two three"),
        ("one\r\ntwo\rthree\u2028four", "one\ntwo\nthree\nfour"),
        ("\n\none\n \n\t\n\ntwo\n", "one\n\ntwo"),
        ("\ufeffli\xadcen\u200bce\x00", "licence"),
        ("ﬁle Ｎｏ ①", "file No 1"),
        ("Cafe\u200b\u0301", "Café"),
        ("half \ud83d an emoji", "half an emoji"),
        (" \u200b\n\x00", ""),
    ],
)
def test_normalise(text, expected):
    assert normalise(text) == expected


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text(" \t\r\n\x0c\x1c\x85\xa0\xad\u200b\u2028\u0301\ud800ae´ﬁ한\u1161"))
def test_normalised_text_is_valid_utf8_and_stays_as_it_is(text):
    once = normalise(text)
    assert normalise(once.encode().decode()) == once


def test_words_ignore_case_and_punctuation():
    assert words("STRASSE, Straße; no. 5") == ["strasse", "strasse", "no", "5"]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_ngram_hashes_are_equal_exactly_where_the_ngrams_are(size):
    tokens = np.random.default_rng(0).choice(list("abcd"), 2000).tolist()
    ngrams = [tuple(tokens[i : i + size]) for i in range(len(tokens) - size + 1)]
    hashes = hash_ngrams(hash_strings(tokens), size).tolist()
    assert len(set(ngrams)) == len(set(hashes)) == len(set(zip(ngrams, hashes, strict=True)))


def test_text_shorter_than_the_ngram_has_none():
    assert not len(hash_ngrams(hash_strings(["one", "two"]), 5))


def test_hashes_stay_those_that_existing_bundles_hold():
    assert hash_ngrams(hash_strings(["free", "software"]), 2, salt=1).tolist() == [13313147418383462312]


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from(" a_1-\x1c\xa0ß")))
def test_words_are_the_runs_that_a_regular_expression_finds(text):
    assert words(text) == re.findall(r"\w+", text.casefold())
