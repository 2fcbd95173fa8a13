"""One run on Ray: tasks cut the files, and a pool of Ray Data actors writes the parts."""

import logging
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray
import ray.data

from sortgate.cluster.connection import connected
from sortgate.cluster.files import InputFile, list_files
from sortgate.cluster.folder import OutputFolder, claimed
from sortgate.cluster.pieces import Piece, cut
from sortgate.cluster.worker import Receipt, or_message, write_part
from sortgate.errors import SortgateError
from sortgate.inputs.records import Columns, Tell
from sortgate.progress import progress
from sortgate.runtime.gate import Gate

_PIECES_A_WORKER = 32
"""So that the workers finish together, and one that dies loses little."""
_LEAST_PIECE_BYTES, _MOST_PIECE_BYTES = 128 << 10, 16 << 20


def predict_on_ray(
    gate: Gate,
    inputs: Sequence[str],
    columns: Columns,
    output: str,
    *,
    address: str | None,
    workers: int | None,
    tell: Tell,
) -> Receipt:
    files, total = list_files(inputs, tell), Receipt()
    with claimed(output) as folder, connected(address, workers) as workers:
        if workers > (cores := int(ray.cluster_resources().get("CPU", 0))):
            tell(f"The cluster has {cores} cores for {workers} workers. The others wait for it to grow.")
        try:
            pieces = _cut_all(files, columns, workers)
            rows = None if any(p.rows is None for p in pieces) else sum(p.rows or 0 for p in pieces)
            with progress(None, "deciding", " inputs", rows) as bar:
                for receipt in _write_all(gate, pieces, columns, folder, workers):
                    total.add(receipt)
                    bar.update(receipt.tally.routes.total())
        except ray.exceptions.RayError as error:
            raise SortgateError(
                f"Ray could not finish {folder.name}. Check that every node has this version of sortgate, "
                f"and memory to spare. Ray said:\n{error}"
            ) from error
        if len(total.sizes) != len(pieces):
            raise SortgateError(f"Ray finished {len(total.sizes):,} of {len(pieces):,} parts. Run it again.")
        folder.finish(total.sizes)
    return total


def _cut_all(files: list[InputFile], columns: Columns, workers: int) -> list[Piece]:
    share = sum(file.size for file in files) // (workers * _PIECES_A_WORKER)
    piece_bytes = min(max(share, _LEAST_PIECE_BYTES), _MOST_PIECE_BYTES)
    task = ray.remote(or_message)
    results = [task.remote(cut, file, columns, piece_bytes) for file in files]
    return [piece for result in results for piece in _raised(ray.get(result))]


def _raised(result: Any) -> Any:
    if isinstance(result, str):
        raise SortgateError(result)
    return result


def _write_all(
    gate: Gate, pieces: list[Piece], columns: Columns, folder: OutputFolder, workers: int
) -> Iterator[Receipt]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    items = [{"task": pickle.dumps(task)} for task in enumerate(pieces)]
    results = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
        _PartWriter,
        fn_constructor_args=(ray.put(gate), columns, folder),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=min(workers, len(pieces))),
        num_cpus=1,
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from (_raised(pickle.loads(result)) for result in batch["result"].to_pylist())


class _PartWriter:
    def __init__(self, gate: "ray.ObjectRef[Gate]", columns: Columns, folder: OutputFolder) -> None:
        self._gate, self._columns, self._folder = ray.get(gate), columns, folder

    def __call__(self, batch: Any) -> Any:
        number, piece = pickle.loads(batch["task"][0].as_py())
        result = or_message(write_part, self._gate, number, piece, self._columns, self._folder)
        return pa.table({"result": [pickle.dumps(result)]})
