"""What Label Studio, Prodigy and doccano mean by their exports.

Where labels are not read, each row is a text to decide, whatever an annotator made of it. Where they are,
an annotation that was rejected, skipped or outvoted stays as a row that is `left_out`, to be counted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from sortgate.inputs import limits
from sortgate.inputs.records import FIELD, Columns, InputError
from sortgate.inputs.table import JsonValue, Table, TableRow, cell_text, column_key, labels_in, structure

LABEL_STUDIO, PRODIGY, DOCCANO = "Label Studio", "Prodigy", "doccano"
BOOKKEEPING = frozenset(
    "id annotation_id annotator created_at updated_at lead_time agreement history was_cancelled ground_truth "  # noqa: SIM905
    "comments relations meta annotation_approver answer options tokens".split()
)
"""The tools' own columns, which hold neither the text nor its label."""
MARKS = frozenset(("id", "annotation_id", "answer", "_input_hash", "_view_id"))
"""The columns that say which annotations count."""
_SPAN_KEYS = ("start", "end", "label", "labels")
_PRODIGY_ANSWERS = {"accept": "", "reject": "rejected in Prodigy", "ignore": "ignored in Prodigy"}


def flattened(
    values: Iterator[JsonValue], columns: Columns
) -> tuple[Iterator[JsonValue], str, tuple[str, ...]]:
    """Return a nested export as flat objects, with the tool's name and the keys of its annotations."""
    first = list(islice(values, 1))
    values = chain(first, values)
    task: Any = first[0].value if first else None
    match task:
        case {"data": dict()} if not isinstance(task.get(columns.text), str):
            return _label_studio(values, columns)
        case {"result": list(), "task": {"data": dict()}}:  # One annotation, as synced to cloud storage.
            return _label_studio(map(_as_task, values), columns)
        case {"answer": "accept" | "reject" | "ignore"} if not _reads(columns, "answer"):
            classes = "accept" in task or ("label" in task and task.get("_view_id") != "ner_manual")
            if _reads(columns, "accept"):
                return values, PRODIGY, ("accept",)
            return map(_prodigy, values), PRODIGY, ("label",) if classes else ("spans",)
    return values, "", ()


def _reads(columns: Columns, key: str) -> bool:
    return any(column_key(name) == key for names in columns.names().values() for name in names)


def _as_task(item: JsonValue) -> JsonValue:
    match item.value:
        case {"task": dict() as task}:
            return item._replace(value=task | {"annotations": [item.value]})
    return item


def _annotations(task: Any) -> list[dict[str, Any]]:
    listed = task.get("annotations", task.get("completions")) if isinstance(task, dict) else None
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _results(annotation: dict[str, Any]) -> dict[str, list[object]]:
    """Return an annotation's values by the name of their control. A relation has none, and is left out."""
    results = defaultdict(list)
    for result in annotation.get("result") or ():
        if isinstance(result, dict) and result.get("from_name") and "value" in result:
            results[str(result["from_name"])].append(result["value"])
    return results


def _label_studio(
    values: Iterator[JsonValue], columns: Columns
) -> tuple[Iterator[JsonValue], str, tuple[str, ...]]:
    """Make a row for each annotation, as its CSV export does. A model's predictions are never read."""
    controls: dict[str, None] = {}
    if columns.labelled:  # A control hides data of its name, even in a task where it was not used.
        tasks = list(values)
        values = iter(tasks)
        controls = {name: None for t in tasks for each in _annotations(t.value) for name in _results(each)}

    def rows(item: JsonValue) -> Iterator[JsonValue]:
        task: Any = item.value
        if not isinstance(task, dict) or not isinstance(task.get("data"), dict):
            yield item
            return
        data = task["data"] | {key: task[key] for key in ("id",) if key in task} | controls
        annotations = _annotations(task) if columns.labelled else []
        for number, annotation in enumerate(annotations, start=1):
            marks = {
                "annotation_id": annotation.get("id") or number,
                "was_cancelled": bool(annotation.get("was_cancelled") or annotation.get("skipped")),
                "ground_truth": bool(annotation.get("ground_truth")),
            }
            yield item._replace(value=data | _results(annotation) | marks)
        if not annotations:
            yield item._replace(value=data)

    return chain.from_iterable(map(rows, values)), LABEL_STUDIO, tuple(controls)


def _prodigy(item: JsonValue) -> JsonValue:
    """Move the options that Prodigy's choice interface lists under "accept" to "label"."""
    match item.value:
        case {"accept": list() as chosen, **rest}:
            return item._replace(value=rest | {"label": chosen})
    return item


def as_exported(table: Table, columns: Columns) -> Table:
    """Name the labelling tool that wrote a table, and apply that tool's rules to its labels."""
    if not table.tool and table.has("annotation_id") and table.has("annotator"):
        table = replace(table, tool=LABEL_STUDIO)
    elif not table.tool and _from_doccano(table):
        table = replace(table, tool=DOCCANO)
    elif not table.tool and columns.labelled and table.has("answer") and not _reads(columns, "answer"):
        rows = iter(table.rows)  # Prodigy's export may have become a table of any format.
        head = list(islice(rows, limits.HEADER_SEARCH_ROWS))
        answers = {cell_text(row.cells.get("answer")).strip() for row in head} - {""}
        tool = PRODIGY if answers and answers <= _PRODIGY_ANSWERS.keys() else ""
        table = replace(table, rows=chain(head, rows), tool=tool)
    if table.tool in (LABEL_STUDIO, PRODIGY) and columns.labelled:
        return replace(table, rows=_one_annotation_each(table, columns))
    return table


def _from_doccano(table: Table) -> bool:
    names = set(table.header)
    if table.format in ("JSON", "JSON Lines"):
        return "id" in names and bool(names & {"Comments", "relations", "annotation_approver"})
    return {"id", "text", "label", "Comments"} <= names


def _one_annotation_each(table: Table, columns: Columns) -> Iterator[TableRow]:
    """Keep one annotation of each text: the ground truth, else the commonest, else the first.

    To leave out the texts on which annotators differ would certify the model on the easy ones alone.
    """
    rows = [_judged(row, table.tool, columns) for row in table.rows]
    identity = "id" if table.tool == LABEL_STUDIO else "_input_hash"
    texts: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if not (row.left_out or row.skipped or row.problem) and (id := cell_text(row.cells.get(identity))):
            texts[id, *_spelt(row, columns, "text")].append(index)
    for indexes in (indexes for indexes in texts.values() if len(indexes) > 1):
        answers = {index: _answer(rows[index], columns) for index in indexes}
        votes = Counter(answers[index] for index in indexes if not _is_blank(rows[index], columns))
        used = max(indexes, key=lambda i: (rows[i].cells.get("ground_truth") is True, votes[answers[i]]))
        for index in set(indexes) - {used}:
            verdict = "agrees" if answers[index] == answers[used] else "disagrees with the one used"
            rows[index] = replace(rows[index], left_out=f"another annotation of a text, which {verdict}")
    yield from rows


def _judged(row: TableRow, tool: str, columns: Columns) -> TableRow:
    cells = row.cells
    if tool == PRODIGY:
        answer = cell_text(cells.get("answer")).strip()
        annotated = bool(answer)
        left_out = _PRODIGY_ANSWERS.get(answer or "accept", "not accepted in Prodigy")
        if columns.spans and cells.get("_view_id") == "ner":
            left_out = left_out or "a yes to one suggested span, which leaves the others unmarked"
        if any(span.get("answer", "accept") != "accept" for span in _spans(row, columns)):
            left_out = left_out or "one of its spans was rejected or ignored in Prodigy"
    else:
        annotated = bool(cell_text(cells.get("annotation_id")))
        left_out = "skipped in Label Studio" if cells.get("was_cancelled") is True else ""
    if tool == LABEL_STUDIO and columns.fields and not annotated:
        left_out = "not annotated in Label Studio"
    if annotated and columns.spans:  # The tools write no empty list where there was nothing to tag.
        keys = [column_key(name) for name in columns.names()["spans"]]
        cells = {**cells, keys[0]: next((cells[key] for key in keys if cells.get(key)), [])}
    return replace(row, cells=cells, left_out=left_out)


def _spelt(row: TableRow, columns: Columns, field: str) -> list[str]:
    return [str(row.cells.get(column_key(name))) for name in columns.names().get(field, ())]


def _answer(row: TableRow, columns: Columns) -> str:
    """Return a key that is equal for annotations that agree, in whatever order their spans were drawn."""
    spans = [str([span.get(key) for key in _SPAN_KEYS]) for span in _spans(row, columns)]
    fields = [_field_labels(row, columns, name) for name in columns.fields]
    return str([*_spelt(row, columns, "label"), *_spelt(row, columns, "sublabel"), *sorted(spans), *fields])


def _field_labels(row: TableRow, columns: Columns, name: str) -> list[str]:
    cells = (row.cells.get(column_key(each)) for each in columns.names()[FIELD + name])
    return sorted(
        str(label) for cell in cells for label in labels_in(structure(cell)) if label not in (None, "")
    )


def _spans(row: TableRow, columns: Columns) -> Iterator[dict[str, Any]]:
    for name in columns.names().get("spans", ()):
        with suppress(InputError):  # The row's record will say so.
            if isinstance(spans := structure(row.cells.get(column_key(name))), list):
                yield from (span for span in spans if isinstance(span, dict))


def _is_blank(row: TableRow, columns: Columns) -> bool:
    """Say whether the annotator submitted the text with no class chosen."""
    if columns.fields:  # Choosing none of a set's labels is an answer.
        return False
    return not columns.spans and set(_spelt(row, columns, "label")) <= {"None", "", "[]"}
