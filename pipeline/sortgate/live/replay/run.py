"""Run a replay in a temporary workspace. No rows pass while a model is trained."""

import io
import runpy
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from sortgate.live import due
from sortgate.live.answer import Answer
from sortgate.live.dispatch import Arrival, Dispatcher
from sortgate.live.handback import hand_back
from sortgate.live.home import Home, open_home
from sortgate.live.labelling import InvalidReplyError, Labelling, check_reply
from sortgate.live.learn import learn
from sortgate.live.log import requests, versions
from sortgate.live.log.database import Log
from sortgate.live.log.requests import Request
from sortgate.live.log.versions import State, Version
from sortgate.live.replay.stream import PastAnswer, Stream
from sortgate.live.settings import NO_TEACHER
from sortgate.live.start import task_files
from sortgate.live.trials import conclude
from sortgate.progress import progress
from sortgate.project import presets, workspace
from sortgate.task import Task

TASK = "replay"
FINAL_ROWS = 1000
_BATCH_ROWS = 20


@dataclass(frozen=True)
class Step:
    """What became of one row."""

    called: bool
    accepted: bool
    """By the gate, even if it was audited."""
    differed: bool | None
    """None unless the gate answered."""
    right: bool | None
    teacher_right: bool | None
    """None without a label."""


@dataclass(frozen=True)
class Change:
    row: int
    version: int
    state: str
    note: str


@dataclass(frozen=True)
class Replay:
    risk_budget: float
    steps: list[Step]
    history: list[Change]
    left_out: int

    def figures(self) -> dict[str, float | None]:
        states = [change.state for change in self.history]
        figures = {
            "rows": len(self.steps),
            "left_out": self.left_out,
            "risk_budget": self.risk_budget,
            "saved": _mean([not step.called for step in self.steps]),
            "disagreement": _mean([step.differed for step in self.steps]),
            "final_coverage": _mean([step.accepted for step in self.steps[-FINAL_ROWS:]]),
            "versions": states.count(State.SERVING),
            "alarms": states.count(State.ALARM),
        }
        if (accuracy := _mean([step.right for step in self.steps])) is None:
            return figures
        return figures | {
            "accuracy": accuracy,
            "teacher_accuracy": _mean([s.teacher_right for s in self.steps]),
        }


class ScriptWorkshop:
    """Runs the stages' own scripts in this process. A replay needs no cache, report, commits or int8."""

    def build(self, task: Task, number: int) -> None:
        graph = task.params.graph.model_copy(update={"try_int8": False})
        task = replace(task, params=task.params.model_copy(update={"graph": graph}))
        shutil.rmtree(task.paths.bundle.parent, ignore_errors=True)
        for stage in workspace.stages():
            if stage != "report":
                with redirect_stdout(io.StringIO()):
                    runpy.run_path(str(workspace.script(stage)))["main"](task)

    def record(self, home: Home, log: Log, version: Version) -> str:
        with log.write() as connection:
            versions.update(connection, version.number, tag="")
        return f"Version {version.number} is in service."


def replay(
    stream: Stream,
    risk_budget: float,
    preset: str | None = None,
    seed: int = 0,
    tell: Callable[[str], None] = print,
) -> Replay:
    with tempfile.TemporaryDirectory(prefix="sortgate-replay-") as folder:
        files = task_files(TASK, stream.classes, NO_TEACHER, preset, risk_budget)
        with workspace.written(
            Path(folder), files | {"params.yaml": presets.without_tasks(), "dvc.yaml": ""}
        ):
            home = open_home(folder)
        with closing(Dispatcher(home, seed=seed)) as dispatcher:
            for line in feed(dispatcher, stream.rows):
                tell(line)
            with dispatcher.log.read() as connection:
                logged = zip(requests.find(connection), stream.rows, strict=True)
                steps = [_step(home, *pair) for pair in logged]
                events = versions.read_events(connection)
    history = [Change(e["request"], e["version"], e["state"], e["note"]) for e in events]
    return Replay(risk_budget, steps, history, stream.left_out)


def feed(dispatcher: Dispatcher, rows: list[PastAnswer]) -> Iterator[str]:
    """The router is shown a past answer only if it asks for it."""
    home, log = dispatcher.home, dispatcher.log
    with progress(None, "replaying", " rows", len(rows)) as bar:
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = rows[start : start + _BATCH_ROWS]
            for row, answer in zip(
                batch, dispatcher.submit([Arrival(r.document) for r in batch]), strict=True
            ):
                if isinstance(answer, Answer) and answer.ask_teacher:
                    hand_back(home, log, answer.request_id, row.answer)
            bar.update(len(batch))
            conclude(home, log)
            if (done := start + len(batch)) < len(rows) and due.has_work(home, log):
                yield from (f"Row {done:,}: {line}" for line in learn(home, log, ScriptWorkshop()))


def _step(home: Home, logged: Request, row: PastAnswer) -> Step:
    try:
        teacher = check_reply(row.answer, home.classes, row.document.text)
    except InvalidReplyError:
        teacher = None
    gate = Labelling.load(logged.guess) if logged.source == "gate" and logged.guess else None
    return Step(
        called=logged.text is not None,
        accepted=logged.accepted,
        differed=not gate.agrees_with(teacher) if gate else None,
        right=(gate or logged.labelling) == row.truth if row.truth else None,
        teacher_right=teacher == row.truth if row.truth else None,
    )


def _mean(values: list[bool | None] | list[bool]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
