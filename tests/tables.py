"""One grid of cells, written in each format of table."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from collections.abc import Callable
from functools import partial

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import xlwt

Grid = list[list[str]]
"""The header, then the rows."""


def delimited(grid: Grid, separator: str = ",") -> bytes:
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(grid)
    return out.getvalue().encode()


def objects(grid: Grid) -> list[dict[str, str]]:
    return [dict(zip(grid[0], row, strict=True)) for row in grid[1:]]


def json_lines(rows: list) -> bytes:
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode()


def json_array(rows: list) -> bytes:
    return json.dumps(rows, ensure_ascii=False, indent=1).encode()


def zipped(parts: dict[str, str | bytes]) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return out.getvalue()


def xlsx(grid: Grid) -> bytes:
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in grid:
        book.active.append(row)
    book.save(out)
    return out.getvalue()


def xls(grid: Grid) -> bytes:
    book, out = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("data")
    for number, row in enumerate(grid):
        for column, cell in enumerate(row):
            sheet.write(number, column, cell)
    book.save(out)
    return out.getvalue()


def parquet(grid: Grid) -> bytes:
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(objects(grid)), out, row_group_size=7)
    return out.getvalue()


WRITERS: dict[str, Callable[[Grid], bytes]] = {
    "a.csv": delimited,
    "semicolons.csv": partial(delimited, separator=";"),
    "a.tsv": partial(delimited, separator="\t"),
    "tabs.txt": partial(delimited, separator="\t"),
    "tabs.xls": partial(delimited, separator="\t"),
    "a.jsonl": lambda grid: json_lines(objects(grid)),
    "a.ndjson": lambda grid: json_lines(objects(grid)),
    "lines.json": lambda grid: json_lines(objects(grid)),
    "a.json": lambda grid: json_array(objects(grid)),
    "array.jsonl": lambda grid: json_array(objects(grid)),
    "a.xlsx": xlsx,
    "a.xlsm": xlsx,
    "a.xls": xls,
    "a.parquet": parquet,
    "a.csv.gz": lambda grid: gzip.compress(delimited(grid)),
    "a.jsonl.bz2": lambda grid: bz2.compress(json_lines(objects(grid))),
    "a.json.xz": lambda grid: lzma.compress(json_array(objects(grid))),
    "a.zip": lambda grid: zipped({"export/a.csv": delimited(grid), "__MACOSX/._a.csv": ""}),
}
