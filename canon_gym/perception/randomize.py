"""Random appearances for perception's training frames.

Their patterns, photographs and distractors are their own: no preset or built-in suite shows any of them.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from canon_gym.ood_variants import CameraPose, FieldOfView, LightColour, LightDirection, LightStrength, Scene, photos
from canon_gym.ood_variants.appearance import ID_OPTICS, TEXTURE_SIZE, Appearance, Texture
from canon_gym.ood_variants.colours import random_colour
from canon_gym.perception.mottles import SIDE, mottles

_SURFACES = {
    "table": (0.2, 0.5),
    "background": (0.15, 0.4),
    "target": (0.25, 0.15),
    "goal": (0.15, 0.1),
    "robot": (0.25, 0),
}
"""How often each gets a colour, and how often a texture."""
_OPTICS = ((LightColour, 0.2), (LightStrength, 0.25), (LightDirection, 0.25), (CameraPose, 0.2), (FieldOfView, 0.15))
"""With how often each applies."""


def random_appearance(rng: np.random.Generator, unsupported: Collection[str]) -> Appearance:
    """`unsupported` names the factors that the task cannot show. Every override is opaque, which renders fastest."""
    scene = Scene()
    for surface, (coloured, textured) in _SURFACES.items():
        chance = rng.random()
        if chance < coloured and f"{surface}-colour" not in unsupported:
            scene.paint(surface, random_colour(rng))
        elif coloured <= chance < coloured + textured and f"{surface}-texture" not in unsupported:
            scene.paint(surface, _texture(rng))
    for kind, share in _OPTICS:
        if rng.random() < share and kind.name not in unsupported:
            kind(min(rng.uniform(0, 1.25), 1)).apply(scene, rng)
    return scene.appearance


def restored_appearance(shifted: Appearance) -> Appearance:
    """The ID appearance through the same cameras, since no image tells what a camera would see from elsewhere."""
    camera = shifted.optics._replace(light_gain=ID_OPTICS.light_gain, light_turn=ID_OPTICS.light_turn)
    moved = any(np.any(new != old) for new, old in zip(camera, ID_OPTICS, strict=True))
    return Appearance(optics=camera if moved else ID_OPTICS)


def _texture(rng: np.random.Generator) -> Texture:
    """A piece of a photograph or of a pattern, at any scale. Most get new colours."""
    if rng.random() < 0.45:
        whole = _photographs()[rng.integers(len(_photographs()))]
        piece = whole[_places(TEXTURE_SIZE, 0.4, 2, rng)[:, None], _places(TEXTURE_SIZE, 0.4, 2, rng)]
        piece = piece.transpose(1, 0, 2) if rng.random() < 0.5 else piece
        if rng.random() < 0.5:
            return Texture(np.ascontiguousarray(piece[..., rng.permutation(3)]))
        shades = piece[..., rng.integers(3)]
    else:
        places = _places(SIDE, 0.25, 1.5, rng)
        shades = (255 * mottles()[rng.integers(len(mottles()))][places[:, None], places]).astype(np.uint8)
    low, high = 255 * np.array([random_colour(rng) if rng.random() < 0.7 else (rng.random(),) * 3 for _ in range(2)])
    return Texture(np.linspace(low, high, 256).astype(np.uint8)[shades])


def _places(side: int, least: float, most: float, rng: np.random.Generator) -> np.ndarray:
    """The rows or columns of an image that fill a texture, in steps from `least` to `most`, forwards or backwards."""
    step = np.exp(rng.uniform(np.log(least), np.log(most))) * rng.choice([-1, 1])
    return (rng.integers(side) + step * np.arange(TEXTURE_SIZE)).astype(int) % side


@cache
def _photographs() -> list[np.ndarray]:
    return [photos.texture(file).pixels for file in photos.find(f"{photos.BUNDLED}training")]
