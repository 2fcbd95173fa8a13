"""ScanCode's licence texts and notices (CC BY 4.0, labelled by its maintainers).

The label is ScanCode's category and the sublabel its licence key. The rules under `dataset.labels`
and `dataset.sublabels` merge them into types and families.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from pydantic import PositiveInt

from sortgate.data.rows import Row
from sortgate.settings import Settings

SOURCES = ("scancode",)

_FRONT_MATTER = re.compile(r"---\r?\n(.*?)^---[ \t]*\r?$(.*)", re.DOTALL | re.MULTILINE)


class Options(Settings):
    min_words: PositiveInt = 20


def read(sources: dict[str, Path], options: Options) -> Iterator[Row]:
    (wheel,) = sources["scancode"].iterdir()
    with zipfile.ZipFile(wheel) as archive:
        categories = {}
        for name, header, text in _entries(archive, "licenses"):
            categories[header["key"]] = header["category"]
            if len(text.split()) >= options.min_words:
                yield Row(id=name, filename=name, text=text, label=header["category"], sublabel=header["key"])
        for name, header, text in _entries(archive, "rules"):
            key = header.get("license_expression")  # A compound expression is no licence's key.
            is_prose = header.get("is_license_text") or header.get("is_license_notice")
            if key in categories and is_prose and len(text.split()) >= options.min_words:
                yield Row(id=name, filename=name, text=text, label=categories[key], sublabel=key)


def _entries(archive: zipfile.ZipFile, folder: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    for path in map(PurePosixPath, archive.namelist()):
        if path.parent.parts == ("licensedcode", "data", folder) and path.suffix in (".LICENSE", ".RULE"):
            parts = _FRONT_MATTER.match(archive.read(str(path)).decode())
            assert parts, f"{path} has no front matter"
            yield path.name, yaml.load(parts[1], yaml.CSafeLoader), parts[2]
