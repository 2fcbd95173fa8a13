"""All the tasks behind the proxy: which one a call belongs to, and how the other calls become tasks.

`match` and the counting run in the server's loop. Searching and the files have one thread to themselves.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sortgate.live.task import CALL, LIVE, live_tasks
from sortgate.proxy import folder
from sortgate.proxy.finder import Finder, Found, as_edit, input_in
from sortgate.proxy.folder import Options, Pattern, key_of, kind_of
from sortgate.proxy.forms import TooEarlyError, gist, may_be_an_answer
from sortgate.proxy.protocols import Call, Said
from sortgate.proxy.task import ProxiedTask, describe, logger, usable
from sortgate.proxy.templates import Sample, Template, Texts, input_of, narrower
from sortgate.schema import Schema

_MOST_WAITING, _MOST_SET_APART = 200, 50
_WATCHED_CALLS, _WATCHED_CHARACTERS = 40, 1_000_000


class Tasks:
    def __init__(self, workspace: Path, options: Options, tell: Callable[[str], None]) -> None:
        self.workspace, self.options, self._tell = workspace.absolute(), options, tell
        self._tasks: dict[str, ProxiedTask] = {}
        self._by_kind: dict[str, list[tuple[Template, ProxiedTask | None]]] = {}
        self._set_apart: list[tuple[str, Template]] = []
        """Templates that add an instruction to a task's. Their calls are not that task's."""
        self._watched: dict[str, dict[Texts, str]] = {}
        self._finder, self._thread = Finder(), ThreadPoolExecutor(1, "sortgate-finder")
        self._room, self._faults = threading.Semaphore(_MOST_WAITING), set[str]()
        self._counting = threading.Lock()
        self._left_alone = Counter[str]()
        """Since they were last written."""
        self.guarded(folder.add_to_state, self.workspace, options, {})
        self._keep_up()

    @property
    def names(self) -> list[str]:
        return [*self._tasks]

    def match(self, call: Call) -> tuple[ProxiedTask, str] | None:
        """Return the task with the longest template that the call has, and the call's input."""
        for template, task in self._by_kind.get(key_of(kind_of(call)), ()):
            if (values := template.match(call.texts)) is not None:
                return (task, input_of(values)) if task else None
        return None

    def count(self, reason: str, calls: int = 1) -> None:
        with self._counting:
            self._left_alone[reason] += calls

    def notice(self, call: Call, said: Said) -> None:
        """Take an answered call that belongs to no task."""
        if (text := usable(said, call.options)) is None:
            self.count("no_answer")
        elif not may_be_an_answer(text):
            self.count("conversation" if "assistant" in call.roles else "free_text")
        else:
            self.count(_while_held(call))
            self._later(self._hold, call, said, time.monotonic())

    def watch(self, task: ProxiedTask, call: Call, reply: str) -> None:
        """Look among a task's calls for a further instruction, which its slots would hide."""
        task.last_call, recent = time.monotonic(), self._watched.setdefault(task.name, {})
        if sum(map(len, call.texts)) * _WATCHED_CALLS <= _WATCHED_CHARACTERS:
            recent[call.texts] = reply
        if len(recent) == _WATCHED_CALLS:
            self._later(self._narrow, task, self._watched.pop(task.name))

    def keep_up(self) -> None:
        """Follow the tasks that were added, renamed or deleted, and write the counts."""
        self._later(self._keep_up)

    def close(self) -> None:
        self._thread.shutdown()
        self.guarded(self._write_counts)
        for task in self._tasks.values():
            task.close()

    def guarded(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Return the job's result, or None if it fails. Each failure is reported once."""
        try:
            return job(*arguments)
        except Exception as error:
            if (fault := describe(error)) not in self._faults:
                self._faults.add(fault)
                logger.error("%s Calls are still relayed.", fault)
            return None

    def _later(self, job: Callable[..., None], *arguments: Any) -> None:
        if self._room.acquire(blocking=False):
            self._thread.submit(self.guarded, job, *arguments).add_done_callback(
                lambda _: self._room.release()
            )

    def _hold(self, call: Call, said: Said, when: float) -> None:
        if matched := self.match(call):  # Its task was found while the upstream answered it.
            self.count(_while_held(call), -1)
            matched[0].record(matched[1], said, "no_gate")
            return
        for found in self._finder.add(call, said, when):
            try:
                task = self._task_for(found)
            except TooEarlyError:
                continue
            self._finder.release(kind_of(call), found.calls)
            self.count(_while_held(call), -len(found.calls))
            if not task:
                self.count(found.reason or "too_many_tasks", len(found.calls))
                continue
            task.last_call = found.calls[-1].time
            for held in found.calls:
                task.record(input_in(task.pattern.template, held), held.said, "no_gate")
            self._set_apart = [(key, t) for key, t in self._set_apart if not found.has(t)]
            self._index()

    def _task_for(self, found: Found) -> ProxiedTask | None:
        if not found.task:
            return None
        pattern, schema = found.task
        for task in self._tasks.values():
            if (task.pattern.kind, task.pattern.template) == (pattern.kind, pattern.template):
                return task
        for task in sorted(self._tasks.values(), key=lambda task: -task.last_call):
            if edited := as_edit(task, pattern, schema, found.calls):
                task.edit(*edited)
                self._tell(f"The prompt of {task.name} has changed. It keeps what it has learnt.")
                return task
        with folder.locked(self.workspace):
            return self._found_by_another_replica(pattern, found) or self._create(pattern, schema)

    def _found_by_another_replica(self, pattern: Pattern, found: Found) -> ProxiedTask | None:
        """Its template may differ a little, since it came from other calls."""
        before = self.names
        self._keep_up()
        for task in (task for name, task in self._tasks.items() if name not in before):
            matches = (task.pattern.template.match(held.sample.texts) is not None for held in found.calls)
            if task.pattern.kind == pattern.kind and all(matches):
                return task
        return None

    def _create(self, pattern: Pattern, schema: Schema) -> ProxiedTask | None:
        if len(self._tasks) >= self.options.max_tasks:
            return None
        name = folder.create_task(self.workspace, pattern, schema, self.options)
        self._tasks = self._tasks | {name: ProxiedTask(self.workspace, name, self.options)}
        self._tell(f"Found the task {name}. Its call is in {Path(LIVE, name)}.")
        return self._tasks[name]

    def _narrow(self, task: ProxiedTask, calls: dict[Texts, str]) -> None:
        pattern = task.pattern
        samples = [
            Sample(t, gist(reply)) for t, reply in calls.items() if pattern.template.match(t) is not None
        ]
        if len(samples) == len(calls) and (template := narrower(pattern.template, samples)):
            self._set_apart = [*self._set_apart, (key_of(pattern.kind), template)][-_MOST_SET_APART:]
            self._index()

    def _keep_up(self) -> None:
        names = [
            name for name in live_tasks(self.workspace) if (self.workspace / LIVE / name / CALL).exists()
        ]
        before = self._tasks
        opened = {name: before.get(name) or self.guarded(self._open, name) for name in names}
        self._tasks = {name: task for name, task in opened.items() if task}
        self._index()
        for name in before.keys() - self._tasks.keys():
            before[name].close()
        self.guarded(self._write_counts)

    def _open(self, name: str) -> ProxiedTask:
        return ProxiedTask(self.workspace, name, self.options)

    def _index(self) -> None:
        entries: list[tuple[str, Template, ProxiedTask | None]]
        entries = [(key_of(task.pattern.kind), task.pattern.template, task) for task in self._tasks.values()]
        entries += [(key, template, None) for key, template in self._set_apart]
        by_kind: dict[str, list[tuple[Template, ProxiedTask | None]]] = {}
        for key, template, task in sorted(entries, key=lambda entry: -entry[1].size):
            by_kind.setdefault(key, []).append((template, task))
        self._by_kind = by_kind

    def _write_counts(self) -> None:
        with self._counting:
            counts, self._left_alone = self._left_alone, Counter()
        if counts:
            folder.add_to_state(self.workspace, self.options, counts)


def _while_held(call: Call) -> str:
    return "conversation" if "assistant" in call.roles else "no_template"
