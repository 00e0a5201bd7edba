"""Painted copies of an RLBench scene's shapes. An original's texture could not be put back."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from canon_gym.ood_variants.appearance import TILES, Override, Texture

_TARGET_TILE = 0.2
"""Metres: about an appliance's side."""


def _simple_shapes(shape: Any) -> list[Any]:
    """A compound shape takes no texture and gives up none. Compounds nest, and a simple shape ungroups to itself."""
    parts = shape.ungroup()
    return parts if len(parts) == 1 else [piece for part in parts for piece in _simple_shapes(part)]


class StandIns:
    """For the `originals` of one surface."""

    def __init__(self, library: SimpleNamespace, pyrep: Any, surface: str, originals: list[Any]) -> None:
        self._library, self._pyrep, self._originals = library, pyrep, originals
        self._tile = TILES.get(surface, _TARGET_TILE)
        self._override: Override | None = None
        self._pieces: list[Any] = []
        self._painted: list[Any] = []
        self._following: list[tuple[Any, Any, np.ndarray]] = []
        """Each piece, its original, and its pose in the original's frame."""
        for original in originals:
            (copy := original.copy()).set_parent(None)  # RLBench counts the objects in a task's tree when it resets.
            inverse = np.linalg.inv(copy.get_matrix())
            parts = [_simple_shapes(part) for part in copy.ungroup()]
            pieces = [piece for part in parts for piece in part]
            self._pieces += pieces
            self._painted += parts[0] if surface == "table" else pieces  # The table's first part is its top.
            self._following += [(piece, original, inverse @ piece.get_matrix()) for piece in pieces]
        for piece in self._pieces:
            piece.set_dynamic(False)
            piece.set_respondable(False)
            piece.set_collidable(False)
            piece.set_detectable(False)
            piece.set_renderable(False)

    @contextmanager
    def shown(self, override: Override) -> Iterator[None]:
        if override != self._override:
            self._paint(override)
        for piece, original, offset in self._following:
            piece.set_matrix(original.get_matrix() @ offset)
        self._show(True)
        try:
            yield
        finally:
            self._show(False)

    def _show(self, shown: bool) -> None:
        for original in self._originals:
            original.set_renderable(not shown)
        for piece in self._pieces:
            piece.set_renderable(shown)

    def _paint(self, override: Override) -> None:
        self._override = override
        for piece in self._painted:
            piece.remove_texture()
            piece.set_color([1.0] * 3 if isinstance(override, Texture) else list(override))
        if isinstance(override, Texture):
            with tempfile.TemporaryDirectory() as folder:  # PyRep takes textures from files only.
                Image.fromarray(override.pixels).save(file := Path(folder, "texture.png"))
                carrier, texture = self._pyrep.create_texture(str(file))
            mode = self._library.const.TextureMappingMode.CUBE
            for piece in self._painted:
                piece.set_texture(texture, mode, repeat_along_u=True, repeat_along_v=True, uv_scaling=[self._tile] * 2)
            carrier.remove()
