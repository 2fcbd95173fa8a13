"""A task's folder under live/: its settings, classes and prompt, which make up the teacher's question."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment
from ruamel.yaml import YAML, YAMLError

from sortgate.errors import SortgateError
from sortgate.live.classes import Classes, read_classes
from sortgate.live.log.database import Log
from sortgate.live.settings import LiveSettings
from sortgate.settings import explained

LIVE = "live"
SETTINGS, CLASSES, PROMPT = "live.yaml", "classes.yaml", "prompt.jinja"


@dataclass(frozen=True)
class Home:
    workspace: Path
    task: str
    settings: LiveSettings
    classes: Classes

    @property
    def folder(self) -> Path:
        return self.workspace / LIVE / self.task

    @property
    def pipeline_bundle(self) -> Path:
        return self.workspace / "data" / self.task / "bundle"

    @cached_property
    def prompt(self) -> str:
        path = self.folder / PROMPT
        try:
            jinja = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
            return jinja.from_string(path.read_text("utf-8-sig")).render(classes=self.classes.entries).strip()
        except (OSError, UnicodeError, TemplateError) as error:
            raise SortgateError(
                f"{path} cannot be read: {error}. Its one variable is `classes`; the text follows it."
            ) from error

    @cached_property
    def question(self) -> str:
        """A digest of all that shapes the teacher's answers. A trial's certificate is for one of these."""
        teacher = self.settings.teacher.model_dump(include={"model", "options", "max_characters"})
        parts = [teacher, str(self.settings.teacher.revision), self.prompt, self.classes.to_yaml()]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]

    def open_log(self) -> Log:
        if not self.settings.log:
            return Log(self.folder / "log.sqlite", self.task)
        if "${" in (url := os.path.expandvars(self.settings.log)):
            raise SortgateError(f"`log` in {self.folder / SETTINGS} names a variable that is not set.")
        return Log(url, self.task)


def live_tasks(workspace: Path) -> list[str]:
    return sorted(path.parent.name for path in workspace.glob(f"{LIVE}/*/{SETTINGS}"))


def open_home(workspace: str | os.PathLike[str] = ".", task: str | None = None) -> Home:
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
    return Home(workspace, task, settings, read_classes(folder / CLASSES))
