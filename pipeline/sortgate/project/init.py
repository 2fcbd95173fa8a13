"""Make a workspace for some data, or add a task to one. Nothing is written until the data has passed."""

import shlex
import shutil
import sysconfig
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML

from sortgate.data.readers import content, known_corpora
from sortgate.data.rows import Row
from sortgate.data.settings import Pin
from sortgate.data.splits import group_rows
from sortgate.errors import SortgateError
from sortgate.params import Name, TaskParams
from sortgate.project import definition, presets, scaffold
from sortgate.project.columns import Choices, find_columns
from sortgate.project.presets import Profile, profile
from sortgate.project.scaffold import missing_attributes
from sortgate.project.summary import summarise
from sortgate.project.survey import (
    check_labels,
    default_name,
    fetched,
    hidden_files,
    locate,
    pin_source,
    read_cleaned,
    survey,
)
from sortgate.project.tools import has_identity
from sortgate.task import Paths, load_tasks
from sortgate.train.kinds import Kind


def init(
    folder: Path,
    data: str | None,
    name: str | None,
    preset: str | None,
    choices: Choices,
    risk_budget: float | None = None,
    encoding: str | None = None,
) -> str:
    """Returns what to tell the user."""
    check_options(preset, risk_budget)
    if data:
        pin = pin_source(data, folder, encoding)
    elif corpus := known_corpora().get(preset or ""):
        pin, data, name = corpus.PIN, corpus.PIN.hub, name or preset
    else:
        raise SortgateError("Name your labelled data with --from DATA.")
    name = valid_name(name or default_name(pin))
    scaffold.recover(folder)
    if adding := definition.is_workspace(folder):
        _check_new_task(folder, name)
    else:
        check_vacant(folder)
    _check_outputs(folder, name, pin)

    with fetched(pin, folder, data) as source:
        layout = find_columns(content(source), choices, encoding)

        def render(preset: str, shape: Profile) -> str:
            params = presets.render(
                layout.kind,
                preset,
                shape,
                name=name,
                pin=pin,
                columns=layout.columns,
                reader=layout.reader,
                risk_budget=risk_budget,
            )
            return _with_encoding(params, name, encoding) if encoding else params

        sources, remarks = {"data": source}, hidden_files(pin, folder)
        task = _task_params(render(preset or "default", Profile()), name)
        try:
            cleaned = read_cleaned(sources, task, remarks.append)
            check_labels(cleaned.rows)
            rows = cleaned.rows or [Row(id="", text="")]  # The survey refuses no rows, and says why.
            shape = profile(rows, len(group_rows(rows, task.dataset.duplicates)[0]))
            params = render(preset := preset or shape.preset(layout.kind), shape)
            found = survey(cleaned, sources, task := _task_params(params, name))
        except SortgateError as error:
            hint = f"The columns were read as {layout.describe()}; the --FIELD-column options change that."
            raise SortgateError(f"{error}\n{hint}" if layout.header else str(error)) from error
    summary = summarise(name, preset, replace(layout, notes=[*layout.notes, *remarks]), found, task)

    # DVC's own rules would be lost with the copy that `dvc exp run --temp` writes them in.
    for_git = {f"data/{name}/.gitignore": "/*\n!/.gitignore\n!/manifest.json\n"}
    for_git |= missing_attributes(folder, [pin])
    if adding:
        # Not committed: params.yaml may hold edits that are the user's to commit.
        merged = presets.with_task((folder / "params.yaml").read_text("utf-8"), params)
        pipeline = definition.with_artifact((folder / "dvc.yaml").read_text("utf-8"), name)
        with scaffold.written(folder, {"params.yaml": merged, "dvc.yaml": pipeline, **for_git}):
            load_tasks(folder / "params.yaml")
        done = f"Added {name} to {folder / 'params.yaml'} and dvc.yaml, which are yours to commit."
    else:
        files = {"params.yaml": params, **for_git, **definition.generated_files([name])}
        repository = scaffold.create(folder, files, f"Start a sortgate workspace for {name}")
        around = "" if repository == folder.resolve() else f", as a commit in {repository}"
        done = f"Made the workspace {folder}{around}. Its settings are in params.yaml."
    return "\n".join([summary, "", f"{done} Next:", *_next_steps(folder, name, adding)])


def check_options(preset: str | None, risk_budget: float | None) -> None:
    if risk_budget is not None and not 0 < risk_budget < 1:
        raise SortgateError(
            f"--risk-budget is a share between 0 and 1, such as 0.05 for 5%, not {risk_budget:g}."
        )
    if preset and preset not in presets.presets():
        raise SortgateError(f'There is no preset "{preset}". Choose from: {", ".join(presets.presets())}.')


def _with_encoding(params: str, name: str, encoding: str) -> str:
    loaded = presets.load_params(params)
    loaded["tasks"][name]["dataset"].insert(1, "encodings", {"data": encoding})
    return presets.dump_params(loaded)


def _task_params(params: str, name: str) -> TaskParams:
    section = YAML(typ="safe").load(params)["tasks"][name]
    return Kind(section["kind"]).params.model_validate(section)


def valid_name(name: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise SortgateError(
            f'"{name}" cannot name a task. Give --name a letter, then letters, digits and inner "-" or "_".'
        ) from error


def _check_outputs(folder: Path, name: str, pin: Pin) -> None:
    """DVC deletes an output before each run, and one written among the data would break its pin."""
    paths = Paths(name)
    for output in (
        folder / path
        for path in (paths.manifest.parent, paths.ledger, paths.metrics, paths.checks, paths.plots)
    ):
        if output.exists():
            raise SortgateError(
                f"The task would write over {output}. Move that, or name the task otherwise with --name."
            )
        if pin.path and output.resolve().is_relative_to(locate(pin.path, folder)):
            raise SortgateError(
                f"The task would write {output} among its own data. Make the workspace outside that folder."
            )


def check_vacant(folder: Path) -> None:
    for name in ("params.yaml", *definition.generated_files([])):
        if (folder / name).exists():
            raise SortgateError(
                f"{folder} is not a sortgate workspace, yet has its own {name}. "
                "Choose another folder; a new one inside it will do."
            )


def _check_new_task(folder: Path, name: str) -> None:
    for task in load_tasks(folder / "params.yaml").values():
        if task.name.lower() == name.lower():  # Their outputs would share a folder on some file systems.
            raise SortgateError(
                f'{folder} already has a task "{task.name}". Add another with --name. To give this one more '
                "data, run `sortgate add FILE` there, or `sortgate pin` if its data has changed."
            )


def _next_steps(folder: Path, name: str, adding: bool) -> list[str]:
    steps = []
    scripts = sysconfig.get_path("scripts")
    if not shutil.which("sortgate") or not shutil.which("dvc"):  # DVC finds the stages on the PATH.
        steps.append(f'export PATH={shlex.quote(scripts)}:"$PATH"')
    if folder.resolve() != Path.cwd():
        steps.append(f"cd {shlex.quote(str(folder))}")
    steps += [
        f"dvc repro report@{name}" if adding else "dvc repro",
        f"sortgate predict data/{name}/bundle INPUT",
    ]
    lines = [f"  {step}" for step in steps]
    if not has_identity(folder):
        lines.append("Before `dvc exp run`, tell git who you are: `git config user.name` and `user.email`.")
    return lines
