"""DVC does not see imports, so dvc.yaml must list each stage's code."""

import ast
import re
import runpy
from pathlib import Path

import pytest
import yaml

from sortgate.runtime.model import KINDS

ROOT = Path(__file__).parents[2]
LIBRARY = ROOT / "pipeline" / "sortgate"
STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
# They validate, explain, show progress or only declare types: an edit there changes no output.
INERT = {"task", "params", "settings", "errors", "extras", "progress", "runtime/records"}
# They only choose where a stage's script runs, which the lock records as the param `runner`.
INERT |= {"runners/job", "runners/launch", "runners/settings"}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sortgate"):
            module = LIBRARY.joinpath(*node.module.split(".")[1:])
            candidates = [module.with_suffix(".py"), *(module / f"{name.name}.py" for name in node.names)]
            yield from (candidate for candidate in candidates if candidate.is_file())


def code_of(stage, kind):
    script = ROOT / "stages" / f"{stage}.py"
    steps = re.findall(r'task\.module\("(\w+)"\)', script.read_text())
    found, todo = set(), [script, *(LIBRARY / "kinds" / kind / f"{step}.py" for step in steps)]
    while todo:
        path = todo.pop()
        if path not in found and path not in {LIBRARY / f"{name}.py" for name in INERT}:
            found.add(path)
            todo += imported(path) if path.name != "settings.py" else []  # It only composes other sections.
    return found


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


@pytest.mark.parametrize("kind", KINDS)
def test_editing_the_report_reruns_the_report_alone(kind):
    edited = [*(LIBRARY / "report").rglob("*.*"), LIBRARY / "kinds" / kind / "measures.py"]
    assert {stage for stage in STAGES for path in edited if depends_on(stage, kind, path)} == {"report"}


def test_editing_the_commands_or_the_server_reruns_nothing():
    edited = [path for name in ("cli", "serve", "workspace") for path in (LIBRARY / name).rglob("*.py")]
    assert edited
    assert not [stage for stage in STAGES for path in edited if depends_on(stage, "classify", path)]


def test_params_page_is_what_the_code_says():
    page = runpy.run_path(str(ROOT / "docs" / "params.py"))["page"]()
    assert (ROOT / "docs" / "params.md").read_text() == page, "run `make docs`"
