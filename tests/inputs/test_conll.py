import pytest

from sortgate.errors import SortgateError
from sortgate.inputs import Columns, read

SENTENCES = [
    [("Ada", "B-PER"), ("King", "I-PER"), ("left", "O"), ("Bath", "B-LOC")],
    [("7", "O"), ("men", "O"), ("saw", "O"), ("Hull", "B-LOC")],
]
EXPECTED = [
    ("Ada King left Bath", [("PER", "Ada King"), ("LOC", "Bath")]),
    ("7 men saw Hull", [("LOC", "Hull")]),
]
LAYOUTS = {
    "two columns": "{token} {tag}",
    "tabs and CRLF": "{token}\t{tag}\r",
    "tag first": "{tag}\t{token}",
    "CoNLL-2003": "{token} NNP B-NP {tag}",
    "Label Studio": "{token} -X- _ {tag}",
    "numbered": "{number}\t{token}\t{tag}",
    "numbered through the file": "{running} {token} {tag}",
    "sentence ids": "s{sentence}\t{number}\t{token}\t{tag}",
    "GermEval": "{number}\t{token}\t{tag}\tO",
    "Universal NER": "{number}\t{token}\t{tag}\t-\tsomeone",
    "CoNLL-U": "{number}\t{token}\t_\tX\t_\t_\t0\tdep\t_\tSpaceAfter=No|NE={tag}",
    "scores": "{token}\t{tag}\t0.9",
    "no prefixes": "{token}\t{label}",
}


def parsed(path, content):
    path.write_bytes(content.encode())
    return [(r.text, [(s.label, s.text) for s in r.spans]) for r in read(path, Columns(spans="spans"))]


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv", "eng.testa"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_sentences_under_any_suffix(tmp_path, layout, name):
    content = ""
    for sentence, words in enumerate(SENTENCES * 2):
        for number, (token, tag) in enumerate(words, start=1):
            place = {"sentence": sentence, "number": number, "running": 4 * sentence + number}
            content += LAYOUTS[layout].format(token=token, tag=tag, label=tag.split("-")[-1], **place) + "\n"
        content += "\n"
    assert parsed(tmp_path / name, content) == EXPECTED * 2


@pytest.mark.parametrize("word", ["{}|{}", "{}|NN|{}"])
def test_spacy_s_form_has_a_sentence_on_each_line(tmp_path, word):
    lines = (" ".join(word.format(*pair) for pair in words) for words in SENTENCES)
    assert parsed(tmp_path / "a.iob", "\n".join(lines)) == EXPECTED


@pytest.mark.parametrize("line", ["{} -X- _ {}\n", "{}\t{}\n"])
@pytest.mark.parametrize("last", ["O", "I-Street Name"])
def test_a_label_may_hold_a_space(tmp_path, line, last):
    pairs = [("12", "B-House Number"), ("Oak", "B-Street Name"), ("Rd", last)]
    [(text, spans)] = parsed(tmp_path / "a.conll", "".join(line.format(*pair) for pair in pairs))
    assert (text, [label for label, _ in spans]) == ("12 Oak Rd", ["House Number", "Street Name"])


def test_numbers_are_the_tokens_where_nothing_else_could_be(tmp_path):
    assert parsed(tmp_path / "a.conll", "1 O\n2 B-a\n") == [("1 2", [("a", "2")])]


def test_bracketed_names_are_refused_by_name(tmp_path):
    with pytest.raises(SortgateError, match="CoNLL-2012"):
        parsed(tmp_path / "a.conll", "doc 0 0 Ada NNP (PERSON*\ndoc 0 1 King NNP *)\n")
