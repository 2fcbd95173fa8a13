import html
import re
import shutil
import subprocess
import sys

import httpx
import pytest

from bundles import make_rows
from lives import add_version, configure, deployment, logged
from sortgate.live import fixes, lifecycle, retention
from sortgate.live.spot_check import Sampler
from sortgate.live.status import read_status
from sortgate.live.training_data import take_snapshot
from sortgate.web.timeline import read_timeline


def shown(client, queue):
    return int(re.search(r'data-request="(\d+)"', client.get(queue).text)[1])


def words(client, address=""):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", client.get(address).text)).split())


def buttons(client):
    return re.findall(r"data-posts=.*>(.+)</button>", client.get("").text)


def label(client, queue, request, name):
    assert client.post(f"{queue}/label/{request}", json={"answer": {"label": name}}).is_success


def suspects(life):
    with life.task.log.read() as connection:
        found = fixes.suspects(connection, life.task, Sampler(life.task.fingerprint))
    return {suspect.request: suspect.doubt for suspect in found}


def texts(count, seed):
    return [row.text for row in make_rows(count, seed)]


def test_command_prints_a_loopback_address_that_needs_its_token(new_life):
    new_life()
    command = [sys.executable, "-m", "sortgate", "watch", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"(http://127\.0\.0\.1:\d+/)\S{32}/", process.stdout.readline())
            assert "sortgate route INPUT" in httpx.get(address[0], trust_env=False).text
            assert httpx.get(address[1], trust_env=False).status_code == 403
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("token", "headers"),
    [
        ("toke", {}),
        ("tökén", {}),
        ("token", {"Host": "localhost.example"}),
        ("token", {"Origin": "http://127.0.0.1:9"}),
        ("token", {"Origin": "null"}),
    ],
)
def test_other_tokens_hosts_and_origins_can_neither_read_nor_act(classifier, token, headers):
    client = classifier.client()
    assert client.get(f"http://127.0.0.1/{token}/check", headers=headers).status_code == 403
    assert client.post(f"http://127.0.0.1/{token}/stop", headers=headers).status_code == 403
    assert deployment(classifier.task).serving


def test_spot_check_page_does_not_depend_on_the_teachers_answer(new_life):
    life = new_life()
    pages = []
    for answer in ("invoice", "letter"):
        [request] = life.route(["Some text"], lambda _, answer=answer: answer)
        pages.append(re.sub(rf"(?i)(request(=.| )){request}", "", life.client().get("check").text))
        retention.delete_old_rows(life.task, 0)
    assert pages[0] == pages[1]


def test_only_fixes_train_and_only_checks_measure(classifier):
    client, task = classifier.client(), classifier.task
    check, fix = shown(client, "check"), shown(client, "fix")
    label(client, "fix", fix, "contract / supply")
    assert 'id="accuracy"' not in client.get("").text
    label(client, "check", check, "contract / supply")
    assert "1 labelled, 0 skipped" in words(client)
    with task.log.read() as connection:
        rows = take_snapshot(task, connection, deployment(task)).rows
    changed = {row.id: row.answered for row in rows if row.answer != classifier.row(row.id).answer}
    assert changed == {fix: {"label": "contract", "sublabel": "supply"}}


def test_skip_never_replaces_a_label(classifier):
    request = shown(client := classifier.client(), "check")
    label(client, "check", request, "letter")
    assert client.post(f"check/skip/{request}").is_success
    assert classifier.given("check") == {request: {"label": "letter", "sublabel": None}}


@pytest.mark.parametrize(
    ("address", "answer", "cause"),
    [
        ("fix/label/1", "contract", "none of the classes"),
        ("fix/label/9999", "letter", "no request 9999"),
        ("check/undo/5", None, "no longer in the log"),
        ("versions/1/approve", None, "No such version is waiting"),
        ("versions/1/decline", None, "No such version is waiting"),
        ("versions/2/rollback", None, "no version 2"),
        ("stop?task=other", None, "no such task"),
    ],
)
def test_bad_request_names_its_cause_and_changes_nothing(classifier, address, answer, cause):
    response = classifier.client().post(address, json={"answer": {"label": answer}})
    assert response.status_code == 409
    assert cause in response.text
    assert not classifier.given("fix")
    assert deployment(classifier.task).serving


def test_fix_queue_holds_the_disagreements_but_not_the_spot_checks_next_rows(classifier):
    with classifier.task.log.read() as connection:
        blind = Sampler(classifier.task.fingerprint).pool(connection, ()).upcoming(())[:50]
    rows = [row for row in map(classifier.row, range(1, 321)) if row.answer not in (None, row.guess)]
    expected = {row.id: "accepted" if row.accepted else "escalated" for row in rows if row.id not in blind}
    assert len(expected) < len(rows)
    found = suspects(classifier)
    assert found == expected
    assert [*found.values()] == sorted(found.values())


def test_fix_queue_holds_labels_that_look_wrong_once_for_each_text(new_life):
    life = new_life(audit_rate=1)
    first, once = life.route(["twice", "once"], lambda _: "letter")
    second, invalid = life.route(["twice", "odd"], lambda text: "invoice" if text == "twice" else "?")
    client = life.client()
    for request in (first, second, invalid):
        client.post(f"check/skip/{request}")
    label(client, "check", once, "invoice")
    expected = [(once, "spot_check"), (second, "inconsistent"), (invalid, "unanswered")]
    assert [*suspects(life).items()] == expected


def test_fixes_of_a_renamed_class_are_announced_and_come_first(classifier):
    client = classifier.client()
    for request, name in ((1, "letter"), (2, "invoice"), (3, "letter")):
        label(client, "fix", request, name)
    classifier.edit("classes.yaml", "letter", "note")
    assert "2 of your fixes name a class that is no longer" in words(client)
    assert "It was: letter" in words(client, "fix")
    client.post(f"fix/skip/{shown(client, 'fix')}")
    assert shown(client, "fix") == 3
    label(client, "fix", 3, "note")
    assert "1 of your fixes" in words(client)


def test_alarm_says_since_when_what_moved_and_what_comes_next(classifier):
    classifier.route([text for text in texts(1200, 9) if "invoice" in text][:120], lambda _: "letter")
    now, page = deployment(classifier.task), words(client := classifier.client())
    since = [
        row for row in logged(classifier.task)[now.changed_at : now.alarm_at] if row.accepted and row.answer
    ]
    differed = [row for row in since if row.guess != row.answer]
    rate = sum(row.weight for row in differed) / sum(row.weight for row in since)
    assert rate > 0.6
    assert f"began at about request {now.changed_at + 1}" in page
    assert f"{rate:.1%} of its answers differed from the teacher's ({len(differed)} of {len(since)}" in page
    assert re.search(r"audits since then\. invoice → letter", page)
    assert f"A new version can train after {200 - (now.last_request - now.alarm_at)} more" in page
    assert not buttons(client)


def test_overview_says_when_saving_can_begin(new_life):
    life = new_life()
    life.route(texts(150, 9))
    page = words(life.client())
    assert "Saving can begin after about 535 more answers" in page  # ln(80) / 0.128 / 5% is 685.
    assert "can train after 50 more" in page
    assert "Credit: 5% of 150 answers8 Debt: the most that differ, with 95% confidence34" in page


def test_after_a_stop_the_version_before_is_offered_too(classifier, bundle):
    add_version(classifier.task, bundle)
    (client := classifier.client()).post("stop")
    assert buttons(client) == ["Roll back to version 1", "Resume version 2"]
    add_version(classifier.task, bundle)
    assert buttons(client)[:2] == ["Approve version 3", "Decline version 3"]
    assert client.post("versions/3/decline").text == "Declined version 3."
    assert client.post("versions/1/rollback").text == "Version 1 is in service."
    assert buttons(client) == ["Stop the gate"]


@pytest.mark.parametrize("opened_before", [True, False])
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("live.yaml", "risk_budget", "risk_bugdet"),
        ("live.yaml", "teacher:", "teacher: ["),
        ("classes.yaml", "A bill", "A: bill"),
        ("prompt.jinja", "endfor", "end"),
    ],
)
def test_mistake_in_a_file_is_shown_and_does_not_break_stop(classifier, opened_before, file, old, new):
    client = classifier.client()
    if opened_before:
        client.get("")
    classifier.edit(file, old, new)
    assert file in words(client)
    assert buttons(client) == ["Stop the gate"]
    assert client.post("stop").is_success
    assert deployment(classifier.task).stopped
    classifier.edit(file, new, old)
    assert buttons(client) == ["Resume version 1"]


def test_several_tasks_open_on_a_list_and_each_has_its_own_pages(classifier):
    for name in ("other", "broken"):
        shutil.copytree("live/t", f"live/{name}", ignore=shutil.ignore_patterns("*log*"))
    (classifier.task.workspace / "live/broken/live.yaml").write_text("teacher: [")
    page = words(client := classifier.client())
    assert re.search("3 tasks.*broken unreadable.*live.yaml cannot be read.*other learning.*t serving", page)
    assert "No request has come yet" in words(client, "?task=other")
    assert client.post("stop").status_code == 409
    assert client.post("stop?task=other").is_success
    assert deployment(classifier.task).serving


def test_spot_check_starts_again_after_a_change_of_teacher(classifier):
    assert "Nothing is left to check" not in words(client := classifier.client(), "check")
    configure(classifier.task.workspace, teacher={"revision": 2}).close()
    assert "Nothing is left to check" in words(client, "check")


def test_timeline_is_what_was_served_through_an_edit_and_a_stop_and_outlives_the_rows(classifier):
    task = configure(classifier.task.workspace, teacher={"prices": {"per_call": 0.01}})
    classifier.edit("prompt.jinja", "Sort", "Put")
    classifier.route(texts(100, 9))
    lifecycle.stop(task)
    classifier.route(texts(10, 10))
    classifier.route(texts(10, 10))
    rows, spending = logged(task), read_status(task).spending
    retention.delete_old_rows(task, 0)
    with task, task.log.read() as connection:
        stretches = read_timeline(connection, task.settings.teacher.prices).stretches
    assert {(420, 1), (440, 0)} <= {(s.end, s.version) for s in stretches}
    by_gate, known = sum(row.source == "gate" for row in rows), sum(row.call == "cached" for row in rows)
    assert min(by_gate, known) > 0
    assert sum(s.gate_share * (s.end - s.start) for s in stretches) == pytest.approx(by_gate)
    assert sum(s.known_share * (s.end - s.start) for s in stretches) == pytest.approx(known)
    assert (stretches[-1].spent, stretches[-1].saved) == pytest.approx((spending.usd, spending.usd_saved))
