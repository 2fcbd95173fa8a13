import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from sortgate.runtime.classify.lexical import count_ngrams, passage_leads, read_lexically, tf_idf
from sortgate.runtime.records import Document
from sortgate.runtime.text import hash_ngrams, hash_strings

TEXTS = ["the cat sat on the mat", "The dog sat, the dog ran; the dog sat.", "a cat and a dog ran on"]


def model_of(text, opening_words=2):
    """It knows the text's n-grams, and weighs each by one for its first class."""
    table = np.unique(np.concatenate([block[0] for block in count_ngrams(Document(text), opening_words)]))
    return {
        "table": table,
        "idf": np.ones(len(table) + 1),
        "weights": np.tile([1.0, 0.0], (len(table), 1)),
        "bias": np.array([0, 0.25]),
        "opening_words": np.array(opening_words),
    }


def lexical_logits(document, model):
    return read_lexically(document, model)[0]


@pytest.mark.parametrize(("text", "share"), [("a b c", 1), ("a b c a d", 0.5), ("d c b a", 0), ("new", 1)])
def test_known_words_in_a_new_order_are_new_pairs(text, share):
    assert read_lexically(Document(text), model_of("a b c d"))[1] == share


@pytest.mark.parametrize("size", [1, 2])
def test_features_agree_with_scikit_learn(size):
    reference = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(size, size), sublinear_tf=True).fit(TEXTS)
    names = reference.get_feature_names_out()
    hashes = np.concatenate([hash_ngrams(hash_strings(name.split()), size) for name in names])
    order = hashes.argsort()
    for text, expected in zip(TEXTS, reference.transform(TEXTS).toarray(), strict=True):
        blocks = count_ngrams(Document(text), opening_words=3)
        positions, values = tf_idf(blocks, hashes[order], np.append(reference.idf_[order], 9))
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
        _, frequencies = count_ngrams(Document(text), 0, characters=100)[-1]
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
        return passage_leads(document, model, 2, 0)[1]

    assert lead(ours * 30) < 0 < min(lead(ours * 30 + theirs), lead(ours * 9 + theirs * 8 + ours * 9))
    assert passage_leads(Document("too short to vote"), model, 2, 0) is None
