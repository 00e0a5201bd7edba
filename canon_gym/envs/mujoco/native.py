"""A MuJoCo scene through MuJoCo's OpenGL renderer, set up as robosuite sets it up."""

from collections.abc import Callable, Sequence

import mujoco
import numpy as np

from canon_gym.envs.mujoco import gl, versions
from canon_gym.envs.mujoco.assets import Kind
from canon_gym.envs.mujoco.backend import PROP_SHININESS, PROP_SPECULAR, SOLID_ALPHA, Layer, Source, with_markers
from canon_gym.envs.mujoco.cameras import clip_planes
from canon_gym.envs.mujoco.uploads import Recipe, Uploads, plain_uploads, prop_name, uploads_with
from canon_gym.frames import Frame
from canon_gym.ood_variants.appearance import Texture
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Placed

SPARE_GEOMS = 2000
"""Room in the scene for distractors and the pieces of tendons."""


class NativeBackend:
    def __init__(self, source: Source, xml: Callable[[], str]) -> None:
        gl.back_end()
        self._source, self._recipe = source, Recipe(source.assets, xml)
        self._scene = mujoco.MjvScene(source.model, len(source.has_role) + SPARE_GEOMS)
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._options.geomgroup[:] = np.isin(range(mujoco.mjNGROUP), source.geom_groups)
        self._options.sitegroup[:] = np.isin(range(mujoco.mjNGROUP), source.site_groups)
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def render(
        self, cameras: Sequence[int], shape: tuple[int, int], colour: bool, centres: bool, layer: Layer
    ) -> list[Frame]:
        return gl.run(lambda: [self._frame(camera, shape, colour, centres, layer) for camera in cameras])

    def _frame(self, camera: int, shape: tuple[int, int], colour: bool, centres: bool, layer: Layer) -> Frame:
        source, scene, self._camera.fixedcamid = self._source, self._scene, camera
        mujoco.mjv_updateScene(
            source.model, source.data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        _widen_point_lights(scene, source.model)
        textured = any(isinstance(override, Texture) for override in layer.overrides.values())
        uploads = uploads_with(self._recipe, layer.props) if layer.props or textured else plain_uploads(source.assets)
        for placed in layer.placed:
            _add_prop(scene, uploads.model, layer.props.index(placed.prop), placed)
        geoms = scene.geoms[: scene.ngeom]
        first = {int(mujoco.mjtObj.mjOBJ_GEOM): 1, int(mujoco.mjtObj.mjOBJ_SITE): 1 + source.model.ngeom}
        elements = np.array([first[g.objtype] + g.objid if g.objtype in first else 0 for g in geoms], np.int32)

        frame = {}
        if colour:
            self._paint(geoms, elements, uploads, layer)
            frame["image"] = self._read(uploads, shape, ids=False)
        if centres:
            alphas = np.array([_alpha(geom, source.data.cam_xpos[camera]) for geom in geoms])
            solid = self._nearest(geoms, elements, alphas >= SOLID_ALPHA, uploads, shape)
            markers = (alphas > 0) & (alphas < SOLID_ALPHA) & source.has_role[elements]
            if markers.any():
                solid = with_markers(solid, self._nearest(geoms, elements, markers, uploads, shape), source.has_role)
            frame |= solid
        return frame

    def _paint(self, geoms: Sequence[mujoco.MjvGeom], elements: np.ndarray, uploads: Uploads, layer: Layer) -> None:
        paint: dict[int, tuple[Colour, int]] = {}
        for surface, override in layer.overrides.items():
            shown = (
                ((1, 1, 1), uploads.material(surface, override)) if isinstance(override, Texture) else (override, -1)
            )
            paint |= dict.fromkeys(layer.elements[surface], shown)
        has_uv = self._source.assets.mesh_texcoordadr >= 0
        for geom, element in zip(geoms, (elements - 1).tolist(), strict=True):
            if element in paint:
                geom.rgba[:3], geom.matid = paint[element]
                geom.texcoord = False
            elif element >= 0 and geom.type in (Kind.mjGEOM_MESH, Kind.mjGEOM_SDF):
                geom.texcoord = bool(has_uv[geom.dataid // 2])

    def _nearest(
        self,
        geoms: Sequence[mujoco.MjvGeom],
        elements: np.ndarray,
        chosen: np.ndarray,
        uploads: Uploads,
        shape: tuple[int, int],
    ) -> Frame:
        """The "elements" and "depth" of the chosen geoms alone."""
        for index, geom in enumerate(geoms):
            geom.segid = index if chosen[index] else -1
        buffer = np.empty(shape, np.float32)
        ids = self._read(uploads, shape, ids=True, depth=buffer).astype(np.int32) @ [1, 256, 65536]
        (near, far), value = clip_planes(self._source.model), buffer[::-1].astype(np.float64)
        if versions.is_orthographic(self._source.model, self._camera.fixedcamid):
            metres = far - value * (far - near)
        else:
            metres = near * far / (near + value * (far - near))
        return {"elements": np.pad(elements, (1, 0))[ids], "depth": metres.astype(np.float32)}

    def _read(self, uploads: Uploads, shape: tuple[int, int], ids: bool, depth: np.ndarray | None = None) -> np.ndarray:
        (height, width), context = shape, uploads.context(multisample=not ids)
        if width > context.offWidth or height > context.offHeight:
            mujoco.mjr_resizeOffscreen(max(width, context.offWidth), max(height, context.offHeight), context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR  # The precise end of a float buffer.
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = self._scene.flags[mujoco.mjtRndFlag.mjRND_IDCOLOR] = ids
        viewport, pixels = mujoco.MjrRect(0, 0, width, height), np.empty((height, width, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, context)
        mujoco.mjr_readPixels(pixels, depth, viewport, context)
        return pixels[::-1]  # OpenGL's first row is the bottom one.


def _alpha(geom: mujoco.MjvGeom, eye: np.ndarray) -> float:
    """As it counts for labels. A plane is a faint veil from below, and has none there."""
    below = geom.type == Kind.mjGEOM_PLANE and (eye - geom.pos) @ geom.mat[:, 2] < 0
    return 0.0 if below else float(geom.rgba[3])


def _widen_point_lights(scene: mujoco.MjvScene, model: mujoco.MjModel) -> None:
    """MuJoCo's OpenGL renderer sets up no point light, and would use what the last scene left in its place.
    To OpenGL, a point light is a spot light with a cutoff of 180 degrees."""
    active = np.flatnonzero(model.light_active)
    for light, index in zip(scene.lights[bool(model.vis.headlight.active) :], active, strict=False):
        if versions.light_types(model)[index] == versions.POINT:
            light.type, light.cutoff, light.attenuation = versions.SPOT, 180, model.light_attenuation[index]


def _add_prop(scene: mujoco.MjvScene, model: mujoco.MjModel, index: int, placed: Placed) -> None:
    mesh, geom, plain = model.mesh(prop_name(index)).id, scene.geoms[scene.ngeom], placed.prop.texture is None
    # MuJoCo moves a mesh to its centre of mass and principal axes, and keeps the way back.
    axes, pose = np.empty(9), placed.pose
    mujoco.mju_quat2Mat(axes, model.mesh_quat[mesh])
    position, rotation = pose @ [*model.mesh_pos[mesh], 1], pose[:, :3] @ axes.reshape(3, 3)
    rgba = np.array([*(placed.prop.colour if plain else (1, 1, 1)), 1], np.float32)
    mujoco.mjv_initGeom(geom, mujoco.mjtGeom.mjGEOM_MESH, np.ones(3), position, rotation.ravel(), rgba)
    geom.dataid = 2 * mesh  # The odd numbers are the convex hulls.
    geom.matid, geom.texcoord = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_MATERIAL, prop_name(index)), not plain
    geom.specular, geom.shininess = PROP_SPECULAR, PROP_SHININESS
    geom.objtype, geom.category = mujoco.mjtObj.mjOBJ_UNKNOWN, mujoco.mjtCatBit.mjCAT_STATIC
    geom.transparent = False
    scene.ngeom += 1
