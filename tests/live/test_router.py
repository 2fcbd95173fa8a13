import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bundles import make_addresses, make_rows
from lives import SPANS, Coin, configure, deployment, feed, logged, make_task, put_in_service, truth
from sortgate import Router
from sortgate.live import accounting, lifecycle, retention
from sortgate.live.accounting import Input
from sortgate.live.status import read_status
from sortgate.text import Document

TEXTS = [row.text for row in make_rows(1200, 4)]
FOREIGN = "Ничего похожего модель не видела"


def route(task, texts, teacher=truth, coin=None):
    with Router(task, teacher=teacher) as router:
        router.coin.seed(1)
        router.coin = coin or router.coin
        return router.route(texts)


def route_file(task, texts, teacher=truth, coin=None):
    inputs = [Input(Document(text, id=str(place)), place=str(place)) for place, text in enumerate(texts)]
    with Router(task, teacher=teacher) as router:
        router.coin = coin or Coin()
        return [answer for answers in router.begin(inputs) for answer in answers]


def test_gate_answers_all_but_the_audits_and_keeps_no_text_that_the_teacher_did_not_see(
    tmp_path, bundle, database
):
    task, seen = make_task(tmp_path, audit_rate=0.1, log=database), []
    put_in_service(task, bundle, TEXTS[:120])
    answers = route(task, TEXTS[200:], lambda text: seen.append(text) or truth(text))
    rows, status = logged(task)[120:], read_status(task)

    assert [a.label for a in answers] == [truth(text).split()[0] for text in TEXTS[200:]]
    assert [a.id for a in answers] == [str(number) for number in range(1000)]
    assert {row.audit_rate for row in rows if row.accepted} == {0.1}
    assert 70 < sum(row.audited and row.accepted for row in rows) < 130
    assert [a.source == "gate" for a in answers] == [row.accepted and not row.audited for row in rows]
    assert sorted(row.text for row in rows if row.text) == sorted(seen)
    assert status.answered == {"gate": 1000 - len(seen), "teacher": 120 + len(seen), "none": 0}
    assert status.disagreement.audits == sum(row.audited and row.accepted for row in rows)


def test_teacher_starts_before_the_gate_has_read_a_long_list(served):
    with Router(served, teacher=truth) as router:
        router.begin(Input(Document(text)) for text in TEXTS).advance()
        assert len(logged(served)) == 120 + 64


def test_opening_a_router_changes_nothing(tmp_path, bundle):
    shutil.copytree(bundle, (task := make_task(tmp_path)).pipeline_bundle)
    before = deployment(task), read_status(task)
    Router(tmp_path, teacher=truth).close()
    assert (deployment(task), read_status(task)) == before
    assert not (task.folder / "versions").exists()
    assert route(task, TEXTS[:1])[0].version == 1


def test_accepted_input_does_not_wait_for_the_teacher(served):
    asked, release = threading.Event(), threading.Event()

    def teacher(text):
        asked.set()
        return release.wait(60) and truth(text)

    with Router(served, teacher=teacher) as router, ThreadPoolExecutor() as pool:
        router.coin = Coin()
        slow = pool.submit(router.route, [FOREIGN])
        asked.wait(60)
        [quick] = asyncio.run(router.aroute(TEXTS[:1]))
        assert (quick.source, slow.done()) == ("gate", False)
        release.set()
        assert slow.result()[0].source == "teacher"


def test_texts_in_flight_together_make_one_call(tmp_path):
    task, seen = make_task(tmp_path), []
    answers = route(task, ["an invoice", "a lease"] * 20, lambda text: seen.append(text) or truth(text))
    assert sorted(seen) == ["a lease", "an invoice"]
    assert [a.label for a in answers] == ["invoice", "contract"] * 20
    status = read_status(task)
    assert (status.spending.calls, status.spending.saved_by_cache, status.account.answers) == (2, 38, 2)


def test_in_shadow_the_teacher_answers_all_and_the_gate_is_recorded(served, easy):
    task, debt = configure(served.workspace, shadow=True), read_status(served).account.debt
    assert {answer.source for answer in feed(task, easy[:40])} == {"teacher"}
    feed(task, easy[40:42], lambda _: "no such class")
    status = read_status(task)
    assert (status.state, status.disagreement.audits, status.account.debt) == ("shadow", 42, debt)
    assert status.disagreement.rate == pytest.approx(2 / 42)


def test_audit_that_fails_is_not_answered_by_the_gate_and_is_asked_again(served, easy, monkeypatch):
    route(served, easy[:5], coin=Coin())  # Its rate retires a level, which moves the debt.
    task, before = configure(served.workspace, teacher={"retries": 0}), read_status(served).account
    monkeypatch.setattr(accounting, "_RETRY_SECONDS", 0)
    router = Router(task, teacher=lambda _: 1 / 0)
    router.coin = Coin(audits=True)
    [answer] = router.route(TEXTS[:1])
    router.close(finish=False)
    assert (answer.source, answer.label, answer.guess.label) == ("none", "unknown", "contract")
    status = read_status(task)
    assert (status.unanswered_audits, status.account.debt > before.debt + 9) == (1, True)

    route(task, [])
    status = read_status(task)
    assert (status.unanswered_audits, status.account.debt) == (0, pytest.approx(before.debt))
    assert status.account.answers == before.answers  # Its caller never got that answer.


def test_lost_bundle_sends_everything_to_the_teacher(served):
    (served.folder / "versions/1/model.onnx").write_bytes(b"")
    [answer] = route(served, TEXTS[:1])
    assert (answer.source, answer.reasons) == ("teacher", ("bundle_unavailable",))


def test_caller_gets_the_answer_to_a_request_that_was_pruned_during_its_call(tmp_path):
    task = make_task(tmp_path)
    [answer] = route(task, ["an invoice"], lambda text: retention.delete_old_rows(task, -1) and truth(text))
    assert (answer.source, answer.label, logged(task)) == ("teacher", "invoice", [])


def test_rerun_of_a_file_keeps_its_answers_unless_their_version_was_stopped(served, easy):
    first = route_file(served, easy[:5])
    assert route_file(served, easy[:5], coin=Coin(audits=True)) == first
    lifecycle.stop(served)
    again = route_file(served, easy[:5])
    assert [{answer.source for answer in answers} for answers in (first, again)] == [{"gate"}, {"teacher"}]


def test_rerun_of_a_file_takes_no_answer_from_before_the_teacher_changed(tmp_path):
    task = make_task(tmp_path, teacher={"retries": 0})
    route(task, ["an invoice"])
    with lifecycle.changing(task) as (_, now):
        now.known_since = now.last_request
    assert route_file(task, ["an invoice"], lambda _: 1 / 0)[0].source == "none"
    assert route_file(task, ["an invoice"], lambda _: "letter")[0].label == "letter"


def test_tagger_is_served_under_the_same_account(tmp_path, tag_bundle):
    task, rows = make_task(tmp_path, SPANS), make_addresses(200, 4)
    put_in_service(task, tag_bundle, [row.text for row in rows[:120]])
    answers = route(task, [row.text for row in rows[120:]])
    assert [answer.spans for answer in answers] == [row.spans for row in rows[120:]]
    assert sum(answer.source == "gate" for answer in answers) > 60
