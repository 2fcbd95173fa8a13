import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from lives import Coin, configure, deployment, logged, make_task, truth
from sortgate import Router
from sortgate.live import requests
from sortgate.live.status import describe_spending, read_status
from teachers import Response, completion, failure, route, truthful

PRICES = {"per_million_input_tokens": 1000, "per_million_output_tokens": 10_000}
TEXTS = [f"invoice {number}" for number in range(200)]
FAULTS = {
    "429": (failure(429, retry_after=0), "teacher_failed"),
    "500": (failure(500), "teacher_failed"),
    "page": (Response(body="<html>"), "teacher_failed"),
    "cut": (completion('{"label": "inv', "length"), "teacher_failed"),
    "refusal": (completion(None, refusal="I cannot."), "teacher_refused"),
    "filter": (completion("", "content_filter"), "teacher_refused"),
    "prose": (completion("It is an invoice."), "teacher_invalid"),
    "unknown": (completion({"label": "spam"}), "teacher_invalid"),
    "mismatch": (completion({"label": "invoice / lease"}), "teacher_invalid"),
    "null": (completion(None), "teacher_invalid"),
}


@pytest.fixture
def released():
    """An event that a teacher can hang on. It is set when the test ends."""
    yield (event := threading.Event())
    event.set()


def test_every_input_gets_an_answer_or_a_reason_and_none_a_guess(server, tmp_path):
    task = make_task(tmp_path, model="m", teacher={"retries": 1})
    kinds = random.Random(0).choices([*FAULTS, *["sound"] * 10], k=80)
    server.reply = lambda text: FAULTS.get(text.split()[0], [truthful(text)])[0]

    answers = route(task, *(f"{kind} invoice {n}" for n, kind in enumerate(kinds)))

    assert set(kinds) > set(FAULTS)
    assert [(a.source, a.label, a.reasons[-1]) for a in answers] == [
        ("none", "unknown", FAULTS[kind][1]) if kind in FAULTS else ("teacher", "invoice", "no_gate")
        for kind in kinds
    ]
    assert all(answer.detail for answer in answers if answer.source == "none")
    assert [bool(row.answer) for row in logged(task)] == [kind == "sound" for kind in kinds]


def test_calls_at_once_reach_the_bound_and_never_pass_it(server, tmp_path):
    task = make_task(tmp_path, model="m", teacher={"concurrency": 3})
    together, now, seen = threading.Barrier(3, timeout=30), [], []

    def reply(text):
        now.append(text)
        seen.append(len(now))
        together.wait()
        now.remove(text)
        return truthful(text)

    server.reply = reply
    assert {answer.source for answer in route(task, *TEXTS[:12])} == {"teacher"}
    assert max(seen) == 3


def test_retry_waits_as_long_as_the_server_asks(server, tmp_path):
    times = []

    def reply(text):
        times.append(time.monotonic())
        return failure(429, retry_after=0.3) if len(times) == 1 else truthful(text)

    server.reply = reply
    assert route(make_task(tmp_path, model="m"), "invoice")[0].label == "invoice"
    assert times[1] - times[0] >= 0.3


def test_slow_attempt_times_out(tmp_path, released):
    task = make_task(tmp_path, teacher={"retries": 0, "timeout_seconds": 0.1, "deadline_seconds": 60})
    [answer] = route(task, "invoice", teacher=lambda _: released.wait())
    assert (answer.source, answer.detail) == ("none", "The teacher took over 0.1 seconds.")


def test_deadline_ends_a_call_that_hangs_and_all_that_queue_behind_it(server, tmp_path, released):
    teacher = {"concurrency": 1, "timeout_seconds": 600, "deadline_seconds": 0.5}
    server.reply = lambda _: released.wait()
    answers = route(make_task(tmp_path, model="m", teacher=teacher), TEXTS[0], *TEXTS)
    assert all("deadline of 0.5 seconds" in answer.detail for answer in answers)
    assert len(server.bodies) < 20


def test_wait_that_would_pass_the_deadline_is_not_begun(server, tmp_path):
    server.reply = lambda _: failure(429, "Slow down.", retry_after=55)
    [answer] = route(make_task(tmp_path, model="m", teacher={"timeout_seconds": 25}), "invoice")
    assert ("deadline of 50 seconds" in answer.detail, "Slow down." in answer.detail) == (True, True)
    assert len(server.bodies) == 1


def test_list_may_queue_behind_itself_while_another_caller_keeps_its_deadline(tmp_path):
    task = make_task(tmp_path, teacher={"concurrency": 1, "deadline_seconds": 1.5})
    begun, other_ended = threading.Event(), threading.Event()

    def slow(text):
        begun.set()
        other_ended.wait(0.1)
        return truth(text)

    with Router(task, teacher=slow) as router, ThreadPoolExecutor(1) as thread:
        long = thread.submit(router.route, TEXTS[:60])
        begun.wait()
        others = router.route(["a letter", TEXTS[59]])
        other_ended.set()
        assert all("deadline" in answer.detail for answer in others)
        assert {answer.label for answer in long.result()} == {"invoice"}


def test_mostly_invalid_answers_stop_the_paying_and_fail_the_run(server, tmp_path, cli):
    make_task(tmp_path, model="m")
    (tmp_path / "in.csv").write_text("\n".join(["text", *TEXTS]))
    server.reply = lambda text: truthful(text) if text.endswith("77") else completion("I like trains.")
    result = cli("route", "in.csv")
    assert (result.code, len(result.decisions)) == (1, 200)
    assert len(server.bodies) < 35
    assert "I like trains." in result.err


@pytest.mark.parametrize(("texts", "code"), [(["odd", "odd too", "invoice"], 1), (["odd", *TEXTS[:2]], 0)])
def test_short_run_fails_only_if_most_answers_are_invalid(server, tmp_path, cli, texts, code):
    make_task(tmp_path, model="m")
    (tmp_path / "in.csv").write_text("\n".join(["text", *texts]))
    server.reply = lambda text: completion("?") if "odd" in text else truthful(text)
    assert cli("route", "in.csv").code == code


def retry_audits(router):
    for row in [row for row in logged(router.task) if row.retry_at]:
        router.caller.ask(row).result()


@pytest.mark.parametrize("said", ["Budget has been exceeded!", "Das Guthaben ist aufgebraucht."])
def test_spend_limit_in_any_words_leaves_audits_open_and_raises_no_alarm(server, served, easy, said):
    task, server.reply = configure(served.workspace, teacher={"model": "m"}), lambda _: failure(422, said)
    with Router(task) as router:
        router.coin = Coin(audits=True)
        router.route(easy[:4])
        for _ in range(4):
            retry_audits(router)
    with task.log.read() as connection:
        assert requests.count_owed(connection) == 4
    assert (deployment(task).alarm, read_status(task).disagreement.differed) == (False, 0)


@pytest.mark.parametrize("response", [failure(400), completion("", "length")], ids=["rejected", "cut off"])
def test_audit_that_alone_gets_no_answer_ends_as_invalid(server, served, easy, response):
    task = configure(served.workspace, teacher={"model": "m"})
    server.reply = lambda text: response if text == easy[0] else truthful(text)
    with Router(task) as router:
        router.coin = Coin(audits=True)
        router.route(easy[1:2])
        [audit] = router.route(easy[:1])
        for other in easy[2:4]:
            router.route([other])
            retry_audits(router)
    assert logged(task)[audit.request_id - 1].call == "invalid"
    assert server.texts.count(easy[0]) == 3


def test_dollars_are_counted_and_the_cap_outlives_a_restart(server, tmp_path):
    teacher = {"prices": PRICES, "daily_usd": 4, "concurrency": 1, "max_answer_tokens": 20}
    task = make_task(tmp_path, model="m", teacher=teacher)
    first = Counter(answer.reasons[-1] for answer in route(task, *TEXTS[10:40]))
    spending = read_status(task).spending

    assert first["no_gate"] == len(server.bodies) == spending.calls == 30 - first["daily_cap"] > 0
    assert spending.usd == pytest.approx(0.2 * spending.calls)
    assert spending.usd <= 4
    assert route(task, TEXTS[40])[0].reasons[-1] == "daily_cap"


def test_calls_from_before_there_were_prices_are_priced_from_their_tokens(server, tmp_path):
    route(make_task(tmp_path, model="m"), *TEXTS[:3])
    task = configure(tmp_path, teacher={"prices": PRICES})
    assert read_status(task).spending.usd == pytest.approx(0.6)
    route(task, TEXTS[3])
    spending = read_status(task).spending
    assert (spending.usd, spending.usd_today, spending.unpriced_calls) == pytest.approx((0.8, 0.8, 0))


def test_cost_of_calls_with_no_tokens_is_said_to_be_unknown(tmp_path):
    route(make_task(tmp_path), *TEXTS[:3], teacher=truth)
    said = describe_spending(read_status(configure(tmp_path, teacher={"prices": PRICES})))
    assert ("unknown" in said, "$0.00" in said) == (True, False)
