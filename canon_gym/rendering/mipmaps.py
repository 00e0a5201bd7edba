"""Two ways to make a texture's next level. They differ much only where a side is odd, as on robosuite's floor."""

import numpy as np
from PIL import Image


def box(image: Image.Image) -> Image.Image:
    """The mean of the texels under each new one."""
    return image.resize(_half(image), Image.Resampling.BOX)


def bilinear(image: Image.Image) -> Image.Image:
    """A bilinear sample at each new texel's centre, as Mesa's OpenGL takes."""
    if image.width % 2 == image.height % 2 == 0:
        return image.reduce(2)
    texels = np.asarray(image)
    for size in _half(image)[::-1]:
        places = (np.arange(size) + 0.5) * len(texels) / size - 0.5
        low, share = places.astype(int), (places % 1).astype(np.float32)[:, None, None]
        texels = (texels[low] * (1 - share) + texels.take(low + 1, axis=0, mode="clip") * share).swapaxes(0, 1)
    return Image.fromarray(texels.round().astype(np.uint8))


def _half(image: Image.Image) -> tuple[int, int]:
    return max(image.width // 2, 1), max(image.height // 2, 1)


MIPMAPS = {"box": box, "opengl": bilinear}
