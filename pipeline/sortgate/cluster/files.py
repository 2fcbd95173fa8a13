"""The Parquet and JSON Lines files that a run reads, on any fsspec storage."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from sortgate.errors import SortgateError
from sortgate.export.publish import reach, without_login
from sortgate.inputs.folders import DATASET_CARDS
from sortgate.inputs.records import Tell, reading, some

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_SUFFIXES = (".parquet", *(name + end for name in (".jsonl", ".ndjson") for end in ("", *_COMPRESSIONS)))
_BUFFER_BYTES = 1 << 16


@dataclass(frozen=True)
class InputFile:
    filesystem: Any
    path: str
    size: int
    name: str
    """As the user would write it."""
    id_prefix: str

    @property
    def is_parquet(self) -> bool:
        return self.path.lower().endswith(".parquet")

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.path).suffix.lower())

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        with reading(self.name), self.filesystem.open(self.path, "rb", compression=self.compression) as raw:
            yield io.BufferedReader(raw, _BUFFER_BYTES)  # fsspec's own `readline` takes no limit.


def list_files(locations: Sequence[str], tell: Tell) -> list[InputFile]:
    """In the order of plain `predict`, and with the prefixes that it gives their ids."""
    files: dict[str, InputFile] = {}
    for location in locations:
        for file in _files_at(location, len(locations) > 1, tell):
            if not file.path.lower().endswith(_SUFFIXES):
                raise SortgateError(
                    f"{file.name} is not a .parquet or .jsonl file, and --engine ray reads no others. "
                    "Convert it, or leave it out."
                )
            if files.setdefault(file.name, file) is not file:
                raise SortgateError(f"{file.name} is among the inputs twice. Name it once.")
    return list(files.values())


def _files_at(location: str, one_of_several: bool, tell: Tell) -> list[InputFile]:
    name = without_login(location).rstrip("/") if "://" in location else Path(location).as_posix()
    with reach(location, "cannot be read") as (filesystem, root):
        if not filesystem.exists(root):
            raise SortgateError(f"{name} does not exist. Check the path.")
        if (root.lower().endswith(_SUFFIXES) and filesystem.isfile(root)) or not filesystem.isdir(root):
            prefix = f"{name}:" if one_of_several else ""
            return [InputFile(filesystem, root, filesystem.size(root) or 0, name, prefix)]
        skipped: list[str] = []
        prefix = f"{name}/" if one_of_several else ""
        files = [
            InputFile(filesystem, f"{root}/{below}", size, f"{name}/{below}", f"{prefix}{below}:")
            for below, size in _walk(filesystem, root, "", skipped)
        ]
    if skipped:
        tell(f"Skipped in {name} (hidden, or no data): {some(skipped)}.")
    if not files:
        raise SortgateError(f"{name} has no .parquet or .jsonl files. Check the path.")
    return files


def _walk(filesystem: Any, root: str, folder: str, skipped: list[str]) -> Iterator[tuple[str, int]]:
    """Each file's path below the root, and its size. fsspec's `find` passes over what it cannot list."""
    here = f"{root}/{folder}".rstrip("/")
    entries = {entry["name"].rstrip("/"): entry for entry in filesystem.ls(here, detail=True)}
    entries.pop(here, None)  # An object store may list a folder within itself.
    for path, entry in sorted(entries.items()):
        name = path.rpartition("/")[2]
        entry = filesystem.info(path) if entry.get("islink") else entry
        is_mark = name.startswith("_") and not name.lower().endswith(_SUFFIXES)  # Such as Spark's _temporary.
        if name.startswith(".") or name in DATASET_CARDS or is_mark:
            skipped.append(folder + name)
        elif entry["type"] == "directory":
            yield from _walk(filesystem, root, f"{folder}{name}/", skipped)
        else:
            yield folder + name, entry["size"] or 0
