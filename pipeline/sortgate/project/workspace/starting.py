"""A task's starting params, from `presets/<kind>/<preset>.yaml.jinja`, and their place in params.yaml."""

import io
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from sortgate.data.pins import Pin
from sortgate.data.settings import ColumnSettings
from sortgate.errors import SortgateError
from sortgate.project.workspace.recipe import Profile

_PRESETS = Path(__file__).parent / "presets"
_SUFFIX = ".yaml.jinja"


class _Representer(RoundTripRepresenter):
    """Writes null as "null", where ruamel would leave a blank."""


_Representer.add_representer(type(None), SafeRepresenter.represent_none)


def presets() -> dict[str, list[str]]:
    """The kinds that each preset serves."""
    files = sorted(
        (path.name.removesuffix(_SUFFIX), path.parent.name) for path in _PRESETS.glob(f"*/*{_SUFFIX}")
    )
    return {name: [kind for other, kind in files if other == name] for name, _ in files}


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
) -> str:
    """A whole params.yaml with this one task."""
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
        columns={field: column and _inert(column) for field, column in columns.model_dump().items()},
        risk_budget=risk_budget or "auto",
        data=data,
        epochs=data.epochs,
    )


def without_tasks() -> str:
    """The params.yaml of a workspace that has no labels yet."""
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


def _inert(column: str) -> str:
    """`dvc exp run -S` expands "${...}" and refuses "???". Columns match whatever their spacing."""
    return "? ? ?" if column == "???" else column.replace("${", "$ {")


def _scalar(value: object) -> str:
    """Every value that a template prints goes through here, so that none can be read as YAML syntax."""
    yaml = _yaml()
    yaml.default_flow_style = True  # Where the rules for quoting are strictest.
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
