"""From a bundle's location to a folder on this machine."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from sortgate.errors import SortgateError
from sortgate.extras import needs
from sortgate.runtime.bundle import MANIFEST, verify
from sortgate.runtime.files import read_json, sha256_file
from sortgate.storage.remote import reach, without_login

_PINNED = re.compile(r"(?P<location>.+?)/?@(?P<revision>[0-9a-f]{64})")


def local_bundle(bundle: str | os.PathLike[str]) -> Path:
    """A folder as it is; or `LOCATION@REVISION`, which is downloaded once if the location is a URL."""
    name = os.fspath(bundle)
    remote, pinned = "://" in name, _PINNED.fullmatch(name)
    if not pinned:
        if remote:
            raise SortgateError(
                f"{without_login(name)} is not pinned. Give LOCATION@REVISION as `sortgate publish` printed "
                "it, where the revision is the 64-digit sha256 of bundle.json."
            )
        return Path(name)
    location, revision = pinned["location"], pinned["revision"]
    if not remote:
        _check_manifest(Path(location, revision), revision, name)
        return Path(location, revision)

    with needs("storage", "Loading a bundle from a URL"):
        from platformdirs import user_cache_path

    cached = Path(os.environ.get("SORTGATE_CACHE") or user_cache_path("sortgate")) / "bundles" / revision
    if not _is_sound(cached, revision):
        _download(location, revision, cached)
    return cached


def _download(location: str, revision: str, cached: Path) -> None:
    name = without_login(f"{location}@{revision}")
    with reach(location, "could not be downloaded") as (filesystem, root):
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            partial = Path(scratch, revision)
            partial.mkdir()
            with suppress(FileNotFoundError):
                filesystem.get_file(f"{root}/{revision}/{MANIFEST}", str(partial / MANIFEST))
            _check_manifest(partial, revision, name)
            for file, sha256 in read_json(partial / MANIFEST)["files"].items():
                copy = partial / PurePosixPath(file).name  # A bundle is flat; `verify` refuses any other.
                filesystem.get_file(f"{root}/{revision}/{file}", str(copy))
                if sha256_file(copy) != sha256:
                    raise SortgateError(f"{name} is damaged: {file} has another sha256. Publish it again.")
            if not _is_sound(cached, revision):  # Another process may have got there first.
                shutil.rmtree(cached, ignore_errors=True)
                with suppress(OSError):  # Or may do so now. Opening the bundle verifies it either way.
                    partial.rename(cached)


def _check_manifest(folder: Path, revision: str, name: str) -> None:
    if not (folder / MANIFEST).is_file():
        raise SortgateError(f"{name} has no {MANIFEST}: it was never published there, or was cut short.")
    if sha256_file(folder / MANIFEST) != revision:
        raise SortgateError(f"{name} is damaged: {MANIFEST} has another sha256. Publish it again.")


def _is_sound(folder: Path, revision: str) -> bool:
    try:
        _check_manifest(folder, revision, str(folder))
        verify(folder)
    except SortgateError:
        return False
    return True
