"""prompt: a local page on which to click SAM 2's prompts."""

import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated

from typer import Argument, Option

from canon_gym.cli.options import VIDEO_INPUT, Device, VideoCameras


def prompt(
    data: Annotated[Path, Argument(help=f"A {VIDEO_INPUT}.")],
    out: Annotated[Path, Option(help="The file to save. If it holds prompts, they are opened.")] = Path("prompts.json"),
    masks: Annotated[str, Option(help="sam2, or sam2 with the model or resolution that you will use.")] = "sam2",
    cameras: VideoCameras = None,
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1. [default: a free one]", show_default=False)] = 0,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
    device: Device = "auto",
) -> None:
    """Click prompts on recorded frames, see their masks at once, and save them for --prompts."""
    from canon_gym.adaptation.prompting.server import PageServer
    from canon_gym.adaptation.prompting.session import Session

    with PageServer(Session(data, out, masks, cameras, device), port) as server:
        print(f"Open {server.url}\nSave there, then stop this with Ctrl-C.", flush=True)
        if browser:
            # A text browser would not return until it is closed, and the page must be served meanwhile.
            Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
