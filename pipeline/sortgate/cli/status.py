"""`sortgate status`."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import typer

from sortgate.cli.common import JsonOption, Page, TaskOption, opened_log

if TYPE_CHECKING:
    from sortgate.live.status import Status


def status(task: TaskOption = None, as_json: JsonOption = False) -> None:
    """Show who answers, what that costs, and what the gate is waiting for. Exits 1 on an alarm."""
    with opened_log(task) as (home, log):
        from sortgate.live.status import read_status

        found = read_status(home, log)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        _show(found)
    raise typer.Exit(found.alarm)


def _show(status: "Status") -> None:
    from sortgate.live.wording import audited, headline, spent

    page = Page(markdown=False)
    page.heading(f"{status.task}: {headline(status)}")
    if status.requests:
        shares = [[name, f"{n:,}", f"{n / status.requests:.1%}"] for name, n in status.answered.items()]
        page.table(["answered by", "requests", "share"], shares)
        page.line(spent(status))
    if status.disagreement:
        page.line(audited(status))
    events = [
        [
            str(version.number),
            f"{datetime.fromtimestamp(e.time, UTC):%Y-%m-%d %H:%M}",
            e.state.replace("_", " "),
            e.note,
        ]
        for version in status.versions
        for e in version.history
    ]
    if events:
        page.table(["version", "time (UTC)", "state", ""], events)
    page.line(f"Next: {status.waiting_for}")
