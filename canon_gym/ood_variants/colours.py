"""Colours as users write them."""

from typing import Any, TypeAlias

import numpy as np

from canon_gym.errors import InputError

Colour: TypeAlias = tuple[float, float, float]
"""Red, green and blue, from 0 to 1."""


def as_colour(value: Any) -> Colour:
    """Read three numbers from 0 to 1, a CSS name or a hex string."""
    from PIL import ImageColor

    try:
        numbers = np.divide(ImageColor.getrgb(value), 255) if isinstance(value, str) else np.array(value, float)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.shape != (3,) or not ((numbers >= 0) & (numbers <= 1)).all():
        raise InputError(
            f"{value!r} is not a colour. Valid: three numbers from 0 to 1, such as (0.5, 0.1, 0.6) (divide "
            '0-255 values by 255); a CSS name, such as "purple"; or hex, such as "#801a99".'
        )
    red, green, blue = numbers.tolist()
    return red, green, blue


def random_colour(rng: np.random.Generator) -> Colour:
    """Any colour. Half of all channels are 0 or 1, since uniform ones are greyer than Colosseum's named colours."""
    red, green, blue = rng.uniform(-0.5, 1.5, 3).clip(0, 1).tolist()
    return red, green, blue
