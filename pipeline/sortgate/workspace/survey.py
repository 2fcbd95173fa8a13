"""Build the data set on trial, with the stages' own code, so that `init` fails wherever they would."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sortgate.data.build import build_dataset
from sortgate.data.fetch import fetch
from sortgate.data.pins import Pin
from sortgate.data.readers import read_rows
from sortgate.data.rows import SPLITS, Row, read_split
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError
from sortgate.kinds import Kind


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


def survey(
    sources: dict[str, Path], kind: str, settings: DatasetSettings, ledger: Path | None = None
) -> Survey:
    module = Kind(kind).dataset
    with tempfile.TemporaryDirectory() as scratch:
        cleaned = module.clean(read_rows(sources, settings), settings)
        copy = Path(shutil.copy(ledger, scratch)) if ledger and ledger.exists() else None
        account = build_dataset(cleaned, settings, Path(scratch), sources, copy)
        rows = [row for split in SPLITS for row in read_split(Path(scratch), split, all_rows=True)]
    found = Survey(rows, account)
    module.label_set(found.sampled("train"))
    return found
