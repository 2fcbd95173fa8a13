"""One run on Ray: tasks cut the files into pieces, and a pool of actors writes a part for each.

An object store cannot rename a folder, so the parts are written in place. Until all are there, the folder
holds a file that is Parquet only by name, which stops any reader of the folder.

A local Ray stays on loopback and reports nothing.
"""

import ipaddress
import logging
import os
import pickle
import shutil
import signal
import socket
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import Any, BinaryIO
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import ray
import ray.data
from ray._private import node, ray_constants

from sortgate.cluster.pieces import InputFile, Piece, cut, list_files, read_piece
from sortgate.errors import SortgateError
from sortgate.inputs.deciding import Tally, decide_records
from sortgate.inputs.records import Columns, Tell
from sortgate.progress import progress
from sortgate.runtime.arrow import decision_schema, to_batch
from sortgate.runtime.gate import Gate, chunks
from sortgate.storage import reach, without_login

UNFINISHED = "UNFINISHED.parquet"
SUCCESS = "_SUCCESS"
_ATTEMPTS = "_attempts-"


@dataclass(frozen=True)
class OutputFolder:
    filesystem: Any
    root: str
    name: str
    claim: bytes
    """What this run wrote in the unfinished mark."""

    def begin(self, part: str) -> int:
        """Note an attempt at a part, and return how many came before it and did not end."""
        self.check_claim()
        path, earlier = f"{self.root}/{_ATTEMPTS}{part}", b""
        with self._writing():
            with suppress(FileNotFoundError):
                earlier = self.filesystem.cat_file(path)
            self.filesystem.pipe_file(path, earlier + b"x")
        return len(earlier)

    def write(self, part: str, content: BinaryIO) -> None:
        self.check_claim()
        with self._writing():
            with self.filesystem.open(f"{self.root}/{part}", "wb") as file:
                shutil.copyfileobj(content, file)
            with suppress(FileNotFoundError):  # A worker that was given up for dead may have got there first.
                self.filesystem.rm_file(f"{self.root}/{_ATTEMPTS}{part}")

    def check_claim(self) -> None:
        with self._writing(), suppress(FileNotFoundError):
            self.filesystem.invalidate_cache()
            if self.filesystem.cat_file(f"{self.root}/{UNFINISHED}") == self.claim:
                return
        raise SortgateError(
            f"{self.name} lacks this run's {UNFINISHED}. Either something else is using the folder, or the "
            "workers do not share it. Name a new folder, on storage that every node can reach."
        )

    def finish(self, sizes: Mapping[str, int]) -> None:
        """Mark the folder as finished, if its parts have the sizes that their workers wrote."""
        self.check_claim()
        with self._writing():
            found = self.listing()
            del found[UNFINISHED]
            for note in [name for name in found if name.startswith(_ATTEMPTS)]:
                self.filesystem.rm_file(f"{self.root}/{note}")
                del found[note]
            if wrong := sorted(part for part in {*found, *sizes} if found.get(part) != sizes.get(part)):
                raise SortgateError(f"{self.name}/{wrong[0]} is not as this run wrote it. Run it again.")
            self.filesystem.rm_file(f"{self.root}/{UNFINISHED}")
            self.filesystem.pipe_file(f"{self.root}/{SUCCESS}", b"")

    def listing(self) -> dict[str, int]:
        self.filesystem.invalidate_cache()
        entries = self.filesystem.ls(self.root, detail=True) if self.filesystem.exists(self.root) else []
        sizes = {entry["name"].rstrip("/"): entry["size"] for entry in entries}
        return {path.rpartition("/")[2]: size for path, size in sizes.items() if path != self.root}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except SortgateError:
            raise
        except Exception as error:  # Each file system lets its own client's errors through.
            raise SortgateError(without_login(f"{self.name} cannot be written: {error!r}")) from error


@contextmanager
def claimed(location: str) -> Iterator[OutputFolder]:
    """Mark a new or empty folder as unfinished. If the run fails before any work, it is emptied."""
    name = without_login(location)
    claim = f"A run of sortgate predict ({uuid.uuid4()}) has not finished this folder.\n".encode()
    with reach(location, "cannot be written") as (filesystem, root):
        folder = OutputFolder(filesystem, root, name, claim)
        if filesystem.isfile(root):
            raise SortgateError(f"--output {name} is a file, and --engine ray writes a folder.")
        if found := folder.listing():
            state = "holds a run that has not finished" if UNFINISHED in found else "is not empty"
            raise SortgateError(f"--output {name} {state}. Delete it, or name a new folder.")
        if root.startswith("/") or filesystem.exists(root.partition("/")[0]):  # Or it would make a bucket.
            filesystem.makedirs(root, exist_ok=True)
        filesystem.pipe_file(f"{root}/{UNFINISHED}", claim)
    try:
        yield folder
    except BaseException:
        with suppress(Exception):
            folder.check_claim()
            if list(folder.listing()) == [UNFINISHED]:
                filesystem.rm_file(f"{root}/{UNFINISHED}")
        raise


MOST_FAULTS_SHOWN = 20
MOST_DEATHS = 5
"""How many workers may die on one piece. Ray Data would try for ever."""
_ROW_GROUP_BYTES = 8 << 20


@dataclass
class Receipt:
    """The sizes, counts and faults of one part, or of several together."""

    sizes: dict[str, int] = field(default_factory=dict)
    """The bytes of each part."""
    tally: Tally = field(default_factory=Tally)
    bad_rows: int = 0
    faults: list[str] = field(default_factory=list)
    """Where a few of the bad rows are, and what is wrong with them."""

    def add(self, other: "Receipt") -> None:
        self.sizes |= other.sizes
        self.tally.add(other.tally)
        self.note(other.bad_rows, other.faults)

    def note(self, bad_rows: int, faults: list[str]) -> None:
        self.bad_rows += bad_rows
        self.faults = (self.faults + faults)[:MOST_FAULTS_SHOWN]


def or_message(work: Callable[..., Any], *arguments: Any) -> Any:
    """Return the work's result, or a user's error as a string, since Ray would wrap it in tracebacks."""
    try:
        return work(*arguments)
    except SortgateError as error:
        return str(error)


def write_part(gate: Gate, number: int, piece: Piece, columns: Columns, folder: OutputFolder) -> Receipt:
    receipt, batches, part = Receipt(), [], f"part-{number:07}.parquet"
    if folder.begin(part) >= MOST_DEATHS:
        raise SortgateError(
            f"{MOST_DEATHS} workers died on {piece.file.name}, at row {piece.rows_before + 1:,} or later. "
            "Check that the nodes have memory to spare, and that plain `sortgate predict` can read the file."
        )
    with TemporaryFile() as scratch:
        with pq.ParquetWriter(scratch, decision_schema(gate.schema)) as writer:
            held = 0
            for records in chunks(read_piece(piece, columns)):
                decisions = decide_records(gate, records)
                receipt.tally.count(records, decisions)
                faults = [record.fault for record in records if record.problem]
                receipt.note(len(faults), faults)
                batches.append(to_batch(decisions, [decision.id for decision in decisions], gate.schema))
                held += batches[-1].nbytes
                if held >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(batches))
                    batches, held = [], 0
            if batches:
                writer.write_table(pa.Table.from_batches(batches))
        receipt.sizes[part] = scratch.tell()
        scratch.seek(0)
        folder.write(part, scratch)
    return receipt


NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}
"""A node that finds a TPU asks the cloud's metadata service about it."""

_ONE_CORE = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), "1"
)
_OBJECT_STORE_BYTES = 500 << 20
_CONNECT_SECONDS = 10


@contextmanager
def on_loopback() -> Iterator[None]:
    """Make the Ray nodes and drivers that start within it use 127.0.0.1, and send nothing beyond it."""
    # Despite its name, the variable works on every system. Without it, Ray swaps 127.0.0.1 for the outward
    # address, which it finds by connecting a socket to a public DNS server.
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With the dashboard and usage reports both off, this process still starts, only to probe the clouds'
        # metadata addresses. Ray has no setting for it.
        patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def connected(address: str | None, workers: int | None) -> Iterator[int]:
    """Start or join Ray, and yield how many workers to run: by default, one for each core."""
    options = {"logging_level": logging.ERROR, "log_to_driver": False, "runtime_env": {"env_vars": _ONE_CORE}}
    with ExitStack() as stack:
        if address is None or _check_address(address):
            stack.enter_context(on_loopback())
        # Or Ray's core prints, as an error, a caution about how Ray Data itself starts its actors.
        stack.enter_context(patch.dict(os.environ, {"RAY_BACKEND_LOG_LEVEL": "fatal", **os.environ}))
        stack.callback(ray.shutdown)
        on_stop = signal.getsignal(signal.SIGTERM)
        if address is None:  # "local" overrides RAY_ADDRESS, and a cluster that happens to be running.
            local = {"num_cpus": workers, "object_store_memory": _OBJECT_STORE_BYTES, **NO_ACCELERATORS}
            ray.init("local", include_dashboard=False, **local, **options)
        else:
            try:
                ray.init(address, **options)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise SortgateError(f"The Ray cluster at {address} cannot be joined: {error}") from error
        signal.signal(signal.SIGTERM, on_stop)  # Ray put its own there, which dumps the stack and aborts.
        workers = workers or int(ray.cluster_resources().get("CPU", 0))
        if not workers:
            raise SortgateError("The cluster has no cores now. If it grows on demand, give --workers.")
        yield workers


def _check_address(address: str) -> bool:
    """Check that something listens, which Ray takes minutes to do, and say whether it is on loopback."""
    if address == "auto":
        return False
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise SortgateError(
            f"--address {address} is neither HOST:PORT nor auto. Give the head node's address, as for "
            "`ray start --address`, and run the command on a node of the cluster."
        )
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as connection:
            return ipaddress.ip_address(connection.getpeername()[0]).is_loopback
    except OSError as error:
        raise SortgateError(f"No Ray cluster answers at {address} ({error}). Check the address.") from error


_PIECES_A_WORKER = 32
"""With many pieces each, the workers finish together, and one that dies loses little."""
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
        cores = int(ray.cluster_resources().get("CPU", 0))
        if workers > cores:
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
