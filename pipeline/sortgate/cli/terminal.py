"""Decisions as a table on a terminal. The columns have fixed shares, so that each chunk lines up."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from sortgate.cli.common import printable
from sortgate.cli.output import Chunks
from sortgate.runtime.decision import UNKNOWN, Decision
from sortgate.runtime.records import Form


def show_decisions(chunks: Chunks, form: Form) -> None:
    console = Console()
    for number, chunk in enumerate(chunks):
        table = Table(
            Column("id", ratio=3, overflow="fold"),
            Column("route", width=8),
            Column(form.answers_with[0], ratio=5, overflow="fold"),
            Column("confidence", width=10, justify="right"),
            Column("reasons", ratio=5, overflow="fold"),
            box=None,
            pad_edge=False,
            show_header=number == 0,
            width=min(console.width, 130),
        )
        for decision in chunk:
            table.add_row(
                Text(printable(decision.id)),
                Text(decision.route, "green" if decision.route == "accept" else "yellow"),
                _answer(decision),
                f"{decision.confidence:.3f}" if decision.confidence else "",
                Text(_reasons(decision)),
            )
        console.print(table)


def _answer(decision: Decision) -> Text:
    """A guess that no gate accepted is dimmed, with a question mark."""
    if decision.spans is not None:
        return Text("\n".join(printable(f"{span.label}: {span.text}") for span in decision.spans))
    if (guess := decision.guess) is None:
        return Text()
    levels = ((decision.label, guess.label), (decision.sublabel, guess.sublabel))
    return Text(" / ").join(
        Text(printable(f"{name}?"), "dim") if accepted == UNKNOWN else Text(printable(name))
        for accepted, name in levels
        if name
    )


def _reasons(decision: Decision) -> str:
    reasons = ", ".join(decision.reasons)
    said_already = decision.reasons == ("bundle_unavailable",)
    return f"{reasons}: {printable(decision.detail)}" if decision.detail and not said_already else reasons
