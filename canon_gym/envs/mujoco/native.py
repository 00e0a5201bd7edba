"""A MuJoCo scene through MuJoCo's OpenGL renderer, set up as robosuite sets it up."""

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache

import mujoco
import numpy as np

from canon_gym.envs.mujoco import gl
from canon_gym.envs.mujoco.scene import PROP_SHININESS, PROP_SPECULAR, VISIBLE_GROUPS, Layer, clip_planes
from canon_gym.frames import Frame
from canon_gym.ood_variants.appearance import SURFACES, TEXTURE_SIZE, TILES, Texture
from canon_gym.ood_variants.colours import Colour
from canon_gym.ood_variants.props import Placed, Prop

MAX_GEOMS = 2000


class _Uploads:
    """A model's meshes and textures in OpenGL. Made and dropped on the thread of `gl.run` alone."""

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
                model.vis.quality.offsamples = 0
            self._contexts[multisample] = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        return self._contexts[multisample]

    def material(self, surface: str, override: Texture) -> int:
        """The surface's spare material, now with this texture."""
        model, name = self.model, _override_name(surface)
        if self._overrides.get(surface) is not override:
            texture = model.texture(name).id
            model.tex_data[model.tex_adr[texture] :][: override.pixels.size] = override.pixels.ravel()
            mujoco.mjr_uploadTexture(model, self.context(multisample=True), texture)
            self._overrides[surface] = override
        return model.material(name).id


_uploads = lru_cache(maxsize=8)(_Uploads)


@lru_cache(maxsize=4)
def _uploads_with(xml: Callable[[], str], props: tuple[Prop, ...]) -> _Uploads:
    """OpenGL takes meshes only from a compiled model. This one, never stepped, has the props' after its own,
    and a spare texture for each surface."""
    spec = mujoco.MjSpec.from_string(xml())
    for surface in SURFACES:
        name, tiled = _override_name(surface), surface in TILES
        kind = mujoco.mjtTexture.mjTEXTURE_2D if tiled else mujoco.mjtTexture.mjTEXTURE_CUBE
        texture = spec.add_texture(name=name, type=kind, height=TEXTURE_SIZE, width=TEXTURE_SIZE)
        texture.data = bytes(3 * TEXTURE_SIZE**2)
        material = spec.add_material(name=name, texuniform=tiled, texrepeat=[2 / TILES.get(surface, 2)] * 2)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    for index, prop in enumerate(props):
        name = _prop_name(index)
        mesh = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
        mesh.uservert, mesh.usernormal, mesh.userface = (
            a.ravel() for a in (prop.vertices, prop.normals, prop.triangles)
        )
        # A plain one gets no material: OpenGL holds under 1000, and the segmenter's stock has more props than that.
        if prop.texture is not None and prop.uv is not None:
            height, width, _ = prop.texture.shape
            texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, height=height, width=width)
            texture.data, mesh.usertexcoord = prop.texture.tobytes(), prop.uv.ravel()
            spec.add_material(name=name).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return _Uploads(spec.compile())


def _prop_name(index: int) -> str:
    return f"canon_gym_prop_{index}"


def _override_name(surface: str) -> str:
    return f"canon_gym_coat_{surface}"


def _add_prop(scene: mujoco.MjvScene, model: mujoco.MjModel, index: int, placed: Placed) -> None:
    mesh, drawn, plain = model.mesh(_prop_name(index)).id, scene.geoms[scene.ngeom], placed.prop.texture is None
    # MuJoCo moves a mesh to its centre of mass and principal axes, and keeps the way back.
    axes, pose = np.empty(9), placed.pose
    mujoco.mju_quat2Mat(axes, model.mesh_quat[mesh])
    position, rotation = pose @ [*model.mesh_pos[mesh], 1], pose[:, :3] @ axes.reshape(3, 3)
    rgba = np.array([*(placed.prop.colour if plain else (1, 1, 1)), 1], np.float32)
    mujoco.mjv_initGeom(drawn, mujoco.mjtGeom.mjGEOM_MESH, np.ones(3), position, rotation.ravel(), rgba)
    drawn.dataid = 2 * mesh  # The odd numbers are the convex hulls.
    drawn.matid, drawn.texcoord = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_MATERIAL, _prop_name(index)), not plain
    drawn.specular, drawn.shininess = PROP_SPECULAR, PROP_SHININESS
    drawn.objtype, drawn.category = mujoco.mjtObj.mjOBJ_UNKNOWN, mujoco.mjtCatBit.mjCAT_STATIC
    drawn.segid, drawn.transparent = scene.ngeom, False
    scene.ngeom += 1


class NativeBackend:
    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, shared: mujoco.MjModel, xml: Callable[[], str]
    ) -> None:
        gl.back_end()
        self._model, self._data, self._shared, self._xml = model, data, shared, xml
        self._scene = mujoco.MjvScene(model, MAX_GEOMS)
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._options.geomgroup[:] = np.isin(range(mujoco.mjNGROUP), VISIBLE_GROUPS)
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def draw(self, cameras: Sequence[int], size: int, colour: bool, centres: bool, layer: Layer) -> list[Frame]:
        return gl.run(lambda: [self._draw(camera, size, colour, centres, layer) for camera in cameras])

    def _draw(self, camera: int, size: int, colour: bool, centres: bool, layer: Layer) -> Frame:
        scene, self._camera.fixedcamid = self._scene, camera
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        textured = any(isinstance(override, Texture) for override in layer.overrides.values())
        uploads = _uploads_with(self._xml, layer.props) if layer.props or textured else _uploads(self._shared)
        for placed in layer.placed:
            _add_prop(scene, uploads.model, layer.props.index(placed.prop), placed)
        paint: dict[int, tuple[Colour, int]] = {}
        for surface, override in layer.overrides.items():
            shown = (
                ((1, 1, 1), uploads.material(surface, override)) if isinstance(override, Texture) else (override, -1)
            )
            paint |= dict.fromkeys(layer.geoms[surface], shown)
        geom_of = np.zeros(scene.ngeom + 1, np.int32)
        for drawn in scene.geoms[: scene.ngeom]:
            if drawn.rgba[3] <= 0:
                drawn.segid = -1  # robosuite hides sites by a negative alpha, and they would still cut the masks.
            elif drawn.objtype == mujoco.mjtObj.mjOBJ_GEOM:
                geom_of[drawn.segid + 1] = drawn.objid + 1
                if drawn.objid in paint:
                    drawn.rgba[:3], drawn.matid = paint[drawn.objid]
                    drawn.texcoord = False

        frame = {"image": self._render(uploads, size, ids=False)} if colour else {}
        if centres:
            buffer = np.empty((size, size), np.float32)
            ids = self._render(uploads, size, ids=True, depth=buffer).astype(np.int32) @ [1, 256, 65536]
            near, far = clip_planes(self._model)
            metres = near * far / (near + buffer[::-1].astype(np.float64) * (far - near))
            frame |= {"geoms": geom_of[ids], "depth": metres.astype(np.float32)}
        return frame

    def _render(self, uploads: _Uploads, size: int, ids: bool, depth: np.ndarray | None = None) -> np.ndarray:
        context = uploads.context(multisample=not ids)
        if size > min(context.offWidth, context.offHeight):
            mujoco.mjr_resizeOffscreen(size, size, context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR  # The precise end of a float buffer.
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = self._scene.flags[mujoco.mjtRndFlag.mjRND_IDCOLOR] = ids
        viewport, pixels = mujoco.MjrRect(0, 0, size, size), np.empty((size, size, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, context)
        mujoco.mjr_readPixels(pixels, depth, viewport, context)
        return pixels[::-1]  # OpenGL's first row is the bottom one.
