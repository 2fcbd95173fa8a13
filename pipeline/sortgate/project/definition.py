"""A workspace's dvc.yaml, derived from the repository's so that the pipeline is defined once.

DVC cannot depend on files in a virtual environment: `dvc exp run --temp` runs in a copy without them.
So each stage depends on a committed digest of its installed code, and an upgrade reruns only the
stages whose code changed.
"""

import gc
import hashlib
import io
import runpy
import sys
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import sortgate
from sortgate.errors import SortgateError
from sortgate.runtime.files import sha256_file, visible_files
from sortgate.runtime.model import KINDS
from sortgate.task import Paths, load_tasks

_MARK = "# Written by sortgate."
_HEADER = f"""\
{_MARK} `sortgate upgrade` replaces this file, so make changes in params.yaml.
# Every stage runs once for each task there: `dvc repro report@TASK` builds one task.
# The files in code/ are digests of the installed code that each stage runs.

"""
_ARTIFACTS = "\nartifacts: # For DVC's model registry, which reads the tags that `sortgate promote` makes.\n"
_KIND = "${item.kind}"
_LIBRARY = "pipeline/sortgate/"

_PACKAGE = Path(sortgate.__file__).parent
if (_PACKAGE / "_pipeline").is_dir():
    _ROOT, _DEFINITION = _PACKAGE / "_pipeline", "stages.yaml"
else:  # An editable install.
    _ROOT, _DEFINITION = _PACKAGE.parent.parent, "dvc.yaml"


def stages() -> dict[str, Any]:
    """The repository's stages by name, as its dvc.yaml has them."""
    return {name: stage["do"] for name, stage in _load()["stages"].items()}


def script(stage: str) -> Path:
    return _ROOT / "stages" / f"{stage}.py"


def digest_path(kind: str, stage: str) -> str:
    return f"code/{kind}/{stage}"


def code_digest(kind: str, deps: list[str]) -> str:
    """Of the code among a stage's deps. A wheel and a checkout of the same commit agree on it."""
    listing = ""
    for dep in sorted(dep.replace(_KIND, kind) for dep in deps if _is_code(dep)):
        path = _PACKAGE / dep.removeprefix(_LIBRARY) if dep.startswith(_LIBRARY) else _ROOT / dep
        for name, file in ({"": path} if path.is_file() else visible_files(path)).items():
            if "__pycache__" not in name:
                listing += f"{sha256_file(file)}  {Path(dep, name).as_posix()}\n"
    return hashlib.sha256(listing.encode()).hexdigest()


def generated_files(tasks: Iterable[str]) -> dict[str, str]:
    """The content of dvc.yaml and of every digest, by path."""
    definition = {"stages": _load()["stages"]}
    files: dict[str, str] = {}
    for name, stage in definition["stages"].items():
        deps = stage["do"]["deps"]
        files |= {digest_path(kind, name): f"{code_digest(kind, deps)}\n" for kind in KINDS}
        stage["do"]["cmd"] = f"sortgate stage {name} ${{key}}"
        stage["do"]["deps"] = [*(dep for dep in deps if not _is_code(dep)), digest_path(_KIND, name)]
    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 1000
    yaml.dump(definition, text)
    return {"dvc.yaml": reduce(with_artifact, tasks, _HEADER + text.getvalue()), **files}


def with_artifact(pipeline: str, task: str) -> str:
    """dvc.yaml with one more of the artifacts, which are its last section. DVC has no `foreach` for them."""
    pipeline += "" if "\nartifacts:" in pipeline else _ARTIFACTS
    return f'{pipeline}  "{task}": {{type: model, path: {Paths(task).bundle.as_posix()}}}\n'


def missing_params(params: dict[str, Any]) -> list[str]:
    """The keys that dvc.yaml lists and params.yaml lacks. DVC wants them even where a default exists."""

    def present(key: str) -> bool:
        section = params
        for part in key.split("."):
            if not isinstance(section, dict) or part not in section:
                return False
            section = section[part]
        return True

    listed = [key for stage in stages().values() for key in stage.get("params", ())]
    keys = dict.fromkeys(key.replace("${key}", task) for task in params["tasks"] for key in listed)
    return [key for key in keys if not present(key)]


def is_workspace(folder: Path) -> bool:
    pipeline = folder / "dvc.yaml"
    return pipeline.is_file() and pipeline.read_bytes().startswith(_MARK.encode())


def require_workspace(folder: Path) -> None:
    if not is_workspace(folder):
        raise SortgateError(
            f"{folder.absolute()} holds no dvc.yaml written by sortgate. "
            "Go to a workspace, or make one with `sortgate init`."
        )


def _load() -> dict[str, Any]:
    return YAML(typ="safe").load(_ROOT / _DEFINITION)


def _is_code(dep: str) -> bool:
    return dep.startswith((_LIBRARY, "stages/"))


def run_stage(name: str, task: str) -> None:
    """Refuse other code than the workspace records, or dvc.lock would credit the outputs to the wrong one."""
    require_workspace(Path())
    known, tasks = stages(), load_tasks()
    if name not in known:
        raise SortgateError(
            f'The installed sortgate has no stage "{name}" (it has: {", ".join(known)}). '
            "If dvc.yaml names it, run `sortgate upgrade`."
        )
    if task not in tasks:
        raise SortgateError(f"Name one task of params.yaml: {', '.join(tasks)}.")
    kind = tasks[task].params.kind
    recorded = Path(digest_path(kind, name))
    installed = code_digest(kind, known[name]["deps"])
    if not recorded.is_file() or recorded.read_bytes().strip() != installed.encode():
        raise SortgateError(
            f"The installed code of the {name} stage is not the code that {recorded} records. "
            "Run `sortgate upgrade` to adopt it, or install the version that made this workspace."
        )
    sys.argv = [name, task]
    gc.disable()  # As stages/__init__.py does.
    runpy.run_path(str(script(name)), run_name="__main__")
