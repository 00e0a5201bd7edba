"""Options that several commands share."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context, Option

from canon_gym import config
from canon_gym.errors import InputError

MASKS = "learned, sim (an oracle), sam3, sam2 or a checkpoint folder."
DEPTH = "learned, sim (an oracle), da3, a transformers depth model's name or a checkpoint folder."

VIDEO_INPUT = "video, an image or a folder of them, or an HDF5 or LeRobot dataset"


def parse_image_size(text: str | int) -> config.ImageSize:
    """`84`, or `120x160` for height by width, in the normal form of `EnvConfig.image_size`."""
    if not (match := re.fullmatch(r"([0-9]{1,9})(?:x([0-9]{1,9}))?", str(text).strip().lower())):
        raise InputError(f"--image-size takes a side, such as 84, or HEIGHTxWIDTH, such as 120x160; not {text!r}.")
    return config.EnvConfig(image_size=(int(match[1]), int(match[2] or match[1]))).image_size


def image_size_option(default: str) -> Any:
    """`--image-size`, whose help names this default. Annotate it as `Any`: Typer takes no union."""

    def parse(text: str) -> config.ImageSize:
        try:
            return parse_image_size(text)
        except InputError as error:  # Typer would drop the message of a ValueError.
            raise BadParameter(str(error).removeprefix("--image-size ")) from error

    about = f"A side such as 84, or HEIGHTxWIDTH such as 120x160. [default: {default}]"
    return Option(parser=parse, metavar="SIZE", help=about)


ImageSize = Annotated[Any, image_size_option("the task's")]
Masks = Annotated[str, Option(help=f"Where masks come from: {MASKS}")]
Depth = Annotated[str, Option(help=f"Where depth comes from: {DEPTH}")]
Prompts = Annotated[
    str | None, Option(help="For sam3 and sam2: the target's text, sim, JSON, or a .json file. [default: the task's]")
]
Cameras = Annotated[list[str] | None, Option("--camera", help="Repeat for each camera. [default: the task's]")]
VideoCameras = Annotated[
    list[str] | None, Option("--camera", help="A dataset's cameras to use, or a name for a video's. Repeat.")
]
Data = Annotated[
    Path | None,
    Option(help="Demonstrations whose states to render. [default: the expert's episodes, or else random actions]"),
]
Renderer = Annotated[str | None, Option(help="fast or native. [default: the task's]")]
Device = Annotated[str, Option(help="Where networks run: cpu, cuda or auto.")]
Groups = Annotated[
    list[str] | None,
    Option("--group", metavar="METHOD=POLICY,POLICY", help="Treat these policies as training seeds of one method."),
]


def parse_prompts(text: str | None) -> Any:
    if text is None or not ((in_file := text.lower().endswith(".json")) or text.lstrip(" '")[:1] in "{["):
        return text
    try:
        return json.loads(Path(text).expanduser().read_bytes() if in_file else text)
    except ValueError as error:
        raise InputError(f"--prompts {text} is not JSON, which wants double quotes and no comments: {error}") from error


def imported(context: Context, name: str | None) -> str | None:
    """A name as MODULE:NAME, if a module that `--import` named has it."""
    modules = context.find_root().params.get("modules") or ()
    found = [f"{module}:{name}" for module in dict.fromkeys(modules) if name and hasattr(sys.modules[module], name)]
    if len(found) > 1:
        raise InputError(f"Several imported modules have {name}. Give one of: {', '.join(found)}.")
    return found[0] if found else name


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
