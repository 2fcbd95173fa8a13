"""Each version's bundle on this machine, in live/TASK/versions/N, and its way to other machines."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.live.task import LiveTask
from sortgate.runtime.bundle import MANIFEST, model_digest
from sortgate.runtime.files import read_json, sha256_file
from sortgate.storage import local_bundle, publish


class BundleStore:
    def __init__(self, task: LiveTask) -> None:
        self._task, self._root = task, task.folder / "versions"

    def publish(self, bundle: Path) -> str | None:
        """Copy a bundle to `learn.store`, if there is one, and return its location there."""
        if not (store := self._task.settings.learn.store):
            return None
        return publish(bundle, store if "://" in store else str(self._task.workspace / store))

    def add(self, number: int, bundle: Path) -> Path:
        """Copy a bundle in. Its folder appears only when it is whole."""
        target, shared = self._root / str(number), self._files_by_hash()
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self._root) as scratch:
                (partial := Path(scratch, "bundle")).mkdir()
                for name, sha256 in (read_json(bundle / MANIFEST)["files"] | {MANIFEST: None}).items():
                    if not _linked(shared.get(sha256), partial / name, sha256):
                        shutil.copyfile(bundle / name, partial / name)
                if not _is_copy(target, partial):  # Another process may have fetched it first.
                    shutil.rmtree(target, ignore_errors=True)
                    with suppress(OSError):
                        partial.rename(target)
        except OSError as error:
            raise SortgateError(f"{bundle} cannot be copied to {target}: {error}") from error
        return target

    def folder(self, number: int, model: str, location: str | None) -> Path:
        """Return a version's folder, after fetching it if it is missing or holds another model."""
        for folder in (self._root / str(number), self._root / f"built-{model[:12]}"):
            with suppress(OSError):
                if model_digest(folder) == model:
                    return folder
        if not location:
            raise SortgateError(
                f"{self._root / str(number)} is missing or damaged. Copy it from where version {number} was "
                "trained, or run `sortgate learn --force` for a new one. learn.store in live.yaml shares "
                "versions between machines."
            )
        shutil.rmtree(self._root / str(number), ignore_errors=True)
        return self.add(number, local_bundle(location))

    def delete(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            shutil.rmtree(self._root / str(number), ignore_errors=True)

    def _files_by_hash(self) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for manifest in self._root.glob(f"[0-9]*/{MANIFEST}"):
            with suppress(OSError, ValueError, LookupError):
                files |= {sha: manifest.with_name(name) for name, sha in read_json(manifest)["files"].items()}
        return files


def _linked(source: Path | None, target: Path, sha256: str | None) -> bool:
    """Share a file that an earlier version has too, such as a frozen encoder, if it is still sound."""
    with suppress(OSError):  # Not every file system has links.
        if source and sha256_file(source) == sha256:
            os.link(source, target)
            return True
    return False


def _is_copy(folder: Path, other: Path) -> bool:
    with suppress(OSError):
        return (folder / MANIFEST).read_bytes() == (other / MANIFEST).read_bytes()
    return False
