"""`sortgate proxy`, its `demo`, the `status` of its folder, and `rename`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import Page, live_task, say, warn
from sortgate.cli.serve import read_token
from sortgate.errors import SortgateError, needs, printable

if TYPE_CHECKING:
    from sortgate.proxy.overview import Overview, Summary


def proxy(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="It becomes a workspace, unless it is one.")
    ],
    upstream: Annotated[
        str, typer.Option(metavar="URL", help="Your client's base URL today, as https://api.openai.com/v1.")
    ],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Learn and report what would be saved, but answer nothing.")
    ] = False,
    risk_budget: Annotated[
        float, typer.Option(metavar="SHARE", help="How often a new task's answers may differ from the LLM's.")
    ] = 0.05,
    max_tasks: Annotated[int, typer.Option(min=0, help="Further questions are only relayed.")] = 20,
    log: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Give each new task a database on this PostgreSQL, and not SQLite."),
    ] = None,
) -> None:
    """Relay your program's LLM calls, learn the small questions that it keeps asking, and answer those.

    Change only your client's base URL. Run `sortgate status` in FOLDER to see what it has found.
    """
    with needs("proxy", "sortgate proxy"):
        from sortgate.live.log import check_server_url
        from sortgate.project.presets import check_options
        from sortgate.proxy.app import Proxy
        from sortgate.proxy.folder import Options, prepare
        from sortgate.proxy.relay import Relay
        from sortgate.proxy.tasks import Tasks
        from sortgate.web.access import is_loopback
        from sortgate.web.server import listen, run_process, url

    check_options(None, risk_budget)
    if log:
        check_server_url(log)
    relay, token = Relay(upstream), read_token()
    if is_loopback(relay.url.host) and relay.url.port == port:
        raise SortgateError(f"The upstream has port {port}, so the proxy cannot. Choose another --port.")
    if not is_loopback(host):
        warn("Other machines can reach this proxy, and their keys come unencrypted. Put TLS in front of it.")
    with listen(host, port) as listener:
        prepare(folder)
        tasks = Tasks(folder, Options(shadow, risk_budget, max_tasks, log), say)
        base_url = url(listener) + ("/v1" if relay.url.path.rstrip("/").endswith("/v1") else "")
        ready = f"Relaying to {relay.url}. Set your client's base URL to {base_url}"
        run_process(Proxy(tasks, relay, token), listener, lambda: say(ready), relays=True)


def demo(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder.")]) -> None:
    """See calls being saved, on made-up tickets and a made-up LLM. It needs no key and no data."""
    with needs("proxy", "sortgate demo"):
        from sortgate.demo import run

    say("Sending made-up tickets through the proxy. Its first training downloads an encoder of 90 MB.")
    tally = run(folder, say)
    print(
        f"The gate answered {tally.saved:,} of {tally.calls:,} calls. {tally.differed:,} answers differ from "
        f"the LLM's, which is {tally.differed / tally.calls:.1%}. The budget is 5%. Next:"
    )
    print(printable(f"  cd {shlex.quote(str(folder))}"), "  sortgate status", "  sortgate watch", sep="\n")


def rename(
    old: Annotated[str, typer.Argument(metavar="TASK")], new: Annotated[str, typer.Argument(metavar="NAME")]
) -> None:
    """Give another name to a task that the proxy has found."""
    with live_task(old) as live:
        from sortgate.proxy import folder

        folder.rename(live, new)
    print(f"{old} is now called {new}.")


def in_proxy_folder() -> bool:
    with needs("live", "This command"):
        from sortgate.proxy.folder import is_proxied

    return is_proxied(Path())


def show_overview(as_json: bool) -> None:
    """Print all tasks, and exit."""
    from sortgate.proxy.overview import read_overview

    overview = read_overview(Path.cwd())
    if as_json:
        print(json.dumps(asdict(overview), indent=2))
    else:
        _show(overview)
    raise typer.Exit(1 if any(task.is_urgent for task in overview.tasks) else 0)


def _show(overview: "Overview") -> None:
    from sortgate.proxy.overview import REASONS

    page, statuses = Page(markdown=False), [task.status for task in overview.tasks if task.status]
    if not overview.tasks:
        page.line("No task has been found yet. Every call is relayed.")
    else:
        header = ["task", "model", "state", "calls", "answered here", "spent", "saved"]
        page.table(header, [*map(_row, overview.tasks)])
    for task in overview.tasks:
        if task.advice:
            print(*map(printable, task.advice), sep="\n", end="\n\n")
    if overview.left_alone:
        rows = [[f"{calls:,}", REASONS.get(reason, reason)] for reason, calls in overview.left_alone.items()]
        page.table(["left alone", "why"], rows)
    if any(status.spending.usd is None for status in statuses):
        page.line("To count money, set teacher.prices in live/TASK/live.yaml. Past calls are priced too.")
    if statuses:
        page.line("`sortgate status --task NAME` shows a task's account, and what it is waiting for.")


def _row(task: "Summary") -> list[str]:
    from sortgate.live.status import dollars

    if not task.status:
        return [task.name, "", task.state, "", "", "", ""]
    calls, cost = task.status.requests, task.status.spending
    here = f"{cost.calls_saved:,} ({cost.calls_saved / max(calls, 1):.0%})"
    money = [f"{cost.input_tokens + cost.output_tokens:,} tokens", f"{cost.calls_saved:,} calls"]
    if cost.usd is not None and cost.usd_saved is not None:
        money = [dollars(cost.usd), dollars(cost.usd_saved)]
    return [task.name, task.model or "", task.state, f"{calls:,}", here, *money]
