"""Keep the gate in service and the registry's prod tag in step, whichever of them a command moves."""

from collections.abc import Iterator
from contextlib import chdir, closing
from importlib.util import find_spec
from pathlib import Path

from sortgate.live import controls
from sortgate.live.home import Home, live_tasks, open_home
from sortgate.live.log import versions
from sortgate.live.log.database import Log
from sortgate.live.log.versions import Version

_MOST_DIGITS = 6
"""A longer number is a commit."""


def roll_back_live(revision: str | None, task: str | None) -> str | None:
    """Returns what to tell the user; or None, if the revision names no version that a trial certified."""
    if revision is None or (revision.isdecimal() and len(revision) <= _MOST_DIGITS):
        home = open_home(task=task)
        with closing(home.open_log()) as log:
            return roll_back(home, log, int(revision) if revision else None)
    for name in live_tasks(Path()):
        home = open_home(task=name)
        with closing(home.open_log()) as log:
            with log.read() as connection:
                known = versions.read_service(connection, home.question).versions
            for version in known:
                if version.tag == revision:
                    return roll_back(home, log, version.number)
    return None


def roll_back(home: Home, log: Log, number: int | None) -> str:
    """The replicas follow the log at once. The tag follows on a machine that has it, and can train."""
    version = controls.roll_back(home, log, number)
    tagged = f", and {version.tag} is in prod" if _assign_prod(home, version) else ""
    return f"Version {version.number} is in service again{tagged}."


def follow(tags: list[str]) -> Iterator[str]:
    """After `promote` or `rollback` has made these tags, put their bundles into service."""
    from sortgate.project.runs import artifact

    for name in live_tasks(Path()):
        if any(tag.startswith(f"{artifact(name)}#") for tag in tags):
            home = open_home(task=name)
            with closing(home.open_log()) as log:
                version = controls.adopt(home, log, replace=True)
            yield (
                f"It is in service as version {version.number} of {name}."
                if version
                else f"The live gate of {name} stays as it is. `sortgate status` shows it."
            )


def _assign_prod(home: Home, version: Version) -> bool:
    if not version.tag or not find_spec("dvc"):
        return False
    from sortgate.live.record import tag_in_production
    from sortgate.project import runs

    with chdir(home.workspace):
        for run in runs.versions(home.task):
            if run.name == version.tag:
                tag_in_production(home.task, str(run.commit), f"Roll back to {run.name}", version.number)
                return True
    return False
