"""The views by name, and what each one reads."""

from collections.abc import Callable
from dataclasses import dataclass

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
    "target-only": View(functions.target_only, ("labels",), painted=True),
}
