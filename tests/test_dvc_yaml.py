"""DVC sees neither imports nor what a stage reads of params.yaml, so dvc.yaml must list both."""

import ast
import re
import runpy
from pathlib import Path

import pytest
import yaml

from sortgate.runtime.model import KINDS

ROOT = Path(__file__).parents[1]
LIBRARY = ROOT / "pipeline" / "sortgate"
STEPS = LIBRARY / "train" / "steps.py"
STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
# They validate, explain, show progress or only declare types: an edit there changes no output.
INERT = {"__init__", "task", "params", "settings", "errors", "progress"}
# It only chooses where a stage's script runs, which the lock records as the param `runner`.
INERT |= {"train/runners/__init__"}
# What a module finds by name.
LOADED = {
    "runtime/model.py": "runtime/{kind}/model.py",
    "data/readers.py": "examples/**/*.[py][ya]*",
    "report/pages.py": "report/templates/*",
}


def imported(node):
    """The files behind each import that runs, however it is written. A package counts if it holds code."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        base = [node.module] if isinstance(node, ast.ImportFrom) else []
        for name in [*base, *(".".join([*base, alias.name]) for alias in node.names)]:
            path = LIBRARY.parent.joinpath(*name.split("."))
            if (package := path / "__init__.py").is_file() and len(ast.parse(package.read_text()).body) > 1:
                yield package
            yield from filter(Path.is_file, [path.with_suffix(".py")])
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def step_files(kind, step):
    path = LIBRARY / "train" / kind / step
    return path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")]


def steps_source(script):
    """The functions of steps.py that a script reaches, with those of the module's imports that they use."""
    body = ast.parse(STEPS.read_text()).body
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    reached, names, todo = {}, set(), re.findall(r"steps\.(\w+)\(", script)
    while todo:
        function = functions[todo.pop()]
        reached[function.name] = function
        names |= {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        called = {ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
        todo += (called & functions.keys()) - reached.keys()
    imports = [
        f"from {node.module} import {alias.name}"
        for node in body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.name in names
    ]
    return "\n".join([*imports, *map(ast.unparse, reached.values())])


def sources_of(stage, kind):
    """The source that a stage runs, by file. All stages share steps.py, and each runs only its own part."""
    script = ROOT / "stages" / f"{stage}.py"
    found, todo = {}, [script]
    while todo:
        path = todo.pop()
        if path in found or path in {LIBRARY / f"{name}.py" for name in INERT} or path.suffix == ".pyc":
            continue
        found[path] = steps_source(script.read_text()) if path == STEPS else path.read_text()
        if path.suffix == ".py" and path.name != "settings.py":  # Which only composes other sections.
            todo += imported(ast.parse(found[path]))
        for step in re.findall(r"task\.kind\.(\w+)", found[path]):
            todo += step_files(kind, step)
        if pattern := LOADED.get("/".join(path.parts[-2:])):
            todo += LIBRARY.glob(pattern.format(kind=kind))
    return found


def code_of(stage, kind):
    return set(sources_of(stage, kind))


def listed(stage, kind):
    deps = STAGES[stage]["do"]["deps"]
    return [ROOT / dep.replace("${item.kind}", kind) for dep in deps if not dep.startswith("data/")]


def depends_on(stage, kind, path):
    return any(path.is_relative_to(dep) for dep in listed(stage, kind))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stage", STAGES)
def test_stage_lists_all_the_code_that_it_imports(stage, kind):
    assert [dep for dep in listed(stage, kind) if not dep.exists()] == []
    unlisted = [path for path in code_of(stage, kind) if not depends_on(stage, kind, path)]
    assert sorted(str(path.relative_to(ROOT)) for path in unlisted) == []


@pytest.mark.parametrize(
    "source", ["from sortgate import inputs", "import sortgate.inputs", "from sortgate.inputs import read"]
)
def test_import_of_a_package_is_followed(source):
    assert LIBRARY / "inputs/__init__.py" in set(imported(ast.parse(source)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stage", STAGES)
def test_stage_lists_all_the_params_that_it_reads(stage, kind):
    code = "".join(source for path, source in sources_of(stage, kind).items() if path.suffix == ".py")
    read = re.findall(
        r"(?<![\w/])(?<!sortgate\.)params\.(?!yaml|kind|has_probe)([\w.]+)",
        code.replace("task.sources", "params.sources"),
    )
    keys = tuple(f"{key.removeprefix('tasks.${key}.')}." for key in STAGES[stage]["do"].get("params", ()))
    assert read
    assert [key for key in read if not f"{key}.".startswith(keys)] == []


def rerun_by(kind, *patterns):
    edited = [path for pattern in patterns for path in LIBRARY.glob(pattern)]
    assert edited
    return {stage for stage in STAGES for path in edited if depends_on(stage, kind, path)}


@pytest.mark.parametrize("kind", KINDS)
def test_editing_the_report_reruns_the_report_alone(kind):
    assert rerun_by(kind, "report/**/*.*", f"train/{kind}/measures.py") == {"report"}


@pytest.mark.parametrize(("kind", "other"), [KINDS, KINDS[::-1]])
def test_editing_one_kind_trains_nothing_of_the_other(kind, other):
    assert rerun_by(kind, f"*/{other}/**/*.py").isdisjoint(
        {"tokenizer", "baseline", "pretrain", "finetune", "graph"}
    )


def test_editing_the_commands_or_the_server_reruns_nothing():
    assert not rerun_by("classify", "cli/*.py", "web/*.py", "project/**/*.py", "live/*.py")


def test_params_page_is_what_the_code_says():
    page = runpy.run_path(str(ROOT / "docs" / "params.py"))["page"]()
    assert (ROOT / "docs" / "params.md").read_text() == page, "run `make docs`"
