"""What the fast and native renderers have in common: their interface, and which surface a pixel's label is of.

An element is a geom or a site. Geoms keep their ids, and the sites are numbered on from `model.ngeom`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn, Protocol

import mujoco
import numpy as np

from canon_gym.errors import InputError
from canon_gym.frames import Frame
from canon_gym.ood_variants.appearance import Overrides
from canon_gym.ood_variants.props import Placed, Prop
from canon_gym.rendering.textures import Textures

PROP_SPECULAR, PROP_SHININESS = 0.2, 0.3

SOLID_ALPHA = 0.9
"""From this alpha on, a surface hides what is behind it. MuJoCo blends it twice, so at most 1% shows through."""


class Source(NamedTuple):
    """What a back end renders."""

    model: mujoco.MjModel
    data: mujoco.MjData
    assets: mujoco.MjModel
    """The only model whose meshes and textures may be read."""
    geom_groups: tuple[int, ...]
    site_groups: tuple[int, ...]
    has_role: np.ndarray
    """(1 + elements,) bool, by the values of "elements"."""
    mipmaps: str
    """The fast renderer's: a key of `rendering.mipmaps.MIPMAPS`."""
    textures: Textures | None = None
    """For the fast renderer in a scene of scans. `assets` then has placeholders for them."""


class Layer(NamedTuple):
    """An appearance with opaque overrides, which a back end renders in one pass."""

    overrides: Overrides
    elements: Mapping[str, list[int]]
    """Of each surface."""
    placed: Sequence[Placed]
    props: tuple[Prop, ...]
    """The meshes to have loaded, those of `placed` among them."""


class Backend(Protocol):
    def render(
        self, cameras: Sequence[int], shape: tuple[int, int], colour: bool, centres: bool, layer: Layer
    ) -> list[Frame]:
        """Per camera: "image" if `colour`; "elements" (1 + the element, or 0) and "depth" if `centres`."""


def refuse(feature: str) -> NoReturn:
    raise InputError(f'The fast renderer cannot render {feature}. Use renderer="native".')


def with_markers(solid: Frame, markers: Frame, has_role: np.ndarray) -> Frame:
    """Put the see-through elements that have a role in front of the background, and of nothing else.

    Both frames have "elements" and "depth": of the nearest solid surface, and of the nearest such marker.
    """
    # The margin is for a marker that lies flush with a table.
    shown = (markers["elements"] > 0) & ~has_role[solid["elements"]] & (markers["depth"] <= solid["depth"] * 1.0001)
    return {channel: np.where(shown, markers[channel], solid[channel]) for channel in solid}
