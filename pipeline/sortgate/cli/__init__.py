"""The `sortgate` command. Each module imports its heavy libraries only once its command runs."""

import gc
from collections.abc import Callable
from typing import Annotated

import typer

from sortgate.cli import bundle, experiments, labels, live, log, predict, route, serve, shipping, workspace
from sortgate.errors import run_command

app = typer.Typer(
    help="Answer with a small model at a certified error rate, or hand over to the LLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Use a bundle": [predict.predict, bundle.evaluate, bundle.inspect, serve.serve],
    "Train on your own data": [
        workspace.init,
        workspace.add,
        workspace.pin,
        workspace.upgrade,
        workspace.stage,
    ],
    "In front of an LLM": [
        live.replay,
        route.route,
        live.status,
        serve.watch,
        live.learn,
        live.approve,
        live.stop,
    ],
    "Try arms": [experiments.arms, experiments.compare, experiments.study],
    "Ship": [shipping.check, shipping.promote, shipping.rollback, shipping.publish],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(log.app, name="log", rich_help_panel="In front of an LLM")
app.add_typer(labels.app, name="labels", rich_help_panel="In front of an LLM")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sortgate {version('sortgate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    from sortgate.cli.common import escape_unencodable_output

    escape_unencodable_output()


def main() -> None:
    gc.freeze()  # The modules live until the end, so the collector need not walk them again.
    try:
        run_command(app)
    finally:
        gc.freeze()  # Nor anything at exit, which would take a tenth of a short run.
