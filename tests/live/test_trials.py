import shutil
from concurrent.futures import wait
from contextlib import closing

import pytest
from sortgate.live.dispatch import Arrival, Dispatcher
from sortgate.live.handback import hand_back
from sortgate.live.trials import conclude

import sortgate
from bundles import make_rows
from lives import configure, logged, make_home, put_in_service, put_on_trial, service, status_of, truth
from sortgate.errors import SortgateError
from sortgate.live import controls, shelf
from sortgate.live.log import requests
from sortgate.runtime.bundle import CERTIFICATE, open_bundle, seal
from sortgate.runtime.files import read_json, write_json
from sortgate.text import Document

TEXTS = [row.text for row in make_rows(1000, 4)]


@pytest.fixture
def router(tmp_path):
    with closing(Dispatcher(make_home(tmp_path), seed=0)) as dispatcher:
        yield dispatcher


def feed(router, texts, teacher=truth):
    answers = router.submit([Arrival(Document(text)) for text in texts])
    for text, answer in zip(texts, answers, strict=True):
        if answer.ask_teacher and teacher:
            hand_back(router.home, router.log, answer.request_id, teacher(text))
    return answers


def tried(router, bundle, teacher=truth, **plan):
    put_on_trial(router.home, router.log, bundle, **plan)
    feed(router, TEXTS[:400], teacher)
    return conclude(router.home, router.log).state


def test_trial_takes_a_fixed_number_of_later_audits_and_waits_for_each(router, bundle):
    feed(router, TEXTS[:30])
    put_on_trial(router.home, router.log, bundle)
    [pending] = feed(router, TEXTS[30:31], teacher=None)
    feed(router, TEXTS[31:200])
    assert [row.id for row in logged(router.home) if row.trial] == list(range(31, 151))
    assert conclude(router.home, router.log) is None

    hand_back(router.home, router.log, pending.request_id, truth(TEXTS[30]))
    version = conclude(router.home, router.log)
    assert (version.state, version.claims.answer.rows) == ("serving", 120)
    assert sortgate.load(shelf.path_of(router.home, version)).predict(TEXTS[:1])[0].route == "accept"


def test_failed_audit_is_asked_again(tmp_path, bundle, monkeypatch):
    monkeypatch.setattr(requests, "_RETRY_SECONDS", 0)
    home, replies = make_home(tmp_path, teacher={"retries": 0}), ["invoice"]
    with closing(Dispatcher(home, lambda _: replies.pop(1))) as router:
        put_on_trial(home, router.log, bundle)
        wait(router.submit([Arrival(Document("a bill"))]))
    assert status_of(home).unanswered_audits == 1
    sortgate.Router(tmp_path, teacher=lambda _: "invoice").close()
    assert [(row.call, row.trial) for row in logged(home)] == [("answered", 1)]


@pytest.mark.parametrize("other", ["no such class", "contract / supply"])
def test_invalid_answers_and_other_subclasses_count_against_it(router, bundle, other):
    assert tried(router, bundle, lambda text: other if "lease" in text else truth(text)) == "failed"
    assert tried(router, bundle, rows=200) == "serving"
    first, second = (v.trial_plan.trial for v in service(router.home, router.log).versions)
    assert (second.number, second.alpha < first.alpha) == (2, True)


def test_candidate_that_accepts_no_more_does_not_replace_the_gate_unless_that_is_stopped(router, bundle):
    assert [tried(router, bundle), tried(router, bundle)] == ["serving", "no_better"]
    controls.stop(router.home, router.log)
    assert feed(router, TEXTS[:1])[0].reasons[0] == "gate_stopped"
    assert tried(router, bundle) == "serving"

    controls.roll_back(router.home, router.log, 1)
    assert feed(router, TEXTS[:1])[0].version == 1
    assert service(router.home, router.log).trials == 3
    with pytest.raises(SortgateError, match="never been in service"):
        controls.roll_back(router.home, router.log, 2)


def test_version_waits_for_a_person_if_the_setting_says_so(tmp_path, bundle):
    with closing(Dispatcher(make_home(tmp_path, learn={"approve": True}), seed=0)) as router:
        assert tried(router, bundle) == "waiting"
        assert feed(router, TEXTS[:1])[0].version is None
        assert "sortgate approve" in status_of(router.home).waiting_for
        controls.approve(router.home, router.log)
        assert feed(router, TEXTS[:1])[0].version == 1


def test_replica_on_another_machine_follows_through_the_store(tmp_path, bundle, postgresql):
    settings = {"log": postgresql, "learn": {"store": str(tmp_path / "store")}}
    with closing(Dispatcher(make_home(tmp_path / "serving", **settings), seed=0)) as replica:
        assert feed(replica, TEXTS[:1])[0].version is None
        put_in_service(make_home(tmp_path / "training", **settings), bundle, TEXTS[:120])
        assert feed(replica, TEXTS[:1])[0].source == "gate"


def test_drift_raises_the_alarm_and_only_a_new_version_ends_it(router, bundle):
    tried(router, bundle)
    for start in range(0, 1000, 20):
        feed(router, TEXTS[start : start + 20], lambda _: "letter")
    status = status_of(router.home)
    assert (status.alarm, status.audit_rate, status.version) == (True, 1, None)
    with pytest.raises(SortgateError, match="before the last alarm"):
        controls.roll_back(router.home, router.log, 1)
    assert tried(router, bundle) == "serving"
    assert not status_of(router.home).alarm


def test_gate_that_people_certified_serves_at_once_and_outranks_the_teacher(tmp_path, bundle):
    def careless(text):
        return "letter" if "invoice0" in text else truth(text)

    home = make_home(tmp_path)
    shutil.copytree(bundle, home.pipeline_bundle)
    with closing(Dispatcher(configure(tmp_path, audit_rate=0.5), seed=0)) as router:
        assert "gate" in {answer.source for answer in feed(router, TEXTS, careless)}
        status = status_of(home)
        assert (status.certified_by, status.alarm) == ("people", False)
        assert status.disagreement.low > 0.05
        controls.stop(home, router.log)
        assert tried(router, bundle) == "waiting"


def test_same_model_under_a_new_certificate_replaces_the_one_in_service(tmp_path, bundle):
    home = make_home(tmp_path)
    shutil.copytree(bundle, folder := home.pipeline_bundle)
    with closing(home.open_log()) as log:
        assert controls.adopt(home, log, replace=True)
        assert not controls.adopt(home, log, replace=True)
        certificate = read_json(folder / CERTIFICATE)
        certificate["thresholds"]["answer"] = certificate["answer"]["threshold"] = 0.999
        write_json(folder / CERTIFICATE, certificate)
        seal(folder, {})
        version = controls.adopt(home, log, replace=True)
    assert open_bundle(shelf.certified(home, version)).thresholds.answer == 0.999
