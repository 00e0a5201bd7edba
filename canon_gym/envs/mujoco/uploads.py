"""A model's meshes and textures in OpenGL, with those of the shifts. Use it on the thread of `gl.run` alone."""

import copy
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import mujoco
import numpy as np

from canon_gym.envs.mujoco import gl
from canon_gym.envs.mujoco.versions import add_shell, filled, keep_frame, spec_of
from canon_gym.ood_variants.appearance import SURFACES, TEXTURE_SIZE, TILES, Texture
from canon_gym.ood_variants.props import Prop


class Uploads:
    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self._contexts: dict[bool, mujoco.MjrContext] = {}
        self._overrides: dict[str, Texture] = {}

    def context(self, multisample: bool) -> mujoco.MjrContext:
        """Multisampling would blend ids into other ids, and read depth off the pixel's centre."""
        if multisample not in self._contexts:
            model = self.model
            if not multisample:
                model = copy.copy(model)
                model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
            self._contexts[multisample] = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
            # Freed on another thread, it would leave its textures behind, or delete those of the user's context.
            weakref.finalize(self, gl.later, self._contexts[multisample].free)
        return self._contexts[multisample]

    def material(self, surface: str, override: Texture) -> int:
        """The surface's spare material, now with this texture."""
        model, name = self.model, _override_name(surface)
        if self._overrides.get(surface) is not override:
            mujoco.mjr_uploadTexture(model, self.context(multisample=True), _write(model, name, override.pixels))
            self._overrides[surface] = override
        return model.material(name).id


@dataclass(frozen=True)
class Recipe:
    """A model and its XML. Two are equal if they are of one model."""

    model: mujoco.MjModel
    xml: Callable[[], str] = field(compare=False)


plain_uploads = lru_cache(maxsize=8)(Uploads)


@lru_cache(maxsize=4)
def uploads_with(recipe: Recipe, props: tuple[Prop, ...]) -> Uploads:
    """OpenGL takes meshes only from a compiled model. This one, never stepped, has the props' after its own,
    and a spare texture for each surface."""
    spec, images = spec_of(recipe.xml()), {}
    for surface in SURFACES:
        tiled = surface in TILES
        kind = mujoco.mjtTexture.mjTEXTURE_2D if tiled else mujoco.mjtTexture.mjTEXTURE_CUBE
        material = _add_material(spec, _override_name(surface), kind, TEXTURE_SIZE, TEXTURE_SIZE)
        filled(material, texuniform=tiled, texrepeat=[2 / TILES.get(surface, 2)] * 2)
    for index, prop in enumerate(props):
        name = prop_name(index)
        vertices, normals, faces = (array.ravel() for array in (prop.vertices, prop.normals, prop.triangles))
        mesh = add_shell(spec, name=name, uservert=vertices, usernormal=normals, userface=faces)
        # A plain one gets no material: OpenGL holds under 1000, and the segmenter's stock has more props than that.
        if prop.texture is not None and prop.uv is not None:
            _add_material(spec, name, mujoco.mjtTexture.mjTEXTURE_2D, *prop.texture.shape[:2])
            images[name], mesh.usertexcoord = prop.texture, prop.uv.ravel()
    model = spec.compile()
    for name, pixels in images.items():
        _write(model, name, pixels)
    for index, prop in enumerate(props):
        keep_frame(model, model.mesh(prop_name(index)).id, prop.vertices, prop.normals)
    return Uploads(model)


def prop_name(index: int) -> str:
    return f"canon_gym_prop_{index}"


def _override_name(surface: str) -> str:
    return f"canon_gym_override_{surface}"


def _add_material(spec: mujoco.MjSpec, name: str, kind: int, height: int, width: int) -> mujoco.MjsMaterial:
    """With a blank texture of the same name."""
    flat = mujoco.mjtBuiltin.mjBUILTIN_FLAT
    filled(spec.add_texture(), name=name, type=kind, height=height, width=width, nchannel=3, builtin=flat)
    roles = range(mujoco.mjtTextureRole.mjNTEXROLE)
    textures = [name if role == int(mujoco.mjtTextureRole.mjTEXROLE_RGB) else "" for role in roles]
    return filled(spec.add_material(), name=name, textures=textures)


def _write(model: mujoco.MjModel, name: str, pixels: np.ndarray) -> int:
    """Put the pixels on each face of a texture, and return its id."""
    texture = model.texture(name).id
    size = 3 * int(model.tex_height[texture]) * int(model.tex_width[texture])
    model.tex_data[model.tex_adr[texture] :][:size].reshape(-1, pixels.size)[:] = pixels.ravel()
    return texture
