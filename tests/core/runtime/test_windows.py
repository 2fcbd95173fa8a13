from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from sortgate.runtime.classify.inputs import Windower, window_starts
from sortgate.runtime.decision import Reading
from sortgate.runtime.records import Document
from sortgate.runtime.tokenizer import FrozenTokenizer

CLS, SEP, UNK = 20_000, 20_001, 20_002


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
    return windower.cut([windower.prepare(document)], tokenizer)[0]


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
