"""The `sortgate` command. Each module imports its heavy libraries only once its command runs."""

import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sortgate.cli import bundle, experiments, live, log, predict, proxy, route, serve, shipping, workspace
from sortgate.errors import run_command


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_flag_types(self, ctx)
        return super().parse_args(ctx, args)


def _hide_flag_types(command: Any, context: Any) -> None:
    """Keep Typer from showing `<bool>` beside each flag, as if it took a value."""
    for param in command.get_params(context):
        if getattr(param, "is_flag", False):
            param.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _hide_flag_types(subcommand, context)


app = typer.Typer(
    cls=_Commands,
    help="Answer with a small model at a certified error rate, or hand over to the LLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(command)


_add("Start", proxy.demo, workspace.init, proxy.proxy, live.replay)
_add("Use a bundle", predict.predict, serve.serve, bundle.evaluate, bundle.inspect)
_add("Keep a workspace", workspace.add, workspace.pin, workspace.upgrade)
_add("Try arms", experiments.arms, experiments.compare, experiments.study)
_add("Ship a DVC run", shipping.check, shipping.promote, shipping.rollback, shipping.publish)
_add("Route to an LLM", route.route, live.status, serve.watch, live.fields, proxy.rename)
_add("Learn from its answers", live.learn, live.approve, live.decline, live.stop)
app.command(hidden=True)(workspace.stage)
app.add_typer(log.app, name="log", rich_help_panel="Route to an LLM")
app.add_typer(log.labels, name="labels", rich_help_panel="Learn from its answers")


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
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows is cp1252, which lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    gc.freeze()  # The modules live until the end, so the collector need not walk them again.
    try:
        run_command(app)
    finally:
        gc.freeze()  # Nor anything at exit, which would take a tenth of a short run.
