import shutil

import pytest

from bundles import make_rows
from lives import add_version, configure, deployment, feed, make_task, put_in_service, truth
from sortgate.errors import SortgateError
from sortgate.live import lifecycle
from sortgate.live.answer import hand_back
from sortgate.live.lifecycle import Version
from sortgate.live.status import describe_account, read_status
from sortgate.runtime.bundle import CERTIFICATE, seal
from sortgate.runtime.files import read_json, write_json

TEXTS = [row.text for row in make_rows(2000, 4)]
FOREIGN = [f"Ничего похожего модель не видела {number}" for number in range(100)]


def states(task):
    return [version.state for version in read_status(task).versions]


def drift(task):
    feed(task, TEXTS[1000:1300], lambda _: "letter")


@pytest.fixture
def from_labels(tmp_path, bundle):
    """A task whose pipeline has a bundle that people's labels certified at 5%."""
    with make_task(tmp_path) as task:
        shutil.copytree(bundle, task.pipeline_bundle)
        yield task


def test_new_version_replaces_the_old_and_a_rollback_undoes_that_but_not_the_account(served, bundle):
    add_version(served, bundle)
    assert {answer.version for answer in feed(served, TEXTS[:50])} == {2}
    account = read_status(served).account
    assert lifecycle.roll_back(served).number == 1
    assert (states(served), read_status(served).account) == (["serving", "replaced"], account)
    assert feed(served, TEXTS[50:51])[0].version == 1


def test_version_waits_for_a_person_if_the_setting_says_so(served, bundle):
    task = configure(served.workspace, learn={"approve": True})
    assert add_version(task, bundle).state == "waiting"
    assert feed(task, TEXTS[:1])[0].version == 1
    assert "sortgate approve" in read_status(task).waiting_for
    lifecycle.approve(task)
    assert feed(task, TEXTS[1:2])[0].version == 2


def test_declined_version_never_serves(served, bundle):
    add_version(task := configure(served.workspace, learn={"approve": True}), bundle)
    lifecycle.decline(task)
    assert states(task) == ["serving", "declined"]
    with pytest.raises(SortgateError, match="No such version is waiting"):
        lifecycle.approve(task)
    with pytest.raises(SortgateError, match="never been in service"):
        lifecycle.roll_back(task, 2)


def test_stopped_gate_stays_stopped_through_a_new_version(served, bundle):
    lifecycle.stop(served)
    assert add_version(served, bundle).state == "waiting"
    assert {answer.reasons for answer in feed(served, TEXTS[:20])} == {("gate_stopped",)}
    lifecycle.approve(served)
    assert "gate" in {answer.source for answer in feed(served, TEXTS[20:40])}


def test_rollback_after_a_stop_returns_to_the_version_that_was_stopped(served, bundle):
    add_version(served, bundle)
    lifecycle.roll_back(served)
    lifecycle.stop(served)
    assert lifecycle.roll_back(served).number == 1


def test_replica_on_another_machine_follows_through_the_store(tmp_path, bundle, postgresql):
    settings = {"log": postgresql, "learn": {"store": str(tmp_path / "store")}}
    replica = make_task(tmp_path / "serving", **settings)
    assert feed(replica, TEXTS[:1])[0].version is None
    put_in_service(make_task(tmp_path / "training", **settings), bundle, TEXTS[:120])
    assert "gate" in {answer.source for answer in feed(replica, TEXTS[120:130])}


def test_alarm_after_a_rollback_bars_every_earlier_version_and_only_a_new_one_ends_it(served, bundle):
    add_version(served, bundle)
    lifecycle.roll_back(served)
    drift(served)
    status = read_status(served)
    assert (status.state, status.alarm, status.audit_rate, status.version) == ("alarm", True, 1, None)
    for number in (None, 1, 2):
        with pytest.raises(SortgateError, match="before the last alarm"):
            lifecycle.roll_back(served, number)
    assert add_version(served, bundle).state == "serving"
    assert not read_status(served).alarm


def test_late_audits_raise_the_alarm_on_a_gate_that_was_stopped_since(served):
    asked = [answer for answer in feed(served, TEXTS[:300], teacher=None) if answer.ask_teacher]
    lifecycle.stop(served)
    hand_back(served, [(answer.request_id, "letter") for answer in asked])
    with pytest.raises(SortgateError, match="before the last alarm"):
        lifecycle.roll_back(served)


def test_alarm_outdates_a_waiting_version_and_one_in_training(served, bundle):
    add_version(task := configure(served.workspace, learn={"approve": True}), bundle)
    before = deployment(task)
    drift(task)
    assert not lifecycle.add_learnt(task, Version(fingerprint="", model=""), bundle, before, "")
    assert states(task) == ["alarm", "abandoned"]


def test_gate_that_people_certified_serves_at_once_and_outranks_the_teacher(from_labels, bundle):
    def careless(text):
        return "letter" if "invoice0" in text else truth(text)

    assert "gate" in {answer.source for answer in feed(from_labels, TEXTS[:1000], careless)[:20]}
    status = read_status(from_labels)
    assert (status.certified_by, status.alarm) == ("people", False)
    assert status.disagreement.low > 0.05
    assert add_version(from_labels, bundle).state == "waiting"


def test_gate_that_people_certified_alarms_even_from_a_first_disagreement_of_70_percent(from_labels):
    task = configure(from_labels.workspace, audit_rate=0.9)
    feed(task, TEXTS[:400], lambda text: "invoice" if TEXTS.index(text) % 20 < 19 else truth(text))
    status = read_status(task)
    assert (status.disagreement.rate, status.alarm) == (pytest.approx(0.7, abs=0.03), False)
    feed(task, TEXTS[400:600], lambda text: "invoice" if truth(text) == "letter" else "letter")
    assert read_status(task).alarm


def test_shift_in_the_share_that_fixed_thresholds_accept_raises_the_audit_rate(from_labels):
    feed(from_labels, TEXTS[:900])
    assert read_status(from_labels).audit_rate == 0.03
    feed(from_labels, FOREIGN)
    assert read_status(from_labels).audit_rate == 0.3


def test_certificate_above_the_budget_does_not_count_and_status_says_so(from_labels):
    task = configure(from_labels.workspace, risk_budget=0.02)
    assert {answer.source for answer in feed(task, TEXTS[:200])} == {"teacher"}
    status = read_status(task)
    assert (status.version, status.basis, status.risk_bound, status.label_bound) == (1, "account", 0.02, 0.05)
    assert "at 5%, which is above the budget" in describe_account(status)


def test_same_model_under_a_new_certificate_replaces_the_one_in_service(from_labels):
    folder = from_labels.pipeline_bundle
    assert lifecycle.adopt(from_labels, promoted=True)
    assert not lifecycle.adopt(from_labels, promoted=True)
    certificate = read_json(folder / CERTIFICATE)
    certificate["thresholds"]["answer"] = certificate["answer"]["threshold"] = 2
    write_json(folder / CERTIFICATE, certificate)
    seal(folder, {})
    assert lifecycle.adopt(from_labels, promoted=True).number == 2
    assert {answer.reasons[-1] for answer in feed(from_labels, TEXTS[:5])} == {"low_confidence"}
