"""Add a source of people's labels to a task with a teacher, which may have no section in params.yaml yet."""

from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from sortgate import inputs
from sortgate.data.readers import content
from sortgate.errors import SortgateError
from sortgate.inputs.records import InputError
from sortgate.live.lifecycle import LOG_SOURCE
from sortgate.live.recipe import pin_log, snapshot_path
from sortgate.live.task import LiveTask, live_tasks, open_task
from sortgate.project import workspace
from sortgate.project.survey import fetched, pin_source
from sortgate.project.tasks import add_source
from sortgate.task import load_tasks
from sortgate.text import Document

_SAMPLE_ROWS = 2000


def taught_task(name: str | None) -> LiveTask | None:
    """Open the task that is named, or else the only one, if it learns from its teacher's answers."""
    taught, sections = live_tasks(Path()), load_tasks()
    names = sorted({*taught, *sections})
    if taught and name is None and len(names) == 1:
        [name] = names
    if taught and name not in names:
        raise SortgateError(f"Give --task one of: {', '.join(names)}.")
    if name not in taught or (name in sections and LOG_SOURCE not in sections[name].params.sources):
        return None
    return open_task(task=name)


def add_to_taught(task: LiveTask, data: str, role: str | None, encoding: str | None) -> list[str]:
    """Do as `add_source`, after pinning the log if the task has no section yet. A failure takes both back.

    A fresh clone has the section and lacks the pinned file, so the log is pinned there too.
    """
    snapshot = task.workspace / snapshot_path(task)
    if task.name in load_tasks() and snapshot.exists():
        return add_source(data, task.name, role, encoding)
    documents = _sample(data, encoding)
    pipeline_files = {name: Path(name).read_bytes().decode() for name in ("params.yaml", "dvc.yaml")}
    with ExitStack() as undo, workspace.written(Path(), pipeline_files | workspace.data_ignore(task.name)):
        undo.callback(snapshot.unlink, missing_ok=True)
        pin_log(task, documents)
        lines = add_source(data, task.name, role, encoding)
        undo.pop_all()
    lines = [line for line in lines if not line.startswith(snapshot.name)]  # An empty log is no fault.
    return [f"Pinned the log as a source of {task.name} in params.yaml.", *lines]


def _sample(data: str, encoding: str | None) -> list[Document]:
    """Read the first texts, by whose language a preset is chosen."""
    columns = inputs.Columns(title="title", optional=frozenset({"title"}), encoding=encoding)
    with fetched(pin_source(data, Path(), encoding), Path(), data) as folder, suppress(InputError):
        records = islice(inputs.read(content(folder), columns, lambda remark: None), _SAMPLE_ROWS)
        return [Document(record.text, record.title) for record in records if record.text.strip()]
    return []  # The build says what is wrong.
