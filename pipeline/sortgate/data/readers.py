"""Read a task's fetched sources as raw rows: the user's tables and folders, or with an example's reader."""

import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from sortgate import inputs
from sortgate.data.rows import AUDITED, SPLITS, TRAIN_ONLY, Row
from sortgate.data.settings import DatasetSettings
from sortgate.errors import SortgateError, plural
from sortgate.inputs.records import ENCODING_REMEDY, Tell, some, tell_stderr
from sortgate.text import Span

Parse = Callable[[Sequence[str]], list[tuple[Span, ...]]]
"""A tagger's best spans for each text, whether or not its gate accepts them."""
_PACKAGE = "sortgate.examples"  # Readers build on this package, so they are found by name.
_EXAMPLES = [module.name for module in pkgutil.iter_modules(import_module(_PACKAGE).__path__)]
_SPLIT_NAMES = {"": "", "training": "train", "val": "validation", "valid": "validation", "dev": "validation"}
_SPLIT_NAMES |= {split: split for split in SPLITS}


@dataclass(frozen=True)
class Augmentation:
    """More to train on. The leak audit checks all three lists against the held-out texts."""

    synthetic: list[Row] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    """Real text for the tokenizer and pre-training."""
    pooled: list[str] = field(default_factory=list)
    """The real texts from whose parts the synthetic rows were built."""


@dataclass(frozen=True)
class Check:
    """A pass rate on cases that the example supplies."""

    name: str
    """The key in the metrics."""
    meaning: str
    passed: list[bool]
    cases: list[str]
    guides_choices: bool = False
    """It counts as a validation figure, which a quality check may read. Otherwise it is a test figure."""


@dataclass(frozen=True, kw_only=True)
class LeftOutRow(Row):
    """A row whose annotation was rejected or outvoted. It is only counted."""

    reason: str


def read_rows(sources: dict[str, Path], settings: DatasetSettings, tell: Tell = tell_stderr) -> list[Row]:
    """Read the sources, given as each one's folder. Those that no example reads are tables."""
    if unknown := sorted(settings.encodings.keys() - sources.keys()):
        raise SortgateError(
            f'dataset.encodings names "{unknown[0]}", which is none of: {", ".join(sources)}.'
        )
    tables = {name: folder for name, folder in sources.items() if name not in settings.unlabelled}
    prefixed, rows, problems = len(tables) > 1, [], []
    if settings.reader != "table":
        reader = example(settings.reader)
        if missing := [name for name in reader.SOURCES if name not in tables]:
            raise SortgateError(f"The {settings.reader} reader needs the sources {', '.join(missing)}.")
        if own := sorted(set(reader.SOURCES) & set(settings.train_only)):
            raise SortgateError(f"The {settings.reader} reader splits {own[0]}, so it cannot be train_only.")
        rows += reader.read(tables, reader.Options(**settings.options))
        tables = {name: folder for name, folder in tables.items() if name not in reader.SOURCES}

    for position, (name, folder) in enumerate(tables.items()):
        columns = inputs.Columns(**settings.columns.model_dump())
        if position or settings.reader != "table":
            columns = _later_columns(settings)
        if schema := settings.answer_schema:
            columns = columns.with_fields(schema.compared)
        for record in _records(folder, replace(columns, encoding=settings.encodings.get(name)), tell):
            if record.problem:
                problems.append(f"  {record.where}: {record.problem.detail}")
            else:
                row = _row(replace(record, split="") if name in settings.train_only else record)
                if name in settings.train_only:
                    row = replace(row, split=AUDITED if record.split == AUDITED else TRAIN_ONLY)
                rows.append(replace(row, id=f"{name}/{row.id}") if prefixed else row)
    if problems:
        lines = [f"{plural(len(problems), 'input')} cannot be read. Repair or remove:", *problems[:10]]
        if any(ENCODING_REMEDY in line for line in lines):
            lines.append("In params.yaml, --encoding is dataset.encodings: {SOURCE: ENCODING}.")
        raise SortgateError("\n".join(lines))
    return rows


def read_unlabelled(sources: dict[str, Path], settings: DatasetSettings) -> Iterator[tuple[str, str]]:
    """Yield the id and the text of each unlabelled input."""
    columns = inputs.Columns(text=settings.columns.text, guessed=frozenset({"text"}))
    for name in settings.unlabelled:
        encoded = replace(columns, encoding=settings.encodings.get(name))
        for record in _records(sources[name], encoded, tell_stderr):
            if record.problem:
                raise SortgateError(
                    f"{record.where} cannot be read: {record.problem.detail} Repair or remove it."
                )
            yield f"{name}/{record.id}", record.text


def content(folder: Path) -> Path:
    """Return what is read of a source: its one file, or else the whole folder."""
    first, *others = folder.iterdir()
    return first if first.is_file() and not others else folder


def _records(folder: Path, columns: inputs.Columns, tell: Tell) -> Iterator[inputs.Record]:
    """Yield a source's records, then tell of each file that gave less than its owner may think."""
    path = content(folder)
    remarks: dict[str, list[str]] = defaultdict(list)
    for record in inputs.read(path, columns, tell):
        name = record.id if path.is_dir() else path.name
        if record.is_document and columns.labelled and not record.label and not record.problem:
            remarks["Read as one unlabelled text, being no table and in no type's folder"].append(name)
        elif record.doubt:
            remarks["Read as one text each, though they look like tables or mailboxes"].append(name)
        elif record.note:
            remarks["Read without their attachments or scanned pages"].append(name)
        yield record
    for remark, names in remarks.items():
        tell(f"{remark}: {some(names)}.")


def _later_columns(settings: DatasetSettings) -> inputs.Columns:
    """Return the columns of a later source, which may use the fields' own names and lack the extras."""
    names = settings.columns.model_dump(exclude_none=True)
    optional = {"sublabel", "filename", "group", "split", "id"}
    # An example's reader names no column.
    if not (settings.columns.label or settings.columns.spans or settings.fields):
        names |= {field: field for field in ("label", "sublabel", "spans")}
        optional |= {"label", "spans"}
    return inputs.Columns(**names, guessed=frozenset(names), optional=frozenset(optional))


def _row(record: inputs.Record) -> Row:
    if record.left_out:
        return LeftOutRow(id=record.id, text=record.text, reason=record.left_out)
    split = _SPLIT_NAMES.get(record.split.strip().casefold())
    if split is None:
        raise SortgateError(
            f'{record.where} has the split "{record.split}", which is none of: {", ".join(SPLITS)}.'
        )
    return Row(
        id=record.id,
        text=record.text,
        title=record.title,
        filename=record.filename,
        label=record.label.strip() or None,
        sublabel=record.sublabel.strip() or None,
        spans=record.spans,
        fields=record.fields,
        group=record.group.strip(),
        split=split,
    )


def example(name: str) -> ModuleType:
    """Return the module of `sortgate.examples` with that name."""
    if name not in _EXAMPLES:
        raise SortgateError(
            f'dataset.reader is "{name}", which is none of: {", ".join(["table", *_EXAMPLES])}.'
        )
    return import_module(f"{_PACKAGE}.{name}")


def known_corpora() -> dict[str, ModuleType]:
    """Return the examples that `sortgate init` can start from."""
    return {name: example(name) for name in _EXAMPLES if hasattr(example(name), "PIN")}


def check_names(settings: DatasetSettings) -> tuple[str, ...]:
    return () if settings.reader == "table" else getattr(example(settings.reader), "CHECKS", ())


def run_checks(sources: dict[str, Path], settings: DatasetSettings, parse: Parse) -> list[Check]:
    """Return the reader's own measures of a tagger, if it has any."""
    if not check_names(settings):
        return []
    reader = example(settings.reader)
    return reader.checks(sources, reader.Options(**settings.options), parse)
