"""What a worker does with a piece: read it, decide it, and write its part."""

from collections.abc import Callable
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sortgate.cluster.folder import OutputFolder
from sortgate.cluster.pieces import Piece, read_piece
from sortgate.deciding import Tally, decide_records
from sortgate.errors import SortgateError
from sortgate.inputs.records import Columns
from sortgate.runtime.arrow import SCHEMA, to_batch
from sortgate.runtime.gate import Gate, chunks

MOST_FAULTS_SHOWN = 20
MOST_DEATHS = 5
"""Of workers on one piece. Ray Data would try for ever."""
_ROW_GROUP_BYTES = 8 << 20


@dataclass
class Receipt:
    """For one part, or for several together."""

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
    """A user's error goes back to the command as a string, since Ray would wrap it in tracebacks."""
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
        with pq.ParquetWriter(scratch, SCHEMA) as writer:
            held = 0
            for records in chunks(read_piece(piece, columns)):
                decisions = decide_records(gate, records)
                receipt.tally.count(records, decisions)
                faults = [record.fault for record in records if record.problem]
                receipt.note(len(faults), faults)
                batches.append(to_batch(decisions, [decision.id for decision in decisions]))
                if (held := held + batches[-1].nbytes) >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(batches))
                    batches, held = [], 0
            if batches:
                writer.write_table(pa.Table.from_batches(batches))
        receipt.sizes[part] = scratch.tell()
        scratch.seek(0)
        folder.write(part, scratch)
    return receipt
