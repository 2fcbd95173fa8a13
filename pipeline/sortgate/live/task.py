"""A task that has a teacher: its settings, classes and prompt under live/TASK/, and its log."""

import hashlib
import json
import os
import re
import shlex
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment
from ruamel.yaml import YAML, YAMLError

from sortgate.certify.rare import default_limit
from sortgate.errors import SortgateError
from sortgate.live.last_log import SQLITE_FILE, LastLog
from sortgate.live.log import Log
from sortgate.live.settings import NO_TEACHER, LiveSettings, TeacherSettings
from sortgate.runtime.bundle import training_columns
from sortgate.schema import Schema
from sortgate.schema.field import spelling
from sortgate.schema.file import read_classes, to_yaml
from sortgate.schema.named import SetField
from sortgate.settings import explained

LIVE = "live"
SETTINGS, CLASSES, PROMPT = "live.yaml", "classes.yaml", "prompt.jinja"
CALL = "call.json"
"""Only a task that the proxy found has it."""


@dataclass(frozen=True)
class LiveTask:
    """The files as they were when it was opened. The log opens on first use, and closes with `with`."""

    workspace: Path
    name: str
    settings: LiveSettings
    schema: Schema
    may_be_empty: bool = False
    """Whether its log may be empty though an earlier one was not."""
    only_watched: bool = False
    """Whether it is in shadow whatever its files say."""

    @property
    def folder(self) -> Path:
        return self.workspace / LIVE / self.name

    @property
    def pipeline_bundle(self) -> Path:
        return self.workspace / "data" / self.name / "bundle"

    @property
    def embeddings_file(self) -> Path:
        return self.folder / "embeddings.npz"

    @property
    def learning_log(self) -> Path:
        return self.folder / "learn.log"

    @cached_property
    def training_columns(self) -> dict[str, str]:
        """The column of each field, by the pipeline's bundle or else params.yaml, or {} if neither says."""
        if columns := training_columns(self.pipeline_bundle):
            return columns
        with suppress(OSError, YAMLError, LookupError, TypeError, AttributeError):  # Training reports these.
            section = YAML(typ="safe").load(self.workspace / "params.yaml")["tasks"][self.name]
            return {field: str(name) for field, name in section["dataset"]["columns"].items() if name}
        return {}

    @property
    def wants_title(self) -> bool:
        """Whether to look for a column of titles that nobody has named."""
        return "title" in self.training_columns if self.training_columns else not self.schema.indexes_text

    @property
    def is_proxied(self) -> bool:
        return (self.folder / CALL).is_file()

    @property
    def shadow(self) -> bool:
        """Whether the gate is only recorded: by the settings, or since a field has no stand-in yet."""
        return self.settings.shadow or self.only_watched or bool(self.schema.missing_stand_ins)

    @cached_property
    def prompt(self) -> str:
        path = self.folder / PROMPT
        try:
            jinja = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
            template = jinja.from_string(path.read_text("utf-8-sig"))
            return template.render(classes=self.schema.entries, fields=self.schema.named).strip()
        except (OSError, UnicodeError, TemplateError) as error:
            raise SortgateError(
                f"{path} cannot be read: {error}. It may use `classes` or `fields`; the text follows it."
            ) from error

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that shapes the teacher's answers, which a stand-in or a `within` does not."""
        form = self.schema.json_schema() if self.schema.named else to_yaml(self.schema)
        if self.is_proxied:  # Its prompt is the whole call. Its choices are learnt, and grow.
            form = ""
        teacher = self.settings.teacher.model_dump(include={"model", "options", "max_characters"})
        parts = [teacher, str(self.settings.teacher.revision), self.prompt, form]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]

    @cached_property
    def settings_digest(self) -> str:
        """A digest of all that its files say."""
        said = json.dumps([self.fingerprint, self.settings.model_dump()], sort_keys=True, default=str)
        return hashlib.sha256(said.encode()).hexdigest()[:12]

    @cached_property
    def log(self) -> Log:
        if "${" in (url := os.path.expandvars(self.settings.log or "")):
            raise SortgateError(f"`log` in {self.folder / SETTINGS} names a variable that is not set.")
        with ExitStack() as unless_accepted:
            log = Log(url if self.settings.log else self.folder / SQLITE_FILE, self.name)
            unless_accepted.callback(log.close)
            if not self.may_be_empty:
                self.last_log.check(log)
            unless_accepted.pop_all()
        return log

    @cached_property
    def last_log(self) -> LastLog:
        return LastLog(self.folder, self.name)

    def with_schema(self, schema: Schema) -> Self:
        """Return the task with more choices, and the same open log."""
        widened = replace(self, schema=schema)
        vars(widened)["log"] = self.log
        return widened

    def missed_limit(self, label: str) -> float:
        """Return the share of a class's requests that the gate may answer as another class."""
        named = {spelling(name): limit for name, limit in self.settings.max_missed.items()}
        sets = tuple(f"{field.name}=" for field in self.schema.named if isinstance(field, SetField))
        if label.startswith(sets):  # As in a certificate, a set's labels have a limit only if they are named.
            return named.get(spelling(label), 1)
        return named.get(spelling(label), default_limit(self.settings.risk_budget))

    def close(self) -> None:
        if "log" in vars(self):
            self.log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def stand_in_command(schema: Schema, task: str | None = None) -> str:
    """Return the command that sets the stand-ins which are missing."""
    options = [f"--stand-in {shlex.quote(f'{name}=VALUE')}" for name in schema.missing_stand_ins]
    return " ".join(["sortgate fields", *options, *(["--task", task] if task else [])])


def live_tasks(workspace: Path) -> list[str]:
    return sorted(path.parent.name for path in workspace.glob(f"{LIVE}/*/{SETTINGS}"))


def open_task(workspace: str | os.PathLike[str] = ".", task: str | None = None) -> LiveTask:
    workspace = Path(workspace).absolute()
    if not (tasks := live_tasks(workspace)):
        raise SortgateError(
            f"{workspace} has no task with a teacher. Go to your workspace, or make one with "
            "`sortgate init DIR --classes FILE --teacher MODEL`. To give a trained task a teacher, "
            "run `sortgate init . --teacher MODEL` in its workspace."
        )
    if task is None and len(tasks) == 1:
        [task] = tasks
    if task not in tasks:
        raise SortgateError(f"Give --task one of the tasks that have a teacher: {', '.join(tasks)}.")
    folder = workspace / LIVE / task
    try:
        content = YAML(typ="safe").load(folder / SETTINGS)
    except (OSError, YAMLError) as error:
        raise SortgateError(f"{folder / SETTINGS} cannot be read: {error}") from error
    with explained(LiveSettings, file=folder / SETTINGS):
        settings = LiveSettings.model_validate(content)
    schema = read_classes(folder / CLASSES)
    labels = {spelling(label): label for label in schema.all_labels}
    if unknown := [name for name in settings.max_missed if spelling(name) not in labels]:
        raise SortgateError(
            f'max_missed in {folder / SETTINGS} names "{unknown[0]}", which is none of the classes: '
            f"{', '.join(labels.values())}."
        )
    return LiveTask(workspace, task, settings, schema)


def log_alone(workspace: Path, name: str, fault: SortgateError) -> LiveTask:
    """Find the log of a task whose files have a mistake, so that its gate can still be stopped."""
    folder = workspace / LIVE / name
    try:
        line = re.search(r"^log:.*", (folder / SETTINGS).read_text("utf-8-sig", "replace"), re.MULTILINE)
        url = YAML(typ="safe").load(line[0])["log"] if line else None
        settings = LiveSettings(teacher=TeacherSettings(model=NO_TEACHER), log=url)
    except (OSError, YAMLError, TypeError, ValueError):
        raise fault from None
    if not url and not (folder / "log.sqlite").is_file():
        raise fault
    return LiveTask(workspace, name, settings, Schema(()))
