"""`sortgate serve`."""

from typing import Annotated

import typer

from sortgate.cli.common import BundleArgument, open_gate, say
from sortgate.errors import needs


def serve(
    bundle: BundleArgument,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in, with no authentication.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Answer POST /predict over HTTP, with /health, /ready, /metrics and /openapi.json."""
    with needs("serve", "sortgate serve"):
        from sortgate.serve.app import create_app
        from sortgate.serve.server import listen, run, url

    gate, _ = open_gate(bundle)
    app = create_app(gate)
    with listen(host, port) as listener:
        say(f"Serving on {url(listener)}")
        run(app, listener)
