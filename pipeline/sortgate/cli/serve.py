"""The commands that listen on a port: `serve` and `watch`."""

import os
import re
import secrets
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import TaskOption, open_gate, say
from sortgate.errors import SortgateError, needs

if TYPE_CHECKING:
    from fastapi import FastAPI


def serve(
    bundle: Annotated[
        str | None,
        typer.Argument(
            metavar="BUNDLE",
            help="A folder such as data/TASK/bundle, or LOCATION@REVISION. Leave it out to route.",
        ),
    ] = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in. Set SORTGATE_TOKEN with it."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes, each with its own copy of the model.")] = 1,
    task: TaskOption = None,
    learn: Annotated[bool, typer.Option("--learn", help="Run `sortgate learn` whenever it is due.")] = False,
) -> None:
    """Answer over HTTP: POST /predict for a bundle; in a workspace, POST /route and /answers too.

    There are /health, /ready, /metrics and /openapi.json as well.

    If SORTGATE_TOKEN is set, all but /health and /ready need it as a bearer token.
    """
    if bundle is not None and (learn or task is not None):
        raise typer.BadParameter("--task and --learn are for a workspace. Leave them out, or the BUNDLE.")
    with needs("serve", "sortgate serve"):
        from sortgate.web.access import is_loopback
        from sortgate.web.server import listen, run_workers, url

        import_module("sortgate.web.app")

    token = read_token()
    if bundle is None:
        if not Path("live").is_dir():  # Checked before the live extra, as only the BUNDLE may be missing.
            raise SortgateError(
                "Give a BUNDLE, such as data/TASK/bundle, or go to a workspace that has a teacher. "
                "`sortgate init --help` says how to make one."
            )
        if token is None and not is_loopback(host):
            raise SortgateError(
                f'--host "{host}" is no loopback address, so others could spend on your teacher. Set '
                "SORTGATE_TOKEN to what `openssl rand -hex 32` prints, or leave --host out."
            )
    with listen(host, port) as listener:
        build, address = partial(_build_app, bundle, task, learn), url(listener)
        run_workers(build, listener, workers, lambda: say(f"Serving on {address}"))


def _build_app(bundle: str | None, task: str | None, learn: bool) -> "FastAPI":
    if bundle is not None:
        from sortgate.web.app import create_app

        gate, _ = open_gate(bundle)
        return create_app(gate, token=read_token())
    with needs("live", "sortgate serve without a BUNDLE"):
        from sortgate.live.task import open_task
        from sortgate.web.route import create_workspace_app

    return create_workspace_app(open_task(task=task), learn=learn, token=read_token())


def read_token() -> str | None:
    """Return SORTGATE_TOKEN. An empty one is refused, so that a lost secret cannot leave the server open."""
    if "SORTGATE_TOKEN" not in os.environ:
        return None
    token = os.environ["SORTGATE_TOKEN"].strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise SortgateError(
            "SORTGATE_TOKEN is empty, or has a space or a character outside ASCII. Set it to what "
            "`openssl rand -hex 32` prints, or unset it to serve without a token."
        )
    return token


def watch(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8700,
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only this task, in place of a list of all.")
    ] = None,
) -> None:
    """Serve a page that shows the gate, and lets you check its answers. Only this machine can open it."""
    with needs("live,serve", "sortgate watch"):
        from sortgate.web.server import HttpServer, listen, url
        from sortgate.web.tasks import WatchedTasks
        from sortgate.web.watch import create_app

    token = secrets.token_urlsafe(24)
    with closing(WatchedTasks(Path.cwd(), task)) as tasks, listen("127.0.0.1", port) as listener:
        ready = f"Watching {', '.join(tasks.names())}. Ctrl-C stops it. Open {url(listener)}/{token}/"
        HttpServer(create_app(tasks, token), lambda: print(ready, flush=True)).run([listener])
