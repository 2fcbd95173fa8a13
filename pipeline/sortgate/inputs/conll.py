"""CoNLL, as a table with one row per sentence: its tokens joined by spaces, and its spans."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

from sortgate.inputs.records import Columns, Problem
from sortgate.inputs.table import Table, TableRow, read_lines

FIELD = re.compile(r"[^ \t\r\n]+")  # `str.split` would also cut a token at a no-break space.
TAG = re.compile(r"O|[BIESLU]-.+")
Line = tuple[int, list[str]]


def open_conll(stream: BinaryIO, name: str, columns: Columns) -> Table:
    lines = enumerate(map(FIELD.findall, read_lines(stream, name)), start=1)
    rows = (_row(sentence, tagged=columns.spans is not None) for sentence in _sentences(lines))
    return Table(name, ["text", "spans"], rows)


def _sentences(lines: Iterator[Line]) -> Iterator[list[Line]]:
    for is_sentence, group in groupby(lines, lambda line: bool(line[1]) and line[1][0] != "-DOCSTART-"):
        if is_sentence and (sentence := [line for line in group if not _is_comment(line[1])]):
            yield sentence


def _is_comment(fields: list[str]) -> bool:
    """As in "# sent_id = 4". A "#" with a tag is a token."""
    return fields[0] == "#" and len(fields) > 2 and not TAG.fullmatch(fields[-1])


def _row(sentence: list[Line], tagged: bool) -> TableRow:
    place, text = f"line {sentence[0][0]}", " ".join(fields[0] for _, fields in sentence)
    if not tagged:
        return TableRow(place, {"text": text})
    spans: list[tuple[int, int, str]] = []
    start, open_label = 0, None
    for number, fields in sentence:
        if len(fields) < 2 or not TAG.fullmatch(fields[-1]):
            detail = f"Line {number} does not end in a tag such as O, B-street or I-street."
            return TableRow(place, {"text": text}, Problem("unreadable", detail))
        prefix, _, label = fields[-1].partition("-")
        end = start + len(fields[0])
        if prefix in "IEL" and label == open_label:
            spans[-1] = (spans[-1][0], end, label)
        elif label:  # In IOB1, an I- tag opens a span too.
            spans.append((start, end, label))
        start, open_label = end + 1, label if prefix in "BI" else None
    return TableRow(place, {"text": text, "spans": spans})
