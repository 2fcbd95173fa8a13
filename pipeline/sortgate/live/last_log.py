"""A note of the log that this checkout last used, so that an empty one never takes its place in silence.

The note is kept in git's own folder: `git clean` leaves that alone, and a fresh clone does not inherit it.
Where there is no repository, it is kept in the task's folder.
"""

from contextlib import closing, suppress
from pathlib import Path

from sortgate.live.log import Log, LogError

SQLITE_FILE = "log.sqlite"
_NOTE = "last-log"


class LastLog:
    def __init__(self, folder: Path, task: str) -> None:
        self._folder, self._task, self._note = folder, task, _place(folder.resolve()) / _NOTE
        self._is_noted = False

    def check(self, log: Log) -> None:
        """Raise an error if the log is empty and an earlier one was not."""
        earlier = log.is_empty() and self._earlier()
        if not log.is_empty():  # It is asked again, since another process may have just written that note.
            self.note(log)
        elif earlier == log.name:
            raise LogError(
                f"The log {log.name} is empty, though it held requests before. Was it deleted? Put a backup "
                "in its place, or run `sortgate log import EXPORT.parquet`. To start afresh, with no answers "
                "and no account, run `sortgate log start`."
            )
        elif earlier:
            raise LogError(
                f"The log {log.name} is empty, and the requests so far went to {earlier}. To move them, set "
                "`log` in live.yaml back, run `sortgate log export log.parquet`, change it again, and run "
                "`sortgate log import log.parquet`. To start afresh, run `sortgate log start`."
            )

    def note(self, log: Log) -> None:
        """Record that this log holds requests. A replica whose files are read-only goes without."""
        if not self._is_noted:
            self._is_noted = True
            with suppress(OSError):
                self._write(log.name)

    def forget(self) -> None:
        """Accept an empty log from now on, until one holds requests again."""
        self._write("")

    def delete(self) -> None:
        with suppress(OSError):
            self._note.unlink()

    def _earlier(self) -> str:
        with suppress(OSError):
            return self._note.read_text("utf-8", "replace")
        if not (file := self._folder / SQLITE_FILE).is_file():
            return ""
        with closing(Log(file, self._task)) as local:  # A release that kept no note may have written it.
            return "" if local.is_empty() else local.name

    def _write(self, name: str) -> None:
        self._note.parent.mkdir(parents=True, exist_ok=True)
        self._note.write_text(name, "utf-8", "replace")


def _place(folder: Path) -> Path:
    for root in folder.parents:
        git = root / ".git"
        with suppress(OSError, ValueError):
            if git.is_file():  # In a worktree or a submodule, it names the folder.
                git = root / git.read_text("utf-8").removeprefix("gitdir:").strip()
            if git.is_dir():
                return git / "sortgate" / folder.relative_to(root)
    return folder
