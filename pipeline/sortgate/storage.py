"""Load bundles, and publish bundles and data sets, in a folder, at an fsspec URL or on the Hub.

A version lives in `LOCATION/REVISION/`, where the revision is the sha256 of its manifest, and the manifest
lists the sha256 of every other file. So `LOCATION@REVISION` pins every byte, and publishing a version
never touches another.
"""

import hashlib
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from sortgate.errors import SortgateError, needs
from sortgate.progress import progress
from sortgate.runtime.bundle import MANIFEST, open_bundle, origin_of, verify
from sortgate.runtime.files import read_json, sha256_file
from sortgate.runtime.gate import Gate

_HUB = re.compile(
    r"hf://(models/|(?P<datasets>datasets/))?"
    r"(?!(model|dataset|space|bucket|kernel)s?/)(?P<repo>[\w.-]+/[\w.-]+)(/[^@]*)?"
)
_BROKEN_URL = re.compile(r"(?!file:)[A-Za-z][A-Za-z0-9]+:/[^/]")
_PINNED = re.compile(r"(?P<location>.+?)/?@(?P<revision>[0-9a-f]{64})")


def load(bundle: str | os.PathLike[str], *, fail_open: bool = False) -> Gate:
    """Verify a bundle and open it: a folder, or `LOCATION@REVISION` as `sortgate publish` prints it.

    One that is missing, damaged or inconsistent raises `SortgateError`. With `fail_open` it warns
    instead, and gives a gate that escalates every input.
    """
    try:
        folder = local_bundle(bundle)
        origin = origin_of(folder)
        return Gate(open_bundle(folder), origin=origin)
    except SortgateError as error:
        if not fail_open:
            raise
        warnings.warn(f"Every input will escalate. {error}", RuntimeWarning, stacklevel=2)
        return Gate(None, str(error))


def local_bundle(bundle: str | os.PathLike[str]) -> Path:
    """Return the folder of a bundle. `LOCATION@REVISION` is downloaded once if the location is a URL."""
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

    if not _is_intact(cached := downloaded(revision), revision):
        _download(location, revision, cached)
    return cached


def downloaded(revision: str) -> Path:
    """Return where this machine keeps a bundle that it has downloaded."""
    with needs("storage", "Loading a bundle from a URL"):
        from platformdirs import user_cache_path

    return Path(os.environ.get("SORTGATE_CACHE") or user_cache_path("sortgate")) / "bundles" / revision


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
            if not _is_intact(cached, revision):  # Another process may have got there first.
                shutil.rmtree(cached, ignore_errors=True)
                with suppress(OSError):  # Or may do so now. Opening the bundle verifies it either way.
                    partial.rename(cached)


def _check_manifest(folder: Path, revision: str, name: str) -> None:
    if not (folder / MANIFEST).is_file():
        raise SortgateError(f"{name} has no {MANIFEST}: it was never published there, or was cut short.")
    if sha256_file(folder / MANIFEST) != revision:
        raise SortgateError(f"{name} is damaged: {MANIFEST} has another sha256. Publish it again.")


def _is_intact(folder: Path, revision: str) -> bool:
    try:
        _check_manifest(folder, revision, str(folder))
        verify(folder)
    except SortgateError:
        return False
    return True


def publish(folder: Path, location: str) -> str:
    """Copy a bundle or a data set, and return its pinned location. Files that are there intact are kept."""
    manifest, hashes = _contents(folder)
    revision, location = sha256_file(manifest), location.rstrip("/") or "/"
    files = {name: (folder / name, sha256) for name, sha256 in hashes.items()}
    files[manifest.name] = manifest, revision
    if _BROKEN_URL.match(location):
        raise SortgateError(
            f"{without_login(location.replace(':/', '://', 1))} was given with one slash after the colon. "
            'Add the other, or put "./" before the name of a folder.'
        )
    with reach(location, "could not be written, so nothing was published") as (filesystem, root):
        if location.startswith("hf://"):
            _create_repository(location)
            bucket = None
        else:
            bucket = _unlisted_bucket(filesystem, root)
        for name, (file, sha256) in progress(files.items(), "publishing", "file"):
            target = f"{root}/{revision}/{name}"
            if filesystem.exists(target) and _stored_sha256(filesystem, target) == sha256:
                continue
            _put(filesystem, file, target, bucket)
            if _stored_sha256(filesystem, target) != sha256:
                raise SortgateError(
                    f"{name} reads back from {without_login(location)} with another sha256, "
                    "so nothing was published. Run the command again."
                )
    return f"{without_login(location)}@{revision}"


def _unlisted_bucket(filesystem: Any, root: str) -> str | None:
    """Return the bucket's name if the store does not show it: it is missing, or the login can only write.

    An object store's paths start with a bucket, where others start with a slash.
    """
    bucket = "" if getattr(filesystem, "local_file", False) else root.partition("/")[0]
    return bucket if bucket and not filesystem.exists(bucket) else None


def _put(filesystem: Any, file: Path, target: str, unlisted_bucket: str | None) -> None:
    if not unlisted_bucket:  # `makedirs` would create it, and so publish to a mistyped name.
        filesystem.makedirs(target.rpartition("/")[0], exist_ok=True)
    try:
        filesystem.put_file(str(file), target)
    except FileNotFoundError as error:
        if not unlisted_bucket:
            raise
        raise SortgateError(
            f'There is no bucket "{unlisted_bucket}", so nothing was published. '
            "Correct its name, or create it first: sortgate never does."
        ) from error


def _contents(folder: Path) -> tuple[Path, dict[str, str]]:
    """Return the manifest and each file's verified hash. A data set's manifest lies beside its folder."""
    manifest = folder.resolve().parent / "manifest.json"
    if not ((folder / "train.parquet").is_file() and manifest.is_file()):
        if folder.is_dir() and not (folder / MANIFEST).is_file():
            raise SortgateError(f"{folder} is neither a data/TASK/bundle nor a data/TASK/dataset folder.")
        return folder / MANIFEST, verify(folder)["files"]
    hashes = read_json(manifest)["files"]
    for name, sha256 in hashes.items():
        if not (folder / name).is_file() or sha256_file(folder / name) != sha256:
            raise SortgateError(
                f"{folder / name} is not the file that its manifest lists. Run `dvc checkout`."
            )
    return manifest, hashes


def _create_repository(location: str) -> None:
    if not (match := _HUB.fullmatch(location)):
        raise SortgateError(f"{location} is not of the form hf://OWNER/NAME or hf://datasets/OWNER/NAME.")
    with needs("storage", "Publishing to the Hub"):
        import huggingface_hub

    kind = "dataset" if match["datasets"] else "model"
    huggingface_hub.create_repo(match["repo"], repo_type=kind, private=True, exist_ok=True)


def _stored_sha256(filesystem: Any, path: str) -> str:
    filesystem.invalidate_cache()
    digest = hashlib.sha256()
    with filesystem.open(path, "rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def reach(location: str, failure: str) -> Iterator[tuple[Any, str]]:
    """Yield the location's file system and its path there. Errors in the body are worded with `failure`."""
    with needs("storage", "A published location"):
        import fsspec

    try:
        url = re.sub(r"^hf://models/", "hf://", location)  # Older Hub clients take "models" for the owner.
        filesystem, root = fsspec.url_to_fs(url, skip_instance_cache=True)
        yield filesystem, root.rstrip("/")
    except SortgateError:
        raise
    except Exception as error:  # Each file system lets its own client's errors through.
        raise SortgateError(without_login(f"{location} {failure}: {error!r}")) from error


def without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s@]+@", "", text)
