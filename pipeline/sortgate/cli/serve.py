"""`sortgate serve`."""

import os
import re
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from sortgate.cli.common import BundleArgument, open_gate, say
from sortgate.errors import SortgateError, needs

if TYPE_CHECKING:
    from fastapi import FastAPI


@dataclass(frozen=True, kw_only=True)
class AppPlan:
    """All that a worker needs to build the app. It is pickled, so it names things and holds none open."""

    bundle: str
    token: str | None = field(repr=False)

    def app(self) -> "FastAPI":
        from sortgate.serve.app import create_app

        gate, _ = open_gate(self.bundle)
        return create_app(gate, token=self.token)


def serve(
    bundle: BundleArgument,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in. Set SORTGATE_TOKEN with it."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes, each with its own copy of the model.")] = 1,
) -> None:
    """Answer POST /predict over HTTP, with /health, /ready, /metrics and /openapi.json.

    If SORTGATE_TOKEN is set, all but /health and /ready need it as a bearer token.
    """
    with needs("serve", "sortgate serve"):
        from sortgate.serve.server import listen, url
        from sortgate.serve.workers import run_workers

        import_module("sortgate.serve.app")

    plan = AppPlan(bundle=bundle, token=_token())
    with listen(host, port) as listener:
        address = url(listener)
        run_workers(plan.app, listener, workers, lambda: say(f"Serving on {address}"))


def _token() -> str | None:
    """An empty one is refused: a secret that failed to arrive must not leave the server open."""
    if (token := os.environ.get("SORTGATE_TOKEN")) is None:
        return None
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise SortgateError(
            "SORTGATE_TOKEN is empty, or has a space or a character outside ASCII. Set it to what "
            "`openssl rand -hex 32` prints, or unset it to serve without a token."
        )
    return token
