"""The proxy's files in a workspace: a folder under live/ for each task, with the call that it stands for."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from sortgate.errors import SortgateError
from sortgate.live import schedule, tables
from sortgate.live.last_log import LastLog
from sortgate.live.log import create_database
from sortgate.live.settings import NO_TEACHER
from sortgate.live.start import task_files
from sortgate.live.task import CALL, CLASSES, LIVE, PROMPT, SETTINGS, LiveTask, live_tasks
from sortgate.project import presets, workspace
from sortgate.proxy.forms import Form
from sortgate.proxy.protocols import Call, Format
from sortgate.proxy.templates import Template
from sortgate.schema import Schema
from sortgate.schema.file import to_yaml
from sortgate.task import load_tasks

OWN = f"{LIVE}/.proxy"
"""The folder of what belongs to no task. It holds no text of any call."""
_NAME_WORDS, _LOCK_SECONDS = 3, 60
_FILLER = re.compile(
    "an?|and|answer|are|as|assistant|at|be|below|by|categor.*|choose|class.*|data|do|does|final|following|"
    "for|format|from|given|helpful|in|input|into|is|its?|json|label|message|of|on|one|only|or|output|please|"
    "reply|respon.*|result|return|schema|text|that|the|these|this|to|user|which|with|your?"
)


@dataclass(frozen=True)
class Options:
    shadow: bool = False
    risk_budget: float = 0.05
    """For new tasks."""
    max_tasks: int = 20
    log: str | None = None
    """The URL of a PostgreSQL server, on which each new task gets a database."""
    learn: bool = True


@dataclass(frozen=True)
class Pattern:
    """The calls that are one task, and the form of their replies."""

    kind: Call
    """What they all have. Its texts are the assistant's, and are empty for the other roles."""
    template: Template
    form: Form

    @classmethod
    def read(cls, folder: Path) -> "Pattern":
        try:
            content = json.loads((folder / CALL).read_bytes())
            own = content["kind"]
            kind = Call(
                own["model"],
                Format(**own["format"]),
                tuple(own["roles"]),
                tuple(own["texts"]),
                own["options"],
            )
            return cls(kind, Template(tuple(map(tuple, content["template"]))), Form(**content["form"]))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise SortgateError(
                f"{folder / CALL} cannot be read ({error!r}). Restore it, or delete the task's folder."
            ) from error

    def files(self, name: str, schema: Schema) -> dict[str, str]:
        """Return the files that change with the calls, by their paths in the workspace."""
        content = {"kind": asdict(self.kind), "template": self.template.messages, "form": asdict(self.form)}
        own = {CALL: json.dumps(content, indent=1) + "\n", CLASSES: to_yaml(schema), PROMPT: self._prompt()}
        return {f"{LIVE}/{name}/{file}": text for file, text in own.items()}

    def _prompt(self) -> str:
        """Show the call. This gives the teacher's fingerprint, so it has all that shapes the answers."""
        kind = self.kind
        lines = [f"model: {kind.model}", f"options: {json.dumps(kind.options, sort_keys=True)}"]
        lines.append(f"format: {json.dumps(asdict(kind.format), sort_keys=True)}")
        lines += [f"\n{role}: {text}" for role, text in zip(kind.roles, self.template.shown(), strict=True)]
        shown = re.sub(r"\{(?=[{%#])", "{{ '{' }}", "\n".join(lines)).encode(errors="replace").decode()
        return f"{{# The task's calls, as the proxy found them. Edit your program, not this. #}}\n{shown}\n"


def kind_of(call: Call) -> Call:
    """Keep what all calls of a task share. An assistant's turns are examples only if they never change."""
    turns = zip(call.roles, call.texts, strict=True)
    return replace(call, texts=tuple(text if role == "assistant" else "" for role, text in turns))


def key_of(kind: Call) -> str:
    return json.dumps([kind.model, vars(kind.format), kind.roles, kind.texts, kind.options], sort_keys=True)


def is_proxied(folder: Path) -> bool:
    return (folder / OWN).is_dir()


def prepare(folder: Path) -> None:
    """Make the folder a workspace, unless it is one. Several replicas may start at once."""
    if not is_proxied(folder):
        workspace.recover(folder)
        if not workspace.is_workspace(folder):
            workspace.check_vacant(folder)
    with locked(folder):
        workspace.recover(folder)
        _write(folder, {f"{OWN}/.gitignore": "*\n"})
        if not workspace.is_workspace(folder):
            files = {"params.yaml": presets.without_tasks(), f"{LIVE}/.gitignore": "/learn.lock\n"}
            files |= workspace.generated_files([]) | workspace.missing_attributes(folder, [])
            workspace.create(folder, files, "Start a sortgate workspace for the proxy")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep the other replicas from writing the proxy's files. A thread may take it again."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / OWN / "lock", _LOCK_SECONDS, is_singleton=True))
        except Timeout as error:
            raise SortgateError(f"Another proxy has locked {folder / OWN} for too long. Stop it.") from error
        except OSError as error:
            raise SortgateError(f"{folder} cannot be written ({error.strerror}). Choose another.") from error
        yield


def create_task(folder: Path, pattern: Pattern, schema: Schema, options: Options) -> str:
    """Write a new task's files, and return its name. Its settings come last, since they make it a task."""
    stem = _name_of(pattern, schema)
    taken = {path.name.lower() for path in (folder / LIVE).iterdir()} | _sections(folder)
    name = next(name for name in (f"{stem}-{n}" if n > 1 else stem for n in count(1)) if name not in taken)
    log = options.log and create_database(options.log, name)
    files = task_files(name, schema, NO_TEACHER, None, options.risk_budget, log) | pattern.files(name, schema)
    files[f"{LIVE}/{name}/.gitignore"] += f"!/{CALL}\n"
    settings = files.pop(f"{LIVE}/{name}/{SETTINGS}")
    LastLog(folder / LIVE / name, name).delete()  # A task of the same name may have been here.
    _write(folder, files | {f"{LIVE}/{name}/{SETTINGS}": settings})
    return name


def save(task: LiveTask, pattern: Pattern, schema: Schema) -> None:
    _write(task.workspace, pattern.files(task.name, schema))


def read_state(folder: Path) -> tuple[Options, Counter[str]]:
    """Return the options of the last proxy that ran, and the counts of the calls that were left alone."""
    try:
        state = json.loads((folder / OWN / "state.json").read_bytes())
        return Options(**state["options"]), Counter(state["left_alone"])
    except (OSError, ValueError, LookupError, TypeError):
        return Options(), Counter()


def add_to_state(folder: Path, options: Options, left_alone: Mapping[str, int]) -> None:
    if not is_proxied(folder):
        raise SortgateError(f"{folder / OWN} is gone. Start the proxy again.")
    with locked(folder):
        _, counts = read_state(folder)
        counts.update(left_alone)
        _write(folder, {f"{OWN}/state.json": json.dumps({"options": asdict(options), "left_alone": +counts})})


def rename(task: LiveTask, name: str) -> None:
    """Move a task's folder, and put the new name into its log. A running proxy follows."""
    folder = task.workspace
    if task.name.lower() in _sections(folder):
        raise SortgateError(
            f"{task.name} has a section in params.yaml, and DVC's outputs bear its name. Keep it."
        )
    if presets.valid_name(name).lower() in {*map(str.lower, live_tasks(folder)), *_sections(folder)}:
        raise SortgateError(f"There is a task called {name} already. Choose another name.")

    def stamp(new: str) -> None:
        with task.log.write() as connection:
            connection.execute(tables.about.update().values(task=new))

    try:
        with schedule.lock(task), ExitStack() as undo:
            stamp(name)
            undo.callback(stamp, task.name)
            task.folder.rename(folder / LIVE / name)
            undo.pop_all()
    except Timeout as error:
        raise SortgateError("A task is training. Rename this one when that has finished.") from error
    except OSError as error:
        raise SortgateError(
            f"{task.folder} cannot be moved ({error.strerror}). Stop the proxy first."
        ) from error
    task.last_log.delete()
    LastLog(folder / LIVE / name, name).delete()


def _name_of(pattern: Pattern, schema: Schema) -> str:
    """Take the first telling words of the format's name, the instructions, the fields and their choices."""
    parts = [pattern.kind.format.name, " ".join(pattern.template.shown())[:2000]]
    parts += [*(field.name for field in schema.named), *(entry.label for entry in schema.entries)]
    about = re.sub("(?<=[a-z])(?=[A-Z])", " ", " ".join(parts)).lower()
    words = [word for word in re.findall(r"[^\W_]+", about) if re.fullmatch("[a-z]{2,20}", word)]
    telling = dict.fromkeys(word for word in words if not _FILLER.fullmatch(word))
    return "-".join([*telling][:_NAME_WORDS]) or "task"


def _sections(folder: Path) -> set[str]:
    return {name.lower() for name in load_tasks(folder / "params.yaml")}


def _write(folder: Path, files: Mapping[str, str]) -> None:
    with locked(folder), workspace.written(folder, files):
        pass
