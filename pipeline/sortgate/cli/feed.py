"""The inputs of `predict`, as one stream of records that goes on past an input that fails."""

import select
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sortgate.cli.common import COLUMN_REMEDY, warn
from sortgate.inputs import Columns, Problem, Record, read, read_stdin
from sortgate.inputs.failures import InputError, MissingColumnError
from sortgate.inputs.folders import input_files
from sortgate.inputs.formats import is_table
from sortgate.inputs.reader import StdinFormat
from sortgate.runtime.records import Form

STDIN = Path("-")


@dataclass
class InputFeed:
    paths: Sequence[Path]
    columns: Columns
    stdin_format: StdinFormat | None
    form: Form
    failures: list[str] = field(default_factory=list)
    """What was wrong with each path that is missing, or table that could not be read to its end."""
    _on_stdin: bool = False

    def __iter__(self) -> Iterator[Record]:
        for path in self.paths:
            self._on_stdin = path == STDIN
            try:
                yield from self._read(path)
            except InputError as error:
                detail = f"{error} {COLUMN_REMEDY}" if isinstance(error, MissingColumnError) else str(error)
                self.failures.append(detail)
                yield Record(id=str(path), where=str(path), problem=Problem(error.problem.reason, detail))

    def count(self) -> int | None:
        """How many records there will be, where that is known without reading anything."""
        total = 0
        try:
            for path in self.paths:
                for file in input_files(path) if path.is_dir() else [path]:
                    if file == STDIN or is_table(file):
                        return None
                    total += 1
        except (InputError, OSError):
            return None
        return total

    def would_wait(self) -> bool:
        """Whether standard input has paused. Its writer may be waiting for the decisions so far."""
        try:
            return self._on_stdin and not select.select([sys.stdin], [], [], 0)[0]
        except (OSError, ValueError):  # Windows cannot poll a pipe.
            return sys.stdin.isatty()

    def _read(self, path: Path) -> Iterator[Record]:
        if path == STDIN:
            format = self.stdin_format or ("lines" if self.form.one_per_line else "text")
            records, prefix = read_stdin(sys.stdin.buffer, self.columns, format), "-:"
            doubtful = format == "text" and self.stdin_format is None
        else:
            records = read(path, self.columns)
            prefix = f"{path.as_posix()}/" if path.is_dir() else f"{path}:" if is_table(path) else ""
            doubtful = self.form.one_per_line and not prefix
        for record in records:
            if doubtful and "\n" in record.text.strip():
                warn(
                    f"{record.where} has several lines, and was read as one text. For one text per line or "
                    "row, pipe it in with --stdin-format lines, jsonl or csv."
                )
            yield replace(record, id=prefix + record.id) if len(self.paths) > 1 else record
