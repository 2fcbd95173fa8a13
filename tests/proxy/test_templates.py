"""Templates are found among random ones, and two questions are never one template."""

import random
from datetime import date

import pytest

from sortgate.proxy.templates import LEAST_CALLS, Sample, find_templates, narrower

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]
WRAPPERS = [
    ["Text: ", ""],
    ["<text>\n", "\n</text>"],
    ['{"message": "', '"}'],
    ["", ""],
    ["```\n", "\n```"],
    ["Subject: ", "\nBody: ", ""],
    ["<title>", "</title><from>", "</from><body>", "</body>"],
]


def word(rng):
    return "".join(rng.choices(SYLLABLES, k=rng.randint(2, 3)))


def sentence(rng, end="."):
    return " ".join(word(rng) for _ in range(rng.randint(3, 9))).capitalize() + end


def some_input(rng):
    """Its words are Zipfian, so that inputs share their commonest, as real ones do."""
    words = [SYLLABLES[int(rng.paretovariate(0.5)) % 60] for _ in range(rng.choice([4, 8, 15, 120]))]
    return " ".join([word(rng), *words, word(rng)]) + rng.choice([".", "?", ""])


def random_task(rng):
    """Return a function that puts a question and the inputs into the messages of a random template."""
    wrapper, place = rng.choice(WRAPPERS), rng.choice(["system", "before", "after"])
    rules = " ".join(sentence(rng) for _ in range(rng.choice([0, 1, 30])))
    gap, system = rng.choice(["\n", "\n\n", " "]), sentence(rng)

    def fill(question, inputs):
        body = "".join(piece + value for piece, value in zip(wrapper, [*inputs, ""], strict=True))
        asked = f"{rules} {question}".strip()
        user = {"system": body, "before": asked + gap + body, "after": body + "\n" + asked}[place]
        return f"{system} {asked}" if place == "system" else system, user

    return fill, len(wrapper) - 1


def variant(rng, question):
    """Ask something else: by one other word, by one more, or in other words altogether."""
    words, at = question.split(), rng.randrange(len(question.split()) - 1)
    changes = [
        [*words[:at], word(rng), *words[at + 1 :]],
        [*words[:at], "not", *words[at:]],
        sentence(rng, "?").split(),
    ]
    return " ".join(rng.choice(changes))


def calls(rng, fill, slots, question, count):
    inputs = ([some_input(rng) for _ in range(slots)] for _ in range(count))
    return [Sample(fill(question, each), rng.random() < 0.3) for each in inputs]


@pytest.mark.parametrize("seed", range(4))
def test_a_random_template_is_found_and_gives_back_new_inputs(seed):
    rng = random.Random(seed)
    for _ in range(30):
        (fill, slots), question = random_task(rng), sentence(rng, "?")
        template = next(find_templates(calls(rng, fill, slots, question, LEAST_CALLS)))
        inputs = [some_input(rng) for _ in range(slots)]
        assert template.match(fill(question, inputs)) == inputs
        assert template.match(fill(variant(rng, question), inputs)) is None


@pytest.mark.parametrize("seed", range(4))
def test_questions_that_differ_are_never_merged_at_any_moment(seed):
    rng = random.Random(seed)
    for _ in range(15):
        (fill, slots), first = random_task(rng), sentence(rng, "?")
        questions = [*dict.fromkeys([first, *(variant(rng, first) for _ in range(rng.choice([1, 1, 2, 7])))])]
        groups = [calls(rng, fill, slots, question, rng.choice([32, 32, 150])) for question in questions]
        mixed = rng.sample([call for group in groups for call in group], sum(map(len, groups)))
        for seen in (30, 40, 60, len(mixed)):
            found = []
            for template in find_templates(mixed[:seen]):
                matched = [any(template.match(c.texts) is not None for c in group) for group in groups]
                assert sum(matched) == 1, template.shown()
                found.append(matched.index(True))
        assert set(found) == set(range(len(groups)))


def templates_of(texts, answers=(0, 1)):
    samples = [Sample((text,), answers[i % len(answers)]) for i, text in enumerate(texts)]
    return [template.shown()[0] for template in find_templates(samples)]


def inputs(count):
    rng = random.Random(0)
    return [some_input(rng) for _ in range(count)]


def test_a_labelled_field_with_many_values_is_input():
    texts = [f"Country: {SYLLABLES[i % 9]}\nText: {text}" for i, text in enumerate(inputs(45))]
    assert templates_of(texts) == ["Country: {input}\nText: {input}"]


def test_stock_sentences_that_decide_the_answer_are_input():
    stock = ["I was charged twice", "The app keeps crashing", "Please close my account"]
    texts = [f"Sort this: {stock[i % 3]} (ticket {1000 + 37 * i})" for i in range(30)]
    assert templates_of(texts, answers=(0, 1, 2)) == ["Sort this: {input})"]


def test_todays_date_is_no_constant():
    today = f"{date.today():%A, %B} {date.today().day}, {date.today().year}"
    texts = [f"Today is {today}. Was it before 2001-02-03? {text}" for text in inputs(30)]
    assert templates_of(texts) == ["Today is {input}. Was it before 2001-02-03? {input}"]


def test_a_template_is_found_in_a_script_without_spaces():
    rng = random.Random(0)
    texts = [
        "判断情感：" + "".join(chr(rng.randrange(0x4E00, 0x5000)) for _ in range(12)) + "只回答好或坏"
        for _ in range(30)
    ]
    assert templates_of(texts) == ["判断情感：{input}只回答好或坏"]


def test_a_later_instruction_after_the_input_is_noticed():
    plain = [Sample((f"Sort this: {text}",), i % 3) for i, text in enumerate(inputs(40))]
    [template] = find_templates(plain)
    assert narrower(template, plain) is None
    longer = [Sample((f"{s.texts[0]}\nGive the second likeliest.",), s.answer) for s in plain[:15]]
    assert narrower(template, longer + plain[15:]).shown() == [
        "Sort this: {input}\nGive the second likeliest."
    ]
