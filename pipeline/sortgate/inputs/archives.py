"""Zip archives, which Office files are too, and compressed streams."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from sortgate.inputs import limits
from sortgate.inputs.records import InputError, check_limit, some
from sortgate.inputs.signatures import COMPOUND_FILE

CHUNK_BYTES = 1 << 20
_DECOMPRESSORS: dict[str, tuple[bytes, Callable[[BinaryIO], Any]]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".gzip": (b"\x1f\x8b", gzip.open),
    ".bz2": (b"BZh", bz2.open),
    ".xz": (b"\xfd7zXZ", lzma.open),
}
PACKED_SUFFIXES = (*_DECOMPRESSORS, ".zip")
_DIRECTORY_ENTRY = b"PK\x01\x02"


def chunks(stream: Any) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def open_zip(stream: BinaryIO, name: str) -> zipfile.ZipFile:
    """zipfile never unpacks more than a member declares, so the declared sizes can be trusted."""
    if stream.read(len(COMPOUND_FILE)) == COMPOUND_FILE:
        raise InputError(
            f"{name} has a password, or is a renamed .doc or .xls file. Save it again with no password.",
            "encrypted",
        )
    members = sum(chunk.count(_DIRECTORY_ENTRY) for chunk in chunks(stream))  # zipfile would hold them all.
    check_limit(members, limits.MAX_ZIP_MEMBERS, "parts", name)
    archive = zipfile.ZipFile(stream)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{name} has a password. Save it again with none.", "encrypted")
    return archive


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[BinaryIO, str]]:
    """The bytes of a file, or of the one file that it packs, and the suffix that goes with them."""
    suffix = path.suffix.lower()
    with path.open("rb") as stream:
        inner: Any = stream
        if suffix == ".zip":
            archive = open_zip(stream, str(path))
            names = [name for name in archive.namelist() if not _is_clutter(name)]
            if len(names) != 1:
                raise InputError(
                    f"{path} is a zip archive of {len(names):,} files ({some(names) or 'none'}), and not of "
                    "one table. Unpack it, and give the folder or one file."
                )
            inner, suffix = archive.open(names[0]), PurePosixPath(names[0]).suffix.lower()
        elif suffix in _DECOMPRESSORS:
            signature, decompress = _DECOMPRESSORS[suffix]
            suffix = Path(path.stem).suffix.lower()
            if stream.peek(len(signature)).startswith(signature):  # A browser may have unpacked it.
                inner = decompress(stream)
        with inner:
            yield inner, suffix


def _is_clutter(name: str) -> bool:
    return name.endswith(("/", ".DS_Store")) or name.startswith("__MACOSX/")
