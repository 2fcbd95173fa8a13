"""Properties that every field has, on seeded random answers."""

import json
import random
from dataclasses import asdict
from itertools import product

import pytest

from sortgate.schema import Answered, InvalidAnswerError, Labelled
from sortgate.schema.file import classes_from

CLASSES = classes_from({"claim": {"fire": "", "=water": ""}, "Café au lait": "", "007": "", "'tis": ""})
SPANS = classes_from({"spans": ["street", "city"]})
WORDS = [f"{stem}{number}" for stem in ("Elm", "rue", "Ünter") for number in range(4)]


def random_class(rng):
    """Return a text, a reply as an LLM gives it, and the values that it means."""
    choice = rng.choice(CLASSES.fields[0].choices)
    spelt = rng.choice([str, str.upper, lambda name: f" {name.replace(' ', '  ')}\n"])(choice.name)
    return "", {"label": spelt}, {"label": choice.label, "sublabel": choice.sublabel}


def random_spans(rng):
    words = rng.sample(WORDS, 8)
    text, edges = " ".join(words), sorted(rng.sample(range(9), 2 * rng.randrange(4)))
    quotes = [" ".join(words[start:end]) for start, end in zip(edges[::2], edges[1::2], strict=True)]
    spans = [{"label": rng.choice(["street", "city"]), "text": quote, "before": ""} for quote in quotes]
    places = [[text.index(s["text"]), text.index(s["text"]) + len(s["text"]), s["label"]] for s in spans]
    return text, {"spans": rng.sample(spans, len(spans))}, {"spans": places}


@pytest.fixture(params=[(CLASSES, random_class), (SPANS, random_spans)], ids=["classes", "spans"])
def cases(request):
    (schema, draw), rng = request.param, random.Random(0)
    return schema, [draw(rng) for _ in range(60)]


def test_reply_parses_to_values_which_parse_to_themselves_from_json(cases):
    schema, drawn = cases
    for text, reply, values in drawn:
        assert schema.parse(reply, text) == values
        assert schema.parse(json.loads(json.dumps(values)), text) == values
        assert schema.labels(values) <= {entry.label for entry in schema.entries}


def test_values_survive_the_cells_of_a_row_and_of_a_table(cases):
    schema, drawn = cases
    for text, _, values in drawn:
        row = Labelled(**schema.to_cells(values, text))
        assert schema.read(row) == values
        cells = {name: json.dumps(c) if isinstance(c, tuple) else c for name, c in asdict(row).items()}
        assert schema.parse(schema.from_cells(cells), text) == values


def test_whole_answers_agree_only_if_they_are_equal(cases):
    schema, drawn = cases
    for (*_, one), (*_, other) in product(drawn, repeat=2):
        assert schema.agree(one, other) == (one == other)
        assert not schema.agree(one, None)
        assert not schema.agree(None, other)


def test_open_subclass_agrees_with_any_of_its_class_but_not_the_other_way_round():
    fire, left_open = CLASSES.parse(["claim", "fire"], ""), {"label": "claim", "sublabel": None}
    assert CLASSES.agree(left_open, fire)
    assert not CLASSES.agree(fire, left_open)
    assert not CLASSES.agree(left_open, CLASSES.parse("007", ""))


def test_no_answer_is_blank_in_a_table_and_unknown_to_a_caller(cases):
    schema, _ = cases
    assert schema.from_cells(dict.fromkeys(schema.columns, " ")) is None
    answer = Answered(**schema.to_cells(None, "text"))
    assert (answer.label, bool(answer.spans)) == ("unknown", False)


@pytest.mark.parametrize(
    "reply", [None, 3, "claim", ["claim", "ice"], {}, [{"label": "city", "text": "Rome"}], [[0, 99, "city"]]]
)
def test_what_is_no_answer_is_refused(cases, reply):
    schema, _ = cases
    with pytest.raises(InvalidAnswerError):
        schema.parse(reply, "Elm0 rue1")
