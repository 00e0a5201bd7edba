"""A MuJoCo scene through the compiled renderer."""

from collections.abc import Sequence

import numpy as np

from canon_gym.cores import side_by_side
from canon_gym.envs.mujoco import planes, versions
from canon_gym.envs.mujoco.backend import Layer, Source, refuse, with_markers
from canon_gym.envs.mujoco.cameras import clip_planes, lens
from canon_gym.envs.mujoco.elements import Connectors, elements_of, has_connectors
from canon_gym.envs.mujoco.materials import Lights
from canon_gym.envs.mujoco.staging import staged
from canon_gym.frames import Frame
from canon_gym.rendering.renderer import Nearest, Renderer
from canon_gym.rendering.stage import Camera

# The model's arrays that decide the appearance. They are compared at each frame, so no edit to them is missed.
_APPEARANCE = (
    *(f"{kind}_{name}" for kind in ("geom", "site") for name in ("group", "type", "size", "rgba", "matid")),
    *("geom_dataid", "mat_rgba", "mat_emission", "mat_specular", "mat_shininess", "mat_reflectance"),
    *("mat_texid", "mat_texrepeat", "mat_texuniform"),
    *("light_active", "light_castshadow", "light_ambient", "light_diffuse", "light_specular"),
    *("light_attenuation", "light_cutoff", "light_exponent"),
)


class FastBackend:
    def __init__(self, source: Source) -> None:
        self._source, model = source, source.model
        self._headlight = head = model.vis.headlight
        self._appearance = [getattr(model, name) for name in _APPEARANCE]
        self._appearance += [versions.light_types(model), head.ambient, head.diffuse, head.specular]
        self._connectors = Connectors(model) if has_connectors(model) else None
        self._built_from: tuple = ()
        self._renderers: dict[tuple, Renderer] = {}

    def render(
        self, cameras: Sequence[int], shape: tuple[int, int], colour: bool, centres: bool, layer: Layer
    ) -> list[Frame]:
        model, data, poses = self._source.model, self._source.data, self._update(layer)
        near, far = clip_planes(model)

        def shoot(index: int) -> Frame:
            if versions.is_orthographic(model, index):
                refuse(f"the orthographic camera {model.camera(index).name!r}")
            rotation = data.cam_xmat[index].reshape(3, 3)
            camera = Camera(data.cam_xpos[index], rotation, lens(model, index, shape), near, far)
            key = (index, shape, colour, centres)
            if key not in self._renderers:
                self._renderers[key] = Renderer(shape, colour, centres, self._source.assets.vis.quality.offsamples > 0)
            lights = self._lights.posed(data, rotation)
            rgb, solid, markers = self._renderers[key](self._staged.stage, self._around(camera, poses), camera, lights)
            frame = {} if solid is None else self._labelled(solid)
            if markers is not None:
                frame = with_markers(frame, self._labelled(markers), self._source.has_role)
            return frame if rgb is None else frame | {"image": rgb}

        # A camera's buffers serve one thread at a time. Labels alone take less time than waking a thread is worth.
        distinct = list(dict.fromkeys(cameras))
        frames = side_by_side(shoot, distinct) if colour else [shoot(index) for index in distinct]
        return [frames[distinct.index(index)] for index in cameras]

    def _update(self, layer: Layer) -> np.ndarray:
        """Build the stage again if the appearance has changed. Return its instances' poses, (instances, 3, 4)."""
        source, data = self._source, self._source.data
        connectors, loose = self._connectors(data) if self._connectors else (None, None)
        arrays = [*self._appearance, *(connectors or ())]
        standing = tuple(placed.prop for placed in layer.placed)
        now = (layer.overrides, layer.props, standing, self._headlight.active, [array.tobytes() for array in arrays])
        if now != self._built_from:
            self._lights = Lights(source)
            self._staged = staged(source, elements_of(source, connectors), layer, self._lights.cast_shadows)
            self._geoms_alone = self._staged.owners.max(initial=0) < source.model.ngeom
            self._built_from = now

        poses = _poses(data.geom_xmat, data.geom_xpos)
        if not self._geoms_alone:
            poses = np.concatenate([poses, _poses(data.site_xmat, data.site_xpos), *([] if loose is None else [loose])])
        poses = poses.take(self._staged.owners, axis=0)
        if self._staged.lifts is not None:
            poses[:, :, 3] += poses[:, :, 2] * self._staged.lifts[:, None]
        return np.concatenate([poses, [placed.pose for placed in layer.placed]]) if layer.placed else poses

    def _around(self, camera: Camera, poses: np.ndarray) -> np.ndarray:
        """The poses, with the infinite planes under this camera."""
        poses = poses.copy() if self._staged.infinite else poses
        for instance in self._staged.infinite:
            geom = self._staged.owners[instance]
            poses[instance, :, 3] = planes.recentred(self._source.model, geom, poses[instance], camera.position)
        return poses

    def _labelled(self, nearest: Nearest) -> Frame:
        return {"elements": self._staged.element_of.take(nearest.instances), "depth": 1 / nearest.inverse_depth}


def _poses(rotations: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.concatenate([rotations.reshape(-1, 3, 3), positions[..., None]], axis=2)
