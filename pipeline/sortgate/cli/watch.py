"""`sortgate watch`."""

import secrets
from typing import Annotated

import typer

from sortgate.cli.common import TaskOption, opened_log
from sortgate.errors import needs


def watch(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8700,
    task: TaskOption = None,
) -> None:
    """Serve a page that shows the gate, and lets you check its answers. Only this machine can open it."""
    with needs("live,serve", "sortgate watch"):
        from sortgate.serve.server import HttpServer, listen, url
        from sortgate.watch.app import create_app

    token = secrets.token_urlsafe(24)
    with opened_log(task) as (home, log), listen("127.0.0.1", port) as listener:
        ready = f"Watching {home.task}. Ctrl-C stops it. Open {url(listener)}/{token}/"
        HttpServer(create_app(home, log, token), lambda: print(ready, flush=True)).run([listener])
