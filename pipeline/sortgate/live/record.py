"""Build versions with DVC, and keep them in git: a commit for each, and tags for one that has served."""

from dataclasses import asdict
from pathlib import Path

from sortgate.live.home import CLASSES, PROMPT, SETTINGS, Home
from sortgate.live.log import versions
from sortgate.live.log.database import Log
from sortgate.live.log.versions import Version
from sortgate.live.recipe import PARAMS
from sortgate.project import runs
from sortgate.project.presets import dump_params, load_params
from sortgate.project.runs import Run
from sortgate.project.tools import dvc, git, identity, succeeds
from sortgate.project.workspace import written
from sortgate.runtime.bundle import MANIFEST, model_digest
from sortgate.task import Paths, Task, load_tasks


class DvcWorkshop:
    """It works in the current folder."""

    def build(self, task: Task, number: int) -> None:
        _reproduce(task.name, f"Train version {number} of {task.name}")

    def record(self, home: Home, log: Log, version: Version) -> str:
        """The trial's certificate goes into params.yaml, so that `dvc repro` gives the bundle that serves."""
        bundle, tag = Paths(home.task).bundle, ""
        if (bundle / MANIFEST).is_file() and model_digest(bundle) == version.model:
            params = load_params(PARAMS.read_text("utf-8"))
            params["tasks"][home.task]["sweep"]["trials"] = {version.model: asdict(version.claims)}
            with written(Path(), {str(PARAMS): dump_params(params)}):
                load_tasks()
            message = f"Put version {version.number} of {home.task} into service"
            commit = _reproduce(home.task, message)
            tag = tag_in_production(home.task, commit, message, version.number)
        with log.write() as connection:
            versions.update(connection, version.number, tag=tag)
        if not tag:
            return f"Version {version.number} serves with no tag, since {bundle} now holds another model."
        return f"Version {version.number} is in service, and tagged {tag}."


def tag_in_production(task: str, commit: str, message: str, number: int) -> str:
    """Returns the version's tag. It may be called again after a kill."""
    serving = runs.in_production(task)
    if not serving or serving.commit != commit:
        for name, target in runs.plan_tags(task, Run(commit, commit), least_major=number).items():
            runs.create_tag(name, target, message)
    return (runs.in_production(task) or Run(commit)).name


def _reproduce(task: str, message: str) -> str:
    """Commits the task's pipeline files and its question to the teacher. Returns the commit."""
    dvc("repro", f"report@{task}", show=True)
    paths = Paths(task)
    own = [PARAMS, "dvc.yaml", "dvc.lock", "code", paths.manifest, paths.manifest.with_name(".gitignore")]
    own += [paths.ledger, paths.metrics, paths.checks, paths.plots]
    own += [Path("live", task, name) for name in (SETTINGS, CLASSES, PROMPT)]
    names = [str(name) for name in own if Path(str(name)).exists()]
    git("add", "--", *names)
    if not succeeds("diff", "--cached", "--quiet", "--", *names):
        git(*identity(), "commit", "--only", "--message", message, "--", *names)
    return git("rev-parse", "HEAD")
