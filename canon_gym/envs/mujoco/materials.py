"""MuJoCo's materials and lights, in the fast renderer's form."""

import mujoco
import numpy as np

from canon_gym.envs.mujoco import versions
from canon_gym.envs.mujoco.assets import Kind, of_material, textures_of
from canon_gym.envs.mujoco.backend import PROP_SHININESS, PROP_SPECULAR, Layer, Source, refuse
from canon_gym.envs.mujoco.elements import Elements
from canon_gym.ood_variants.appearance import TILES, Texture
from canon_gym.ood_variants.props import Prop
from canon_gym.rendering.lighting import CUBE, LIGHT, MATERIAL, MAX_LIGHTS, PLANAR, UV

_AMBIENT_WITHOUT_LIGHTS = 0.3


def element_materials(source: Source, elements: Elements) -> np.ndarray:
    model, assets, ids = source.model, source.assets, elements.material
    materials: np.ndarray = np.zeros(len(ids), MATERIAL)
    materials["colour"], materials["alpha"] = elements.rgba[:, :3], elements.rgba[:, 3]
    materials["emission"] = of_material(ids, model.mat_emission, 0)
    materials["specular"] = of_material(ids, model.mat_specular, 0.5)
    materials["shininess"] = of_material(ids, model.mat_shininess, 0.5) * 128
    materials["texture"] = textures = textures_of(model, ids)
    cube = np.append(assets.tex_type != int(mujoco.mjtTexture.mjTEXTURE_2D), False)[textures]
    repeat, uniform = of_material(ids, versions.texture_repeats(model), 1), of_material(ids, model.mat_texuniform, 0)
    materials["wrapping"], materials["texture_scale"] = _wrapping(elements, cube, repeat, uniform)
    meshes = np.flatnonzero(elements.kind == Kind.mjGEOM_MESH)
    mapped = meshes[assets.mesh_texcoordadr[elements.mesh[meshes]] >= 0]
    materials["wrapping"][mapped], materials["texture_scale"][mapped] = UV, 1
    return materials


def _wrapping(
    elements: Elements, cube: np.ndarray, repeat: np.ndarray, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How MuJoCo's OpenGL renderer lays a texture on each element's mesh. A cube texture takes no `repeat`."""
    size, cube, uniform = elements.size, cube.reshape(-1, 1), uniform.reshape(-1, 1)
    true_size = (elements.kind == Kind.mjGEOM_MESH) | (elements.kind == Kind.mjGEOM_PLANE)
    sides = np.where(size[:, :2] > 0, size[:, :2], 1)
    planar = np.zeros_like(size)
    planar[:, :2] = repeat * np.where(uniform, sides, 1) / np.where(true_size[:, None], sides, 1) / (2, -2)
    kinds = np.broadcast_to(np.where(cube[:, 0], CUBE, PLANAR), len(size))
    return kinds, np.where(cube, np.where(uniform, size, 1), planar)


def override(materials: np.ndarray, elements: Elements, layer: Layer, first: int) -> tuple[Texture, ...]:
    """Put the layer's overrides into `materials`, and return their textures, which are numbered from `first`."""
    textures: list[Texture] = []
    for surface, value in layer.overrides.items():
        rows = layer.elements[surface]
        if not isinstance(value, Texture):
            materials["colour"][rows], materials["texture"][rows] = value, -1
            continue
        materials["colour"][rows], materials["texture"][rows] = 1, first + len(textures)
        textures.append(value)
        tiled = np.array(surface in TILES)
        kinds, scales = _wrapping(elements, ~tiled, np.full(2, 2 / TILES.get(surface, 2)), tiled)
        materials["wrapping"][rows], materials["texture_scale"][rows] = kinds[rows], scales[rows]
    return tuple(textures)


def prop_materials(props: tuple[Prop, ...], textured: tuple[Prop, ...], first_texture: int) -> np.ndarray:
    rows = []
    for prop in props:
        colour, texture = ((1, 1, 1), first_texture + textured.index(prop)) if prop in textured else (prop.colour, -1)
        rows.append((colour, 1, 0, PROP_SPECULAR, PROP_SHININESS * 128, texture, UV, (1, 1, 1)))
    return np.array(rows, MATERIAL)


class Lights:
    """The model's lights as they are now, but for their poses. The headlight comes first."""

    def __init__(self, source: Source) -> None:
        model, head = source.model, source.model.vis.headlight
        self._first = first = int(bool(head.active))
        self._ids = ids = np.flatnonzero(model.light_active)[: MAX_LIGHTS - first]
        types = versions.light_types(model)[ids].astype(int)
        if (types == versions.IMAGE).any():
            refuse("an image light")
        self._lights: np.ndarray = np.zeros(max(first + len(ids), 1), LIGHT)
        own = self._lights[first:][: len(ids)]
        for name in ("ambient", "diffuse", "specular"):
            self._lights[name][:first] = getattr(head, name)
        for name in ("ambient", "diffuse", "specular", "attenuation", "exponent"):
            own[name] = getattr(model, f"light_{name}")[ids]
        own["local"], own["cutoff"] = (
            types != versions.DIRECTIONAL,
            np.where(types == versions.POINT, 180, model.light_cutoff[ids]),
        )
        own["cosine"] = np.cos(np.radians(own["cutoff"]))
        casting = model.light_castshadow[ids].astype(bool) & (source.assets.vis.quality.shadowsize > 0)
        own["term"], self.cast_shadows = casting.cumsum() * casting, bool(casting.any())
        if not first + len(ids):
            self._lights["ambient"] = _AMBIENT_WITHOUT_LIGHTS

    def posed(self, data: mujoco.MjData, camera_rotation: np.ndarray) -> np.ndarray:
        lights, own = self._lights.copy(), slice(self._first, self._first + len(self._ids))
        towards = lights["towards"]
        towards[: self._first], towards[own] = camera_rotation[:, 2], -data.light_xdir.take(self._ids, axis=0)
        lights["position"][own] = data.light_xpos.take(self._ids, axis=0)
        return lights
