"""`canon-gym`: thin commands over the Python API. Each imports what it needs when it runs, so help is instant."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from canon_gym import __version__
from canon_gym.cli import data, evaluate, fit, inspect, power, preview, prompt, reproduce, score, serve, train
from canon_gym.errors import CanonError, import_user_module

app = typer.Typer(
    help="Measure and cure the visual brittleness of robot policies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"canon_gym {__version__}")
        raise typer.Exit


@app.callback()
def _import_modules(
    modules: Annotated[
        list[str] | None,
        typer.Option("--import", metavar="MODULE", help="First import this module of your tasks, views and shifts."),
    ] = None,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    sys.path.append(str(Path.cwd()))  # For these, and for a policy's module:factory.
    for module in modules or []:
        import_user_module("--import", module)


app.command()(evaluate.demo)
app.command("list")(inspect.list_tasks)
app.command()(inspect.doctor)
app.command()(preview.preview)
app.command()(data.collect)
app.command()(data.convert)
app.add_typer(data.lerobot, name="lerobot")
app.command()(prompt.prompt)
app.command()(data.canonicalize)
app.command()(fit.fit)
app.add_typer(train.train, name="train")
app.command()(score.score)
app.command("eval")(evaluate.evaluate)
app.command()(evaluate.report)
app.command()(power.power)
app.command()(serve.serve)
app.command()(reproduce.reproduce)


def main() -> None:
    try:
        app(prog_name="canon-gym")
    except (CanonError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
