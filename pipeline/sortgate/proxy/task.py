"""One task behind the proxy: ask its router who answers a call, and enter the upstream's reply.

All that touches its files or its log runs in the task's own thread, in order. So a reply is entered before
the caller's next call is routed, and a log that is slow or gone holds up no other task.
"""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from sortgate.errors import SortgateError
from sortgate.live import lifecycle
from sortgate.live.accounting import Input, digest, settle
from sortgate.live.answer import Answer
from sortgate.live.faults import Fault
from sortgate.live.last_log import SQLITE_FILE
from sortgate.live.requests import Reply
from sortgate.live.router import SMALL_BATCH, Router
from sortgate.live.tables import Call
from sortgate.live.task import CALL, CLASSES, LIVE, PROMPT, SETTINGS, open_task
from sortgate.proxy import folder
from sortgate.proxy.folder import Options, Pattern
from sortgate.proxy.protocols import Said
from sortgate.runtime.decision import Assessment
from sortgate.schema import InvalidAnswerError, Schema
from sortgate.text import Document

PATIENCE_SECONDS = 3.0
"""A call waits no longer than this for the gate. It is then relayed."""
_MOST_WAITING, _MOST_REMEMBERED = 2000, 5000
_REOPEN_SECONDS = 5
_SHORT_LIMIT = 16
"""A program that allows so few tokens means to cut its answers off."""

logger = logging.getLogger("sortgate")


class Routed(NamedTuple):
    """A call's row in the log, with the text of our reply unless the upstream must answer."""

    request_id: int
    source: str | None = None
    reply: str | None = None


Batch = dict[Future[Routed | None], str]
"""The text of each call that waits to be routed."""


class ProxiedTask:
    def __init__(self, workspace: Path, name: str, options: Options) -> None:
        self.name, self._workspace, self._options = name, workspace, options
        self.pattern = Pattern.read(workspace / LIVE / name)
        self.last_call = 0.0
        self._thread = ThreadPoolExecutor(1, f"sortgate-{name}")
        self._jobs: set[Future] = set()
        self._queueing = threading.RLock()
        self._batch: Batch | None = None
        """The last job, if it routes calls and has not begun. A call that comes meanwhile joins it."""
        self._busy_since: float | None = None
        self._router: Router | None = None
        self._stamp: object = None
        self._failed_at, self._fault = -_REOPEN_SECONDS - 1.0, ""
        self._failed_audits: OrderedDict[str, int] = OrderedDict()
        self._seen_once: OrderedDict[str, str] = OrderedDict()

    def route(self, text: str) -> "Future[Routed | None]":
        """Its result is None if the task has failed, or keeps no row for such a call."""
        routed: Future[Routed | None] = Future()
        with self._queueing:
            if self._batch and len(self._batch) < SMALL_BATCH and not self._is_stuck():
                self._batch[routed] = text
            else:
                batch = {routed: text}
                job, self._batch = self._later(self._route, batch), batch
                job.add_done_callback(lambda _: self._give_up(batch))
        return routed

    def settle(self, routing: "Future[Routed | None]", text: str, status: int, said: Said | None) -> None:
        """Enter the upstream's reply, or its failure, to a call that was routed."""
        self._later(self._settle, routing, text, status, said, always=True)

    def record(self, text: str, said: Said, reason: str) -> None:
        """Enter a call that the upstream has answered without the gate being asked."""
        self._later(self._record, text, said, reason, always=reason == "no_gate")

    def assess(self, texts: list[str]) -> tuple[Schema, list[Assessment]] | None:
        """Return the schema and what the model in service makes of these texts, which is [] with no model."""
        return self._later(self._assess, texts).result()

    def edit(self, pattern: Pattern, schema: Schema) -> None:
        """Take up the same question in other words. The teacher's fingerprint changes, and all else stays."""

        def save(router: Router) -> None:
            folder.save(router.task, pattern, schema)
            self.pattern = pattern

        self._later(save, always=True).result()

    def close(self) -> None:
        self._thread.submit(self._close)
        self._thread.shutdown()

    def _later(self, job: Callable[..., Any], *arguments: Any, always: bool = False) -> Future:
        with self._queueing:
            self._batch = None
            if len(self._jobs) >= _MOST_WAITING or (self._is_stuck() and not always):
                (skipped := Future[None]()).set_result(None)
                return skipped
            future = self._thread.submit(self._run, job, *arguments)
        self._jobs.add(future)
        future.add_done_callback(self._jobs.discard)
        return future

    def _is_stuck(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > PATIENCE_SECONDS

    def _take(self, batch: Batch) -> Batch:
        """Close a batch, and return the calls that still wait for it. They can no longer be cancelled."""
        with self._queueing:
            if self._batch is batch:
                self._batch = None
        return {
            call: text
            for call, text in batch.items()
            if not call.done() and (call.running() or call.set_running_or_notify_cancel())
        }

    def _give_up(self, batch: Batch) -> None:
        for call in self._take(batch):
            call.set_result(None)

    def _run(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Return None if anything fails. The task is then left out for a while, and opened again."""
        if time.monotonic() - self._failed_at < _REOPEN_SECONDS:
            return None
        self._busy_since = time.monotonic()
        try:
            result, self._fault = job(self._open(), *arguments), ""
            return result
        except Exception as error:
            if (fault := describe(error)) != self._fault:
                logger.error("The calls of %s are only relayed for now. %s", self.name, fault)
            self._failed_at, self._fault = time.monotonic(), fault
            self._close()
            return None
        finally:
            self._busy_since = None

    def _open(self) -> Router:
        """Return the router, opened again if a file has changed or the log is no longer the same file."""
        if not self._router or self._stamp != self._read_stamp():
            self._close()
            task = replace(open_task(self._workspace, self.name), only_watched=self._options.shadow)
            self.pattern = Pattern.read(task.folder)
            self._router = Router(task, learn=self._options.learn)
            self._stamp = self._read_stamp()
            self._router.maintenance.start()
        return self._router

    def _read_stamp(self) -> object:
        own = self._workspace / LIVE / self.name
        files = [(own / name).stat() for name in (SETTINGS, CLASSES, PROMPT, CALL)]
        log = (own / SQLITE_FILE).stat().st_ino if (own / SQLITE_FILE).exists() else None
        return log, [(file.st_mtime_ns, file.st_size) for file in files]

    def _close(self) -> None:
        if router := self._router:
            self._router = None
            self._failed_audits.clear()
            with suppress(Exception):  # Its log may be gone.
                router.close(finish=False)

    def _route(self, router: Router, batch: Batch) -> None:
        new = {}
        for call, text in self._take(batch).items():
            if owed := self._failed_audits.pop(digest(text), None):  # The caller's retry completes the audit.
                call.set_result(Routed(owed))
            else:
                new[call] = Input(Document(text), fresh=router.task.shadow)
        for call, answer in zip(new, chain.from_iterable(router.begin(new.values())), strict=True):
            call.set_result(self._routed(answer))

    def _routed(self, answer: Answer) -> Routed | None:
        if answer.source == "none":
            return Routed(answer.request_id) if answer.ask_teacher else None
        reply = self.pattern.form.write({"label": answer.label} if answer.fields is None else answer.fields)
        return Routed(answer.request_id, "gate" if answer.source == "gate" else "cache", reply)

    def _settle(self, router: Router, routing: Future, text: str, status: int, said: Said | None) -> None:
        if routing.cancelled() or not (routed := routing.result()) or routed.source:
            return
        if said:
            reply = self._reply(router, text, said)
        else:
            cause = f"The upstream replied with status {status}." if status else "The upstream gave no reply."
            reply = Reply(call=Call.FAILED, fault=Fault.OUTAGE, cause=cause)
        [row] = settle(router.task, [(routed.request_id, reply)])
        if row.retry_at:
            _remember(self._failed_audits, digest(text), row.id)

    def _record(self, router: Router, text: str, said: Said, reason: str) -> None:
        [[answer]] = router.begin([Input(Document(text), escalated_for=reason, fresh=True)])
        if answer.ask_teacher:
            reply = self._reply(router, text, said)
            settle(router.task, [(answer.request_id, reply)])

    def _reply(self, router: Router, text: str, said: Said) -> Reply:
        usd = router.task.settings.teacher.prices.of(
            said.input_tokens, said.output_tokens, said.cached_tokens
        )
        paid = Reply(
            call=Call.INVALID, input_tokens=said.input_tokens, output_tokens=said.output_tokens, usd=usd
        )
        if (content := usable(said, self.pattern.kind.options)) is None:
            return replace(paid, fault=Fault.INVALID, cause="The reply was refused, or cut off.")
        self._widen(router, text, content)
        try:
            return replace(
                paid, call=Call.ANSWERED, values=self.pattern.form.read(router.task.schema, content)
            )
        except InvalidAnswerError as error:
            return replace(paid, fault=Fault.INVALID, cause=str(error))

    def _widen(self, router: Router, text: str, content: str) -> None:
        """Take up the reply's new values, if another input has had them too."""
        form, schema = self.pattern.form, router.task.schema
        for name, value in form.novelties(schema, content):
            novelty = digest(name, repr(value))
            if self._seen_once.get(novelty, digest(text)) != digest(text):
                form, schema = form.widened(schema, name, value)
            _remember(self._seen_once, novelty, digest(text))
        if schema != router.task.schema:
            self.pattern = replace(self.pattern, form=form)
            folder.save(router.task, self.pattern, schema)
            router.task, self._stamp = router.task.with_schema(schema), self._read_stamp()

    def _assess(self, router: Router, texts: list[str]) -> tuple[Schema, list[Assessment]]:
        with router.log.read() as connection:
            version = lifecycle.read_deployment(connection).serving
        if not version or not (bundle := router.bundle_of(version)):
            return router.task.schema, []
        scores = bundle.model.score([*map(Document, texts)], bundle.calibration)
        return router.task.schema, list(bundle.model.assess(scores, bundle.calibration))


def usable(said: Said, options: dict[str, Any]) -> str | None:
    """Return the text of a reply, unless it was cut off against the program's will."""
    return None if said.cut_off and options.get("max_tokens", _SHORT_LIMIT + 1) > _SHORT_LIMIT else said.text


def describe(error: Exception) -> str:
    """Say what failed. Another library's message could quote a call, so only its type is shown."""
    if isinstance(error, SortgateError | OSError):
        return str(error).replace(" Nothing is answered until it can be.", "")
    return f"This is a bug of sortgate's: {type(error).__name__}."


def _remember(memory: OrderedDict[str, Any], key: str, value: Any) -> None:
    memory[key] = value
    if len(memory) > _MOST_REMEMBERED:
        memory.popitem(last=False)
