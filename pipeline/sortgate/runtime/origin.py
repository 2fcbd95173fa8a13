"""Where a gate's bundle came from, so that the gate can be pickled.

A pickle holds the bundle's files and no path, since the machine that reads it may not have that path.
Most gates are never pickled, so the files are read again only then, and checked against what was loaded.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from sortgate.errors import SortgateError
from sortgate.runtime.bundle import MANIFEST, training_columns

Files = Mapping[str, bytes]


@dataclass(frozen=True)
class Origin:
    manifest: bytes
    """It holds the sha256 of every other file, so it identifies the bundle."""
    columns: Mapping[str, str]
    """The column that held each field in training."""
    place: Path | Files = field(repr=False)
    """The folder, or the files themselves if they came in a pickle."""

    def files(self) -> Files:
        if not isinstance(self.place, Path):
            return self.place
        files = {MANIFEST: self.manifest}
        for name, sha256 in json.loads(self.manifest)["files"].items():
            with suppress(OSError):
                files[name] = (self.place / name).read_bytes()
            if name not in files or hashlib.sha256(files[name]).hexdigest() != sha256:
                raise SortgateError(
                    f"The gate cannot be pickled: {self.place / name} has changed or gone since it was "
                    "loaded. Load the bundle again."
                )
        return files


def origin_of(folder: Path) -> Origin | None:
    """Call it before opening the bundle. One that is swapped in between then fails to pickle."""
    try:
        return Origin((folder / MANIFEST).read_bytes(), training_columns(folder), folder.resolve())
    except (OSError, ValueError):  # Opening it will say what is wrong.
        return None


@contextmanager
def as_folder(files: Files) -> Iterator[Path]:
    with TemporaryDirectory(prefix="sortgate-") as scratch:
        for name, content in files.items():
            path = Path(scratch, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        yield Path(scratch)
