"""`sortgate predict`, and the reading of inputs that `route` shares with it."""

import os
import select
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sortgate.cli.common import BundleArgument, EncodingOption, column_option, open_gate, say, warn
from sortgate.cli.keep_columns import own_rows
from sortgate.cli.output import check_suffix, show_decisions, write_file, write_jsonl
from sortgate.errors import SortgateError, needs, plural
from sortgate.inputs import Columns, Problem, Record, read, read_stdin
from sortgate.inputs.deciding import Tally, decide_records
from sortgate.inputs.formats import is_table
from sortgate.inputs.reader import COLUMN_REMEDY, StdinFormat, input_files, is_mbox
from sortgate.inputs.records import InputError, MissingColumnError
from sortgate.progress import progress
from sortgate.runtime.bundle import MANIFEST, read_schema
from sortgate.runtime.columns import decision_fields
from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate, chunks
from sortgate.schema import Schema
from sortgate.storage import load, local_bundle, without_login

STDIN = Path("-")
_MOST_FAILURES_SHOWN = 20


class InputFormat(StrEnum):
    TEXT = "text"
    LINES = "lines"
    JSONL = "jsonl"
    CSV = "csv"


class Engine(StrEnum):
    PLAIN = "plain"
    RAY = "ray"


_INPUTS_HELP = "Documents, folders or tables. None, or -, is standard input."
_OUTPUT_HELP = "Write a .jsonl, .csv or .parquet file."
InputsArgument = Annotated[list[Path] | None, typer.Argument(metavar="INPUT", help=_INPUTS_HELP)]
OutputOption = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help=_OUTPUT_HELP)]
KeepColumnsOption = Annotated[
    bool, typer.Option("--keep-columns", help="Write each row's own columns, and then the result's.")
]
StdinFormatOption = Annotated[
    InputFormat | None,
    typer.Option(help="What standard input holds. By default: one text, or for a tagger one per line."),
]


@dataclass
class InputFeed:
    """Yields the records of all the inputs, and goes on past one that cannot be read."""

    paths: Sequence[Path]
    columns: Columns
    stdin_format: StdinFormat | None
    schema: Schema
    failures: list[str] = field(default_factory=list)
    """What was wrong with each path that is missing, or table whose rows may not all have a record."""
    protected: Path | None = None
    """Earlier output that a failed run must not replace. With it, the first failure raises."""
    needs_columns: bool = False
    """A table that lacks a column then raises, and gives no record."""
    _on_stdin: bool = False

    def __iter__(self) -> Iterator[Record]:
        for path in self.paths:
            self._on_stdin = path == STDIN
            try:
                for record in self._read(path):
                    if record.problem and record.problem.fails_run:
                        detail = record.problem.detail
                        self._fail(detail if detail.startswith(record.where) else f"{record.where}: {detail}")
                    yield record
            except InputError as error:
                lacks_column = isinstance(error, MissingColumnError)
                detail = f"{error} {COLUMN_REMEDY}" if lacks_column else str(error)
                if lacks_column and self.needs_columns:
                    raise SortgateError(detail) from error
                self._fail(detail)
                yield Record(id=str(path), where=str(path), problem=Problem(error.problem.reason, detail))

    def _fail(self, detail: str) -> None:
        if self.protected:
            raise SortgateError(f"{detail} {self.protected} is left as it is.")
        self.failures.append(detail)

    def files(self) -> Iterator[Path]:
        for path in self.paths:
            yield from input_files(path) if path.is_dir() else [path]

    def report_failures(self) -> None:
        for failure in self.failures[:_MOST_FAILURES_SHOWN]:
            say(f"error: {failure}")
        if more := len(self.failures[_MOST_FAILURES_SHOWN:]):
            say(f"error: Not shown: {plural(more, 'more such fault')}. Each is the detail of a decision.")

    def count(self) -> int | None:
        """Return how many records there will be, or None if that would take reading them."""
        total = 0
        try:
            for file in self.files():
                if file == STDIN or is_table(file, self.columns) or is_mbox(file):
                    return None
                total += 1
        except (InputError, OSError):
            return None
        return total

    def would_wait(self) -> bool:
        """Say whether standard input has paused. Its writer may be waiting for the decisions so far."""
        try:
            return self._on_stdin and not select.select([sys.stdin], [], [], 0)[0]
        except (OSError, ValueError):  # Windows cannot poll a pipe.
            return sys.stdin.isatty()

    def _read(self, path: Path) -> Iterator[Record]:
        if path == STDIN:
            format = self.stdin_format or ("lines" if self.schema.indexes_text else "text")
            records, prefix = read_stdin(sys.stdin.buffer, self.columns, format), "-:"
            may_be_lines = format == "text" and self.stdin_format is None
        else:
            records = read(path, self.columns)
            if path.is_dir():
                prefix = f"{path.as_posix()}/"
            else:
                prefix = f"{path}:" if is_table(path, self.columns) else ""
            may_be_lines = self.schema.indexes_text
        for record in records:
            if may_be_lines and record.is_document and "\n" in record.text.strip():
                warn(
                    f"{record.where} has several lines, and was read as one text. For one text per line or "
                    "row, pipe it in with --stdin-format lines, jsonl or csv."
                )
            elif record.doubt:
                warn(f"{record.where}: {record.doubt}")
            yield replace(record, id=prefix + record.id) if len(self.paths) > 1 else record


def input_paths(inputs: list[Path] | None, stdin_format: InputFormat | None) -> list[Path]:
    if not inputs and not stdin_format and sys.stdin.isatty():
        raise SortgateError("There is no input. Name documents, folders or tables, or pipe text in.")
    paths = inputs or [STDIN]
    if stdin_format and STDIN not in paths:
        raise SortgateError("--stdin-format is for standard input; a file's suffix gives its format.")
    return paths


def check_output(output: Path | None, feed: InputFeed, bundle: Path, bundle_error: str | None = None) -> None:
    """Refuse an --output that is an input, and keep an earlier one from being replaced by a failed run."""
    if output is None:
        return
    if output.is_dir():
        raise SortgateError(f"--output {output} is a folder. Name a file.")
    if output.resolve() in (path.resolve() for path in feed.paths):
        raise SortgateError(f"--output would overwrite the input {output}. Choose another name.")
    if (bundle / MANIFEST).is_file() and bundle.resolve() in output.resolve().parents:
        raise SortgateError(f"--output {output} lies inside the bundle. Choose another folder.")
    check_suffix(output)
    if not output.is_file():
        return
    if gone := [path for path in feed.paths if path != STDIN and not path.exists()]:
        raise SortgateError(f"{gone[0]} does not exist, so {output} is left as it is. Check the path.")
    earlier = output.stat()
    for file in feed.files():
        with suppress(OSError, ValueError):  # What cannot be examined cannot be read either.
            if os.path.samestat(earlier, os.fstat(sys.stdin.fileno()) if file == STDIN else file.stat()):
                raise SortgateError(f"--output would overwrite the input {output}. Choose another name.")
    if bundle_error:
        raise SortgateError(f"The bundle did not open, so {output} is left as it is.")
    feed.protected = output


def _ray_option(metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="With --engine ray", **limits)


def predict(
    location: BundleArgument,
    # These two are not Paths, which would drop a slash from a URL.
    inputs: Annotated[list[str] | None, typer.Argument(metavar="INPUT", help=_INPUTS_HELP)] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATH", help=f"{_OUTPUT_HELP} With Ray, a new folder."),
    ] = None,
    keep_columns: KeepColumnsOption = False,
    stdin_format: StdinFormatOption = None,
    text_column: Annotated[str | None, column_option("The text.")] = None,
    title_column: Annotated[str | None, column_option("The title, if the model reads one.")] = None,
    id_column: Annotated[str | None, column_option("Names each decision.")] = None,
    encoding: EncodingOption = None,
    engine: Annotated[
        Engine, typer.Option(help="One process, or Ray's workers on Parquet and JSON Lines at paths or URLs.")
    ] = Engine.PLAIN,
    address: Annotated[
        str | None,
        _ray_option("HOST:PORT", "A cluster's head, or auto. By default, Ray runs on this machine."),
    ] = None,
    workers: Annotated[int | None, _ray_option("N", "By default, one for each core.", min=1)] = None,
) -> None:
    """Accept or escalate each input. Prints a table on a terminal, and JSON Lines when piped."""
    given = {"text": text_column, "title": title_column, "id": id_column}
    if engine == Engine.PLAIN:
        if address is not None or workers is not None:
            raise SortgateError("--address and --workers are for --engine ray. Add it, or leave them out.")
        if output and "://" in output:
            raise SortgateError("Only --engine ray writes to a URL. Add it, or name a local file.")
        paths = input_paths([Path(name) for name in inputs or ()], stdin_format)
        file = None if output is None else Path(output)
        _predict_here(location, paths, file, keep_columns, stdin_format, given, encoding)
    elif keep_columns:
        raise SortgateError("--engine ray keeps no columns. Leave out --keep-columns, and join on id.")
    elif not inputs or "-" in inputs or stdin_format:
        raise SortgateError("--engine ray does not read standard input. Name Parquet or JSON Lines files.")
    elif not output:
        raise SortgateError("--engine ray writes a folder of Parquet files. Name a new one with --output.")
    else:
        _predict_on_ray(location, inputs, output, given, encoding, address, workers)


def _predict_here(
    location: str,
    paths: list[Path],
    output: Path | None,
    keep_columns: bool,
    stdin_format: InputFormat | None,
    given: Mapping[str, str | None],
    encoding: str | None,
) -> None:
    from sortgate.inputs.deciding import bundle_columns

    gate, bundle = open_gate(location, lazily=True)
    columns = bundle_columns(bundle, given, encoding=encoding)
    feed = InputFeed(paths, columns, stdin_format.value if stdin_format else None, read_schema(bundle))
    check_output(output, feed, bundle, gate.error)

    tally, fields = Tally(), decision_fields(feed.schema)
    decisions = _decide(gate, feed, tally)
    if keep_columns:
        with own_rows(feed.files(), columns) as rows:
            rows.write(output, _with_progress(decisions, feed), fields)
    elif output:
        write_file(output, _with_progress(decisions, feed), fields)
    elif sys.stdout.isatty():  # The table shows its own progress, and a bar would garble it.
        show_decisions(decisions, feed.schema)
    else:
        write_jsonl(sys.stdout.buffer, _with_progress(decisions, feed), fields)
    _summarise(tally, None if gate.error else columns.title, output)
    feed.report_failures()
    if gate.error or feed.failures:
        raise typer.Exit(1)


def _decide(gate: Gate, feed: InputFeed, tally: Tally) -> Iterator[list[Decision]]:
    for records in chunks(feed, feed.would_wait):
        decisions = decide_records(gate, records)
        tally.count(records, decisions)
        yield decisions


def _with_progress(decided: Iterator[list[Decision]], feed: InputFeed) -> Iterator[list[Decision]]:
    """Show a progress bar from the second chunk on, since most runs have only one."""
    done, bar = 0, None
    with ExitStack() as stack:
        for decisions in decided:
            if done and bar is None:
                bar = stack.enter_context(progress(None, "deciding", " inputs", feed.count(), done))
            yield decisions
            done += len(decisions)
            if bar is not None:
                bar.update(len(decisions))


def _predict_on_ray(
    location: str,
    inputs: list[str],
    output: str,
    given: Mapping[str, str | None],
    encoding: str | None,
    address: str | None,
    workers: int | None,
) -> None:
    from sortgate.inputs.deciding import bundle_columns

    with needs("ray", "--engine ray"):
        from sortgate.cluster.engine import predict_on_ray

    bundle = local_bundle(location)
    gate, columns = load(bundle), bundle_columns(bundle, given, encoding=encoding)
    receipt = predict_on_ray(gate, inputs, columns, output, address=address, workers=workers, tell=warn)
    for fault in receipt.faults:
        warn(f"{fault} The row escalates.")
    if more := receipt.bad_rows - len(receipt.faults):
        warn(f"{plural(more, 'more row')} could not be read, and will escalate. The decisions say why.")
    _summarise(receipt.tally, columns.title, without_login(output))


def _summarise(tally: Tally, title_column: str | None, output: Path | str | None) -> None:
    total = tally.routes.total()
    if title_column and total and not tally.titled:
        warn(
            f'The model was trained with titles (column "{title_column}"), and no input had one. '
            "The certificate may not cover such inputs. Name the column with --title-column."
        )
    if total != 1 or output:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in tally.reasons.most_common())
        counts = f"{tally.routes['accept']:,} accepted, {tally.routes['escalate']:,} escalated"
        counts += f" ({reasons})." if reasons else "."
        say(f"{counts} Wrote {output}." if output else counts)
