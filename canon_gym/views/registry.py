"""The views by name, and what each one reads."""

from collections.abc import Callable
from dataclasses import dataclass

from canon_gym.errors import InputError
from canon_gym.frames import Array, Frame
from canon_gym.views import functions
from canon_gym.views.functions import Palette


@dataclass(frozen=True)
class View:
    function: Callable[..., Array]
    reads: tuple[str, ...]
    """The frame's channels, in the order of the function's arguments."""
    painted: bool = False
    """Whether the function takes a palette."""
    channels: int = 3
    sha256: str | None = None
    """Of the code of a view that the user registered."""

    def __call__(self, frame: Frame, palette: Palette | None = None) -> Array:
        arguments = [frame[channel] for channel in self.reads]
        return self.function(*arguments) if palette is None else self.function(*arguments, palette)


VIEWS = {
    "l0": View(functions.l0, ("labels",), painted=True),
    "l1": View(functions.l1, ("labels", "depth"), painted=True),
    "rgb": View(functions.rgb, ("image",)),
    "masked": View(functions.masked, ("image", "labels")),
    "arro": View(functions.arro, ("image", "labels")),
    "s2": View(functions.s2, ("labels", "depth"), channels=2),
    "restored": View(functions.rgb, ("restored",)),
    "target-only": View(functions.target_only, ("labels",), painted=True),
}


def view_name(name: object) -> str:
    """`name`, if there is such a view."""
    if not isinstance(name, str) or name not in VIEWS:
        raise InputError(
            f"Unknown view {name!r}. Valid: {', '.join(VIEWS)}. For a view of your own, first import the module that "
            "registers it, as in `canon-gym --import MODULE ...`."
        )
    return name


def check_recorded_view(name: str, sha256: str | None, holder: object) -> None:
    """Refuse a dataset or checkpoint whose view is the user's, unless the same code is registered now."""
    if sha256 and VIEWS[view_name(name)].sha256 != sha256:
        raise InputError(
            f"The code of the view {name!r} has changed since {holder} was made. Restore it, or make that anew. If "
            f'the view\'s images are surely the same, add sha256="{sha256}" to register_view.'
        )
