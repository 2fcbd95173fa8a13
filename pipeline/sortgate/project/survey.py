"""Pin the user's data and build it on trial, with the stages' own code, so as to fail wherever they would."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from sortgate.data.build import Cleaned, build_dataset
from sortgate.data.fetch import digest, fetch
from sortgate.data.labels import refuse_joined
from sortgate.data.readers import read_rows
from sortgate.data.rows import SPLITS, Row, read_split
from sortgate.data.settings import Pin
from sortgate.errors import SortgateError
from sortgate.inputs import Columns
from sortgate.inputs.archives import PACKED_SUFFIXES
from sortgate.inputs.documents import is_mbox
from sortgate.inputs.folders import HIDDEN, skipped_files
from sortgate.inputs.formats import is_table
from sortgate.inputs.records import Tell, tell_stderr
from sortgate.params import TaskParams
from sortgate.train.kinds import Kind

_HUB = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<part>.*?))?/?")


def pin_source(data: str, workspace: Path, encoding: str | None = None) -> Pin:
    columns = Columns(encoding=encoding)
    pin = _hub_pin(data) if "://" in data else _local_pin(Path(data).expanduser(), workspace, columns)
    # `dvc exp run -S` expands it in every value of params.yaml, and drops an escape as it writes them back.
    if any("${" in text for text in (pin.path or "", *pin.files)):
        raise SortgateError(f'The path of {data} holds "${{", which DVC takes for a variable. Rename it.')
    return pin


def default_name(pin: Pin) -> str:
    """The data's own name, cut down to what a task's name may hold."""
    stem = pin.hub.partition("/")[2] if pin.hub else (path := Path(pin.path or "")).stem
    stem = Path(stem).stem if not pin.hub and path.suffix.lower() in PACKED_SUFFIXES else stem
    return re.sub(r"[^a-z0-9_]+", "-", stem.lower()).lstrip("0123456789_-").rstrip("_-") or "task"


def _local_pin(path: Path, workspace: Path, columns: Columns) -> Pin:
    """A relative path lets the data and the workspace move together, if they have any folder in common."""
    try:
        if not path.exists():
            raise SortgateError(f"{path} does not exist. Check the path.")
        has_rows = path.is_file() and (is_table(path, columns, any_header=True) or is_mbox(path))
        if not path.is_dir() and not has_rows:
            raise SortgateError(
                f"{path} is not a table (CSV, TSV, JSON, JSON Lines, Excel, Parquet or CoNLL). "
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


@dataclass(frozen=True)
class Survey:
    rows: list[Row]
    """Cleaned, grouped and split."""
    account: dict[str, Any]
    """As in the manifest."""

    def sampled(self, split: str) -> list[Row]:
        """The rows that are trained on, or scored."""
        return [row for row in self.rows if row.split == split and row.sampled]


@contextmanager
def fetched(pin: Pin, workspace: Path, shown_as: str, key: str = "--from") -> Iterator[Path]:
    """A scratch copy of the data, in a folder of its own. Errors name the original."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if pin.path:  # The workspace may not exist yet, so a path cannot lead through it.
            pin = pin.model_copy(update={"path": str(locate(pin.path, workspace))})
        try:
            fetch(pin, folder, key=key, root=workspace)
            if not any(folder.iterdir()):
                raise SortgateError(f"{shown_as} holds no files. Check the path.")
            yield folder
        except OSError as error:
            raise SortgateError(f"{shown_as} cannot be copied to a temporary folder: {error}") from error
        except SortgateError as error:
            copy = folder / Path(pin.path).name if pin.path and Path(pin.path).is_file() else folder
            raise SortgateError(str(error).replace(str(copy), shown_as.rstrip("/"))) from error


def locate(path: str, workspace: Path) -> Path:
    return Path(os.path.normpath(workspace.resolve() / path))


def hidden_files(pin: Pin, workspace: Path) -> list[str]:
    """What to say of the files that the scratch copy lacks, so that its reader cannot name them."""
    folder = locate(pin.path, workspace) if pin.path else None
    return [each for each in skipped_files(folder) if HIDDEN in each] if folder and folder.is_dir() else []


def read_cleaned(sources: dict[str, Path], params: TaskParams, tell: Tell = tell_stderr) -> Cleaned:
    return Kind(params.kind).dataset.clean(read_rows(sources, params.dataset, tell), params.dataset)


def check_labels(rows: list[Row], prefix: str = "") -> None:
    """Of the rows whose id has the prefix. The stage does not check, so that data once taken stays good."""
    for field in ("label", "sublabel"):
        labels = [(row.id, label) for row in rows if (label := getattr(row, field))]
        refuse_joined((each for each in labels if each[0].startswith(prefix)), {label for _, label in labels})


def survey(
    cleaned: Cleaned, sources: dict[str, Path], params: TaskParams, ledger: Path | None = None
) -> Survey:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copy(ledger, scratch)) if ledger and ledger.exists() else None
        account = build_dataset(cleaned, params.dataset, Path(scratch), sources, copy)
        rows = [row for split in SPLITS for row in read_split(Path(scratch), split, all_rows=True)]
    found = Survey(rows, account)
    Kind(params.kind).dataset.label_set(found.sampled("train"))
    return found
