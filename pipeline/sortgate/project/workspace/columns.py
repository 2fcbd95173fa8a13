"""Which column holds which field: the user's choice, or else the column with a usual name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sortgate import inputs
from sortgate.data.audit import audit
from sortgate.data.readers import known_corpora
from sortgate.data.rows import Row
from sortgate.data.settings import ColumnSettings, DuplicateSettings
from sortgate.errors import SortgateError
from sortgate.inputs.folders import SPLIT_OF_WORD, input_files
from sortgate.inputs.table import column_key
from sortgate.runtime.text import normalise

Choices = Mapping[str, str | None]
"""The columns that options name, by field. None: the field is not to be read."""

_USUAL_NAMES = {  # A column with the field's own name wins over the others.
    "text": "body content contents document doc_text full_text message sentence description narrative "
    "comment review utterance address",
    "spans": "entities ents",
    "label": "labels category class type doc_type document_type target intent topic sentiment",
    "sublabel": "subclass subcategory subtype subtopic",
    "title": "subject headline heading",
    "filename": "file file_path path",
    "group": "group_id group_key thread thread_id conversation_id",
    "split": "partition",
    "id": "uid uuid doc_id document_id row_id",
}
_CLASSIFY_ONLY = ("label", "sublabel", "title")
_ROWS_TO_PEEK = 100


@dataclass(frozen=True)
class Layout:
    columns: ColumnSettings
    header: list[str] | None
    """None for a folder of documents."""
    notes: list[str] = field(default_factory=list)
    reader: str = "table"
    """Or an example that knows this corpus, and needs no columns."""

    @property
    def kind(self) -> str:
        return "tag" if self.columns.spans else "classify"

    def describe(self) -> str:
        read = self.columns.model_dump(exclude_none=True)
        return ", ".join(f"{name}={_quoted(column)}" for name, column in read.items())

    def unused(self) -> list[str]:
        read = {column_key(column) for column in self.columns.model_dump(exclude_none=True).values()}
        return [_quoted(column) for column in self.header or () if column_key(column) not in read]


def option(name: str) -> str:
    return f"--{name}-column"


def find_columns(path: Path, choices: Choices) -> Layout:
    for name, module in known_corpora().items():
        if module.recognises(path):
            if choices:
                raise SortgateError(f"The {name} corpus has fixed columns. Leave out {option(min(choices))}.")
            return Layout(ColumnSettings(), None, reader=name)

    header = inputs.column_names(path)
    if header is None:
        return Layout(_folder_levels(path, choices), None)

    if not header:
        raise SortgateError(f"{path} is empty. Add a row of column names, and labelled rows below it.")

    found, notes = _match(header, choices), []
    if "label" not in choices and "spans" not in choices and found["label"] and _holds_spans(path, found):
        found = _match(header, {**choices, "spans": found["label"]})
    if found["title"] and "title" not in choices and (reasons := _against_titles(path, found)):
        notes.append(f'The column "{found["title"]}" is not used as the title: {reasons}')
        found["title"] = None
    if path.is_dir() and not found["split"] and "split" not in choices:
        found["split"] = "split"  # The reader then takes each table's split from its path.
    if found["title"]:
        notes.append(f'The model reads "{found["title"]}" as a title, so it needs one at prediction too.')
    return Layout(ColumnSettings.model_validate(found), header, notes)


def _match(header: list[str], choices: Choices) -> dict[str, str | None]:
    found = dict.fromkeys(_USUAL_NAMES) | dict(choices)
    taken = [column_key(column) for column in choices.values() if column]
    if twice := [name for name, column in choices.items() if column and taken.count(column_key(column)) > 1]:
        raise SortgateError(f"{' and '.join(map(option, twice))} name the same column. Give each its own.")
    if found["spans"] and (extra := [name for name in _CLASSIFY_ONLY if found[name]]):
        raise SortgateError(f"A task with spans has no {extra[0]}. Leave out {option(extra[0])}.")

    free = [column for column in header if column_key(column) not in taken]
    problems = []
    for name, others in _USUAL_NAMES.items():
        ruled_out = found["label"] if name == "spans" else name in _CLASSIFY_ONLY and found["spans"]
        if name not in choices and not ruled_out:
            candidates = _called(free, name) or _called(free, *others.split())
            found[name] = candidates[0] if candidates else None
            if len(candidates) > 1:
                none = "" if name in ("text", "label") else f", or {option(name)} none"
                problems.append(
                    f"The {name} could be in {' or '.join(map(_quoted, candidates))}. "
                    f"Choose with {option(name)} NAME{none}."
                )
    left = ", ".join(_quoted(column) for column in free if column not in found.values()) or "none"
    if not found["text"]:
        problems.append(f"No text column was found (candidates: {left}). Name it with {option('text')}.")
    if not found["label"] and not found["spans"]:
        problems.append(
            f"No label column was found (candidates: {left}). "
            f"Name it with {option('label')}, or a column of spans with {option('spans')}."
        )
    if problems:
        raise SortgateError("\n".join(problems))
    return found


def _called(header: list[str], *names: str) -> list[str]:
    def key(name: str) -> str:
        return re.sub(r"[-_.]", "", column_key(name))

    return [column for column in header if key(column) in map(key, names)]


def _quoted(column: str) -> str:
    return f'"{column[:40]}"'


def _holds_spans(path: Path, found: Choices) -> bool:
    """Annotation tools such as doccano call their spans "label"."""
    records = inputs.read(path, inputs.Columns(text=found["text"] or "", spans=found["label"]))
    return any(record.spans for record in islice(records, _ROWS_TO_PEEK))


def _against_titles(path: Path, found: Choices) -> str | None:
    """Why the titles would fail the leak audit, and what else it finds in them, as it will not again."""
    columns = inputs.Columns(
        text=found["text"] or "",
        title=found["title"],
        filename=found["filename"],
        label=found["label"],
        sublabel=found["sublabel"],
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
        for r in inputs.read(path, columns)
    ]
    findings = {finding.check: finding.rows for finding in audit(rows, DuplicateSettings())}
    if not (names := findings["filename_shaped_titles"]):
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
