import threading
from concurrent.futures import Future
from contextlib import closing

import pytest
from sortgate.live.dispatch import Arrival, Dispatcher

import sortgate
from bundles import make_addresses, make_rows
from lives import SPANS, configure, logged, make_home, put_in_service, status_of, truth
from sortgate.text import Document

TEXTS = [row.text for row in make_rows(1200, 4)]
FOREIGN = "Ничего похожего модель не видела"


def submit(dispatcher, texts):
    return dispatcher.submit([Arrival(Document(text)) for text in texts])


def route(home, texts, teacher=truth):
    with closing(Dispatcher(home, teacher, seed=1)) as dispatcher:
        return [due.result() if isinstance(due, Future) else due for due in submit(dispatcher, texts)]


@pytest.fixture
def home(tmp_path, bundle):
    home = make_home(tmp_path, audit_rate=0.1)
    put_in_service(home, bundle, TEXTS[:120])
    return home


@pytest.fixture
def easy(bundle):
    """One text that the gate accepts."""
    decisions = sortgate.load(bundle).predict(TEXTS[200:220])
    return [text for text, d in zip(TEXTS[200:220], decisions, strict=True) if d.route == "accept"][:1]


def test_gate_answers_all_but_the_audits_and_keeps_no_text_that_the_teacher_did_not_see(
    tmp_path, bundle, database
):
    home, seen = make_home(tmp_path, audit_rate=0.1, log=database), []
    put_in_service(home, bundle, TEXTS[:120])
    answers = route(home, TEXTS[200:], lambda text: seen.append(text) or truth(text))
    rows, status = logged(home)[120:], status_of(home)

    assert [a.label for a in answers] == [truth(text).split()[0] for text in TEXTS[200:]]
    assert {row.audit_rate for row in rows} == {0.1}
    assert 70 < sum(row.audited for row in rows) < 130
    assert [a.source == "gate" for a in answers] == [row.accepted and not row.audited for row in rows]
    assert sorted(row.text for row in rows if row.text) == sorted(seen)
    assert status.answered == {"gate": 1000 - len(seen), "teacher": 120 + len(seen), "none": 0}
    assert status.disagreement.audits == sum(row.audited and row.accepted for row in rows)


def test_teacher_starts_before_the_gate_has_read_a_long_list(home, monkeypatch):
    sizes, whole = [], Dispatcher.submit
    monkeypatch.setattr(
        Dispatcher, "submit", lambda self, batch: sizes.append(len(batch)) or whole(self, batch)
    )
    with sortgate.Router(home.workspace, teacher=truth) as router:
        answers = router.route(TEXTS[200:500])
    assert sizes == [64, 64, 128, 44]
    assert [answer.id for answer in answers] == [str(number) for number in range(300)]


def test_coin_does_not_depend_on_the_text(home):
    route(home, TEXTS[200:400])
    route(home, [FOREIGN, ""] * 100)
    rows = logged(home)[120:]
    assert [row.audited for row in rows[:200]] == [row.audited for row in rows[200:]]


def test_repeats_come_from_the_cache_and_audits_never_do(home):
    seen = []
    with closing(Dispatcher(home, lambda text: seen.append(text) or "letter", seed=1)) as dispatcher:
        submit(dispatcher, [FOREIGN])[0].result()
        for due in submit(dispatcher, [FOREIGN] * 100):
            assert (due.result() if isinstance(due, Future) else due).label == "letter"
    rows = logged(home)[121:]
    assert {(row.audited, row.call) for row in rows} == {(True, "answered"), (False, "cached")}
    assert len(seen) == 1 + sum(row.audited for row in rows)


def test_accepted_input_does_not_wait_for_the_teacher(home, easy):
    release = threading.Event()
    with closing(Dispatcher(home, lambda text: release.wait(30) and truth(text), seed=1)) as dispatcher:
        [slow] = submit(dispatcher, [FOREIGN])
        [quick] = submit(dispatcher, easy)
        assert (quick.source, slow.done()) == ("gate", False)
        release.set()
        assert slow.result().source == "teacher"


def test_in_shadow_the_teacher_answers_all_and_the_gate_is_recorded(home):
    home = configure(home.workspace, shadow=True)
    assert {answer.source for answer in route(home, TEXTS[200:240])} == {"teacher"}
    assert status_of(home).disagreement.audits > 30


def test_audit_that_fails_is_not_answered_by_the_gate(home, easy):
    home = configure(home.workspace, audit_rate=1, teacher={"retries": 0})
    [answer] = route(home, easy, lambda _: 1 / 0)
    assert (answer.source, answer.label, status_of(home).unanswered_audits) == ("none", "unknown", 1)


@pytest.mark.parametrize("name", ["prompt.jinja", "classes.yaml", "live.yaml"])
def test_another_question_takes_the_gate_out_until_it_is_undone(home, easy, name):
    path = home.folder / name
    before = path.read_text()
    changed = {"prompt.jinja": f"{before} Be brief.", "classes.yaml": f"{before}memo: A note\n"}
    path.write_text(changed.get(name, before.replace("teacher:\n", "teacher:\n  revision: 2\n")))
    assert route(configure(home.workspace), easy)[0].reasons == ("teacher_changed",)
    path.write_text(before)
    assert route(configure(home.workspace), easy)[0].source == "gate"


def test_lost_bundle_sends_everything_to_the_teacher(home, easy):
    (home.folder / "versions/1/model.onnx").write_bytes(b"")
    [answer] = route(home, easy)
    assert (answer.source, answer.reasons) == ("teacher", ("bundle_unavailable",))


def test_tagger_goes_through_the_same_trial(tmp_path, tag_bundle):
    home, rows = make_home(tmp_path, SPANS), make_addresses(200, 4)
    put_in_service(home, tag_bundle, [row.text for row in rows[:120]])
    answers = route(home, [row.text for row in rows[120:]])
    assert [answer.spans for answer in answers] == [row.spans for row in rows[120:]]
    assert sum(answer.source == "gate" for answer in answers) > 60
