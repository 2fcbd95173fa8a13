"""One run of `predict`: records in, decisions out, a chunk at a time, and counts for the summary."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sortgate.cli.common import say, warn
from sortgate.cli.feed import InputFeed
from sortgate.cli.output import write_file, write_jsonl
from sortgate.inputs import Record
from sortgate.progress import progress
from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate, chunks
from sortgate.runtime.records import Document


@dataclass
class Prediction:
    gate: Gate
    feed: InputFeed
    _routes: Counter[str] = field(default_factory=Counter)
    _reasons: Counter[str] = field(default_factory=Counter)
    _titled: bool = False

    def run(self, output: Path | None) -> None:
        if output:
            write_file(output, self._with_progress(), self.feed.form)
        elif sys.stdout.isatty():  # The table is its own progress, and a bar would tear it.
            from sortgate.cli.terminal import show_decisions

            show_decisions(self._decisions(), self.feed.form)
        else:
            write_jsonl(sys.stdout.buffer, self._with_progress(), self.feed.form)
        self._summarise(output)

    def _with_progress(self) -> Iterator[list[Decision]]:
        with progress(None, "deciding", " inputs", self.feed.count()) as bar:
            for decisions in self._decisions():
                yield decisions
                bar.update(len(decisions))

    def _decisions(self) -> Iterator[list[Decision]]:
        for records in chunks(self.feed, self.feed.would_wait):
            decisions = _decide(self.gate, records)
            self._titled |= any(record.title for record in records)
            self._routes.update(decision.route for decision in decisions)
            self._reasons.update(r for d in decisions if d.route == "escalate" for r in d.reasons)
            yield decisions

    def _summarise(self, output: Path | None) -> None:
        total, title = self._routes.total(), self.feed.columns.title
        if title and total and not self._titled and not self.gate.error:
            warn(
                f'The model was trained with titles (column "{title}"), and no input had one. '
                "The certificate may not cover such inputs. Name the column with --title-column."
            )
        if total != 1 or output:
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in self._reasons.most_common())
            say(
                f"{self._routes['accept']:,} accepted, {self._routes['escalate']:,} escalated"
                f"{f' ({reasons})' if reasons else ''}.{f' Wrote {output}.' if output else ''}"
            )
        for failure in self.feed.failures:
            say(f"error: {failure}")


def _decide(gate: Gate, records: list[Record]) -> list[Decision]:
    readable = iter(gate.predict(Document(r.text, r.title, _unicode(r.id)) for r in records if not r.problem))
    return [
        gate.escalate(_unicode(r.id), r.problem.reason, _unicode(r.problem.detail))
        if r.problem
        else next(readable)
        for r in records
    ]


def _unicode(text: str) -> str:
    """A file name that is not UTF-8 holds surrogates, which no output format takes."""
    return text.encode(errors="backslashreplace").decode()
