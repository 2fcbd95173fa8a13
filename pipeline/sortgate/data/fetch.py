"""Fetch a pinned location into a folder. Pooch caches downloads by their hash, and the Hub client its own."""

import hashlib
import os
import re
import shutil
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pooch
from huggingface_hub.utils import filter_repo_objects
from platformdirs import user_cache_path
from tqdm import tqdm
from unearth import PackageFinder

from sortgate.data.settings import Pin
from sortgate.errors import SortgateError
from sortgate.runtime.files import sha256_file, sha256_files, visible_files

pooch.get_logger().setLevel("WARNING")

RepoType = Literal["dataset", "model"]

_MODEL_FILES = ("config.json", "model*.safetensors*", "*token*.json", "vocab.*", "merges.txt", "*.model")
_PICKLED_WEIGHTS = ("pytorch_model*.bin*",)


class _HubBar(tqdm):
    """Bytes are shown on a terminal while they arrive. The count of files, cached or not, never is."""

    def __init__(self, *args: Any, **options: Any) -> None:
        hidden = True if options.get("unit") != "B" else None
        super().__init__(*args, **options | {"disable": hidden, "leave": False})


def fetch(pin: Pin, into: Path, *, key: str, root: Path, repo_type: RepoType = "dataset") -> None:
    """Copy the pinned content to `into`. `key` is the pin's place in params.yaml, for messages."""
    if pin.hub:
        files = _snapshot(pin.hub, pin, key, repo_type)
    else:
        source = _local(root, pin, key) if pin.path else _download(pin, key)
        if pin.path:
            _verify(pin, digest(source), key)
        files = {source.name: source} if source.is_file() else visible_files(source)
    if not files:
        place = "files" if pin.files else "hub" if pin.hub else "path"
        raise SortgateError(f"{key} holds no file to take. Correct {key}.{place} in params.yaml.")
    for name, file in files.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, into / name)


def cache_folder() -> Path:
    return Path(os.environ.get("SORTGATE_CACHE") or user_cache_path("sortgate"))


def digest(path: Path) -> str:
    """A file's sha256; for a folder, the sha256 of its `sha256sum`-style listing."""
    if path.is_file():
        return sha256_file(path)
    listing = "".join(f"{sha256}  {name}\n" for name, sha256 in sha256_files(path).items())
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def current_digest(pin: Pin, key: str) -> str | None:
    """Of what is there now. None for a package or a commit, which cannot change."""
    if pin.url:
        with TemporaryDirectory() as scratch:
            _save(pin.url, path := Path(scratch, "download"), key)
            return digest(path)
    return digest(_local(Path(), pin, key)) if pin.path else None


def _verify(pin: Pin, found: str, key: str) -> None:
    if pin.sha256 is None:
        raise SortgateError(f"{key} is not pinned. Add `sha256: {found}` to it in params.yaml.")
    if pin.sha256.lower() != found:
        raise SortgateError(
            f"{key} has sha256 {found}, but params.yaml pins {pin.sha256}. "
            "If the content was meant to change, run `sortgate pin`."
        )


def _local(root: Path, pin: Pin, key: str) -> Path:
    if not (path := root / Path(pin.path or "").expanduser()).exists():
        raise SortgateError(f"{pin.path} does not exist. Correct {key}.path in params.yaml.")
    return path


def _download(pin: Pin, key: str) -> Path:
    name = pin.pypi or PurePosixPath(unquote(urlsplit(pin.url or "").path)).name or "download"

    def save(_: str, partial: str, __: object) -> None:  # Pooch calls it only if its cache lacks the file.
        _save(pin.url or _package_url(name, key), Path(partial), key)
        _verify(pin, sha256_file(Path(partial)), key)

    sha256 = (pin.sha256 or "").lower()
    return Path(pooch.retrieve(name, sha256, name, cache_folder() / sha256, downloader=save))


def _save(url: str, path: Path, key: str) -> None:
    parts = urlsplit(url)
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    download = pooch.HTTPDownloader(
        chunk_size=2**20, auth=login, timeout=180, headers={"Accept-Encoding": "identity"}
    )
    try:
        with path.open("wb") as file:
            download(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), file, None)
    except (OSError, ValueError) as error:
        raise SortgateError(f"{key} could not be downloaded: {error}") from error


def _package_url(filename: str, key: str) -> str:
    project = filename.partition("-")[0] if filename.endswith(".whl") else filename.rpartition("-")[0]
    indexes = os.environ.get("PIP_INDEX_URL", "").split()
    finder = PackageFinder(index_urls=indexes, ignore_compatibility=True)
    try:
        links = [package.link for package in finder.find_all_packages(project, allow_yanked=True)]
    except Exception as error:  # Which HTTP client's errors these are varies with unearth's version.
        raise SortgateError(f"{key}: the package index could not be reached: {error}") from error
    logins = {netloc.rpartition("@")[2]: netloc for netloc in (urlsplit(url).netloc for url in indexes)}
    for link in links:
        if link.filename == filename:
            url = urlsplit(link.url_without_fragment)
            return url._replace(netloc=logins.get(url.netloc, url.netloc)).geturl()
    raise SortgateError(f"The package index lists no file {filename}. Correct {key}.pypi in params.yaml.")


def _snapshot(repo: str, pin: Pin, key: str, repo_type: RepoType) -> dict[str, Path]:
    if not re.fullmatch(r"[0-9a-f]{40}", pin.revision or ""):
        raise SortgateError(
            f'{key} follows the floating revision "{pin.revision or "main"}". '
            f"Set {key}.revision in params.yaml to {_current_commit(repo, pin.revision, repo_type)}."
        )
    if pin.files or repo_type == "dataset":
        return _hub_files(repo, pin, key, repo_type, pin.files or ("*",))
    files = _hub_files(repo, pin, key, repo_type, _MODEL_FILES)
    if any(name.endswith(".safetensors") for name in files):
        return files
    return files | _hub_files(repo, pin, key, repo_type, _PICKLED_WEIGHTS)


def _hub_files(repo: str, pin: Pin, key: str, repo_type: RepoType, globs: tuple[str, ...]) -> dict[str, Path]:
    patterns = list(globs)
    try:
        folder = huggingface_hub.snapshot_download(
            repo, repo_type=repo_type, revision=pin.revision, allow_patterns=patterns, tqdm_class=_HubBar
        )
    except Exception as error:  # The Hub client lets its HTTP client's own errors through.
        raise SortgateError(f"{key}: {repo} at {pin.revision} could not be fetched: {error}") from error
    # A snapshot also holds whatever other programs fetched from that commit, so select again.
    files = visible_files(Path(folder))
    return {name: files[name] for name in filter_repo_objects(files, allow_patterns=patterns)}


def _current_commit(repo: str, revision: str | None, repo_type: RepoType) -> str:
    try:
        return str(huggingface_hub.repo_info(repo, repo_type=repo_type, revision=revision, timeout=20).sha)
    except Exception as error:  # The pin is refused either way; this only words the advice.
        return f"a full commit hash from the repository's history (the Hub did not say which: {error})"
