"""`canon-gym`: thin commands over the Python API. Each imports what it needs when it runs, so help is instant."""

import sys

import typer

from canon_gym.cli import data, evaluate, inspect, learn, perceive
from canon_gym.errors import CanonError

app = typer.Typer(
    help="Measure and cure the visual brittleness of robot policies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(evaluate.demo)
app.command("list")(inspect.list_tasks)
app.command()(inspect.doctor)
app.command()(inspect.preview)
app.command()(learn.collect)
app.command()(data.convert)
app.add_typer(data.lerobot, name="lerobot")
app.command()(perceive.canonicalize)
app.add_typer(learn.train, name="train")
learn.train.command()(perceive.sam3)
learn.train.command()(perceive.da3)
learn.train.command()(perceive.distill)
app.command()(perceive.score)
app.command("eval")(evaluate.evaluate)
app.command()(evaluate.report)
app.command()(evaluate.serve)


def main() -> None:
    try:
        app(prog_name="canon-gym")
    except (CanonError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
