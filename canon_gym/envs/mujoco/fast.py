"""A MuJoCo scene through the compiled renderer. It refuses what it would draw wrongly."""

import threading
from collections.abc import Sequence
from typing import NoReturn

import mujoco
import numpy as np

from canon_gym.cores import side_by_side
from canon_gym.envs.mujoco import assets, versions
from canon_gym.envs.mujoco.assets import Kind, of_material
from canon_gym.envs.mujoco.backend import PROP_SHININESS, PROP_SPECULAR, Layer, Source
from canon_gym.envs.mujoco.cameras import clip_planes, lens
from canon_gym.errors import InputError
from canon_gym.frames import Frame
from canon_gym.ood_variants.appearance import TILES, Texture
from canon_gym.ood_variants.props import Prop
from canon_gym.rendering.geometry import CLUSTER
from canon_gym.rendering.raster import MAX_INSTANCES, TRIANGLE_BITS
from canon_gym.rendering.renderer import Camera, Renderer, Stage
from canon_gym.rendering.shading import CUBE, MATERIAL, PLANAR, UV
from canon_gym.rendering.textures import extended

FAINT_REFLECTION = 0.011
"""A floor up to this shiny, as robosuite's is, mirrors only what stands still. A stronger mirror is refused."""

# The model's arrays that decide the look. They are compared at each frame, so no edit to them is missed.
_APPEARANCE = (
    *("geom_group", "geom_type", "geom_dataid", "geom_size", "geom_rgba", "geom_matid", "site_rgba"),
    *("mat_rgba", "mat_emission", "mat_specular", "mat_shininess", "mat_reflectance"),
    *("mat_texid", "mat_texrepeat", "mat_texuniform"),
    *("light_active", "light_castshadow", "light_ambient", "light_diffuse", "light_specular"),
)
_building = threading.Lock()


def _refuse(feature: str) -> NoReturn:
    raise InputError(f'The fast renderer cannot draw {feature}. Use renderer="native".')


class FastBackend:
    def __init__(self, source: Source) -> None:
        self._source, (self._model, self._data, self._shared) = source, source[:3]
        self._appearance = [*(getattr(source.model, name) for name in _APPEARANCE), versions.light_types(source.model)]
        self._built_from: tuple = ()
        self._renderers: dict[tuple, Renderer] = {}

    def render(
        self, cameras: Sequence[int], size: tuple[int, int], colour: bool, centres: bool, layer: Layer
    ) -> list[Frame]:
        model, data = self._model, self._data
        standing = tuple(placed.prop for placed in layer.placed)
        now = (layer.overrides, layer.props, standing, *(array.tobytes() for array in self._appearance))
        if now != self._built_from:
            self._build(layer, standing)
            self._built_from = now
        poses = np.concatenate([data.geom_xmat.reshape(-1, 3, 3), data.geom_xpos[..., None]], 2)[self._geoms]
        if layer.placed:
            poses = np.concatenate([poses, [placed.pose for placed in layer.placed]])

        def shoot(index: int) -> Frame:
            if versions.is_orthographic(model, index):
                _refuse(f"camera {model.camera(index).name!r}, which is orthographic")
            rotation = data.cam_xmat[index].reshape(3, 3)
            camera = Camera(data.cam_xpos[index], rotation, lens(model, index, size), *clip_planes(model))
            key = (index, size, colour, centres)
            if key not in self._renderers:
                self._renderers[key] = Renderer(size, colour, centres)
            image = self._renderers[key](self._stage, poses, camera, self._lights(rotation))
            if (shown := self._troubled[image.shown].max()) > 0:
                _refuse(f"{model.geom(shown - 1).name!r}, which is in view and is translucent or a mirror")
            frame = {"image": image.rgb} if colour else {}
            if centres:
                frame |= {"elements": self._geom_of.take(image.instances), "depth": 1 / image.inverse_depth}
            return frame

        # A camera's buffers serve one thread at a time. Labels alone take less time than waking a thread is worth.
        distinct = list(dict.fromkeys(cameras))
        frames = side_by_side(shoot, distinct) if colour else [shoot(index) for index in distinct]
        return [frames[distinct.index(index)] for index in cameras]

    def _lights(self, camera_rotation: np.ndarray) -> np.ndarray:
        model, head = self._model, self._model.vis.headlight
        lights = [[camera_rotation[:, 2], head.ambient, head.diffuse, head.specular]] * bool(head.active)
        lights += [
            [
                -self._data.light_xdir[i],
                model.light_ambient[i],
                model.light_diffuse[i],
                model.light_specular[i],
            ]
            for i in self._lit_by
        ]
        if not lights:
            _refuse("a scene without lights")
        return np.array(lights)

    def _build(self, layer: Layer, props: tuple[Prop, ...]) -> None:
        model, rgba = self._model, assets.geom_colours(self._model)
        self._geoms = geoms = np.flatnonzero(np.isin(model.geom_group, self._source.geom_groups) & (rgba[:, 3] > 0))
        self._lit_by = np.flatnonzero(model.light_active).tolist()
        _check(model, geoms, len(props), self._source.site_groups)

        shapes, scales = zip(*(assets.shape_of(model, geom) for geom in geoms), strict=True)
        keys = {key: index for index, key in enumerate(dict.fromkeys(shapes))}
        textured = tuple(prop for prop in layer.props if prop.texture is not None)
        with _building:
            geometry, textures = (
                assets.packed_meshes(self._shared, tuple(keys), layer.props),
                assets.packed_textures(self._shared, textured),
            )
        if np.diff(geometry.starts).max() * CLUSTER > 2**TRIANGLE_BITS:
            _refuse(f"a mesh of more than {2**TRIANGLE_BITS} triangles")
        materials = _materials(model, self._shared, rgba)
        overrides = _override(model, materials, layer, geoms, len(textures.levels))
        skies = np.flatnonzero(self._shared.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
        moving = np.pad(model.body_weldid[model.geom_bodyid[geoms]] != 0, (0, len(props)))
        # MuJoCo gives a mirror image to the first plane or box that has a reflectance, and to no other.
        flat = np.isin(model.geom_type[geoms], (Kind.mjGEOM_PLANE, Kind.mjGEOM_BOX))
        reflectance = of_material(model, model.mat_reflectance, 0)[geoms] * flat
        mirror = int(np.argmax(reflectance > 0))
        faint = 0 < reflectance[mirror] <= FAINT_REFLECTION and shapes[mirror][0] == Kind.mjGEOM_PLANE
        self._stage = Stage(
            geometry,
            extended(textures, [override.pixels[None] for override in overrides]),
            meshes=np.array([*(keys[shape] for shape in shapes), *(len(keys) + layer.props.index(p) for p in props)]),
            scales=np.array([*scales, *[(1, 1, 1)] * len(props)], float),
            materials=np.concatenate([materials[geoms], _prop_materials(props, textured, model.ntex)]),
            still=np.flatnonzero(~moving),
            moving=np.flatnonzero(moving),
            mirror=mirror if faint else -1,
            reflectance=reflectance[mirror],
            sky=int(skies[0]) if len(skies) else -1,
        )
        # These are refused only when seen: robosuite parks translucent markers under every floor.
        troubled = rgba[geoms, 3] < 0.995
        troubled[mirror] |= reflectance[mirror] > 0 and not faint
        self._geom_of = np.pad(geoms + 1, (1, len(props))).astype(np.int32)
        self._troubled = self._geom_of * np.pad(troubled, (1, len(props)))


def _check(model: mujoco.MjModel, geoms: np.ndarray, props: int, site_groups: tuple[int, ...]) -> None:
    kinds, active = model.geom_type[geoms], model.light_active.astype(bool)
    features = {
        "height fields or SDF geoms": np.isin(kinds, (Kind.mjGEOM_HFIELD, Kind.mjGEOM_SDF)),
        "an infinite plane": model.geom_size[geoms[kinds == Kind.mjGEOM_PLANE], :2] <= 0,
        "skins or flexes": model.nskin + model.nflex,
        "spatial tendons": model.wrap_type != int(mujoco.mjtWrap.mjWRAP_JOINT),
        "visible sites": (model.site_rgba[:, 3] > 0) & np.isin(model.site_group, site_groups),
        "shadows": model.light_castshadow[active],
        "spot or point lights": versions.light_types(model)[active] != versions.DIRECTIONAL,
        f"more than {MAX_INSTANCES} geoms": len(geoms) + props > MAX_INSTANCES,
    }
    for feature, present in features.items():
        if np.any(present):
            _refuse(feature)


def _materials(model: mujoco.MjModel, shared: mujoco.MjModel, rgba: np.ndarray) -> np.ndarray:
    materials: np.ndarray = np.zeros(model.ngeom, MATERIAL)
    materials["colour"] = rgba[:, :3]
    materials["emission"] = of_material(model, model.mat_emission, 0)
    materials["specular"] = of_material(model, model.mat_specular, 0.5)
    materials["shininess"] = of_material(model, model.mat_shininess, 0.5) * 128
    materials["texture"] = assets.geom_textures(model)
    for geom in np.flatnonzero(materials["texture"] >= 0):
        materials["wrapping"][geom], materials["texture_scale"][geom] = _own_wrapping(model, shared, geom)
    return materials


def _override(
    model: mujoco.MjModel, materials: np.ndarray, layer: Layer, seen: np.ndarray, first: int
) -> list[Texture]:
    """Put the layer's coats into `materials`, and return their textures, which are numbered from `first`."""
    textures: list[Texture] = []
    for surface, override in layer.overrides.items():
        geoms = [geom for geom in layer.elements[surface] if geom < model.ngeom]
        if not isinstance(override, Texture):
            materials["colour"][geoms], materials["texture"][geoms] = override, -1
            continue
        materials["colour"][geoms], materials["texture"][geoms] = 1, first + len(textures)
        textures.append(override)
        repeat = np.full(2, 2 / TILES[surface]) if surface in TILES else None
        for geom in np.intersect1d(geoms, seen):
            wrapping = _wrapping(model, geom, repeat, uniform=surface in TILES)
            materials["wrapping"][geom], materials["texture_scale"][geom] = wrapping
    return textures


def _prop_materials(props: tuple[Prop, ...], textured: tuple[Prop, ...], first_texture: int) -> np.ndarray:
    rows = []
    for prop in props:
        colour, texture = ((1, 1, 1), first_texture + textured.index(prop)) if prop in textured else (prop.colour, -1)
        rows.append((colour, 0, PROP_SPECULAR, PROP_SHININESS * 128, texture, UV, (1, 1, 1)))
    return np.array(rows, MATERIAL)


def _own_wrapping(model: mujoco.MjModel, shared: mujoco.MjModel, geom: int) -> tuple[int, np.ndarray]:
    material = model.geom_matid[geom]
    if model.geom_type[geom] == Kind.mjGEOM_MESH and shared.mesh_texcoordadr[model.geom_dataid[geom]] >= 0:
        return UV, np.ones(3)
    cube = shared.tex_type[model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]]
    return _wrapping(
        model, geom, None if cube else versions.texture_repeats(model)[material], model.mat_texuniform[material]
    )


def _wrapping(model: mujoco.MjModel, geom: int, repeat: np.ndarray | None, uniform: bool) -> tuple[int, np.ndarray]:
    """How MuJoCo's OpenGL renderer lays a texture on a geom's unit mesh. A cube texture has no `repeat`."""
    if (kind := model.geom_type[geom]) == Kind.mjGEOM_CAPSULE:
        _refuse(f"the textured capsule {model.geom(geom).name!r}")
    true_size = kind in (Kind.mjGEOM_MESH, Kind.mjGEOM_PLANE)
    size = model.geom_size[geom] if true_size else np.array(assets.shape_of(model, geom)[1])
    scale = size if uniform else np.ones(3)
    if repeat is None:
        return CUBE, scale
    repeat_x, repeat_y = repeat * scale[:2] / (size[:2] if true_size else 1)
    return PLANAR, np.array([repeat_x / 2, -repeat_y / 2, 0])
