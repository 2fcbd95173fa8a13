"""Decisions or answers as a table on a terminal. The columns are fixed, so that each chunk lines up."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from sortgate.cli.common import printable
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.schema import Schema
from sortgate.text import Span

if TYPE_CHECKING:
    from sortgate.live.answer import Answer

_SOURCE_COLOURS = {"gate": "green", "teacher": "blue", "none": "yellow"}


def show_decisions(chunks: Iterable[list[Decision]], schema: Schema) -> None:
    console = Console()
    for number, chunk in enumerate(chunks):
        table = _table(console, "route", schema, "confidence", first=number == 0)
        for decision in chunk:
            table.add_row(
                Text(printable(decision.id)),
                Text(decision.route, "green" if decision.route == "accept" else "yellow"),
                _answer(decision),
                f"{decision.confidence:.3f}" if decision.confidence else "",
                Text(_reasons(decision)),
            )
        console.print(table)


def show_answers(chunks: Iterable[list["Answer"]], schema: Schema) -> None:
    console = Console()
    for number, chunk in enumerate(chunks):
        table = _table(console, "source", schema, "request", first=number == 0)
        for answer in chunk:
            names = " / ".join(name for name in (answer.label, answer.sublabel) if name != UNKNOWN)
            table.add_row(
                Text(printable(answer.id)),
                Text(answer.source, _SOURCE_COLOURS[answer.source]),
                Text(printable(names)) if answer.spans is None else _spans(answer.spans),
                str(answer.request_id),
                Text(_reasons(answer)),
            )
        console.print(table)


def _table(console: Console, who: str, schema: Schema, figure: str, first: bool) -> Table:
    return Table(
        Column("id", ratio=3, overflow="fold"),
        Column(who, width=8),
        Column(schema.decision_columns[0], ratio=5, overflow="fold"),
        Column(figure, width=10, justify="right"),
        Column("reasons", ratio=5, overflow="fold"),
        box=None,
        pad_edge=False,
        show_header=first,
        width=min(console.width, 130),
    )


def _spans(spans: Iterable[Span]) -> Text:
    return Text("\n".join(printable(f"{span.label}: {span.text}") for span in spans))


def _answer(decision: Decision) -> Text:
    """A guess that no gate accepted is dimmed, with a question mark."""
    if decision.spans is not None:
        return _spans(decision.spans)
    if (guess := decision.guess) is None:
        return Text()
    levels = ((decision.label, guess.label), (decision.sublabel, guess.sublabel))
    return Text(" / ").join(
        Text(printable(f"{name}?"), "dim") if accepted == UNKNOWN else Text(printable(name))
        for accepted, name in levels
        if name
    )


def _reasons(decision: "Decision | Answer") -> str:
    reasons = ", ".join(decision.reasons)
    said_already = decision.reasons == ("bundle_unavailable",)
    return f"{reasons}: {printable(decision.detail)}" if decision.detail and not said_already else reasons
