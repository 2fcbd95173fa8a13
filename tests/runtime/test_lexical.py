import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from sortgate.runtime.classify.lexical import LexicalModel, count_ngrams, tf_idf
from sortgate.runtime.index import Index
from sortgate.text import Document, hash_ngrams, hash_strings

TEXTS = ["the cat sat on the mat", "The dog sat, the dog ran; the dog sat.", "a cat and a dog ran on"]


def model_of(text, opening_words=2, characters=0):
    """It knows the text's n-grams, and weighs each by one for its first class."""
    table = np.unique(
        np.concatenate([block.hashes for block in count_ngrams([Document(text)], opening_words, characters)])
    )
    return {
        "table": table,
        "idf": np.ones(len(table) + 1),
        "weights": np.tile([1.0, 0.0], (len(table), 1)),
        "bias": np.array([0, 0.25]),
        "opening_words": np.array(opening_words),
        "characters": np.array(characters),
    }


def lexical_logits(document, model):
    return LexicalModel(model).read([document]).lexical[0]


@pytest.mark.parametrize(("text", "share"), [("a b c", 1), ("a b c a d", 0.5), ("d c b a", 0), ("new", 1)])
def test_known_words_in_a_new_order_are_new_pairs(text, share):
    assert LexicalModel(model_of("a b c d")).read([Document(text)]).known_pairs == [share]


@pytest.mark.parametrize("size", [1, 2])
def test_features_agree_with_scikit_learn(size):
    reference = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(size, size), sublinear_tf=True).fit(TEXTS)
    names = reference.get_feature_names_out()
    hashes = np.concatenate([hash_ngrams(hash_strings(name.split()), size) for name in names])
    order = hashes.argsort()
    for text, expected in zip(TEXTS, reference.transform(TEXTS).toarray(), strict=True):
        block = count_ngrams([Document(text)], opening_words=3)[size - 1]
        positions, values = tf_idf(block, Index(hashes[order]), np.append(reference.idf_[order], 9))
        assert np.bincount(order[positions], values, len(names)) == pytest.approx(expected)


def test_logits_are_the_weighted_features_plus_the_bias():
    words, pairs, opening_pairs = np.sqrt([4, 3, 1])  # The sums of unit vectors.
    expected = words + pairs + (1 + 16 / 17) / np.hypot(1, 16 / 17) + opening_pairs
    assert lexical_logits(Document("a b c d"), model_of("a b c d")) == pytest.approx([expected, 0.25])


def test_word_in_the_opening_is_a_feature_of_its_own():
    model = model_of("lease", opening_words=1)
    early, late = (lexical_logits(Document(text), model)[0] for text in ("lease x y", "x y lease"))
    assert early - late == pytest.approx(1)


def test_in_the_opening_a_word_counts_by_its_stem_and_the_more_the_earlier():
    model, filler = model_of("distribution", opening_words=99), [f"x{i}" for i in range(40)]
    texts = (" ".join([*filler[:at], "distributor", *filler[at:]]) for at in (0, 16, 40))
    first, later, last = (lexical_logits(Document(text), model)[0] for text in texts)
    assert first == pytest.approx(2 * later)
    assert later > last > 0


def test_title_is_read_as_the_start_of_the_text():
    model = model_of("a b c d")
    assert lexical_logits(Document("c d", "a b"), model)[0] == lexical_logits(Document("a b c d"), model)[0]


def test_end_of_a_long_document_is_read():
    assert lexical_logits(Document("x " * 50_000 + "lease"), model_of("lease"))[0] > 0


def test_unfamiliar_words_shrink_the_logits():
    model = model_of("a b c d", opening_words=0)
    padded = Document("a b c d " + " ".join(f"new{i}" for i in range(100)))
    assert lexical_logits(padded, model)[0] < lexical_logits(Document("a b c d"), model)[0] / 4


@pytest.mark.parametrize("text", ["", "?!", "never seen"])
def test_text_without_known_words_gets_the_bias(text):
    assert lexical_logits(Document(text), model_of("a b c d")).tolist() == [0, 0.25]


def test_runs_of_characters_agree_with_scikit_learn():
    reference = TfidfVectorizer(analyzer="char", ngram_range=(2, 5), sublinear_tf=True, use_idf=False)
    for text in ("Can't  top-up!", "请帮我取消订单"):
        frequencies = count_ngrams([Document(text)], 0, characters=100)[-1].frequencies
        expected = reference.fit_transform([f" {text} "]).data
        assert np.sort(frequencies / np.linalg.norm(frequencies)) == pytest.approx(np.sort(expected))


def test_passage_of_another_type_leads_however_long_the_rest_and_wherever_it_stands():
    ours, theirs = [f"free{i}" for i in range(40)], [f"paid{i}" for i in range(20)]
    model = model_of(" ".join(ours + theirs), opening_words=0)
    other = np.isin(model["table"], model_of(" ".join(theirs), opening_words=0)["table"])
    model["weights"], model["bias"] = np.eye(2)[other.astype(int)], np.zeros(2)

    def lead(words):
        document = Document(" ".join(words))
        assert lexical_logits(document, model).argmax() == 0
        return LexicalModel(model).passage_leads(document, 2, 0)[1]

    assert lead(ours * 30) < 0 < min(lead(ours * 30 + theirs), lead(ours * 9 + theirs * 8 + ours * 9))
    assert LexicalModel(model).passage_leads(Document("too short to vote"), 2, 0) is None


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab cé!", max_size=30), max_size=6))
def test_document_scores_the_same_to_the_bit_among_any_others(texts):
    arrays = model_of("a b c ab ba é a a b", opening_words=3, characters=20)
    arrays["weights"] = np.random.default_rng(0).normal(size=arrays["weights"].shape)
    model, documents = LexicalModel(arrays), list(map(Document, texts))
    together = model.read(documents)
    for position, document in enumerate(documents):
        for alone, all_rows in zip(model.read([document]), together, strict=True):
            assert np.array_equal(alone[0], all_rows[position])


def test_bytes_with_scales_score_as_their_products_do():
    floats, rng = model_of("a b c d"), np.random.default_rng(0)
    rounded = rng.integers(-127, 128, floats["weights"].shape, np.int8)
    scales = rng.random(len(rounded), np.float32)
    small, floats = (
        floats | {"weights": rounded, "scales": scales},
        floats | {"weights": rounded * scales[:, None]},
    )
    document = Document("a b c d x " * 20)
    assert lexical_logits(document, small) == pytest.approx(lexical_logits(document, floats), rel=1e-5)
    leads = (LexicalModel(arrays).passage_leads(document, 2, 0) for arrays in (small, floats))
    assert next(leads) == pytest.approx(next(leads), rel=1e-5)


def test_another_script_has_no_known_runs_of_characters():
    model = LexicalModel(model_of("where is my card", characters=99))
    assert model.read([Document("where is my card"), Document("أين بطاقتي")]).known_runs.tolist() == [1, 0]
