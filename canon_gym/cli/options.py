"""Options that several commands share."""

from typing import Annotated

from typer import Option

from canon_gym.errors import InputError

_SOURCES = "learned, sim (an oracle) or a checkpoint folder."

Masks = Annotated[str, Option(help=f"Where masks come from: {_SOURCES}")]
Depth = Annotated[str, Option(help=f"Where depth comes from: {_SOURCES}")]
Cameras = Annotated[list[str] | None, Option("--camera", help="Repeat for each camera. [default: the task's]")]
Renderer = Annotated[str | None, Option(help="fast or native. [default: the task's]")]
Device = Annotated[str, Option(help="Where networks run: cpu, cuda or auto.")]
Groups = Annotated[
    list[str] | None,
    Option("--group", metavar="METHOD=POLICY,POLICY", help="Treat these policies as training seeds of one method."),
]


def parse_groups(texts: list[str] | None) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts or []:
        method, _, members = text.partition("=")
        if not method or not members:
            raise InputError(
                f"--group takes METHOD=POLICY,POLICY, with policies as typed after --policy; not {text!r}."
            )
        groups.setdefault(method, []).extend(member.strip() for member in members.split(","))
    return groups
