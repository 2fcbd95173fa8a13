"""Files that hash the same on every rebuild."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False, default=asdict)
    path.write_bytes(f"{text}\n".encode())


def read_arrays(path: Path) -> dict[str, NDArray]:
    with np.load(path) as archive:
        return dict(archive)


def write_arrays(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, allow_pickle=False, **arrays)


def sha256_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def visible_files(folder: Path) -> dict[str, Path]:
    """The files below a folder by relative path, in sorted order. Hidden ones are not content."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: folder / name for name in names if "/." not in f"/{name}"}


def sha256_files(folder: Path) -> dict[str, str]:
    return {name: sha256_file(path) for name, path in visible_files(folder).items()}
