"""Give a task a teacher: its folder under live/, and a workspace around it if there is none."""

import json
import os
import re
import shlex
from contextlib import ExitStack
from importlib import resources
from pathlib import Path

import jinja2

from sortgate.data.rows import read_split
from sortgate.errors import SortgateError, plural
from sortgate.live import lifecycle
from sortgate.live.last_log import LastLog
from sortgate.live.settings import FUNCTION, NO_TEACHER
from sortgate.live.task import CLASSES, LIVE, PROMPT, SETTINGS, live_tasks, open_task, stand_in_command
from sortgate.project import presets, workspace
from sortgate.project.presets import check_options, valid_name
from sortgate.project.survey import fetched, read_cleaned
from sortgate.project.workspace import check_vacant, missing_attributes
from sortgate.runtime.bundle import CERTIFICATE, read_certificate
from sortgate.runtime.certificate import percent
from sortgate.runtime.files import read_json
from sortgate.schema import Choice, Schema
from sortgate.schema.field import spelling
from sortgate.schema.file import read_classes, show_classes, to_yaml
from sortgate.schema.specs import from_specs
from sortgate.task import Task, load_tasks

_IGNORED = f"""\
# The log and the snapshot hold private text, and the versions are large.
/*
!/.gitignore
!/{SETTINGS}
!/{CLASSES}
!/{PROMPT}
"""


_PROMPT_HEADING = (
    "{{# The system message. The input follows as the user's message. `{}` is classes.yaml. #}}\n"
)
_DEFAULT_BUDGET = 0.05


def check_start(classes: Path | None, teacher: str | None) -> None:
    """Refuse a bad option before anything is written."""
    if not teacher or not teacher.strip():
        raise SortgateError(
            "Like --schema, --classes needs --teacher: a model's name, python:MODULE:FUNCTION, or none."
        )
    if teacher.startswith(FUNCTION) and not re.fullmatch(r"[\w.]+:[\w.]+", teacher.removeprefix(FUNCTION)):
        raise SortgateError(f"Give a function as --teacher {FUNCTION}MODULE:FUNCTION.")
    if classes:
        read_classes(classes)


def start(
    folder: Path,
    classes: Schema | Path | None,
    teacher: str,
    name: str | None,
    preset: str | None,
    risk_budget: float | None,
) -> str:
    """Write the task's folder, put a bundle that labels certified into service, and say what was done."""
    check_options(preset, risk_budget)
    workspace.recover(folder)
    exists, classes = (
        workspace.is_workspace(folder),
        read_classes(classes) if isinstance(classes, Path) else classes,
    )
    tasks = load_tasks(folder / "params.yaml") if exists else {}
    untaught = [task for task in tasks if task not in live_tasks(folder)]
    if not name and len(untaught) > 1:
        raise SortgateError(f"Give --name the task that gets the teacher: {', '.join(untaught)}.")
    name = valid_name(name or next(iter(untaught), None) or _default_name(folder))
    if name.lower() in map(str.lower, live_tasks(folder)):
        raise SortgateError(
            f"{name} has a teacher already. Change it in {folder / LIVE / name / SETTINGS}, "
            "or add another task with --name."
        )
    if name in tasks:
        classes = _fitting(classes, _trained_classes(folder, tasks[name]), name)
    elif not classes:
        raise SortgateError("Name the classes with --classes FILE, or labelled data with --from DATA.")
    if preset and classes.kind not in presets.presets()[preset]:
        raise SortgateError(f"The {preset} preset is not for a {classes.kind} task. Leave out --preset.")

    budget = risk_budget or _DEFAULT_BUDGET
    if not risk_budget and name in tasks and (folder / tasks[name].paths.bundle / CERTIFICATE).is_file():
        budget = max(budget, read_certificate(folder / tasks[name].paths.bundle).answer.risk_bound or 0)
    files = task_files(name, classes, teacher, preset, budget)
    LastLog(folder / LIVE / name, name).delete()  # A task of the same name may have been here.
    if exists:
        with workspace.written(folder, files):
            done = f"Gave {name} a teacher, in {folder / LIVE / name}, which is yours to commit."
        if name in tasks:
            with open_task(folder, name) as task:
                if lifecycle.adopt(task):
                    done += f" Its model is in service, with a risk_budget of {percent(budget)}."
    else:
        check_vacant(folder)
        files |= {"params.yaml": presets.without_tasks(), **workspace.generated_files([])}
        workspace.create(
            folder, files | missing_attributes(folder, []), f"Start a sortgate workspace for {name}"
        )
        done = f"Made the workspace {folder}. The settings, classes and prompt are in {Path(LIVE, name)}."
    counts = ", ".join(f"{len(field.choices):,} {field.noun}" for field in classes.fields)
    if classes.named:
        counts = plural(len(classes.named), "field")
    steps = _next_steps(folder, teacher, classes)
    return "\n".join([f"{name}: {counts}.", *show_classes(classes), f"{done} Next:", *steps])


def _default_name(folder: Path) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", folder.resolve().name.lower()))
    return name if name[:1].isalpha() else "task"


def task_files(
    name: str, classes: Schema, teacher: str, preset: str | None, budget: float, log: str | None = None
) -> dict[str, str]:
    templates = resources.files(__package__) / "templates"
    template = jinja2.Template(
        templates.joinpath("live.yaml.jinja").read_text("utf-8"), keep_trailing_newline=True
    )
    plain = re.fullmatch(r"[A-Za-z][\w./:-]*\w", teacher) and teacher.lower() not in ("null", "true", "false")
    model = NO_TEACHER if teacher.lower() == NO_TEACHER else teacher if plain else json.dumps(teacher)
    own = {
        SETTINGS: template.render(
            teacher=model, preset=preset or "null", risk_budget=budget, log=json.dumps(log)
        ),
        CLASSES: to_yaml(classes),
        PROMPT: _PROMPT_HEADING.format("fields" if classes.named else "classes") + classes.prompt,
        ".gitignore": _IGNORED,
    }
    return {f"{LIVE}/{name}/{file}": text for file, text in own.items()} | {
        f"{LIVE}/.gitignore": "/learn.lock\n"
    }


def _trained_classes(folder: Path, task: Task) -> Schema:
    """Return the classes of the task's own labelled rows."""
    if (answers := folder / task.paths.answers).is_file():
        return from_specs(read_json(answers)["fields"])
    if (labels := folder / task.paths.dataset / "train.parquet").is_file():
        rows = read_split(labels.parent, "train")
    else:
        with ExitStack() as stack:
            pins = task.params.sources.items()
            sources = {name: stack.enter_context(fetched(pin, folder, name)) for name, pin in pins}
            cleaned = read_cleaned(sources, task.params, lambda _: None)
        if cleaned.schema:
            return cleaned.schema
        rows = cleaned.rows
    pairs = {(span.label, "") for row in rows for span in row.spans or ()}
    pairs |= {(row.label, sublabel) for row in rows if row.label for sublabel in ("", row.sublabel or "")}
    return Schema.of_kind(
        task.params.kind, tuple(Choice(label, sublabel or None) for label, sublabel in sorted(pairs))
    )


def _fitting(given: Schema | None, trained: Schema, name: str) -> Schema:
    """Return the given classes, spelt as the data spells them."""
    if not given:
        return trained
    if given.kind != trained.kind:
        raise SortgateError(f"{name} is a {trained.kind} task, and the classes are for a {given.kind} task.")
    ours, theirs = ({(f.name, type(f)): f for f in each.compared.fields} for each in (given, trained))
    if ours.keys() != theirs.keys():
        raise SortgateError(
            f"The data of {name} has {_listed(trained)}, and the teacher would give {_listed(given)}. Make "
            "them the same, or start another task with --name."
        )
    pairs = [(ours[key], theirs[key]) for key in ours]
    if lacking := [c.name for asked, known in pairs for c in known.choices if not asked.find(c.name)]:
        raise SortgateError(
            f"The classes lack {', '.join(lacking[:10])}, which the data of {name} has. Add them, "
            "or start another task with --name."
        )
    if given.named:
        return given
    names = {spelling(n): n for entry in trained.entries for n in (entry.label, entry.sublabel) if n}
    entries = (
        Choice(
            names.get(spelling(entry.label), entry.label),
            entry.sublabel and names.get(spelling(entry.sublabel), entry.sublabel),
            entry.description,
        )
        for entry in given.entries
    )
    return Schema.of_kind(given.kind, tuple(entries))


def _listed(schema: Schema) -> str:
    return ", ".join(f"{field.name} ({field.type})" for field in schema.compared.named) or "one class"


def _next_steps(folder: Path, teacher: str, schema: Schema) -> list[str]:
    steps = [f"cd {shlex.quote(str(folder))}"] if folder.resolve() != Path.cwd() else []
    called = teacher.lower() != NO_TEACHER and not teacher.startswith(FUNCTION)
    if called and not (os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")):
        steps.append("export OPENAI_API_KEY=...  # and OPENAI_BASE_URL, for another server")
    if schema.missing_stand_ins:
        steps.append(f"{stand_in_command(schema)}  # Until then, the gate learns but does not answer.")
    return [f"  {step}" for step in (*steps, "sortgate route INPUT --learn", "sortgate status")]
