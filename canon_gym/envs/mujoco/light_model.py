"""A model for physics alone, in which textures and the meshes that are only seen are placeholders.

Those are nearly all of a model's 60 MB and of its time to compile. The renderers take them from one full model,
which all the scenes of a process share.
"""

import threading
import xml.etree.ElementTree as ET
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mujoco
import numpy as np

from canon_gym.envs.mujoco.release import trim_heap

TETRAHEDRON = {"vertex": "0 0 0 1 0 0 0 1 0 0 0 1", "face": "0 2 1 0 1 3 0 3 2 1 2 3"}
_GEOM_ARRAYS = ("geom_pos", "geom_quat", "geom_size", "geom_aabb", "geom_rbound", "geom_sameframe")
"""What MuJoCo derives from a geom's mesh."""
_KEPT = 4


class Assets(NamedTuple):
    model: mujoco.MjModel
    xml: Callable[[], str]
    replaced: set[str]
    """The names of the meshes that physics does without."""
    geoms: np.ndarray
    """Those that have such a mesh."""


_loaded: OrderedDict[tuple, Assets] = OrderedDict()
_loading = threading.Lock()


class LightModel:
    """Compile `xml`, and `complete` the result. It then has the ids of `source`'s model, and moves exactly like it.

    Unless it is `textured`, the full model has placeholders for its textures too.
    """

    def __init__(self, source: str, textured: bool = True) -> None:
        self.source, self.textured, root = source, textured, ET.fromstring(source)
        self.assets = assets = _assets(source, root, textured)
        _without_textures(root)
        for mesh in root.iterfind("asset/mesh"):
            if mesh.get("name") in assets.replaced:
                mesh.attrib = {"name": mesh.attrib["name"], **TETRAHEDRON}
        self.xml = ET.tostring(root, encoding="unicode")
        self._compiled: mujoco.MjModel | None = None

    def compiled(self) -> mujoco.MjModel:
        """A complete model that nobody edits."""
        if self._compiled is None:
            self._compiled = self.complete(mujoco.MjModel.from_xml_string(self.xml))
        return self._compiled

    def complete(self, model: mujoco.MjModel) -> mujoco.MjModel:
        full, geoms = self.assets.model, self.assets.geoms
        for name in _GEOM_ARRAYS:
            getattr(model, name)[geoms] = getattr(full, name)[geoms]
        model.stat.extent, model.stat.center, model.stat.meansize = (
            full.stat.extent,
            full.stat.center,
            full.stat.meansize,
        )
        # Otherwise each substep clears a flag for every bounding volume of every mesh, for a viewer.
        model.vis.global_.bvactive = 0
        return model


def _without_textures(root: ET.Element) -> ET.Element:
    for texture in root.iterfind("asset/texture"):
        if texture.get("name") or texture.get("type") == "skybox":
            kept = {key: value for key, value in texture.attrib.items() if key in ("name", "type")}
            texture.attrib = kept | {"builtin": "flat", "width": "1", "height": "1"}
    return root


def _assets(source: str, root: ET.Element, textured: bool) -> Assets:
    """Two scenes share them if they differ only in the poses of bodies and in the sizes of primitives."""
    geoms = (
        geom.attrib if geom.get("mesh") or geom.get("type") == "plane" else geom.get("type")
        for geom in root.iter("geom")
    )
    shared = [
        element.attrib
        for tag in ("compiler", "default", "visual", "asset")
        for each in root.iterfind(tag)
        for element in each.iter()
    ]
    key = (repr(shared), repr(list(geoms)), textured)
    with _loading:
        if key not in _loaded:
            _loaded[key] = _compiled(source, root, textured)
            trim_heap()
            if len(_loaded) > _KEPT:
                _loaded.popitem(last=False)
        _loaded.move_to_end(key)
        return _loaded[key]


def _compiled(source: str, root: ET.Element, textured: bool) -> Assets:
    full = source if textured else ET.tostring(_without_textures(ET.fromstring(source)), encoding="unicode")
    model = mujoco.MjModel.from_xml_string(full)
    ranges = [compiler.attrib["inertiagrouprange"] for compiler in root.iterfind("compiler[@inertiagrouprange]")]
    low, high = map(int, ranges[-1].split()) if ranges else (0, mujoco.mjNGROUP)
    physical = ((model.geom_contype | model.geom_conaffinity) != 0) | (
        (low <= model.geom_group) & (model.geom_group <= high)
    )
    physical[[*model.pair_geom1, *model.pair_geom2]] = True
    meshed = model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)
    needed = {model.mesh(mesh).name for mesh in model.geom_dataid[meshed & physical]}
    needed |= {geom.attrib["mesh"] for geom in root.iterfind(".//geom[@mesh]") if geom.get("type") != "mesh"}
    replaced = {mesh.attrib["name"] for mesh in root.iterfind("asset/mesh[@name]")} - needed
    geoms = [geom for geom in np.flatnonzero(meshed) if model.mesh(model.geom_dataid[geom]).name in replaced]
    return Assets(model, partial(str, source), replaced, np.array(geoms, int))


def copy_into(model: mujoco.MjModel, source: mujoco.MjModel) -> None:
    """Give `model` the values of one with the same structure. Its views, and all that holds its address, stay valid."""
    for name in _arrays():
        getattr(model, name)[...] = getattr(source, name)
    model.stat.meaninertia, model.stat.meanmass = source.stat.meaninertia, source.stat.meanmass


def _arrays() -> list[str]:
    prefixes = (
        "qpos",
        "body_",
        "bvh_",
        "jnt_",
        "dof_",
        "geom_",
        "site_",
        "cam_",
        "light_",
        "actuator_",
        "tendon_",
        "eq_",
        "mat_",
    )
    return [name for name in vars(mujoco.MjModel) if name.startswith(prefixes)]
