"""A MuJoCo model's elements as the instances of the fast renderer's stage. It refuses what would render wrongly."""

import threading
from functools import lru_cache
from typing import NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.mujoco import assets, planes, versions
from canon_gym.envs.mujoco.assets import Kind
from canon_gym.envs.mujoco.backend import SOLID_ALPHA, Layer, Source, refuse
from canon_gym.envs.mujoco.elements import Elements
from canon_gym.envs.mujoco.materials import element_materials, override, prop_materials
from canon_gym.envs.mujoco.release import trim_heap
from canon_gym.ood_variants.appearance import Texture
from canon_gym.ood_variants.props import Prop
from canon_gym.rendering.geometry import CLUSTER, Geometry
from canon_gym.rendering.haze import Haze
from canon_gym.rendering.shadows import ShadowMap
from canon_gym.rendering.stage import Mirror, Stage, upward_hits
from canon_gym.rendering.textures import Textures, extended
from canon_gym.rendering.triangles import MAX_INSTANCES, TRIANGLE_BITS

FAINT_REFLECTION = 0.011
"""A floor up to this shiny, as robosuite's is, mirrors only what stands still."""
OPAQUE_ALPHA = 0.995
"""Below this, MuJoCo blends a shape."""
UNDERSIDE_ALPHA = 0.3
COIN_RADIUS, COIN_HALF_HEIGHT = 0.03, 0.002
"""Metres. Light hardly varies over a cylinder this small, and Wipe has a hundred of them."""

_PRIMITIVES = {
    Kind.mjGEOM_BOX: assets.BOX,
    Kind.mjGEOM_CYLINDER: assets.CYLINDER,
    Kind.mjGEOM_SPHERE: assets.SPHERE,
    Kind.mjGEOM_ELLIPSOID: assets.SPHERE,
}
_building = threading.Lock()


class Staged(NamedTuple):
    """The props' instances follow those of the elements."""

    stage: Stage
    owners: np.ndarray
    """The element of each instance but the props'."""
    lifts: np.ndarray | None
    """How far along its owner's z each of those instances is; None if all are at 0."""
    infinite: list[int]
    """The instances of infinite planes."""
    element_of: np.ndarray
    """From 1 + an instance to 1 + its geom or site. It is 0 for the others."""


class _Piece(NamedTuple):
    owner: int
    mesh: int
    scale: tuple[float, ...] = (1, 1, 1)
    lift: float = 0.0
    underside: bool = False


def staged(source: Source, elements: Elements, layer: Layer, shadows: bool) -> Staged:
    model, shared, props = source.model, source.assets, tuple(placed.prop for placed in layer.placed)
    # robosuite hides sites by a negative alpha, and those still cast shadows.
    present = elements.shown & (elements.rgba[:, 3] != 0 if shadows else elements.rgba[:, 3] > 0)
    # What is packed does not depend on alpha, so hiding a geom packs nothing again.
    meshes = np.unique(elements.mesh[elements.shown & (elements.kind == Kind.mjGEOM_MESH)]).tolist()
    flat = np.flatnonzero(elements.shown & (elements.kind == Kind.mjGEOM_PLANE)).tolist()
    textured = tuple(prop for prop in layer.props if prop.texture is not None)
    with _building:
        grids = tuple(planes.grid(model, shared, geom) for geom in flat)
        geometry = assets.packed_meshes(shared, tuple(meshes), grids, layer.props)
        if source.textures:
            trim_heap()
        else:
            assets.packed_textures(shared, textured, source.mipmaps)
    materials = element_materials(source, elements)
    overrides = override(materials, elements, layer, shared.ntex + len(textured))
    _check(source, elements.kind[present], materials[present], shadows)

    pieces = [
        piece for element in np.flatnonzero(present).tolist() for piece in _pieces(elements, element, meshes, flat)
    ]
    owners = np.array([piece.owner for piece in pieces], int)
    first_prop = len(geometry.starts) - 1 - len(layer.props)
    pieces += [_Piece(-1, first_prop + layer.props.index(prop)) for prop in props]
    if len(pieces) > MAX_INSTANCES:
        refuse(f"more than {MAX_INSTANCES} shapes, where a capsule counts as three")
    if np.diff(geometry.starts).max() * CLUSTER > 2**TRIANGLE_BITS:
        refuse(f"a mesh of more than {2**TRIANGLE_BITS} triangles")

    def per_instance(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values[owners], np.zeros(len(props), values.dtype)])

    materials = np.concatenate([materials[owners], prop_materials(props, textured, shared.ntex)])
    alpha, under = materials["alpha"], np.array([piece.underside for piece in pieces], bool)
    alpha[under] = np.clip(alpha[under] * UNDERSIDE_ALPHA, 0, 1)
    opaque, moving = alpha >= OPAQUE_ALPHA, per_instance(elements.moving)
    translucent = ~opaque & ~under & (alpha > 0)
    numbers = np.arange(1, len(elements.kind) + 1, dtype=np.int32)
    element_of = per_instance(numbers * (numbers < len(source.has_role)))
    is_plane, unbounded = elements.kind == Kind.mjGEOM_PLANE, elements.size[:, :2] <= 0
    skies = np.flatnonzero(shared.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
    horizons = np.flatnonzero(per_instance(is_plane & unbounded.all(axis=1)))
    settings = shared.vis.map
    red, green, blue, _ = (255 * shared.vis.rgba.haze).tolist()
    stage = Stage(
        geometry,
        _all_textures(source, textured, overrides),
        meshes=np.array([piece.mesh for piece in pieces], int),
        scales=np.array([piece.scale for piece in pieces], float).reshape(-1, 3),
        materials=materials,
        radii=per_instance(np.where(is_plane, -np.inf, elements.radius)),
        still=np.flatnonzero(opaque & ~moving),
        moving=np.flatnonzero(opaque & moving),
        translucent=np.flatnonzero(translucent),
        undersides=np.flatnonzero(under),
        frosted=np.flatnonzero(translucent & (alpha >= SOLID_ALPHA)),
        markers=np.flatnonzero(translucent & (alpha < SOLID_ALPHA) & source.has_role[element_of]),
        casters=np.flatnonzero(~under),
        shadow_map=ShadowMap(
            shared.vis.quality.shadowsize,
            shared.stat.extent * settings.shadowclip,
            settings.shadowscale,
            versions.ALL_FACES_CAST_SHADOWS,
        ),
        mirrors=_mirrors(model, elements, geometry, pieces, np.flatnonzero(opaque[: len(owners)])),
        dense=source.textures is not None,
        sky=int(skies[0]) if len(skies) else -1,
        haze=Haze(int(horizons[0]), settings.haze, (red, green, blue)) if len(skies) and len(horizons) else None,
    )
    lifts = np.array([piece.lift for piece in pieces[: len(owners)]])
    infinite = np.flatnonzero(per_instance(is_plane & unbounded.any(axis=1))).tolist()
    return Staged(stage, owners, lifts if lifts.any() else None, infinite, np.pad(element_of, (1, 0)))


def _pieces(elements: Elements, element: int, meshes: list[int], flat: list[int]) -> list[_Piece]:
    kind, size = int(elements.kind[element]), tuple(elements.size[element].tolist())
    if kind == Kind.mjGEOM_MESH:
        return [_Piece(element, assets.PRIMITIVES + meshes.index(int(elements.mesh[element])))]
    if kind == Kind.mjGEOM_PLANE:
        mesh = assets.PRIMITIVES + len(meshes) + 2 * flat.index(element)
        return [_Piece(element, mesh), _Piece(element, mesh + 1, underside=True)]
    if kind == Kind.mjGEOM_CAPSULE:
        ball, lift = (size[0],) * 3, size[2] - size[0]
        ends = [_Piece(element, assets.TOP_DOME, ball, lift), _Piece(element, assets.BOTTOM_DOME, ball, -lift)]
        return [_Piece(element, assets.TUBE, size), *ends]
    if kind == Kind.mjGEOM_CYLINDER and size[0] <= COIN_RADIUS and size[2] <= COIN_HALF_HEIGHT:
        return [_Piece(element, assets.COIN, size)]
    return [_Piece(element, _PRIMITIVES[kind], size)]


def _mirrors(
    model: mujoco.MjModel, elements: Elements, geometry: Geometry, pieces: list[_Piece], opaque: np.ndarray
) -> tuple[Mirror, ...]:
    """The planes that reflect, up to the first box that does."""
    mirrors, reflectances = [], assets.of_material(elements.material, model.mat_reflectance, 0).tolist()
    for instance in opaque.tolist():
        owner, mesh = pieces[instance][:2]
        if reflectances[owner] > 0 and elements.kind[owner] in (Kind.mjGEOM_PLANE, Kind.mjGEOM_BOX):
            is_box = mesh == assets.BOX
            faint = not is_box and reflectances[owner] <= FAINT_REFLECTION and not elements.moving[owner]
            mirrors.append(Mirror(instance, upward_hits(geometry, mesh, instance), reflectances[owner], is_box, faint))
            if is_box:
                break
    return tuple(mirrors)


def _all_textures(source: Source, textured: tuple[Prop, ...], overrides: tuple[Texture, ...]) -> Textures:
    """The model's, then the props', then the overrides'."""
    if not source.textures:
        return _textures(source.assets, textured, overrides, source.mipmaps)
    added = [*(np.asarray(prop.texture) for prop in textured), *(texture.pixels for texture in overrides)]
    return extended(source.textures, [pixels[None] for pixels in added], source.mipmaps)


@lru_cache(maxsize=8)
def _textures(
    model: mujoco.MjModel, textured: tuple[Prop, ...], overrides: tuple[Texture, ...], mipmaps: str
) -> Textures:
    return extended(
        assets.packed_textures(model, textured, mipmaps), [texture.pixels[None] for texture in overrides], mipmaps
    )


def _check(source: Source, kinds: np.ndarray, materials: np.ndarray, shadows: bool) -> None:
    model, shared = source.model, source.assets
    # A texture's alpha counts only in blending and in the test for shadows.
    blended = materials["texture"][(materials["alpha"] < OPAQUE_ALPHA) | shadows]
    features = {
        "height fields or SDF geoms": (kinds == Kind.mjGEOM_HFIELD) | (kinds == Kind.mjGEOM_SDF),
        "skins or flexes": model.nskin + model.nflex,
        "the rays of rangefinders": model.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER),
        "a texture with an alpha channel on a translucent shape or under shadows": (
            shared.tex_nchannel[blended[(blended >= 0) & (blended < shared.ntex)]] == 4
        ),
    }
    for feature, found in features.items():
        if np.any(found):
            refuse(feature)
