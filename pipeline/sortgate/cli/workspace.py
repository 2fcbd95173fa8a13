"""Train on your own data: `init`, `add`, `pin`, `upgrade` and `stage`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sortgate.cli.common import EncodingOption, FieldOption, StandInOption, WithinOption, printable
from sortgate.errors import SortgateError, needs

_COLUMNS = "Columns (found by their usual names; give a name, or none)"


def _column(help: str) -> Any:
    return typer.Option(help=help, metavar="NAME", rich_help_panel=_COLUMNS)


def _teacher_option(metavar: str, help: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="With an LLM as the teacher")


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new workspace, or one to add a task to.")],
    data: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="DATA",
            help="A table, a span file, a folder laid out as type/subclass/file, "
            "or hf://datasets/OWNER/NAME@COMMIT. The mailroom preset has a corpus of its own.",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TASK", help="The task's name. By default, the data's.")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A recipe: default, multilingual, scratch, mailroom, modernbert or mailwoman. "
            "Without it, the text decides among the first three.",
        ),
    ] = None,
    risk_budget: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The error to certify, as 0.02. By default, validation chooses."),
    ] = None,
    classes: Annotated[
        Path | None, _teacher_option("FILE", "Start with no labels, from YAML of `name: description`.")
    ] = None,
    schema: Annotated[
        str | None,
        _teacher_option(
            "FILE|MODULE:CLASS", "The same for several fields, from a JSON Schema or a pydantic model."
        ),
    ] = None,
    teacher: Annotated[
        str | None,
        _teacher_option("MODEL", "A model's name, python:MODULE:FUNCTION, or none to call it yourself."),
    ] = None,
    fields: FieldOption = None,
    within: WithinOption = None,
    stand_ins: StandInOption = None,
    text_column: Annotated[str | None, _column("The text.")] = None,
    label_column: Annotated[str | None, _column("The type.")] = None,
    sublabel_column: Annotated[str | None, _column("The subclass within the type.")] = None,
    spans_column: Annotated[str | None, _column("Labelled spans, which make a tag task.")] = None,
    title_column: Annotated[str | None, _column("A title, which the model reads too.")] = None,
    filename_column: Annotated[str | None, _column("A file name, which is only audited for leaks.")] = None,
    group_column: Annotated[str | None, _column("Rows that share a value stay in one split.")] = None,
    split_column: Annotated[str | None, _column("Your own train, validation and test splits.")] = None,
    id_column: Annotated[str | None, _column("Names each row in reports.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Make a git and DVC workspace for your labelled data or your LLM, or add a task to one."""
    given = {
        "text": text_column,
        "label": label_column,
        "sublabel": sublabel_column,
        "spans": spans_column,
        "title": title_column,
        "filename": filename_column,
        "group": group_column,
        "split": split_column,
        "id": id_column,
    }
    choices = {field: None if column == "none" else column for field, column in given.items() if column}
    if classes and schema:
        raise SortgateError("Give --classes or --schema, not both.")
    if fields and not data:
        raise SortgateError("--field names a column of --from DATA. For an LLM's fields, give --schema.")
    if (within or stand_ins) and not (fields or schema or classes):
        raise SortgateError("--within and --stand-in need --field or --schema.")
    with needs("teacher" if classes or schema or teacher else "train", "sortgate init"):
        from sortgate.project.fields import FieldOptions, read_schema_option

    options, asked = FieldOptions(fields or (), within or (), stand_ins or ()), None
    if classes or schema or teacher:
        with needs("teacher", "sortgate init --teacher"):
            from sortgate.live.start import check_start, start

        check_start(classes, teacher)
        if classes or schema:
            asked = options.applied(read_schema_option(schema or str(classes)))
    if data or not teacher:
        with needs("train", "sortgate init"):
            from sortgate.project.tasks import init

            print(init(folder, data, name, preset, choices, risk_budget, encoding, options))
    if teacher:
        print(start(folder, asked, teacher, name, None if data else preset, risk_budget))


def add(
    data: Annotated[str, typer.Argument(metavar="FILE", help="Anything that `init --from` takes.")],
    train_only: Annotated[
        bool, typer.Option("--train-only", help="It is no random sample, so none of it may be held out.")
    ] = False,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Read only its text.")] = False,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if there are several.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Add a source to a task. The rows that it has keep their splits."""
    if train_only and unlabelled:
        raise SortgateError("Give --train-only or --unlabelled, not both. Unlabelled text is never held out.")
    with needs("live", "sortgate add"):
        from sortgate.live.sources import add_to_taught, taught_task
        from sortgate.project.tasks import add_source

    role = "train_only" if train_only else "unlabelled" if unlabelled else None
    if taught := taught_task(task):
        with taught:
            lines = add_to_taught(taught, data, role, encoding)
        advice = "Once the log has answers, `sortgate learn --force` trains on both."
    else:
        lines, advice = add_source(data, task, role, encoding), "Run `dvc repro` to train on it."
    print(*map(printable, lines), advice, sep="\n")


def pin(task: Annotated[str | None, typer.Option(metavar="NAME", help="By default, all.")] = None) -> None:
    """Pin each source that has changed to what it now holds."""
    with needs("live", "sortgate pin"):
        from sortgate.project.tasks import repin

    if changed := repin(task):
        print(f"Pinned {', '.join(changed)}. Run `dvc repro` to train on it.")
    else:
        print("No source has changed.")


def upgrade(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace.")] = Path()) -> None:
    """Bring a workspace's dvc.yaml and code digests in step with the installed sortgate."""
    with needs("train", "sortgate upgrade"):
        from sortgate.project.tasks import upgrade

    if changed := upgrade(folder):
        names = ", ".join(dict.fromkeys(Path(path).name for path in changed))
        print(f"Updated: {names}.\nCommit the change; `dvc repro` then reruns those stages.")
    else:
        print("The workspace is already in step with the installed sortgate.")


def stage(
    name: Annotated[str, typer.Argument(help="A stage of dvc.yaml.")],
    task: Annotated[str, typer.Argument(help="A task of params.yaml.")],
) -> None:
    """Run one stage. This is the command that a workspace's dvc.yaml gives to DVC."""
    with needs("train", "sortgate stage"):
        from sortgate.project.workspace import run_stage

        run_stage(name, task)
