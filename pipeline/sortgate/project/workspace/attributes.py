"""A workspace's .gitattributes. DVC and the pins hash bytes, so git must not change a line's ending.

The rules name the workspace's own files, since it may share its folder with a project that wants otherwise.
"""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from sortgate.data.pins import Pin

_NAME = ".gitattributes"
_HEADING = "# sortgate and DVC hash these files, so git must keep their line endings, on Windows too."
_OWN = ("params.yaml", "dvc.yaml", "dvc.lock", "code/**", "data/**", "metrics/**", "plots/**", "splits/**")


def missing_attributes(folder: Path, pins: Iterable[Pin]) -> dict[str, str]:
    """The file with the rules that it lacks, by its name. Empty if it lacks none."""
    patterns = list(_OWN)
    for path in (PurePosixPath(pin.path) for pin in pins if pin.path):
        if not Path(path).is_absolute() and path.parts[:1] not in (("..",), ("~",), ()):
            # "?" stands for one byte, where a space, a quote or a wildcard would need an escape.
            pattern = re.sub(r'[\x00-\x20"*?\[\]\\]', "?", str(path))
            patterns.append(f"{pattern}/**" if (folder / path).is_dir() else pattern)
    before = (folder / _NAME).read_bytes().decode(errors="replace") if (folder / _NAME).is_file() else ""
    lines = dict.fromkeys([_HEADING, *(f"/{pattern} -text" for pattern in patterns)])
    if not (lacking := [line for line in lines if line not in before.splitlines()]):
        return {}
    gap = "\n" if before and not before.endswith("\n") else ""
    return {_NAME: before + gap + "".join(f"{line}\n" for line in lacking)}
