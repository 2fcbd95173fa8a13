"""Train a bundle from rows, in this process: the steps of the DVC pipeline, run in a temporary folder."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from sortgate.certify.outcomes import Outcome
from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.params import TaskParams
from sortgate.runtime.bundle import MANIFEST
from sortgate.runtime.encoder import Embeddings
from sortgate.task import Paths, Task
from sortgate.train import steps
from sortgate.train.settings import RunSettings

if TYPE_CHECKING:
    from sortgate.train.loop import Checkpoints, Course, History


@dataclass(frozen=True)
class Fitted:
    bundle: Path
    held_out: list[Outcome]
    """The validation or out-of-fold rows, under the final calibration. Of near-duplicates, there is one."""


def fit(
    rows: Sequence[Row],
    params: TaskParams,
    bundle: Path,
    *,
    name: str = "task",
    root: Path = Path(),
    embeddings: Embeddings | None = None,
    sources: dict[str, Path] | None = None,
    ledger: Path | None = None,
) -> Fitted:
    """Train on raw rows, as `read_rows` gives them, and write the bundle in place of any earlier one.

    A local encoder's pin is relative to `root`. `embeddings` is read and filled if the encoder is frozen.
    `sources` are the fetched folders, for unlabelled text and an example reader's synthetic rows. A `ledger`
    keeps each row in its split from one call to the next.
    """
    require_installed(params, root)
    if bundle.exists() and not (bundle / MANIFEST).is_file() and (bundle.is_file() or any(bundle.iterdir())):
        raise SortgateError(f"{bundle} exists and is not a bundle. Choose another folder.")
    with TemporaryDirectory(prefix="sortgate-") as scratch:
        task = Task(name, params, Paths(name, Path(scratch)), RunSettings())
        steps.dataset(task, rows, sources, ledger)
        steps.fetch_encoder(task, root)
        steps.tokenizer(task)
        steps.baseline(task)
        steps.pretrain(task, _train_here)
        steps.finetune(task, _train_here)
        steps.graph(task)
        held_out = steps.calibrate(task)
        steps.sweep(task)
        steps.export(task)
        if bundle.exists():
            shutil.rmtree(bundle)
        shutil.move(task.paths.bundle, bundle)
    return Fitted(bundle, held_out)


def require_installed(params: TaskParams, root: Path = Path()) -> None:
    """Raise an error that names the extra, if this recipe needs PyTorch and that is not installed."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise SortgateError(
            'This recipe needs PyTorch, from the "train" extra. Install sortgate again, as "sortgate[train]".'
        )


def _train_here(course: "Course", finish: Callable[["History", "Checkpoints"], None]) -> None:
    from sortgate.train.loop import Checkpoints, train

    with TemporaryDirectory(prefix="sortgate-") as scratch:
        checkpoints = Checkpoints(Path(scratch), every_seconds=float("inf"))  # Nothing would resume.
        finish(train(course, checkpoints), checkpoints)
