"""The account through the router: whole lives, traffic that could fool a gate, and known texts."""

from contextlib import nullcontext

import pytest

from benchmarks.account import SCENARIOS, Lives, reckless, wrong_charge
from lives import Coin, add_version, configure, deployment, feed, logged, make_task, truth
from sortgate import Router
from sortgate.live import label_sheet, lifecycle, retention
from sortgate.live.answer import hand_back
from sortgate.live.status import read_status


def drifted(text):
    return "invoice" if truth(text) == "letter" else "letter"


def count(answers, source):
    return sum(answer.source == source for answer in answers)


def set_answers(task, answers):
    with lifecycle.changing(task) as (_, now):
        now.account(task.settings.risk_budget).answers = answers


def route(task, texts, teacher=truth, audits=False):
    with Router(task, teacher=teacher) as router:
        router.coin = Coin(audits)
        return router.route(texts)


@pytest.fixture(scope="module")
def lives(tmp_path_factory):
    return Lives(tmp_path_factory.mktemp("lives"))


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize(("steering", "number"), [(nullcontext, 10), (reckless, 40)])
def test_claim_fails_in_at_most_5_percent_of_lives(lives, name, steering, number):
    with steering():
        ended = [lives.live(SCENARIOS[name], seed) for seed in range(number)]
    assert sum(life.failed for life in ended) <= 0.05 * number
    assert any(life.wrong for life in ended)


@pytest.mark.parametrize("name", SCENARIOS)
def test_wrong_charge_breaks_the_claim_in_those_lives(lives, name):
    with wrong_charge():
        assert sum(lives.live(SCENARIOS[name], seed).failed for seed in range(20)) > 0.05 * 20


def test_rerun_of_the_training_texts_earns_no_credit(tmp_path, bundle, easy):
    feed(task := make_task(tmp_path), easy[:300])
    add_version(task, bundle)
    rerun, fresh = feed(task, easy[:300] * 3), feed(task, easy[300:400])
    assert (count(rerun + fresh, "gate"), read_status(task).account.answers) == (0, 400)
    assert sum("cached" in answer.reasons for answer in rerun) > 850


def test_each_retry_in_a_run_has_its_own_coin_until_the_teacher_has_answered(served, easy):
    with Router(served, teacher=truth) as router:
        router.coin.seed(0)
        router.route([text for text in easy[:200] for _ in range(5)])
    rows = logged(served)[120:]
    runs = [
        "".join("g" if row.source == "gate" else "t" for row in rows[n : n + 5]) for n in range(0, 1000, 5)
    ]
    assert set(runs) == {"g" * n + "t" * (5 - n) for n in range(6)}
    assert read_status(served).account.answers == 100_000 + sum(row.accepted for row in rows)


def test_cap_that_stops_the_audits_stops_the_gate_during_a_drift(served, easy):
    """No call gets through, so for all that the router can tell, every guess is wrong."""
    feed(served, easy[:200])
    set_answers(served, 4000)
    task = configure(served.workspace, teacher={"model": "python:lives:truth", "daily_calls": 0})
    with Router(task) as router:
        router.coin.seed(0)
        answers = router.route(easy[200:700])
    assert 0 < count(answers, "gate") <= 0.05 * 4000
    assert {answer.reasons[-1] for answer in answers[-100:]} == {"daily_cap"}
    status = read_status(task)
    assert status.disagreement.high >= count(answers, "gate") / status.answered["gate"]


def test_answers_that_are_not_handed_back_stop_the_gate_until_they_are(served, easy):
    set_answers(served, 4000)
    answers = feed(served, easy[:600], teacher=None)
    assert 0 < count(answers, "gate") <= 0.05 * 4000
    assert (count(answers[-300:], "gate"), read_status(served).account.solvent) == (0, False)
    hand_back(served, [(a.request_id, truth(easy[int(a.id)])) for a in answers if a.ask_teacher])
    assert count(feed(served, easy[600:700]), "gate") > 80


def test_invalid_answer_and_another_subclass_stay_charged(served, easy):
    lease = [text for text in easy if "lease" in text]
    route(served, lease[:1])
    debts = [read_status(served).account.debt]
    for text, reply in zip(
        lease[1:], ["contract / lease", "no such class", "contract / supply"], strict=False
    ):
        route(served, [text], lambda _, reply=reply: reply, audits=True)
        debts.append(read_status(served).account.debt)
    charge = debts[2] - debts[1]
    assert (charge > 9, debts) == (True, pytest.approx([debts[0] + n * charge for n in (0, 0, 1, 2)]))


def test_tighter_budget_opens_a_new_account_and_going_back_resets_nothing(served, easy):
    route(served, easy[:1], drifted, audits=True)
    before, tighter = read_status(served).account, configure(served.workspace, risk_budget=0.02)
    assert {answer.reasons for answer in feed(tighter, easy[1:201])} == {("no_credit",)}
    assert (read_status(tighter).risk_bound, read_status(tighter).account.answers) == (0.02, 200)
    retention.delete_old_rows(served, -1)
    assert read_status(configure(served.workspace, risk_budget=0.05)).account == before


def test_known_text_gets_the_teachers_answer_from_the_first_request_and_never_the_gates(served, easy):
    fresh = make_task(served.workspace.parent / "fresh")
    assert [route(fresh, easy[:1])[0].reasons for _ in range(2)] == [("no_gate",), ("cached",)]

    [first] = route(served, easy[:1], drifted, audits=True)
    again = route(served, easy[:1] * 50)
    assert {(a.label, a.reasons) for a in again} == {(first.label, ("cached",))}
    assert read_status(served).spending.saved_by_cache == 50


def test_known_text_keeps_its_answer_if_the_teacher_fails_when_asked_again(tmp_path):
    route(task := make_task(tmp_path, teacher={"retries": 0}), ["an invoice"])
    [answer] = route(task, ["an invoice"], lambda _: 1 / 0, audits=True)
    assert (answer.label, answer.reasons) == ("invoice", ("cached",))


def test_persons_correction_outranks_the_teacher_and_survives_an_edit(served, easy, tmp_path):
    [first] = route(served, easy[:1], audits=True)
    (tmp_path / "fixes.csv").write_text(f"request_id,label\n{first.request_id},{drifted(easy[0])}\n")
    label_sheet.import_table(served, tmp_path / "fixes.csv", None)
    for task in (served, configure(served.workspace, teacher={"revision": 2})):
        [answer] = route(task, easy[:1], audits=True)
        assert (answer.label, answer.reasons) == (drifted(easy[0]), ("corrected",))


def test_teacher_that_changed_in_silence_shows_and_known_texts_are_asked_again(tmp_path, easy):
    feed(task := make_task(tmp_path), easy[:100])
    answers = feed(task, easy[:100] * 8, drifted)
    assert [answer.label for answer in answers[-100:]] == [*map(drifted, easy[:100])]
    assert read_status(task).known_differed >= 5


@pytest.mark.parametrize("name", ["prompt.jinja", "classes.yaml", "live.yaml"])
def test_edit_is_no_cold_start_but_audits_more_for_a_while(served, easy, name):
    [known] = route(served, easy[:1], audits=True)
    before = (path := served.folder / name).read_text()
    edited = {"prompt.jinja": f"{before} Be brief.", "classes.yaml": f"{before}memo: A note\n"}
    path.write_text(edited.get(name, before.replace("teacher:\n", "teacher:\n  revision: 2\n")))
    answers = feed(task := configure(served.workspace), easy[:800])
    rates = [row.audit_rate for row in logged(task)[known.request_id :]]
    assert (min(rates[:500]), rates[-1], "cached" in answers[0].reasons) == (0.3, 0.1, False)
    assert count(answers[:100], "gate") > 50
    assert deployment(task).account(0.05).answers == 100_801


def test_class_that_was_taken_away_is_never_the_gates_answer(served, easy):
    path = served.folder / "classes.yaml"
    path.write_text(path.read_text().replace("invoice:", "bill:"))
    invoices = [text for text in easy[:80] if truth(text) == "invoice"]
    answers = feed(configure(served.workspace), invoices, lambda _: "bill")
    assert {(answer.label, answer.reasons) for answer in answers} == {("bill", ("class_changed",))}
