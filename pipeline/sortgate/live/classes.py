"""What the teacher may answer: classes with subclasses, or the labels of spans, each with a description."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sortgate.errors import SortgateError
from sortgate.text import normalise

SEPARATOR = " / "
_MAX_BYTES = 1_000_000
_SHAPE = "Write one `name: description` on each line."


@dataclass(frozen=True)
class Choice:
    label: str
    sublabel: str | None = None
    description: str = ""

    @property
    def name(self) -> str:
        return f"{self.label}{SEPARATOR}{self.sublabel}" if self.sublabel else self.label


@dataclass(frozen=True)
class Classes:
    kind: str
    entries: tuple[Choice, ...]
    """A type that has subclasses stands before them, and is no answer itself."""

    @cached_property
    def choices(self) -> list[Choice]:
        parents = {entry.label for entry in self.entries if entry.sublabel}
        return [entry for entry in self.entries if entry.sublabel or entry.label not in parents]

    def find(self, name: str) -> Choice | None:
        """Whatever its case and spacing."""
        return self._by_spelling.get(spelling(name))

    def to_yaml(self) -> str:
        tree: dict[str, Any] = {}
        for entry in self.entries:
            if entry.sublabel:
                tree[entry.label]["subclasses"][entry.sublabel] = entry.description
            elif entry in self.choices:
                tree[entry.label] = entry.description
            else:
                tree[entry.label] = {"description": entry.description, "subclasses": {}}
        yaml, text = YAML(), io.StringIO()
        yaml.width = 2**20
        yaml.dump({"spans": tree} if self.kind == "tag" else tree, text)
        return text.getvalue()

    @cached_property
    def _by_spelling(self) -> dict[str, Choice]:
        return {spelling(choice.name): choice for choice in self.choices}


def spelling(name: str) -> str:
    return "".join(normalise(name).casefold().split())


def read_classes(path: Path) -> Classes:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise SortgateError(f"{path} has more than {_MAX_BYTES:,} bytes, so it is no list of classes.")
        # Every value is text: `no` is no boolean, and `007` no number.
        content = YAML(typ="base").load(path.read_bytes())
    except OSError as error:
        raise SortgateError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except (YAMLError, RecursionError) as error:
        said = " ".join(str(error).replace('in "<byte string>", ', "").split())
        raise SortgateError(
            f"{path} is not YAML in UTF-8: {said}. {_SHAPE} Put quotes around a text that holds a colon."
        ) from error
    try:
        return classes_from(content)
    except SortgateError as error:
        raise SortgateError(f"{path}: {error}") from error


def classes_from(content: Any) -> Classes:
    kind, top = "classify", _pairs(content)
    if len(top) == 1 and (heading := spelling(top[0][0])) in ("spans", "classes"):
        kind, top = "tag" if heading == "spans" else kind, _pairs(top[0][1])
    entries = []
    for label, value in top:
        description, below = _described(label, value)
        if below and (kind == "tag" or spelling(label) == "spans"):
            raise SortgateError("A task has classes or `spans:`, and a span's label has no subclasses.")
        entries.append(Choice(label, None, description))
        for sublabel, inner in below:
            description, deeper = _described(sublabel, inner)
            if deeper:
                raise SortgateError(f'"{sublabel}" has classes of its own. There can be only two levels.')
            entries.append(Choice(label, sublabel, description))
    _refuse_twins(entry.name for entry in entries)
    classes = Classes(kind, tuple(entries))
    if len({choice.label for choice in classes.choices}) < (1 if kind == "tag" else 2):
        raise SortgateError(f"There must be two classes or more, or `spans:` with its labels. {_SHAPE}")
    return classes


def _pairs(section: Any) -> list[tuple[str, Any]]:
    """Of a mapping, or of a list of names, of `name: description`, or of `{name, description}`."""
    if isinstance(section, dict):
        return [(_name(name), value) for name, value in section.items()]
    if not isinstance(section, list):
        raise SortgateError(f"This is no list of classes. {_SHAPE}")
    pairs: list[tuple[str, Any]] = []
    for item in section:
        fields = _lowered(item) if isinstance(item, dict) else {}
        if "name" in fields and len(fields) > 1:
            pairs.append((_name(fields.pop("name")), fields))
        else:
            pairs += _pairs(item) if isinstance(item, dict) else [(_name(item), "")]
    return pairs


def _described(name: str, value: Any) -> tuple[str, list[tuple[str, Any]]]:
    """Its description, and its subclasses."""
    if not isinstance(value, dict | list):
        return " ".join(str(value or "").split()), []
    fields = _lowered(value) if isinstance(value, dict) else {}
    if not fields.keys() & {"description", "subclasses"}:
        return "", _pairs(value)
    description, below = fields.pop("description", ""), fields.pop("subclasses", None) or []
    if fields or not isinstance(description, str):
        raise SortgateError(
            f'"{name}" may have a `description`, which is text, and `subclasses`, and no more.'
        )
    return " ".join(description.split()), _pairs(below)


def _lowered(fields: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in fields.items()}


def _name(name: Any) -> str:
    if not isinstance(name, str) or not spelling(name):
        raise SortgateError(f"A class has no name. {_SHAPE}")
    return " ".join(normalise(name).split())  # As training spells it.


def _refuse_twins(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if spelling(name) in seen:
            raise SortgateError(f'"{seen[spelling(name)]}" and "{name}" are one name. Keep one of them.')
        seen[spelling(name)] = name
