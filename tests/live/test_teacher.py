import asyncio
import subprocess
import sys
import threading

import pytest

from lives import configure, deployment, make_task, truth
from sortgate import Router
from sortgate.errors import SortgateError
from teachers import route

HANGING = """
import asyncio, sys, threading
import sortgate

def plain(text):
    threading.Event().wait()

async def blocking(text):
    plain(text)

async def in_a_thread(text):
    await asyncio.to_thread(plain, text)

for function in (plain, blocking, in_a_thread):
    with sortgate.Router(sys.argv[1], teacher=function) as router:
        print(router.route(["an invoice"])[0].reasons[-1])
"""


class ProviderError(Exception):
    status_code = 400


def test_function_may_be_plain_async_or_named_in_the_settings(tmp_path, monkeypatch):
    async def later(text):
        await asyncio.sleep(0)
        return truth(text)

    make_task(tmp_path)
    for number, function in enumerate((truth, later)):
        with Router(tmp_path, teacher=function) as router:
            answers = router.route([f"lease {number}"]) + asyncio.run(router.aroute([f"invoice {number}"]))
        assert [(a.label, a.sublabel) for a in answers] == [("contract", "lease"), ("invoice", "unknown")]
    monkeypatch.setattr("sys.path", [*sys.path])
    configure(tmp_path, teacher={"model": "python:lives:truth"})
    assert route(tmp_path, "supply")[0].sublabel == "supply"
    configure(tmp_path, teacher={"model": "python:lives:nothing"})
    with pytest.raises(SortgateError, match="is no function"):
        Router(tmp_path)


@pytest.mark.parametrize(
    ("error", "reason", "said"),
    [
        (ValueError("No quota for hunter2-hunter2 or sk-abc."), "teacher_failed", "No quota for *** or ***"),
        (SystemExit(3), "teacher_failed", "SystemExit"),
        (ProviderError("Blocked by the content filter"), "teacher_refused", "content filter"),
    ],
)
def test_exception_is_shown_without_secrets_and_only_its_type_is_logged(
    tmp_path, monkeypatch, error, reason, said
):
    def ask(text):
        raise error

    monkeypatch.setenv("SOME_API_TOKEN", "hunter2-hunter2")
    [answer] = route(task := make_task(tmp_path, teacher={"retries": 0}), "invoice", teacher=ask)
    assert (answer.reasons[-1], said in answer.detail) == (reason, True)
    assert deployment(task).teacher_failure["message"] == f"The function raised {type(error).__name__}."


def test_calls_that_hang_leave_threads_for_later_ones(tmp_path):
    task, released = make_task(tmp_path, teacher={"concurrency": 2, "deadline_seconds": 1}), threading.Event()
    with Router(task, teacher=lambda text: released.wait() if "hangs" in text else truth(text)) as router:
        hung, [later] = router.route(["hangs", "hangs too"]), router.route(["invoice"])
    released.set()
    assert [answer.label for answer in (*hung, later)] == ["unknown", "unknown", "invoice"]


def test_function_that_hangs_blocks_neither_its_caller_nor_the_exit(tmp_path):
    make_task(tmp_path, teacher={"deadline_seconds": 0.2})
    done = subprocess.run(
        [sys.executable, "-c", HANGING, tmp_path], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["teacher_failed"] * 3, "")


def test_answer_is_handed_back_by_id_and_only_the_first_counts(tmp_path):
    with Router(make_task(tmp_path)) as router:
        [asked] = router.route(["an invoice"])
        assert (asked.source, asked.ask_teacher) == ("none", True)
        assert router.hand_back(asked.request_id, "Invoice").label == "invoice"
        assert router.hand_back(asked.request_id, "letter").label == "invoice"
        with pytest.raises(SortgateError, match="no request 99"):
            router.hand_back(99, "letter")


def test_invalid_answers_detail_shows_what_came_and_the_log_does_not(tmp_path):
    [answer] = route(task := make_task(tmp_path), "a bill", teacher=lambda _: {"label": "Zanzibar"})
    task.close()
    assert (answer.reasons[-1], "Zanzibar" in answer.detail) == ("teacher_invalid", True)
    assert not any(b"Zanzibar" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
