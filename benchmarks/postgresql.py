"""A throwaway PostgreSQL server on loopback, which can be crashed and started again."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Self


def programs() -> Path | None:
    """Return the folder of Debian's newest PostgreSQL, or else of the one on the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return Path(found[0]).parent if found[0] else None


class Server:
    def __init__(self, fsync: bool = True, segment_megabytes: int = 16) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="sortgate-postgresql."))
        self._user = "postgres" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        self._options = f"-h 127.0.0.1 -p {port} -k '' -c fsync={fsync}"
        self._segments = f"--wal-segsize={segment_megabytes}"

    def __enter__(self) -> Self:
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", self._segments)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.crash()
        finally:
            shutil.rmtree(self.folder)

    def start(self) -> None:
        self._run("pg_ctl", "start", "-l", str(self.folder / "log"), "-o", self._options)

    def crash(self) -> None:
        """Stop it with no checkpoint, so that it has to recover."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def _run(self, program: str, *arguments: str) -> None:
        command = [Path(programs() or "", program), "-D", self.folder, *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, stdout=subprocess.DEVNULL, check=True)
