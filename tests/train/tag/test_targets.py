import unicodedata
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sortgate.data.rows import Row
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError
from sortgate.runtime.decision import Assessment, Thresholds, decide
from sortgate.runtime.tag import SHAPES, shape, split_all, to_spans
from sortgate.runtime.tag.inputs import unreadable
from sortgate.text import INVISIBLE, Span, split_words
from sortgate.train.tag.dataset import clean, label_set
from sortgate.train.tag.targets import to_tags

LABELS = {"a": 1, "b": 1}
ANY_TEXT = st.text(
    st.characters(exclude_categories=()) | st.sampled_from(" ,a1\u0301\u200b\ufb01"), max_size=30
)


def row(text, *spans):
    return Row(id="1", text=text, spans=tuple(Span(label, a, b, text[a:b]) for label, a, b in spans))


@settings(derandomize=True, deadline=None)
@given(ANY_TEXT)
def test_words_are_in_order_and_cover_all_that_is_visible(text):
    words = split_words(text)
    covered = {i for word in words for i in range(word.start, word.end)}
    assert all(a.end <= b.start for a, b in pairwise(words))
    assert covered >= {i for i, c in enumerate(text) if not c.isspace() and not INVISIBLE.match(c)}
    assert not any(text[i].isspace() for i in covered)
    assert all(0 <= shape(word.text) < SHAPES and not INVISIBLE.search(word.text) for word in words)


@settings(derandomize=True, deadline=None)
@given(ANY_TEXT, st.randoms())
def test_spans_index_the_callers_string_and_survive_the_trip_through_tags(text, rng):
    words, tags = split_words(text), []
    for _ in words:
        inside = [tags[-1] + tags[-1] % 2] if tags and tags[-1] else []
        tags.append(rng.choice([0, 1, 3, *inside * 2]))
    texts = ["x", text, "y"]
    _, spans, _ = to_spans(texts, split_all(texts), np.array([1, *tags, 3]), LABELS)
    assert all(text[span.start : span.end] == span.text for span in spans)
    assert to_tags(Row(id="1", text=text, spans=spans), words, LABELS) == tags


@settings(derandomize=True, deadline=None)
@given(st.lists(ANY_TEXT, max_size=5))
def test_many_strings_split_as_each_does_alone_and_only_those_without_words_are_empty(texts):
    words, alone = split_all(texts), list(map(split_words, texts))
    spellings = [words.spellings[code] for code in words.codes]
    assert list(zip(spellings, words.starts, words.ends, words.attached, strict=True)) == list(chain(*alone))
    assert words.counts.tolist() == list(map(len, alone))
    assert [unreadable(text, 8) for text in texts] == [None if own else "empty" for own in alone]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12B Main St., #4", ["12B", "Main", "St", ".", ",", "#", "4"]),
        (unicodedata.normalize("NFD", "Peñón café"), ["Peñón", "café"]),
        ("\ufeffPaci\ufb01c\u00a0A\u00adve", ["Pacific", "Ave"]),
        ("東京 １２", ["東", "京", "12"]),
    ],
)
def test_words_are_normalised(text, expected):
    assert [word.text for word in split_words(text)] == expected


def test_cleaning_trims_spans_merges_spellings_and_keeps_the_text():
    rows = [row("ﬁ  one two", ("Thing", 1, 7)), row("x y", ("thing", 0, 1), ("thing", 2, 3))]
    cleaned = clean(rows, DatasetSettings())
    assert cleaned.rows[0] == row("ﬁ  one two", ("thing", 3, 6))
    assert cleaned.merged_spellings == {"thing": ["Thing"]}


def test_a_span_inside_a_word_is_reported_and_its_row_kept():
    cleaned = clean([row("12Main", ("number", 0, 2))], DatasetSettings())
    assert (len(cleaned.rows), cleaned.findings[0].rows) == (1, ["1"])


def test_unlabelled_and_empty_rows_are_counted_but_a_row_with_nothing_to_tag_stays():
    rows = [Row(id="none", text="x"), Row(id="blank", text=" \u200b", spans=()), row("x")]
    cleaned = clean(rows, DatasetSettings())
    assert (cleaned.dropped, [row.id for row in cleaned.unlabelled]) == ({"empty text": ["blank"]}, ["none"])
    with pytest.raises(SortgateError, match="No training row has a span"):
        label_set(cleaned.rows)


def test_an_empty_parse_needs_confidence_like_any_other():
    assert decide("1", Assessment(confidence=0.5, spans=()), Thresholds(0.9)).reasons == ("low_confidence",)
    assert decide("1", Assessment(confidence=1, spans=()), Thresholds(None)).reasons == ("not_certified",)
    assert decide("1", Assessment(confidence=0.95, spans=()), Thresholds(0.9)).route == "accept"
