from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from sortgate.runtime.classify.inputs import Windower, normalised_start, window_starts
from sortgate.runtime.classify.lexical import LexicalModel
from sortgate.runtime.decision import Reading
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.text import Document, hash_ngrams, hash_strings, normalise

CLS, SEP, UNK = 20_000, 20_001, 20_002
HEADS = {"type": {"a": 1, "b": 1}, "subclass.a": {"x": 1}}


def lexical_model(weights):
    """Each word's logits for the two types and the subclass."""
    hashes = hash_ngrams(hash_strings(weights), 1)
    order = hashes.argsort()
    rows = np.array(list(weights.values()), float)
    return LexicalModel({"table": hashes[order], "weights": rows[order], "idf": np.ones(len(order) + 1)})


# 9001 and 9002 tell the types apart; 9003 is large but lifts both alike, and 9004 only moves a subclass.
LEXICAL = lexical_model({"9001": (2, -2, 0), "9002": (-1, 1, 0), "9003": (5, 5, 0), "9004": (0, 0, 9)})


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """The word "7" has the id 7. The file asks for padding and truncation, as many on the Hub do."""
    vocabulary = {str(i): i for i in range(CLS)} | {"[CLS]": CLS, "[SEP]": SEP, "[UNK]": UNK}
    backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    backend.add_special_tokens(["[CLS]", "[SEP]"])
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    backend.enable_padding(length=128)
    backend.enable_truncation(128)
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    backend.save(str(path))
    return FrozenTokenizer(path)


def numbers(*bounds):
    return " ".join(map(str, range(*bounds)))


def cut(tokenizer, document, **changes):
    fields = {"window_tokens": 16, "overlap_tokens": 4, "max_windows": None, "titles": True} | changes
    windower = Windower(max_characters=10**6, **fields)
    return windower.cut([windower.prepare(document)], tokenizer, windower.excerpter(LEXICAL, HEADS))[0]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(tokens=st.integers(0, 2000), width=st.integers(9, 200), overlap=st.integers(0, 8))
@example(tokens=8192, width=8192, overlap=512)
@example(tokens=8193, width=8192, overlap=512)
@example(tokens=2 * 8192 - 512, width=8192, overlap=512)
@example(tokens=100_000, width=8192, overlap=512)
def test_the_fewest_windows_cover_every_token_with_the_overlap(tokens, width, overlap):
    starts = window_starts(tokens, width, overlap, None)
    assert (starts[0], starts[-1]) == (0, max(tokens - width, 0))
    assert all(overlap <= a + width - b < width for a, b in pairwise(starts))
    assert len(starts) == 1 or width + (len(starts) - 2) * (width - overlap) < tokens


@pytest.mark.parametrize(("window", "overlap", "tokens"), [(16, 4, 100), (16, 8, 15), (8192, 512, 20_000)])
def test_long_document_is_read_whole_in_full_windows(tokenizer, window, overlap, tokens):
    windows = cut(tokenizer, Document(numbers(tokens)), window_tokens=window, overlap_tokens=overlap)
    assert {(ids[0], ids[-1], len(ids)) for ids in windows.ids} == {(CLS, SEP, window)}
    assert {token for ids in windows.ids for token in ids[1:-1]} == set(range(tokens))
    assert all(len(set(a[1:-1]) & set(b[1:-1])) >= overlap for a, b in pairwise(windows.ids))
    assert windows.read == Reading(len(windows.ids), tokens, tokens)


def test_bounded_windows_reach_from_first_token_to_last_and_say_how_much_they_read(tokenizer):
    windows = cut(tokenizer, Document(numbers(1000)), max_windows=3)
    assert [(ids[1], ids[-2]) for ids in windows.ids] == [(0, 13), (493, 506), (986, 999)]
    assert windows.read == Reading(windows=3, tokens=42, total_tokens=1000)


def test_single_window_is_the_opening(tokenizer):
    assert cut(tokenizer, Document(numbers(1000)), max_windows=1).ids == [[CLS, *range(14), SEP]]


def test_excerpts_are_the_sentences_that_tell_the_types_apart_in_their_own_order(tokenizer):
    sentences = [numbers(i, i + 7) for i in range(0, 700, 7)]
    for place, word in {3: 9003, 5: 9004, 20: 9002, 80: 9001}.items():
        sentences[place] = f"{numbers(7 * place, 7 * place + 6)} {word}"
    windows = cut(tokenizer, Document("\n\n".join(sentences)), max_windows=1, excerpts=True)
    assert windows.ids == [[CLS, *range(140, 146), 9002, *range(560, 566), 9001, SEP]]
    assert windows.read == Reading(windows=1, tokens=14, total_tokens=700)


def test_a_repeated_word_does_not_outrank_a_stronger_one(tokenizer):
    text = f"{'9002 ' * 13}9002\n\n{numbers(13)} 9001"
    assert cut(tokenizer, Document(text), max_windows=1, excerpts=True).ids == [[CLS, *range(13), 9001, SEP]]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    parts=st.lists(st.sampled_from(["1", "22", "9001", " ", " ", "\n", "\n\n", ". ", ";"]), max_size=200),
    max_windows=st.integers(1, 4),
)
def test_excerpts_fill_the_windows_and_leave_a_text_that_fits_whole(tokenizer, parts, max_windows):
    document = Document("".join(parts))
    plain, picked = (cut(tokenizer, document, max_windows=max_windows, excerpts=on) for on in (False, True))
    assert picked.read.total_tokens == plain.read.total_tokens
    assert list(map(len, picked.ids)) == list(map(len, plain.ids))
    assert picked == plain or plain.read.total_tokens > 14 + 10 * (max_windows - 1)


def test_short_document_is_not_padded(tokenizer):
    assert cut(tokenizer, Document("1 2 3"), max_windows=4).ids == [[CLS, 1, 2, 3, SEP]]


def test_every_window_opens_with_the_title(tokenizer):
    windows = cut(tokenizer, Document(numbers(50), title="900 901"))
    assert {(*ids[:3], len(ids)) for ids in windows.ids} == {(CLS, 900, 901, 16)}
    assert {token for ids in windows.ids for token in ids[3:-1]} == set(range(50))


def test_long_title_neither_crowds_out_the_text_nor_is_cut_off(tokenizer):
    windows = cut(tokenizer, Document(numbers(50), title=numbers(900, 940)), overlap_tokens=8)
    assert {len(ids) for ids in windows.ids} == {16}
    assert {token for ids in windows.ids for token in ids[1:-1]} == {*range(50), *range(900, 940)}


def test_model_trained_without_titles_is_given_none(tokenizer):
    assert cut(tokenizer, Document("1 2", title="900"), titles=False).ids == [[CLS, 1, 2, SEP]]


def test_special_token_in_a_text_is_only_text(tokenizer):
    [ids] = cut(tokenizer, Document("1 [SEP] 2")).ids
    assert SEP not in ids[:-1]


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("ab \n\u200bﬁ", max_size=80), st.integers(1, 30))
def test_start_of_a_text_is_the_start_of_its_normal_form(text, characters):
    assert normalised_start(text, characters) == normalise(text)[:characters].rstrip()
    assert normalised_start(text, None) == normalise(text)


def test_nothing_past_read_characters_is_read(tokenizer):
    windows = cut(tokenizer, Document(numbers(1000)), read_characters=10)
    assert (windows.ids, windows.read) == ([[CLS, 0, 1, 2, 3, 4, SEP]], Reading(1, 5, 5))
