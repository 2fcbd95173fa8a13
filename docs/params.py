"""Print docs/params.md from the settings classes, so that the page cannot drift from the code."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sortgate.live.settings import LiveSettings
from sortgate.runtime.model import KINDS
from sortgate.task import ParamsFile
from sortgate.train.kinds import Kind

INTRODUCTION = """\
# Params

`params.yaml` holds one section per task under `tasks`, each with a `kind`: `classify` or `tag`. Past the
top level, keys are relative to a task: `dvc exp run -S tasks.licenses.finetune.learning_rate=1e-4`. To set a
key that the file lacks, put `+` before it.

The whole file is validated before any stage works, and an unknown key is an error. DVC needs every section,
so leave one as `{}` rather than deleting it. The defaults here are what a missing key means; the two
example tasks and the presets of `sortgate init` set their own values.

`make docs` writes this page from the code.
"""


def keys(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Each key with its default and its meaning."""
    for name, field in model.model_fields.items():
        meaning = " ".join((field.description or "").split())
        section, is_mapping = _section(field.annotation), get_origin(field.annotation) is dict
        if get_origin(field.annotation) is Literal:
            meaning = f"One of {', '.join(f'`{v}`' for v in get_args(field.annotation))}. {meaning}"
        if section is None:
            default = json.dumps(to_jsonable_python(field.default)) if not field.is_required() else ""
            yield prefix + name, f"`{default}`" if default else "required", meaning
            continue
        if meaning:
            yield prefix + name, "", meaning
        own = dict(field.default) if isinstance(field.default, BaseModel) else {}
        for key, default, meaning in keys(section, f"{prefix}{name}.{'NAME.' * is_mapping}"):
            if isinstance(value := own.get(key.removeprefix(f"{prefix}{name}.")), float):
                default = f"`{value}`"
            yield key, default, meaning


def _section(annotation: Any) -> type[BaseModel] | None:
    candidates = (annotation, *get_args(annotation))
    return next((c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel)), None)


def page() -> str:
    by_kind = {kind: list(keys(Kind(kind).params)) for kind in KINDS}
    order = "sources dataset encoder tokenizer inputs baseline pretrain finetune graph calibrate sweep report"
    header = ["| key | default | meaning |", "|---|---|---|"]
    top = (row for row in keys(ParamsFile) if row[0] != "tasks")
    lines = [INTRODUCTION, "## The top level\n", *header]
    lines += [*(f"| `{key}` | {default} | {meaning.strip()} |" for key, default, meaning in top), ""]
    for section in order.split():
        lines += [f"## {section}\n", *header]
        for row in dict.fromkeys(row for rows in by_kind.values() for row in rows):
            key, default, meaning = row
            if key.split(".")[0] == section:
                kinds = [kind for kind, rows in by_kind.items() if row in rows]
                only = "" if len(kinds) == len(KINDS) else f" ({', '.join(kinds)})"
                lines.append(f"| `{key.removeprefix(f'{section}.')}`{only} | {default} | {meaning.strip()} |")
        lines.append("")
    lines += ["## live.yaml\n", "A task [with a teacher](live.md) has this file, in `live/TASK/`.\n", *header]
    lines += [f"| `{key}` | {default} | {meaning.strip()} |" for key, default, meaning in keys(LiveSettings)]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    print(page(), end="")
