"""A whole table through the real router, log and training."""

import random
from collections import Counter

import pytest

import sortgate
from lives import configure, make_task
from own_data import TOPICS, messages
from sortgate.live import lifecycle
from sortgate.live.status import read_status

pytestmark = pytest.mark.usefixtures("tiny_encoder")

TEXTS = [row["text"] for row in messages(2000)]


def topic(text):
    return next(name for (_, name), words in TOPICS.items() if set(words.split()) & set(text.split()))


class Teacher:
    def __init__(self, answer=topic, fails_after=None):
        self.answer, self.fails_after, self.asked = answer, fails_after, []

    def __call__(self, text):
        if self.fails_after is not None and len(self.asked) >= self.fails_after:
            raise ConnectionError
        self.asked.append(text)
        return self.answer(text)


@pytest.fixture
def task(tmp_path):
    settings = {"risk_budget": 0.1, "teacher": {"retries": 0, "concurrency": 1}}
    with make_task(tmp_path, [name for _, name in TOPICS], **settings) as task:
        yield task


def label(task, texts, teacher, seed=0):
    with sortgate.Router(task.workspace, teacher=teacher) as router:
        router.coin.seed(seed)
        return router.route_table(texts)


def test_each_distinct_text_is_paid_for_once_and_a_rerun_in_any_order_not_at_all(task):
    texts, teacher = [*TEXTS[:900], *TEXTS[:50], ""], Teacher()
    first = label(task, texts, teacher)
    assert [answer.label for answer in first.answers] == [*map(topic, texts[:-1]), "unknown"]
    assert (first.certificate.rows, first.certificate.allowed) == (950, 95)
    assert max(Counter(teacher.asked).values()) == 1
    assert (calls := len(teacher.asked)) < 400

    again = label(task, texts[::-1], teacher, seed=1)
    assert {answer.request_id for answer in again.answers} == {answer.request_id for answer in first.answers}
    status = read_status(task)
    assert (len(teacher.asked), status.spending.calls, status.requests) == (calls, calls, 951)
    assert (status.version, status.account.answers) == (1, 0)


def test_later_table_starts_from_the_model_of_the_first(task):
    label(task, TEXTS[:1000], Teacher())
    label(task, TEXTS[1000:], teacher := Teacher())
    assert len(teacher.asked) < 280  # A table that starts from nothing asks 200, and then audits 104.


def test_run_that_fails_during_the_audits_answers_nothing_uncertified_and_keeps_its_coins(
    task, tmp_path_factory
):
    other = make_task(tmp_path_factory.mktemp("other"), [name for _, name in TOPICS], risk_budget=0.1)
    label(other, TEXTS[:1000], unbroken := Teacher())

    cut = label(task, TEXTS[:1000], teacher := Teacher(fails_after=len(unbroken.asked) - 40))
    assert cut.certificate is None
    assert Counter(answer.source for answer in cut.answers)["none"] == 1000 - len(teacher.asked)
    teacher.fails_after = None
    assert label(task, TEXTS[:1000], teacher, seed=1).certificate
    assert sorted(teacher.asked) == sorted(unbroken.asked)


def test_teacher_that_changes_before_the_audits_gets_the_rest(task):
    teacher = Teacher(lambda text: topic(text) if len(teacher.asked) <= 200 else "fire")
    answers = label(task, TEXTS[:1000], teacher).answers
    assert sum(answer.source == "gate" and answer.label != "fire" for answer in answers) <= 100


def test_teacher_that_cannot_be_learnt_answers_nearly_all(task):
    def at_random(text):
        return random.Random(text).choice(["fire", "water"])

    answers = label(task, TEXTS[:500], Teacher(at_random)).answers
    assert sum(answer.label != at_random(text) for answer, text in zip(answers, TEXTS, strict=False)) <= 50


@pytest.mark.parametrize("why", ["too small", "stopped", "in shadow"])
def test_table_goes_to_the_teacher_and_says_why(task, why, capsys):
    if why == "stopped":
        lifecycle.stop(task)
    configure(task.workspace, shadow=why == "in shadow")
    labelled = label(task, TEXTS[: 100 if why == "too small" else 320], Teacher())
    assert (labelled.certificate, {answer.source for answer in labelled.answers}) == (None, {"teacher"})
    assert why in capsys.readouterr().err
