import re
import subprocess
import sys

import httpx
import pytest
from sortgate.live.labelling import Labelling

from bundles import make_rows
from lives import configure, service, truth
from sortgate.live import fixes, snapshot
from sortgate.live.log import upkeep
from sortgate.live.spot_check import Sampler
from sortgate.web.overview import read_timeline


def shown(client, queue):
    return int(re.search(r'data-request="(\d+)"', client.get(queue).text)[1])


def suspects(life):
    with life.log.read() as connection:
        found = fixes.suspects(connection, life.home.question, Sampler(life.home.question))
    return {suspect.request: suspect.doubt for suspect in found}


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
    assert client.post(f"http://127.0.0.1/{token}/versions/1/stop", headers=headers).status_code == 403
    assert service(classifier.home, classifier.log).gate


def test_spot_check_page_does_not_depend_on_the_teachers_answer(new_life):
    life = new_life()
    pages = []
    for answer in ("invoice", "letter"):
        [request] = life.route(["Some text"], lambda _, answer=answer: answer)
        pages.append(re.sub(rf"(?i)(request(=.| )){request}", "", life.client().get("check").text))
        upkeep.prune(life.log, 0)
    assert pages[0] == pages[1]


def test_only_fixes_train_and_only_checks_measure(classifier):
    client, home = classifier.client(), classifier.home
    check, fix = shown(client, "check"), shown(client, "fix")
    client.post(f"fix/label/{fix}", json={"answer": "contract / supply"})
    assert 'id="accuracy"' not in client.get("").text
    client.post(f"check/label/{check}", json={"answer": "contract / supply"})
    assert "1 labelled, 0 skipped" in client.get("").text
    with classifier.log.read() as connection:
        rows = snapshot.take(connection, home, service(home, classifier.log), withhold=False).rows
    assert {row.id: row.labelling for row in rows if row.answer != classifier.row(row.id).answer} == {
        fix: Labelling("contract", "supply")
    }


def test_skip_never_replaces_a_label(classifier):
    request = shown(client := classifier.client(), "check")
    client.post(f"check/label/{request}", json={"answer": "letter"})
    assert client.post(f"check/skip/{request}").is_success
    assert classifier.given("check") == {request: Labelling("letter")}


@pytest.mark.parametrize(
    ("address", "answer", "cause"),
    [
        ("fix/label/1", "contract", "none of the classes"),
        ("fix/label/9999", "letter", "no request 9999"),
        ("check/undo/5", None, "no longer in the log"),
        ("versions/1/approve", None, "No such version is waiting"),
        ("versions/2/stop", None, "no version 2"),
    ],
)
def test_bad_request_names_its_cause_and_changes_nothing(classifier, address, answer, cause):
    response = classifier.client().post(address, json={"answer": answer})
    assert response.status_code == 409
    assert cause in response.text
    assert not classifier.given("fix")
    assert service(classifier.home, classifier.log).gate


def test_fix_queue_holds_the_disagreements_but_not_the_spot_checks_next_rows(classifier):
    with classifier.log.read() as connection:
        blind = Sampler(classifier.home.question).pool(connection, ()).upcoming(())[:50]
    rows = [row for row in map(classifier.row, range(121, 321)) if row.answer not in (None, row.guess)]
    expected = {row.id: "accepted" if row.accepted else "escalated" for row in rows if row.id not in blind}
    assert len(expected) < len(rows)
    found = suspects(classifier)
    assert found == expected
    assert [*found.values()] == sorted(found.values())


def test_fix_queue_holds_labels_that_look_wrong_once_for_each_text(new_life):
    life = new_life()
    first, _ = life.route(["twice", "once"], lambda _: "letter")
    second, invalid = life.route(["twice", "odd"], lambda text: "invoice" if text == "twice" else "?")
    client = life.client()
    for request in (first, second, invalid):
        client.post(f"check/skip/{request}")
    client.post("check/label/2", json={"answer": "invoice"})
    assert [*suspects(life).items()] == [(2, "spot_check"), (second, "inconsistent"), (invalid, "unanswered")]


def test_alarm_is_explained_marked_and_offers_no_rollback(classifier):
    classifier.route([row.text for row in make_rows(60, 9)], lambda _: "letter")
    page = classifier.client().get("").text
    assert "Alarm: the gate differed" in page
    assert 'class="turn alarm"' in page
    assert "<code>sortgate learn</code>" in page
    assert "Nothing needs your attention" not in page
    assert "Roll back" not in page


def test_page_follows_a_change_of_teacher(classifier):
    client = classifier.client()
    assert "Nothing needs your attention" in client.get("").text
    configure(classifier.home.workspace, teacher={"revision": 2})
    assert "the certificate no longer applies" in client.get("").text
    assert "Nothing is left to check" in client.get("check").text


def test_timeline_agrees_with_the_rows_and_outlives_them(classifier):
    classifier.client().post("versions/1/stop")
    classifier.route(["a letter"] * 10, truth)
    rows = [classifier.row(id) for id in range(1, 331)]
    upkeep.prune(classifier.log, 0)
    with classifier.log.read() as connection:
        stretches = read_timeline(connection).stretches
    assert [(s.end, s.version) for s in stretches if s.end in (120, 320, 330)] == [
        (120, 0),
        (320, 1),
        (330, 0),
    ]
    assert sum(s.accepted_share * (s.end - s.start) for s in stretches) == sum(row.accepted for row in rows)
    assert stretches[-1].spent == pytest.approx(sum(row.call == "answered" for row in rows))
    assert stretches[-1].saved == pytest.approx(sum(row.source == "gate" for row in rows))
