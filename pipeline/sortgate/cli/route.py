"""`sortgate route`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import EncodingOption, TaskOption, column_option, live_task, say
from sortgate.cli.keep_columns import OwnRows, own_rows
from sortgate.cli.predict import (
    InputsArgument,
    KeepColumnsOption,
    OutputOption,
    StdinFormatOption,
    input_paths,
)
from sortgate.errors import needs, plural
from sortgate.inputs import Columns
from sortgate.runtime.columns import answer_fields
from sortgate.schema import Schema

if TYPE_CHECKING:
    from sortgate.live.accounting import Input
    from sortgate.live.answer import Answer
    from sortgate.live.files import Spool
    from sortgate.live.leases import Lease
    from sortgate.live.router import Router
    from sortgate.live.status import Spending

_INVALID = "teacher_invalid"


def route(
    inputs: InputsArgument = None,
    output: OutputOption = None,
    learn: Annotated[
        bool, typer.Option("--learn", help="Train on the teacher's answers as they come, to save calls.")
    ] = False,
    keep_columns: KeepColumnsOption = False,
    task: TaskOption = None,
    stdin_format: StdinFormatOption = None,
    text_column: Annotated[str | None, column_option("The text.")] = None,
    title_column: Annotated[str | None, column_option("A title for the teacher to read, or none.")] = None,
    id_column: Annotated[str | None, column_option("Names each answer.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Answer each input, by the gate or else the teacher. Run it again to go on where it stopped."""
    with needs("live", "sortgate route"):
        from sortgate.cli.predict import STDIN, InputFeed, check_output
        from sortgate.live import files, leases
        from sortgate.live.router import Router
        from sortgate.live.status import read_status
        from sortgate.project.columns import text_columns

    paths, live = input_paths(inputs, stdin_format), live_task(task)
    feed = InputFeed(
        paths, Columns(), stdin_format.value if stdin_format else None, live.schema, needs_columns=True
    )
    given = {"text": text_column, "title": title_column, "id": id_column}
    feed.columns = text_columns(feed.files(), given, live.training_columns, live.wants_title, encoding)
    check_output(output, feed, live.pipeline_bundle)

    tally = _Tally()
    with ExitStack() as stack:
        own = stack.enter_context(own_rows(feed.files(), feed.columns)) if keep_columns else None
        router = stack.enter_context(Router(live))
        answers: Iterable[list[Answer]]
        if STDIN in paths:
            if learn:
                router.maintenance.learn_when_due()
            answers = router.begin(map(files.as_input, feed), feed.would_wait)
        else:
            spool = stack.enter_context(files.spooled(feed))
            stack.enter_context(
                leases.held(live.log, f"{leases.FILES} {spool.digest()}", _say_waiting, learns=learn)
            )
            answers = _route_files(router, spool, feed.columns, learn)
        before = read_status(live).spending
        _write(tally.count(answers, live.schema), output, feed.schema, own)
        tally.report(output, before, read_status(live).spending)
        feed.report_failures()
    if feed.failures or tally.owed or tally.mostly_invalid or router.maintenance.learning_failed:
        raise typer.Exit(1)


def _say_waiting(other: "Lease") -> None:
    say(f"Another run is routing these inputs ({other.process}). Waiting for its answers.")


def _route_files(router: "Router", spool: "Spool", columns: Columns, learn: bool) -> Iterator[list["Answer"]]:
    """Label the files as one table if that can gain, and else route them as traffic."""
    from sortgate.live.files import as_input

    if learn:
        from sortgate.live import whole_table

        inputs, reason = [], whole_table.TOO_LARGE
        if spool.rows <= whole_table.MAX_ROWS and spool.characters <= whole_table.MAX_CHARACTERS:
            inputs = [*map(as_input, spool)]
            reason = whole_table.why_not(router, inputs) or ""
        if not reason:
            _preview(router, spool, columns, {item.digest: item for item in inputs}.values())
            labelled = whole_table.label_table(router, inputs, say)
            if labelled.certificate:
                say(labelled.certificate.describe())
            yield labelled.answers
            return
        router.maintenance.learn_when_due()
        say(f"{reason}, so the teacher answers all that the live gate does not.")
    _preview(router, spool, columns, map(as_input, spool))
    yield from spool.route(router)


def _preview(router: "Router", spool: "Spool", columns: Columns, asked: Iterable["Input"]) -> None:
    """Say what was read, and the most that it can cost, before anything is paid for."""
    from sortgate.live.status import dollars

    if not router.caller or not (example := next((record for record in spool if record.text.strip()), None)):
        return
    costs = [router.caller.teacher.most_usd(item.title, item.text) for item in asked if not item.fault]
    source = "" if example.is_document else f', from the column "{columns.text}"'
    if example.title:
        source += f' and the title "{columns.title}"'
    say(f'Read {plural(spool.rows, "input")}{source}. The first: "{shorten(example.text[:500], 80)}"')
    money = f", or {dollars(sum(costs))}" if router.task.settings.teacher.prices.known else ""
    say(f"That takes at most {plural(len(costs), 'call')}{money}.")


def _write(
    answers: Iterable[list["Answer"]], output: Path | None, schema: Schema, own: OwnRows | None
) -> None:
    from sortgate.cli.output import write_file, write_jsonl

    if own:
        own.write(output, answers, answer_fields(schema))
    elif output:
        write_file(output, answers, answer_fields(schema))
    elif sys.stdout.isatty():
        from sortgate.cli.output import show_answers

        show_answers(answers, schema)
    else:
        write_jsonl(sys.stdout.buffer, answers, answer_fields(schema))


@dataclass
class _Tally:
    sources: Counter[str] = field(default_factory=Counter)
    unanswered: Counter[str] = field(default_factory=Counter)
    """By the last reason."""
    owed: Counter[str | None] = field(default_factory=Counter)
    """Those that another run may answer, by detail."""
    labels: Counter[str] = field(default_factory=Counter)
    invalid_detail: str | None = None

    @property
    def mostly_invalid(self) -> bool:
        return self.unanswered[_INVALID] > self.sources["teacher"]

    def count(self, chunks: Iterable[list["Answer"]], schema: Schema) -> Iterator[list["Answer"]]:
        from sortgate.live.answer import WORTH_ANOTHER_TRY

        for answers in chunks:
            self.sources.update(answer.source for answer in answers)
            given = (schema.read(answer) for answer in answers if answer.source != "none")
            self.labels.update(label for values in given for label in schema.labels(values))
            missing = [answer for answer in answers if answer.source == "none"]
            self.unanswered.update(answer.reasons[-1] for answer in missing)
            self.owed.update(answer.detail for answer in missing if answer.reasons[-1] in WORTH_ANOTHER_TRY)
            details = (answer.detail for answer in missing if answer.reasons[-1] == _INVALID)
            self.invalid_detail = self.invalid_detail or next(filter(None, details), None)
            yield answers

    def report(self, output: Path | None, before: "Spending", after: "Spending") -> None:
        from sortgate.live.status import dollars

        reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.unanswered.most_common())
        if self.sources.total() != 1 or output:
            say(
                f"{self.sources['gate']:,} answered by the gate, {self.sources['teacher']:,} by the teacher, "
                f"{self.sources['none']:,} by neither{f' ({reasons})' if reasons else ''}."
                f"{f' Wrote {output}.' if output else ''}"
            )
            if self.labels:
                say(f"By class: {', '.join(f'{label} {n:,}' for label, n in self.labels.most_common())}.")
            money = "" if after.usd is None else f", for {dollars(after.usd - (before.usd or 0))}"
            say(f"This run made {plural(after.calls - before.calls, 'call')}{money}.")
        if self.mostly_invalid:
            example = f" {self.invalid_detail}" if self.invalid_detail else ""
            say(f"error: Most of the teacher's answers are invalid. Check the prompt and the model.{example}")
        for detail, _ in self.owed.most_common(1):
            say(f"error: {detail} Run it again to ask for the {self.owed.total():,} that are missing.")
