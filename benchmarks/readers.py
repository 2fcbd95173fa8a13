"""What does a file cost `sortgate predict`, just within a limit of the reader and far beyond it?

python -m benchmarks.readers BUNDLE [NAME...]

Each file is the costliest that we know for its limit. Exits with 1 if one takes more than 1 GB.
"""

import argparse
import gzip
import io
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import cost
from benchmarks.workload import SORTGATE
from sortgate.inputs import limits

MOST_GIGABYTES = 1
WITHIN, BEYOND = 0.97, 3
_OOXML = "http://schemas.openxmlformats.org"
_KINDS = f"{_OOXML}/officeDocument/2006/relationships"


def repeated(unit: str, size: float, head: str = "", tail: str = "") -> Iterator[bytes]:
    """About `size` bytes of the unit."""
    data = unit.encode()
    blocks, rest = divmod(int(size) // len(data), 10_000)
    yield head.encode()
    yield from (data * 10_000 for _ in range(blocks))
    yield data * rest + tail.encode()


def plain(unit: str, size: float, head: str = "", tail: str = "") -> bytes:
    return b"".join(repeated(unit, size, head, tail))


def zipped(parts: dict[str, Iterable[bytes]]) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, pieces in parts.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.writelines(pieces)
    return out.getvalue()


def docx(unit: str, scale: float) -> bytes:
    link = f'<Relationship Id="a" Type="{_KINDS}/officeDocument" Target="word/document.xml"/>'
    head = f'<w:document xmlns:w="{_OOXML}/wordprocessingml/2006/main"><w:body>'
    body = repeated(unit, scale * limits.MAX_DOCX_UNPACKED_BYTES, head, "</w:body></w:document>")
    return zipped(
        {"_rels/.rels": [f"<Relationships>{link}</Relationships>".encode()], "word/document.xml": body}
    )


def odt(unit: str, scale: float) -> bytes:
    return zipped(
        {"content.xml": repeated(unit, scale * limits.MAX_DOCX_UNPACKED_BYTES, "<body>", "</body>")}
    )


def xlsx(strings: int = 0, rows: int = 0, row: str = "<row/>", string: str = "ab") -> bytes:
    """Make a workbook with one row of text, so many shared strings, and so many copies of a row below it."""
    import openpyxl

    book, out = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["text"])
    book.active.append(["The pipe burst."])
    book.save(out)
    with zipfile.ZipFile(out) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{_OOXML}/spreadsheetml/2006/main"></sst>'
    listed = (
        f'<Override PartName="/xl/sharedStrings.xml" ContentType="{openpyxl.xml.constants.SHARED_STRINGS}"/>'
    )
    grown: dict[str, Iterable[bytes]] = {name: [xml.encode()] for name, xml in parts.items()}
    for name, end, unit, count in (
        ("[Content_Types].xml", "</Types>", listed, 1),
        ("xl/sharedStrings.xml", "</sst>", f"<si><t>{string}</t></si>", strings),
        ("xl/worksheets/sheet1.xml", "</sheetData>", row, rows),
    ):
        head, _, tail = parts[name].partition(end)
        grown[name] = repeated(unit, len(unit.encode()) * count, head, end + tail)
    return zipped(grown)


def pdf(unit: str, scale: float) -> bytes:
    from pypdf import PdfWriter
    from pypdf.generic import NameObject, StreamObject

    writer, stream, out = PdfWriter(), StreamObject(), io.BytesIO()
    stream.set_data(zlib.compress(plain(unit, scale * limits.MAX_PDF_STREAM_BYTES), 1))
    stream[NameObject("/Filter")] = NameObject("/FlateDecode")
    page = writer.add_blank_page(600, 800)
    page["/Resources"][NameObject("/Font")] = type(page["/Resources"])()
    page.replace_contents(stream)
    writer.write(out)
    return out.getvalue()


def parquet(scale: float) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    chars, out = limits.MAX_TEXT_CHARS // 2, io.BytesIO()
    rows = [str(row).ljust(chars, "x") for row in range(int(scale * limits.MAX_PARQUET_PAGE_BYTES) // chars)]
    pq.write_table(pa.table({"text": rows}), out, compression="zstd")
    return out.getvalue()


def xls(scale: float) -> bytes:
    import xlwt

    book, out = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("data")
    sheet.write(0, 0, "text")
    for row in range(1, int(min(scale, 1.2) * limits.MAX_XLS_BYTES) // 1560):
        for column in range(256):
            sheet.write(row, column, 1)
        sheet.flush_row_data()
    book.save(out)
    return out.getvalue()


# One emoji makes Python store each character of a text in four bytes.
FILES: dict[str, Callable[[float], bytes]] = {
    "words.txt": lambda s: plain("ab ", s * limits.MAX_TEXT_CHARS, "😀"),
    "tags.html": lambda s: plain("<p>ab ab ab", s * 11 * limits.MAX_HTML_TAGS, "😀"),
    "unclosed.html": lambda s: plain('<i class="a b">', s * 15 * limits.MAX_HTML_DEPTH),
    "styles.html": lambda s: plain("a{b:c}", s * limits.MAX_STYLE_CHARS, "<style>", "</style>a"),
    "groups.rtf": lambda s: plain("{", s * limits.MAX_RTF_GROUPS, "{\\rtf1 a"),
    "words.rtf": lambda s: plain("ab ", s * limits.MAX_RTF_BYTES, "{\\rtf1 \\u-10179?\\u-8704?"),
    "lines.eml": lambda s: plain("abcdefgh\n", s * 9 * limits.MAX_MAIL_LINES, "Subject: a\n\n😀"),
    "attachment.eml": lambda s: plain(
        "A" * 76 + "\n", s * limits.MAX_MAIL_BYTES, "Subject: a\nContent-Type: application/pdf\n\n"
    ),
    "paragraphs.docx": lambda s: docx("<w:p><w:r><w:t>ab </w:t></w:r></w:p>", s),
    "paragraphs.odt": lambda s: odt('<p style-name="P1">ab </p>', s),
    "drawing.pdf": lambda s: pdf("q Q ", s),
    "strings.xlsx": lambda s: xlsx(strings=int(s * 8_000_000)),
    "cells.xlsx": lambda s: xlsx(rows=int(s * 8_000), row=f"<row>{'<c><v>1</v></c>' * 1000}</row>"),
    "copies.xlsx": lambda s: xlsx(
        strings=1, string="a" * 30_000, rows=int(s * 23_000), row='<row><c/><c t="s"><v>0</v></c></row>'
    ),
    "far.xlsx": lambda s: xlsx(rows=1, row=f'<row><c r="BL{int(s * 340_000)}"><v>1</v></c></row>'),
    "numbers.xls": xls,
    "page.parquet": parquet,
    "cell.csv.gz": lambda s: gzip.compress(plain("ab ", s * limits.MAX_TEXT_CHARS, "text\n😀"), 1),
    "rows.csv.gz": lambda s: (
        gzip.compress(b"text\n") + gzip.compress(plain("ab ", s * limits.MAX_TEXT_CHARS, "😀", "\n"), 1) * 20
    ),
    "cells.csv": lambda s: plain(",ab", s * 3 * limits.MAX_ROW_VALUES, "text,b\n"),
    "objects.jsonl": lambda s: plain("{},", s * 1.5 * limits.MAX_ROW_VALUES, '{"text":"a","b":[', "1]}"),
    "cell.json": lambda s: plain("ab ", s * limits.MAX_TEXT_CHARS, '[{"text":"😀', '"}]'),
    "sentence.conll": lambda s: plain("ab O\n", s * 5 * limits.MAX_SENTENCE_TOKENS),
}


def write(path: Path, scale: float) -> None:
    path.write_bytes(FILES[path.name](scale))


def measure(bundle: Path, path: Path, scale: float) -> tuple[float, str]:
    with ProcessPoolExecutor(1) as pool:  # A process starts with the peak memory of its parent.
        pool.submit(write, path, scale).result()
    with path.with_name("decisions").open("w+") as out:
        command = ["sh", "-c", '"$@" 2>/dev/null; [ $? -le 1 ]', "sh", *SORTGATE, "predict", bundle, path]
        before, (_, peak), after = os.times(), cost(command, stdout=out), os.times()
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        out.seek(0)
        last = json.loads(out.readlines()[-1])
    outcome = ", ".join(last["reasons"]) or last["route"]
    return peak, f"{path.stat().st_size / 1e6:.1f} | {peak * 1000:.0f} | {seconds:.1f} | {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("names", nargs="*", default=list(FILES), metavar="NAME", help=", ".join(FILES))
    arguments, peaks = parser.parse_args(), []
    print("| file | side | MB on disk | peak MB | CPU seconds | last decision |\n|---|---|---|---|---|---|")
    for name in arguments.names:
        for side, scale in (("within", WITHIN), ("beyond", BEYOND)):
            with TemporaryDirectory() as scratch:
                peak, cells = measure(arguments.bundle, Path(scratch, name), scale)
            peaks.append(peak)
            print(f"| {name} | {side} | {cells} |", flush=True)
    sys.exit(max(peaks) > MOST_GIGABYTES)


if __name__ == "__main__":
    main()
