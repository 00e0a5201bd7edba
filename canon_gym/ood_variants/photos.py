"""Images as textures: the user's, or the bundled photographs."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from canon_gym.errors import InputError
from canon_gym.files import as_path
from canon_gym.frames import read_rgb
from canon_gym.ood_variants.appearance import TEXTURE_SIZE, Texture

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
BUNDLED, PHOTOGRAPHS = "bundled:", Path(__file__).resolve().with_name("photographs")
"""A bundled photograph goes by a name such as "bundled:training/cat.jpg", which holds on every machine."""


def find(places: Any) -> tuple[str, ...]:
    """The files that a file, a folder or a list of these names, in a fixed order."""
    listed = [places] if isinstance(places, str | os.PathLike) else places
    if (
        not isinstance(listed, Sequence)
        or not listed
        or not all(p and isinstance(p, str | os.PathLike) for p in listed)
    ):
        raise InputError(f"pictures takes an image's file, a folder of them, or a list of these; not {places!r}.")
    found = []
    for path in map(path_of, listed):
        files = [path] if path.is_file() else sorted(f for f in path.glob("[!.]*") if f.suffix.lower() in _SUFFIXES)
        if not files:
            fault = f"holds no image ({', '.join(_SUFFIXES)})" if path.exists() else "does not exist"
            raise InputError(
                f"The texture {path} {fault}. Fix the path, give {BUNDLED}training, or leave `pictures` out for "
                "procedural ones."
            )
        found += files
    return tuple(
        BUNDLED + file.relative_to(PHOTOGRAPHS).as_posix() if file.is_relative_to(PHOTOGRAPHS) else str(file)
        for file in found
    )


def is_bundled(place: object) -> bool:
    return isinstance(place, str) and place.startswith(BUNDLED)


def path_of(place: str | os.PathLike) -> Path:
    return (PHOTOGRAPHS / str(place).removeprefix(BUNDLED) if is_bundled(place) else as_path(place)).resolve()


def digest(files: Sequence[str]) -> str:
    """Of their contents. Each is decoded, so that a damaged one is refused now and not in some later episode."""
    return hashlib.sha256(b"".join(_digest(*_stamped(file)) for file in files)).hexdigest()


def texture(file: str) -> Texture:
    """The largest square in the image's middle."""
    return _texture(*_stamped(file))


def _stamped(file: str) -> tuple[str, int]:
    path = path_of(file)
    return str(path), path.stat().st_mtime_ns


@cache
def _digest(file: str, stamp: int) -> bytes:
    _texture(file, stamp)
    with Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


@lru_cache(maxsize=128)
def _texture(file: str, stamp: int) -> Texture:
    from PIL import Image, ImageOps

    image = Image.fromarray(read_rgb(file, enough=4 * TEXTURE_SIZE))
    return Texture(np.array(ImageOps.fit(image, (TEXTURE_SIZE, TEXTURE_SIZE))))
