"""A new task's params, and edits to params.yaml that keep its comments.

A preset is a template, `templates/KIND/PRESET.yaml.jinja`, which is filled from a profile of the data: its
size, its language, and how long its texts are.
"""

import io
import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import jinja2
from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from sortgate.data.rows import SPLITS, Row
from sortgate.data.settings import ColumnSettings, Pin
from sortgate.errors import SortgateError
from sortgate.params import Name
from sortgate.text import words

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 2000, 2000
CHARACTERS_PER_TOKEN = 4
_ENGLISH = re.compile(
    "the|and|of|to|for|with|that|this|it|your?|my|what|how|can|be|are|have|not|from|on|at|by"
)
_SHARES = {  # The splits' shares, by the number of groups that the data stays under.
    1500: (0.58, 0.12, 0.22, 0.08),
    5000: (0.69, 0.1, 0.16, 0.05),
    30_000: (0.73, 0.07, 0.17, 0.03),
    math.inf: (0.85, 0.04, 0.08, 0.03),
}
_PRESETS = Path(__file__).parent / "templates"
_SUFFIX = ".yaml.jinja"


@dataclass(frozen=True, kw_only=True)
class Profile:
    rows: int = 1
    groups: int = 1
    tokens: tuple[int, ...] = (1,)
    """The rough length of each text in a sample."""
    english: bool = True
    prose: bool = True
    """False for text such as addresses and log lines, where a pretrained encoder has little to offer."""

    @property
    def long(self) -> bool:
        """Whether the texts are documents, and not messages of a sentence or two."""
        return median(self.tokens) > 64

    def preset(self, kind: str) -> str:
        if kind == "tag" and not self.prose:
            return "scratch"
        return "default" if self.english else "multilingual"

    def shares(self, cross_validate: bool = False) -> dict[str, float]:
        """Return each split's share. The held-out splits need a number of rows, so theirs fall with size."""
        train, validation, *rest = next(shares for most, shares in _SHARES.items() if self.groups < most)
        if cross_validate:
            train, validation = round(train + validation, 2), 0
        return dict(zip(SPLITS, (train, validation, *rest), strict=True))

    def epochs(self, *, steps: int, batch_size: int, least: int, most: int) -> int:
        """Return the epochs that take about that many steps, since a pass over small data is only a few."""
        steps_per_epoch = math.ceil(self.rows * self.shares()["train"] / batch_size)
        return min(max(math.ceil(steps / steps_per_epoch), least), most)

    def texts_in(self, *, tokens: int) -> int:
        return math.ceil(tokens / fmean(self.tokens))


def profile(rows: Sequence[Row], groups: int) -> Profile:
    texts = random.Random(0).sample(sorted(row.text for row in rows), min(len(rows), _SAMPLE_ROWS))
    found = [word for text in texts for word in words(text[:_SAMPLE_CHARACTERS])] or [""]
    spelt = [word for word in found if word.isalpha()] or [""]
    return Profile(
        rows=len(rows),
        groups=groups,
        tokens=tuple(len(text) // CHARACTERS_PER_TOKEN + 2 for text in texts),
        english=fmean(not word.isascii() for word in spelt) < 0.03
        and fmean(bool(_ENGLISH.fullmatch(w)) for w in spelt) > 0.05,
        prose=fmean(any(map(str.isdigit, word)) for word in found) < 0.18,
    )


def presets() -> dict[str, list[str]]:
    """Return the kinds that each preset serves."""
    files = sorted(
        (path.name.removesuffix(_SUFFIX), path.parent.name) for path in _PRESETS.glob(f"*/*{_SUFFIX}")
    )
    return {name: [kind for other, kind in files if other == name] for name, _ in files}


def check_options(preset: str | None, risk_budget: float | None) -> None:
    if risk_budget is not None and not 0 < risk_budget < 1:
        raise SortgateError(
            f"--risk-budget is a share between 0 and 1, such as 0.05 for 5%, not {risk_budget:g}."
        )
    if preset and preset not in presets():
        raise SortgateError(f'There is no preset "{preset}". Choose from: {", ".join(presets())}.')


def valid_name(name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise SortgateError(
            f'"{name}" cannot name a task. Give --name a letter, then letters, digits and inner "-" or "_".'
        ) from error


def render(
    kind: str,
    preset: str,
    data: Profile,
    *,
    name: str,
    pin: Pin,
    columns: ColumnSettings,
    reader: str = "table",
    risk_budget: float | None = None,
    fields: Mapping[str, Any] | None = None,
) -> str:
    """Return a whole params.yaml with this one task."""
    if kind not in presets()[preset]:
        raise SortgateError(
            f"The {preset} preset is for a {presets()[preset][0]} task, and this data makes a {kind} task. "
            "Leave out --preset."
        )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PRESETS),
        undefined=jinja2.StrictUndefined,
        finalize=_scalar,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    return environment.get_template(f"{kind}/{preset}{_SUFFIX}").render(
        kind=kind,
        name=name,
        pin=pin,
        reader=reader,
        fields=fields,
        columns={
            field: column and _escaped_for_dvc(column) for field, column in columns.model_dump().items()
        },
        risk_budget=risk_budget or "auto",
        data=data,
        epochs=data.epochs,
    )


def without_tasks() -> str:
    """Return the params.yaml of a workspace that has no labels yet."""
    template = (_PRESETS / "params.yaml.jinja").read_text("utf-8")
    shared = template.partition("#}\n")[2].partition("\ntasks:")[0]
    return f"{shared}\ntasks: {{}}\n"


def with_task(params: str, addition: str) -> str:
    """Add the tasks of one params.yaml to another, keeping the comments of both."""
    merged, tasks = load_params(params), load_params(addition)["tasks"]
    if merged["tasks"]:
        merged["tasks"].update(tasks)
    else:  # What is added to {} would be written on one line.
        merged["tasks"] = tasks
    return dump_params(merged)


def load_params(text: str) -> Any:
    return _yaml().load(text)


def dump_params(params: Any) -> str:
    return _dump(_yaml(), params)


class _Representer(RoundTripRepresenter):
    """Writes null as "null", where ruamel would leave a blank."""


_Representer.add_representer(type(None), SafeRepresenter.represent_none)


def _escaped_for_dvc(column: str) -> str:
    """Break up "${" and "???", which `dvc exp run -S` acts on. Columns match whatever their spacing."""
    return "? ? ?" if column == "???" else column.replace("${", "$ {")


def _scalar(value: object) -> str:
    """Spell a value that a template prints, so that it cannot be read as YAML syntax."""
    yaml = _yaml()
    yaml.default_flow_style = True  # Where the rules for quoting are strictest.
    if isinstance(value, dict):
        return _dump(yaml, value).strip()
    if isinstance(value, str) and not value.isprintable():
        yaml.default_style = '"'  # type: ignore[assignment]
    return _dump(yaml, [value]).strip()[1:-1]


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Representer = _Representer
    yaml.preserve_quotes = True
    yaml.width = 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _dump(yaml: YAML, value: Any) -> str:
    text = io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()
