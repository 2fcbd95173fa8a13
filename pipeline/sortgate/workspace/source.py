"""From what the user gives as `--from` to a pin."""

import os
import re
from pathlib import Path

import huggingface_hub

from sortgate.data.fetch import digest
from sortgate.data.pins import Pin
from sortgate.errors import SortgateError
from sortgate.inputs.formats import OPENERS, is_table

_HUB = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<part>.*?))?/?")


def pin_source(data: str, workspace: Path) -> Pin:
    pin = _hub_pin(data) if "://" in data else _local_pin(Path(data).expanduser(), workspace)
    # `dvc exp run -S` expands it in every value of params.yaml, and drops an escape as it writes them back.
    if any("${" in text for text in (pin.path or "", *pin.files)):
        raise SortgateError(f'The path of {data} holds "${{", which DVC takes for a variable. Rename it.')
    return pin


def default_name(pin: Pin) -> str:
    """The data's own name, cut down to what a task's name may hold."""
    stem = pin.hub.partition("/")[2] if pin.hub else Path(pin.path or "").stem
    return re.sub(r"[^a-z0-9_]+", "-", stem.lower()).lstrip("0123456789_-").rstrip("_-") or "task"


def _local_pin(path: Path, workspace: Path) -> Pin:
    """A relative path lets the data and the workspace move together, if they have any folder in common."""
    try:
        if not path.exists():
            raise SortgateError(f"{path} does not exist. Check the path.")
        if not path.is_dir() and not (path.is_file() and is_table(path)):
            raise SortgateError(
                f"{path} is not a table ({' '.join(OPENERS)}). "
                "Save it as one, or give a folder of documents laid out as type/subclass/file."
            )
        sha256 = digest(path)
    except OSError as error:
        raise SortgateError(f"{error.filename} cannot be read ({error.strerror}).") from error
    # A linked file keeps its own name, since the suffix picks the format.
    path, workspace = (
        path.resolve() if path.is_dir() else path.parent.resolve() / path.name,
        workspace.resolve(),
    )
    relative = Path(os.path.relpath(path, workspace)) if path.parts[:2] == workspace.parts[:2] else path
    return Pin(path=(path if str(relative).startswith("~") else relative).as_posix(), sha256=sha256)


def _hub_pin(data: str) -> Pin:
    if not (match := _HUB.fullmatch(data)):
        raise SortgateError(
            f"{data} is neither a local path nor of the form hf://datasets/OWNER/NAME@COMMIT. "
            "Download it, and give its path."
        )
    repo, revision, part = match["repo"], match["revision"], match["part"]
    if not re.fullmatch(r"[0-9a-f]{40}", revision or ""):
        try:
            commit = huggingface_hub.repo_info(repo, repo_type="dataset", revision=revision, timeout=20).sha
            advice = ""
        except Exception as error:  # It is refused either way; this only words the advice.
            commit, advice = "COMMIT", f" with a full commit hash (the Hub did not say which: {error})"
        pinned = f"hf://datasets/{repo}@{commit}" + (f"/{part}" if part else "")
        raise SortgateError(
            f'{data} follows the floating revision "{revision or "main"}". Use {pinned}{advice}'
        )
    return Pin(hub=repo, revision=revision, files=(part, f"{part}/*") if part else ())
