"""Which column holds which field: the user's choice, or else the column with a usual name."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from sortgate import inputs
from sortgate.data.audit import audit
from sortgate.data.readers import known_corpora
from sortgate.data.rows import Row
from sortgate.data.settings import ColumnSettings, DuplicateSettings
from sortgate.errors import SortgateError
from sortgate.inputs.exports import BOOKKEEPING
from sortgate.inputs.formats import is_table, open_table
from sortgate.inputs.reader import COLUMN_REMEDY, SPLIT_OF_WORD, first_table, input_files
from sortgate.inputs.records import FIELD, InputError, MissingColumnError
from sortgate.inputs.table import Table, cell_text, check_header, column_key, holds_spans
from sortgate.project.fields import FieldOptions
from sortgate.runtime.columns import NO_COLUMN, USUAL_NAMES, ColumnFinder, columns_named, usual_columns
from sortgate.schema import Schema
from sortgate.schema.specs import TYPES
from sortgate.text import normalise

Choices = Mapping[str, str | None]
"""The columns that options name, by field. None: the field is not to be read."""

_CLASSIFY_ONLY = ("label", "sublabel", "title")
_ONE_ANSWER = ("label", "sublabel", "spans")
_ROWS_TO_PEEK = 1000


@dataclass(frozen=True)
class Layout:
    columns: ColumnSettings
    header: list[str] | None
    """None for a folder of documents."""
    notes: list[str] = field(default_factory=list)
    reader: str = "table"
    """`table`, or an example that knows this corpus and needs no columns."""
    format: str = ""
    """The table's format, as it was detected."""
    schema: Schema | None = None
    """For an answer with several fields, their types."""

    @property
    def kind(self) -> str:
        return "tag" if self.columns.spans else "classify"

    def describe(self) -> str:
        read = self.columns.model_dump(exclude_none=True)
        return ", ".join(f"{name}={_quoted(column)}" for name, column in read.items())

    def unused(self) -> list[str]:
        read = {column_key(column) for column in self.columns.model_dump(exclude_none=True).values()}
        read |= {column_key(field.name) for field in (self.schema.named if self.schema else ())}
        return [_quoted(column) for column in self.header or () if column_key(column) not in read]


def option(name: str) -> str:
    return f"--{name}-column"


def find_columns(path: Path, choices: Choices, encoding: str | None = None) -> Layout:
    for name, module in known_corpora().items():
        if module.recognises(path):
            if choices:
                raise SortgateError(f"The {name} corpus has fixed columns. Leave out {option(min(choices))}.")
            return Layout(ColumnSettings(), None, reader=name)

    named = {"text": choices.get("text") or "text", "label": choices.get("label") or "label"}
    table = first_table(path, inputs.Columns(**named, encoding=encoding), _ROWS_TO_PEEK)  # type: ignore[arg-type]
    if table is None and not path.is_dir():
        raise SortgateError(
            f"{path} has no labels. Put it in a folder named for its type, beside the others."
        )
    if table is None:
        return Layout(_folder_levels(path, choices), None)

    if not any(table.header) or (not table.rows and table.format.startswith("JSON")):
        raise SortgateError(f"{path} is empty. Add a row of column names, and labelled rows below it.")

    found = _match(table, _with_answer_column(table, choices))
    if not {"label", "spans"} & choices.keys() and found["label"] and _holds_spans(table, found["label"]):
        found = _match(table, {**choices, "spans": found["label"]})
    return _layout(path, table, found, choices, encoding)


def find_field_columns(path: Path, choices: Choices, options: FieldOptions, encoding: str | None) -> Layout:
    """Find the columns of a table whose answer has several fields, and take their types from their cells."""
    if named := [name for name in _ONE_ANSWER if choices.get(name)]:
        raise SortgateError(f"A task with --field has no {named[0]}. Give that column with --field too.")
    wanted = inputs.Columns(
        text=choices.get("text") or "text", fields=tuple(options.types), encoding=encoding
    )
    if not (table := first_table(path, wanted, _ROWS_TO_PEEK)):
        raise SortgateError(f"{path} is no table, and --field names a table's column.")
    taken = {column_key(each) for name in wanted.fields for each in wanted.names()[FIELD + name]}
    if twice := [name for name, column in choices.items() if column and column_key(column) in taken]:
        raise SortgateError(f"{option(twice[0])} and --field name the same column. Give each its own.")
    rest = replace(table, header=[name for name in table.header if column_key(name) not in taken])
    found = _match(rest, {**choices, **dict.fromkeys(_ONE_ANSWER)}, needs_answer=False)
    try:
        records = list(inputs.read(path, replace(wanted, text=str(found["text"])), tell=lambda _: None))
    except MissingColumnError as error:
        raise SortgateError(
            f"{error} Give --field NAME, or NAME:TYPE with one of: {', '.join(TYPES)}."
        ) from error
    layout = _layout(path, table, found, choices, encoding)
    return replace(layout, schema=options.schema_of(records))


def _layout(
    path: Path, table: Table, found: dict[str, str | None], choices: Choices, encoding: str | None
) -> Layout:
    notes = []
    if found["title"] and "title" not in choices and (reasons := _title_faults(path, found, encoding)):
        notes.append(f'The column "{found["title"]}" is not used as the title: {reasons}')
        found["title"] = None
    if path.is_dir() and not found["split"] and "split" not in choices:
        found["split"] = "split"  # The reader then takes each table's split from its path.
    if found["title"]:
        notes.append(f'The model reads "{found["title"]}" as a title, so it needs one at prediction too.')
    format = f"an export of {table.tool}, as {table.format}" if table.tool else table.format
    header = [name for name in table.header if name]
    return Layout(ColumnSettings.model_validate(found), header, notes, format=format)


def text_columns(
    files: Iterable[Path],
    given: Choices,
    trained: Mapping[str, str],
    wants_title: bool,
    encoding: str | None,
    any_header: bool = False,
) -> inputs.Columns:
    """Return the text, title and id columns of inputs that are to be answered.

    The first table decides, and all the others are checked. Documents and pipes have the default columns.
    """
    columns = _text_columns(given, trained, trained.get("text", "text"), trained.get("title"), encoding)
    is_decided = False
    for file in files:
        if not (
            file.is_file()
            and is_table(file, columns, any_header=any_header)
            and (table := _peek(file, columns))
        ):
            continue
        if not is_decided:
            finder = ColumnFinder(str(file), table.header, trained, option("{}"))
            text = finder.text(given.get("text"))
            title = finder.title(
                given.get("title"), text, wants_title, partial(_titles, file, text, encoding)
            )
            columns, is_decided = _text_columns(given, trained, text, title or columns.title, encoding), True
        try:
            check_header(table, columns)
        except MissingColumnError as error:
            raise SortgateError(f"{error} {COLUMN_REMEDY}") from error
    return columns


def _text_columns(
    given: Choices, trained: Mapping[str, str], text: str, title: str | None, encoding: str | None
) -> inputs.Columns:
    """A column that the user did not name may go by its field's own name, and only the text is required."""
    unnamed = frozenset(name for name in ("text", "title", "id") if not given.get(name))
    return inputs.Columns(
        text=given.get("text") or text,
        title=None if given.get("title") == NO_COLUMN else given.get("title") or title,
        id=given.get("id") or trained.get("id", "id"),
        guessed=unnamed,
        optional=unnamed - {"text"},
        encoding=encoding,
    )


def _peek(file: Path, columns: inputs.Columns, rows: int = 0) -> Table | None:
    """Return a table with its first rows, or None if those cannot be read. Its reader will report that."""
    with suppress(InputError), open_table(file, columns) as table:
        return replace(table, rows=list(islice(table.rows, rows))) if table.header else None
    return None


def _titles(file: Path, text: str, encoding: str | None, title: str) -> list[object]:
    table = _peek(file, inputs.Columns(text=text, title=title, encoding=encoding), _ROWS_TO_PEEK)
    return _cells(table, title) if table else []


def _with_answer_column(table: Table, choices: Choices) -> Choices:
    """Add the column of labels or spans to the choices, where the data shows it better than a name."""
    if choices.get("label") or choices.get("spans"):
        return choices
    taken = {column_key(column) for column in choices.values() if column}
    answers = [column for column in table.annotated if table.has(column) and column_key(column) not in taken]
    if len(answers) == 1:
        name = "spans" if answers == ["spans"] or _holds_spans(table, answers[0]) else "label"
        return {name: answers[0], **choices}
    spans = columns_named(table.header, "spans", *USUAL_NAMES["spans"].split())
    labels = columns_named(table.header, "label", *USUAL_NAMES["label"].split())
    if spans and labels and not any(_holds_spans(table, column) for column in spans):
        return {"spans": None, **choices}
    return choices


def _match(table: Table, choices: Choices, needs_answer: bool = True) -> dict[str, str | None]:
    """Return each field's column, or raise an error that lists every doubt."""
    header = [name for name in table.header if name]
    found = dict.fromkeys(USUAL_NAMES) | dict(choices)
    taken = [column_key(column) for column in choices.values() if column]
    if twice := [name for name, column in choices.items() if column and taken.count(column_key(column)) > 1]:
        raise SortgateError(f"{' and '.join(map(option, twice))} name the same column. Give each its own.")
    if found["spans"] and (extra := [name for name in _CLASSIFY_ONLY if found[name]]):
        raise SortgateError(f"A task with spans has no {extra[0]}. Leave out {option(extra[0])}.")

    free = [column for column in header if column_key(column) not in taken]
    problems = []
    for name in USUAL_NAMES:
        ruled_out = found["label"] if name == "spans" else name in _CLASSIFY_ONLY and found["spans"]
        if name not in choices and not ruled_out:
            candidates = usual_columns(free, name)
            found[name] = candidates[0] if candidates else None
            if len(candidates) > 1:
                none = "" if name in ("text", "label") else f", or {option(name)} none"
                problems.append(
                    f"The {name} could be in {' or '.join(map(_quoted, candidates))}. "
                    f"Choose with {option(name)} NAME{none}."
                )
    spare = [column for column in free if column not in found.values()]
    if table.tool:  # Its users name the controls and the data as they like, so take what is left.
        spare = [c for c in spare if column_key(c) not in BOOKKEEPING and not c.startswith("_")]
        needed = ("text", "label") if needs_answer and not found["spans"] else ("text",)
        lacking = [name for name in needed if not found[name]]
        if len(lacking) == len(spare) == 1 and lacking[0] not in choices:
            found[lacking[0]] = spare[0]
    left = ", ".join(map(_quoted, spare)) or "none"
    if not found["text"]:
        problems.append(f"No text column was found (candidates: {left}). Name it with {option('text')}.")
    if needs_answer and not found["label"] and not found["spans"]:
        problems.append(
            f"No label column was found (candidates: {left}). "
            f"Name it with {option('label')}, a column of spans with {option('spans')}, "
            "or several with --field."
        )
        several = [column for column in spare if _is_one_of_many_labels(table, column)]
        if len(several) > 1:
            problems.append(
                f"{', '.join(map(_quoted, several[:8]))} look like several labels a row. "
                "Give each of them with --field."
            )
    if problems:
        raise SortgateError("\n".join(problems))
    return found


def _quoted(column: str) -> str:
    return f'"{column[:40]}"'


def _cells(table: Table, column: str) -> list[object]:
    return [row.cells.get(column_key(column)) for row in table.rows if not row.skipped]


def _holds_spans(table: Table, column: str) -> bool:
    """Say whether a column holds spans. Annotation tools such as doccano call theirs "label"."""
    return any(map(holds_spans, _cells(table, column)))


def _is_one_of_many_labels(table: Table, column: str) -> bool:
    values = {cell_text(cell).strip().lower() for cell in _cells(table, column)} - {""}
    numbered = re.fullmatch(r"(label|tag|category|class)[-_]?\d+", column_key(column))
    return bool(numbered or (values and values <= {"0", "1", "true", "false"}))


def _title_faults(path: Path, found: Choices, encoding: str | None) -> str | None:
    """Return why the titles would fail the leak audit, or None.

    It also says whether they give the label away, since a column that is left out is not audited again.
    """
    columns = inputs.Columns(
        text=found["text"] or "",
        title=found["title"],
        filename=found["filename"],
        label=found["label"],
        sublabel=found["sublabel"],
        encoding=encoding,
    )
    rows = [
        Row(
            id=r.id,
            text="",
            title=normalise(r.title),
            filename=r.filename,
            label=r.label,
            sublabel=r.sublabel,
        )
        for r in inputs.read(path, columns, tell=lambda sentence: None)
    ]
    findings = {finding.check: finding.rows for finding in audit(rows, DuplicateSettings())}
    names = findings["filename_shaped_titles"]
    if not names:
        return None
    reasons = (
        f"a file name must never be model input, and it holds {len(names):,}. The first is in row {names[0]}."
    )
    if shown := findings["label_in_title"]:
        reasons += f" It also gives the label away in {len(shown):,} of the rows, as in row {shown[0]}."
    return reasons


def _folder_levels(path: Path, choices: Choices) -> ColumnSettings:
    if named := [name for name, column in choices.items() if column or name in ("text", "label")]:
        raise SortgateError(f"A folder of documents has no columns. Leave out {option(named[0])}.")
    folders = {file.relative_to(path).parent.parts for file in input_files(path)} - {()}
    types = sorted({parts[0] for parts in folders})
    if not types:
        raise SortgateError(
            f"{path} has no documents in subfolders. Lay them out as type/file or type/subclass/file."
        )
    if all(name.lower() in SPLIT_OF_WORD for name in types):
        raise SortgateError(
            f"The folders in {path} are splits ({', '.join(types)}), but would be read as the types. "
            "Merge them into type/subclass/file: sortgate makes its own splits."
        )
    nested = "sublabel" not in choices and any(len(parts) > 1 for parts in folders)
    return ColumnSettings(label="label", sublabel="sublabel" if nested else None)
