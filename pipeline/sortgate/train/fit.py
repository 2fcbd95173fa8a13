"""Train a bundle from rows, in this process: the steps of the DVC pipeline, run in a temporary folder."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from filelock import FileLock

from sortgate.certify.outcomes import Outcome
from sortgate.data.fetch import cache_folder
from sortgate.data.rows import Row
from sortgate.errors import SortgateError
from sortgate.params import TaskParams
from sortgate.runtime.bundle import MANIFEST
from sortgate.runtime.encoder import Embeddings
from sortgate.runtime.files import read_json, sha256_file, sha256_files, visible_files, write_json
from sortgate.task import Paths, Task
from sortgate.train import bert, int8, steps, tokenizer
from sortgate.train.settings import RunSettings

if TYPE_CHECKING:
    from sortgate.train.loop import Checkpoints, History, TrainingPlan

_CACHED = "frozen"
_HASHES = ".sha256.json"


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
    scratch: Path | None = None,
) -> Fitted:
    """Train on raw rows, as `read_rows` gives them, and write the bundle in place of any earlier one.

    A local encoder's pin is relative to `root`. `embeddings` is read and filled if the encoder is frozen.
    `sources` are the fetched folders, for unlabelled text and an example reader's synthetic rows. A `ledger`
    keeps each row in its split from one call to the next. Temporary files go under `scratch`.
    """
    require_installed(params, root)
    if bundle.exists() and not (bundle / MANIFEST).is_file() and (bundle.is_file() or any(bundle.iterdir())):
        raise SortgateError(f"{bundle} exists and is not a bundle. Choose another folder.")
    with TemporaryDirectory(prefix="sortgate-", dir=scratch) as folder:
        task = Task(name, params, Paths(name, Path(folder)), RunSettings())
        train_here = partial(_train_here, folder=folder)
        steps.dataset(task, rows, sources, ledger)
        if cached := _cached_encoder(params, name, root):
            task.paths.encoder, task.paths.tokenizer = cached.encoder, cached.tokenizer
            task.paths.frozen = cached.frozen
        else:
            steps.fetch_encoder(task, root)
            steps.tokenizer(task)
            steps.pretrain(task, train_here)
            steps.freeze(task)
        steps.baseline(task)
        steps.finetune(task, train_here, embeddings)
        steps.graph(task)
        held_out = steps.calibrate(task, embeddings)
        steps.sweep(task)
        steps.export(task)
        if bundle.exists():
            shutil.rmtree(bundle)
        shutil.move(task.paths.bundle, bundle)
    return Fitted(bundle, held_out)


def require_installed(params: TaskParams, root: Path = Path()) -> None:
    """Raise an error that names the extra, if this recipe needs PyTorch and that is not installed.

    Without PyTorch this fetches the encoder, since only its files say whether it is a plain BERT.
    """
    if _has_torch():
        return
    if not _is_frozen(params):
        raise _needs_torch("This recipe trains a network")
    if not _cached_encoder(params, "task", root):
        with TemporaryDirectory(prefix="sortgate-") as scratch:
            _prepare_encoder(Task("task", params, Paths("task", Path(scratch)), RunSettings()), root)


def _has_torch() -> bool:
    return all(find_spec(name) for name in ("torch", "transformers"))


def _needs_torch(reason: str) -> SortgateError:
    return SortgateError(
        f'{reason}, which needs PyTorch from the "train" extra. Install sortgate again, as "sortgate[train]".'
    )


def _is_frozen(params: TaskParams) -> bool:
    """Return whether the recipe ships a pinned encoder as it is."""
    trains = params.finetune.epochs > 0 or params.pretrain.objective != "none"
    return params.encoder.pin is not None and not trains


def _cached_encoder(params: TaskParams, name: str, root: Path) -> Paths | None:
    """Return where a frozen encoder's tokenizer and int8 graph are kept, and build them if they are not.

    They depend on no row, so every fit of every task shares them. Any other recipe gives None, and so does
    a cache that cannot be written.
    """
    if not _is_frozen(params) or not params.graph.try_int8:
        return None
    code = [sha256_file(Path(str(module.__file__))) for module in (bert, int8, steps, tokenizer)]
    key = json.dumps([params.encoder.model_dump(mode="json"), params.inputs.sequence_tokens, code])
    folder = cache_folder() / "encoders" / hashlib.sha256(key.encode()).hexdigest()[:32]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_intact(folder):
                shutil.rmtree(folder, ignore_errors=True)
                paths = Paths(_CACHED, folder)
                _prepare_encoder(Task(name, params, paths, RunSettings()), root)
                for file in visible_files(folder).values():
                    if file not in (paths.encoder / "pin.json", paths.tokenizer, paths.frozen):
                        file.unlink()
                write_json(folder / _HASHES, sha256_files(folder))
    except OSError:
        return None
    return Paths(_CACHED, folder)


def _is_intact(folder: Path) -> bool:
    try:
        return read_json(folder / _HASHES) == sha256_files(folder)
    except (OSError, ValueError):
        return False


def _prepare_encoder(task: Task, root: Path) -> None:
    steps.fetch_encoder(task, root)
    if not _has_torch():
        encoder, layers = task.paths.encoder, task.params.encoder.layers
        has_tokenizer = tokenizer.copy_bert_tokenizer(encoder, task.paths.tokenizer.parent)
        if not has_tokenizer or not bert.read_bert(encoder, layers):
            raise _needs_torch("The encoder is not a BERT with a model.safetensors and a tokenizer.json")
    steps.tokenizer(task)
    steps.pretrain(task, _train_here)
    steps.freeze(task)


def _train_here(
    plan: "TrainingPlan", finish: Callable[["History", "Checkpoints"], None], folder: str | None = None
) -> None:
    from sortgate.train.loop import Checkpoints, train

    with TemporaryDirectory(prefix="sortgate-", dir=folder) as scratch:
        checkpoints = Checkpoints(Path(scratch), every_seconds=float("inf"))  # Nothing would resume.
        finish(train(plan, checkpoints), checkpoints)
