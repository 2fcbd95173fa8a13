"""Copy a bundle or a built data set to a location, and read every file back before it counts."""

import hashlib
import re
from pathlib import Path
from typing import Any

from sortgate.errors import SortgateError
from sortgate.extras import needs
from sortgate.progress import progress
from sortgate.runtime import bundle
from sortgate.runtime.files import read_json, sha256_file
from sortgate.storage.remote import reach, without_login

_HUB = re.compile(r"hf://(?P<datasets>datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(/[^@]*)?")


def publish(folder: Path, location: str) -> str:
    """Returns the pinned location. A file that is already there, and sound, is not written again."""
    manifest, hashes = _contents(folder)
    revision, location = sha256_file(manifest), location.rstrip("/") or "/"
    files = {name: (folder / name, sha256) for name, sha256 in hashes.items()}
    files[manifest.name] = manifest, revision
    with reach(location, "could not be written, so nothing was published") as (filesystem, root):
        if location.startswith("hf://"):
            _create_repository(location)
        for name, (file, sha256) in progress(files.items(), "publishing", "file"):
            target = f"{root}/{revision}/{name}"
            if filesystem.exists(target) and _read_back(filesystem, target) == sha256:
                continue
            filesystem.makedirs(target.rpartition("/")[0], exist_ok=True)
            filesystem.put_file(str(file), target)
            if _read_back(filesystem, target) != sha256:
                raise SortgateError(
                    f"{name} reads back from {without_login(location)} with another sha256, "
                    "so nothing was published. Run the command again."
                )
    return f"{without_login(location)}@{revision}"


def _contents(folder: Path) -> tuple[Path, dict[str, str]]:
    """The manifest, and the verified hash of each file. A data set's manifest lies beside its folder."""
    manifest = folder.resolve().parent / "manifest.json"
    if not ((folder / "train.parquet").is_file() and manifest.is_file()):
        if folder.is_dir() and not (folder / bundle.MANIFEST).is_file():
            raise SortgateError(f"{folder} is neither a data/TASK/bundle nor a data/TASK/dataset folder.")
        return folder / bundle.MANIFEST, bundle.verify(folder)["files"]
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


def _read_back(filesystem: Any, path: str) -> str:
    filesystem.invalidate_cache()
    digest = hashlib.sha256()
    with filesystem.open(path, "rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()
