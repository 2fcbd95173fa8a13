"""`sortgate route`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import EncodingOption, TaskOption, column_option, live_task, say
from sortgate.cli.predict import InputsArgument, OutputOption, StdinFormatOption, input_paths
from sortgate.errors import needs
from sortgate.schema import Schema

if TYPE_CHECKING:
    from sortgate.live.answer import Answer

LearnOption = Annotated[bool, typer.Option("--learn", help="Run `sortgate learn` whenever it is due.")]


def route(
    inputs: InputsArgument = None,
    output: OutputOption = None,
    learn: LearnOption = False,
    task: TaskOption = None,
    stdin_format: StdinFormatOption = None,
    text_column: Annotated[str | None, column_option("The text.")] = None,
    title_column: Annotated[str | None, column_option("A title, which the teacher reads too.")] = None,
    id_column: Annotated[str | None, column_option("Names each answer.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Answer each input, by the gate or else the teacher. Run it again to go on where it stopped."""
    with needs("live", "sortgate route"):
        from sortgate.cli.predict import STDIN, InputFeed, check_output
        from sortgate.inputs.deciding import bundle_columns
        from sortgate.live import files
        from sortgate.live.router import Router

    paths, live = input_paths(inputs, stdin_format), live_task(task)
    given = {"text": text_column, "id": id_column} | ({} if title_column else {"title": None})
    columns = bundle_columns(live.pipeline_bundle, given, encoding=encoding)
    columns = replace(columns, title=title_column or columns.title)
    feed = InputFeed(paths, columns, stdin_format.value if stdin_format else None, live.schema)
    check_output(output, feed, live.pipeline_bundle)

    tally = _Tally()
    with Router(live, learn=learn) as router:
        answers: Iterable[list[Answer]] = files.shuffled(router, feed)
        if STDIN in paths:
            answers = router.begin(map(files.as_input, feed), feed.would_wait)
        _write(tally.count(answers), output, feed.schema)
        tally.report(output)
        feed.report_failures()
    if feed.failures or tally.owed or router.maintenance.learning_failed:
        raise typer.Exit(1)


def _write(answers: Iterable[list["Answer"]], output: Path | None, schema: Schema) -> None:
    from sortgate.cli.output import answer_fields, write_file, write_jsonl

    if output:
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

    def count(self, chunks: Iterable[list["Answer"]]) -> Iterator[list["Answer"]]:
        from sortgate.live.answer import WORTH_ANOTHER_TRY

        for answers in chunks:
            self.sources.update(answer.source for answer in answers)
            missing = [answer for answer in answers if answer.source == "none"]
            self.unanswered.update(answer.reasons[-1] for answer in missing)
            self.owed.update(answer.detail for answer in missing if answer.reasons[-1] in WORTH_ANOTHER_TRY)
            yield answers

    def report(self, output: Path | None) -> None:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.unanswered.most_common())
        if self.sources.total() != 1 or output:
            say(
                f"{self.sources['gate']:,} answered by the gate, {self.sources['teacher']:,} by the teacher, "
                f"{self.sources['none']:,} by neither{f' ({reasons})' if reasons else ''}."
                f"{f' Wrote {output}.' if output else ''}"
            )
        for detail, _ in self.owed.most_common(1):
            say(f"error: {detail} Run it again to ask for the {self.owed.total():,} that are missing.")
