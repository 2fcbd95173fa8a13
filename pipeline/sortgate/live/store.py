"""Each version's bundle on this machine, in live/TASK/versions/N, and its way to other machines."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sortgate.errors import SortgateError
from sortgate.live.task import LiveTask
from sortgate.runtime.bundle import MANIFEST, model_digest, verify
from sortgate.runtime.files import read_json, sha256_file
from sortgate.storage import downloaded, local_bundle, publish, reach, without_login


class BundleStore:
    def __init__(self, task: LiveTask) -> None:
        self._task, self._root = task, task.folder / "versions"

    def publish(self, bundle: Path) -> str | None:
        """Copy a bundle to `learn.store`, if there is one, and return its location there."""
        if not (store := self._task.settings.learn.store):
            return None
        return publish(bundle, store if "://" in store else str(self._task.workspace / store))

    def is_published(self, location: str | None) -> bool:
        """Say whether other machines can fetch a version, or need not since there is no `learn.store`."""
        return bool(location or not self._task.settings.learn.store)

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

    def local(self, number: int, model: str) -> Path | None:
        """Return a version's folder on this machine, unless it is missing, damaged or another model's."""
        for folder in self._folders(number, model):
            with suppress(OSError):
                if _sound_model(folder, _stamps(folder)) == model:
                    return folder
        return None

    def folder(self, number: int, model: str, location: str | None) -> Path:
        """Return a version's folder, after fetching it if this machine has no sound one."""
        if folder := self.local(number, model):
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

    def erase(self, number: int, model: str, location: str | None) -> None:
        """Delete a version here and at its location, or raise an error that says where it remains."""
        for folder in filter(Path.exists, self._folders(number, model)):
            try:
                shutil.rmtree(folder)
            except OSError as error:
                raise SortgateError(f"{folder} cannot be deleted ({error.strerror}).") from error
        if not location:
            return
        store, _, revision = location.rpartition("@")
        shutil.rmtree(downloaded(revision), ignore_errors=True)
        if (current := self._task.settings.learn.store) and without_login(current).rstrip("/") == store:
            store = current  # With its login.
        with reach(store, "could not be deleted from") as (filesystem, root):
            if filesystem.exists(f"{root}/{revision}"):
                filesystem.rm(f"{root}/{revision}", recursive=True)

    def sources(self, number: int) -> list[str]:
        """Name the sources that a version was trained on, as far as this machine knows."""
        with suppress(OSError, ValueError, LookupError):
            return [*read_json(self._root / str(number) / MANIFEST)["provenance"]["sources"]]
        return []

    def _folders(self, number: int, model: str) -> tuple[Path, Path]:
        """The second is where an earlier release kept a copy."""
        return self._root / str(number), self._root / f"built-{model[:12]}"

    def _files_by_hash(self) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for manifest in self._root.glob(f"[0-9]*/{MANIFEST}"):
            with suppress(OSError, ValueError, LookupError):
                files |= {sha: manifest.with_name(name) for name, sha in read_json(manifest)["files"].items()}
        return files


def _stamps(folder: Path) -> tuple[object, ...]:
    found = ((file.name, file.stat()) for file in sorted(folder.iterdir()))
    return tuple((name, stat.st_ino, stat.st_size, stat.st_ctime_ns) for name, stat in found)


@lru_cache(32)
def _sound_model(folder: Path, stamps: tuple[object, ...]) -> str | None:
    """Return the `model_digest` of a bundle that verifies. It is read again only if a file has changed."""
    with suppress(SortgateError):
        verify(folder)
        return model_digest(folder)
    return None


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
