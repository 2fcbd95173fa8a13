"""A workspace's own files, and how they are written: all of them or none.

Its dvc.yaml is derived from the repository's, so that the pipeline is defined once. DVC cannot depend on
files in a virtual environment, since `dvc exp run --temp` runs in a copy without them. So each stage depends
on a committed digest of its installed code, and an upgrade reruns only the stages whose code changed.

Making a workspace needs git, but not DVC.
"""

import gc
import hashlib
import io
import json
import os
import re
import runpy
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, reduce
from importlib import metadata, resources
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML

import sortgate
from sortgate.data.settings import Pin
from sortgate.errors import SortgateError
from sortgate.project.tools import git, identity, succeeds
from sortgate.runtime.files import sha256_file, visible_files
from sortgate.runtime.model import KINDS
from sortgate.storage import without_login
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


# What `dvc init` writes, less its analytics. Running it would also stage files in the user's index.
_SUPPORT = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "__pycache__\n",
    ".gitignore": "/.venv/\n/dvc_plots/\n",
}
WORKFLOW = ".github/workflows/sortgate.yaml"
_JOURNAL = ".sortgate-init"
"""Lists what `create` is about to write, and is there only until the commit."""
_ATTRIBUTES = ".gitattributes"
_ATTRIBUTES_HEADING = (
    "# sortgate and DVC hash these files, so git must keep their line endings, on Windows too."
)
_HASHED = ("params.yaml", "dvc.yaml", "dvc.lock", "code/**", "data/**", "metrics/**", "plots/**", "splits/**")


def is_workspace(folder: Path) -> bool:
    pipeline = folder / "dvc.yaml"
    return pipeline.is_file() and pipeline.read_bytes().startswith(_MARK.encode())


def require_workspace(folder: Path) -> None:
    if not is_workspace(folder):
        raise SortgateError(
            f"{folder.absolute()} holds no dvc.yaml written by sortgate. "
            "Go to a workspace, or make one with `sortgate init`."
        )


def check_vacant(folder: Path) -> None:
    for name in ("params.yaml", *generated_files([])):
        if (folder / name).exists():
            raise SortgateError(
                f"{folder} is not a sortgate workspace, yet has its own {name}. "
                "Choose another folder; a new one inside it will do."
            )


def generated_files(tasks: Iterable[str]) -> dict[str, str]:
    """Return the content of dvc.yaml and of every digest, by path."""
    definition = {"stages": _read_definition()["stages"]}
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
    """Append a task to the artifacts, which end dvc.yaml. DVC has no `foreach` for them."""
    if "\nartifacts:" not in pipeline:
        pipeline += _ARTIFACTS
    return f'{pipeline}  "{task}": {{type: model, path: {Paths(task).bundle.as_posix()}}}\n'


def data_ignore(task: str) -> dict[str, str]:
    """Return a task's .gitignore by its path. DVC's own rules would be lost with a `--temp` run's copy."""
    return {f"data/{task}/.gitignore": "/*\n!/.gitignore\n!/manifest.json\n"}


def missing_params(params: dict[str, Any]) -> list[str]:
    """Return the keys that dvc.yaml lists and params.yaml lacks. DVC needs even those with a default."""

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


def stages() -> dict[str, Any]:
    """Return the repository's stages by name, as its dvc.yaml has them."""
    return {name: stage["do"] for name, stage in _read_definition()["stages"].items()}


def script(stage: str) -> Path:
    return _ROOT / "stages" / f"{stage}.py"


def digest_path(kind: str, stage: str) -> str:
    return f"code/{kind}/{stage}"


def code_digest(kind: str, deps: list[str]) -> str:
    """Hash the code among a stage's deps. A wheel and a checkout of the same commit give the same hash."""
    listing = ""
    for dep in sorted(dep.replace(_KIND, kind) for dep in deps if _is_code(dep)):
        path = _PACKAGE / dep.removeprefix(_LIBRARY) if dep.startswith(_LIBRARY) else _ROOT / dep
        for name, file in ({"": path} if path.is_file() else visible_files(path)).items():
            if "__pycache__" not in name:
                listing += f"{sha256_file(file)}  {Path(dep, name).as_posix()}\n"
    return hashlib.sha256(listing.encode()).hexdigest()


def _read_definition() -> dict[str, Any]:
    return YAML(typ="safe").load(_ROOT / _DEFINITION)


def _is_code(dep: str) -> bool:
    return dep.startswith((_LIBRARY, "stages/"))


def run_stage(name: str, task: str) -> None:
    """Run an installed stage, unless the workspace records other code, which dvc.lock would then credit."""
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


def missing_attributes(folder: Path, pins: Iterable[Pin]) -> dict[str, str]:
    """Return .gitattributes with the rules that it lacks, by its name, or {} if it lacks none.

    DVC and the pins hash bytes, so git must not change line endings. The rules name the workspace's own
    files, since it may share its folder with a project that wants otherwise.
    """
    patterns = list(_HASHED)
    for path in (PurePosixPath(pin.path) for pin in pins if pin.path):
        if not Path(path).is_absolute() and path.parts[:1] not in (("..",), ("~",), ()):
            # "?" stands for one byte, where a space, a quote or a wildcard would need an escape.
            pattern = re.sub(r'[\x00-\x20"*?\[\]\\]', "?", str(path))
            patterns.append(f"{pattern}/**" if (folder / path).is_dir() else pattern)
    before = (
        (folder / _ATTRIBUTES).read_bytes().decode(errors="replace")
        if (folder / _ATTRIBUTES).is_file()
        else ""
    )
    lines = dict.fromkeys([_ATTRIBUTES_HEADING, *(f"/{pattern} -text" for pattern in patterns)])
    lacking = [line for line in lines if line not in before.splitlines()]
    if not lacking:
        return {}
    gap = "\n" if before and not before.endswith("\n") else ""
    return {_ATTRIBUTES: before + gap + "".join(f"{line}\n" for line in lacking)}


def render_workflow() -> str:
    template = resources.files(__package__).joinpath("templates", "workflow.yaml").read_text("utf-8")
    return template.replace("INSTALLED_FROM", _installed_from().replace("'", "''"))


def _installed_from() -> str:
    """Return the commit that pip installed, if another machine could fetch it. See PEP 610."""
    origin = json.loads(metadata.distribution("sortgate").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or not origin["url"].startswith("https://"):
        return ""
    return f"{origin['vcs_info']['vcs']}+{without_login(origin['url'])}@{origin['vcs_info']['commit_id']}"


def create(folder: Path, files: Mapping[str, str], message: str) -> Path:
    """Commit these files and no others, since `dvc exp run` needs a commit. Returns the repository.

    Call `recover` before looking at what the folder holds.
    """
    support = _SUPPORT | {WORKFLOW: render_workflow()}
    files = {name: text for name, text in support.items() if not (folder / name).exists()} | dict(files)
    run, works = partial(git, folder=folder), partial(succeeds, folder=folder)
    new = {name: _sha256(text.encode()) for name, text in files.items() if not (folder / name).exists()}
    journal = json.dumps({"files": new, "had_git": (folder / ".git").exists()})
    with written(folder, {_JOURNAL: journal}), written(folder, files), ExitStack() as undo:
        # DVC refuses a folder that the repository around it ignores.
        if not works("rev-parse", "--git-dir") or works("check-ignore", "dvc.yaml"):
            if (folder / ".git").exists():
                run("status")
                raise SortgateError(f"git ignores {folder / 'dvc.yaml'}. Remove the rule that matches it.")
            undo.callback(shutil.rmtree, folder / ".git", ignore_errors=True)
            run("init")
        undo.callback(works, "rm", "--cached", "--force", "--ignore-unmatch", "--", *files)
        run("add", "--force", "--", *files)
        run(*identity(folder), "commit", "--only", "--message", message, "--", *files)
        undo.pop_all()
    (folder / _JOURNAL).unlink()
    return Path(run("rev-parse", "--show-toplevel"))


def recover(folder: Path) -> None:
    """Undo a `create` that was killed, unless it had committed or its files have been used since."""
    if not (folder / _JOURNAL).is_file():
        return
    journal, works = json.loads((folder / _JOURNAL).read_bytes()), partial(succeeds, folder=folder)
    files = {name: own for name, own in journal["files"].items() if _is_within(folder / name, folder)}
    present = [name for name in files if (folder / name).is_file()]
    edited = any(_sha256((folder / name).read_bytes()) != files[name] for name in present)
    if not (edited or (folder / "dvc.lock").exists() or works("cat-file", "-e", "HEAD:./dvc.yaml")):
        if not journal["had_git"] and not works("--git-dir=.git", "show-ref"):
            shutil.rmtree(folder / ".git", ignore_errors=True)
        works("rm", "--cached", "--force", "--ignore-unmatch", "--", *files)
        for name in files:
            _discard(folder / name)
            _discard(_draft_of(folder / name))
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # It holds something else.
                    (folder / parent).rmdir()
    (folder / _JOURNAL).unlink()


@contextmanager
def written(folder: Path, files: Mapping[str, str]) -> Iterator[None]:
    """Write the files, and undo that if it or the body fails. None is replaced until all are whole."""
    with ExitStack() as undo:
        try:
            # A link stays one, and its target changes.
            contents = {Path(os.path.realpath(folder / name)): text.encode() for name, text in files.items()}
            for path, content in contents.items():
                for parent in reversed(path.parents):
                    if not parent.exists():
                        undo.callback(shutil.rmtree, parent, ignore_errors=True)
                        parent.mkdir()
                undo.callback(_discard, _draft_of(path))
                _draft(path, content)
            for path in contents:
                undo.callback(_restore, path, path.read_bytes() if path.exists() else None)
                _draft_of(path).replace(path)
        except OSError as error:
            raise SortgateError(
                f"{error.filename or folder} cannot be written ({error.strerror}). "
                "Check the folder and its permissions."
            ) from error
        yield
        undo.pop_all()


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _draft(path: Path, content: bytes) -> None:
    if path.exists():
        path.open("ab").close()  # A rename would get past a file that is read-only.
    _draft_of(path).write_bytes(content)
    if path.exists():
        shutil.copymode(path, _draft_of(path))


def _restore(path: Path, before: bytes | None) -> None:
    if before is None:
        _discard(path)
    else:
        _draft(path, before)
        _draft_of(path).replace(path)


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
