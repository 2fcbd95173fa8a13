"""The output folder of a run: a Parquet file for each piece, and marks that say whether the run finished.

An object store cannot rename a folder, so the parts are written in place. Until all are there, the folder
holds a file that is Parquet only by name, which stops any reader of the folder.
"""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from sortgate.errors import SortgateError
from sortgate.storage import reach, without_login

UNFINISHED = "UNFINISHED.parquet"
SUCCESS = "_SUCCESS"
_ATTEMPTS = "_attempts-"


@dataclass(frozen=True)
class OutputFolder:
    filesystem: Any
    root: str
    name: str
    claim: bytes
    """What this run wrote in the unfinished mark."""

    def begin(self, part: str) -> int:
        """Notes an attempt at a part, and returns how many came before it and did not end."""
        self.check_claim()
        path, earlier = f"{self.root}/{_ATTEMPTS}{part}", b""
        with self._writing():
            with suppress(FileNotFoundError):
                earlier = self.filesystem.cat_file(path)
            self.filesystem.pipe_file(path, earlier + b"x")
        return len(earlier)

    def write(self, part: str, content: BinaryIO) -> None:
        self.check_claim()
        with self._writing():
            with self.filesystem.open(f"{self.root}/{part}", "wb") as file:
                shutil.copyfileobj(content, file)
            with suppress(FileNotFoundError):  # A worker that was given up for dead may have got there first.
                self.filesystem.rm_file(f"{self.root}/{_ATTEMPTS}{part}")

    def check_claim(self) -> None:
        with self._writing(), suppress(FileNotFoundError):
            self.filesystem.invalidate_cache()
            if self.filesystem.cat_file(f"{self.root}/{UNFINISHED}") == self.claim:
                return
        raise SortgateError(
            f"{self.name} lacks this run's {UNFINISHED}. Either something else is using the folder, or the "
            "workers do not share it. Name a new folder, on storage that every node can reach."
        )

    def finish(self, sizes: Mapping[str, int]) -> None:
        """`sizes` has the bytes of each part, as its worker wrote it."""
        self.check_claim()
        with self._writing():
            found = self.listing()
            del found[UNFINISHED]
            for note in [name for name in found if name.startswith(_ATTEMPTS)]:
                self.filesystem.rm_file(f"{self.root}/{note}")
                del found[note]
            if wrong := sorted(part for part in {*found, *sizes} if found.get(part) != sizes.get(part)):
                raise SortgateError(f"{self.name}/{wrong[0]} is not as this run wrote it. Run it again.")
            self.filesystem.rm_file(f"{self.root}/{UNFINISHED}")
            self.filesystem.pipe_file(f"{self.root}/{SUCCESS}", b"")

    def listing(self) -> dict[str, int]:
        self.filesystem.invalidate_cache()
        entries = self.filesystem.ls(self.root, detail=True) if self.filesystem.exists(self.root) else []
        sizes = {entry["name"].rstrip("/"): entry["size"] for entry in entries}
        return {path.rpartition("/")[2]: size for path, size in sizes.items() if path != self.root}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except SortgateError:
            raise
        except Exception as error:  # Each file system lets its own client's errors through.
            raise SortgateError(without_login(f"{self.name} cannot be written: {error!r}")) from error


@contextmanager
def claimed(location: str) -> Iterator[OutputFolder]:
    """A new or empty folder, marked as unfinished. If the run fails before any work, it is emptied."""
    name = without_login(location)
    claim = f"A run of sortgate predict ({uuid.uuid4()}) has not finished this folder.\n".encode()
    with reach(location, "cannot be written") as (filesystem, root):
        folder = OutputFolder(filesystem, root, name, claim)
        if filesystem.isfile(root):
            raise SortgateError(f"--output {name} is a file, and --engine ray writes a folder.")
        if found := folder.listing():
            state = "holds a run that has not finished" if UNFINISHED in found else "is not empty"
            raise SortgateError(f"--output {name} {state}. Delete it, or name a new folder.")
        if root.startswith("/") or filesystem.exists(root.partition("/")[0]):  # Or it would make a bucket.
            filesystem.makedirs(root, exist_ok=True)
        filesystem.pipe_file(f"{root}/{UNFINISHED}", claim)
    try:
        yield folder
    except BaseException:
        with suppress(Exception):
            folder.check_claim()
            if list(folder.listing()) == [UNFINISHED]:
                filesystem.rm_file(f"{root}/{UNFINISHED}")
        raise
