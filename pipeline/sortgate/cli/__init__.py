"""The `sortgate` command. Each module imports its heavy libraries only once its command runs."""

import sys

import typer

from sortgate.cli import evaluate, inspect, predict, serve, workspace
from sortgate.errors import SortgateError

app = typer.Typer(
    help="Answer with a small model at a certified error rate, or hand over to the LLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (predict.predict, evaluate.evaluate, inspect.inspect, serve.serve):
    app.command(rich_help_panel="Use a bundle")(command)
for command in (workspace.init, workspace.upgrade, workspace.stage):
    app.command(rich_help_panel="Train on your own data")(command)


def main() -> None:
    try:
        app()
    except SortgateError as error:
        sys.exit(f"error: {error}")
