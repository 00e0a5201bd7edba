"""Each feature of MuJoCo's OpenGL renderer, on both back ends and on hand-written scenes."""

import copy

import mujoco
import numpy as np
import pytest
from fidelity import FAMILIES, compare, measure, stock_pairs
from scenes import CAMERAS, FEATURES, PARTS, mjcf, scenes_of

from canon_gym.envs.mujoco import assets, versions
from canon_gym.envs.mujoco.scene import MUJOCO_GROUPS, MujocoScene
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.ood_variants import CameraPose, FieldOfView, LightDirection, LightStrength, apply_shifts
from canon_gym.ood_variants.appearance import TEXTURE_SIZE, Texture
from canon_gym.ood_variants.props import Placed, Prop
from tests.support import same

SHAPE = (72, 104)
EVERYTHING = ["image", "labels", "parts", "depth"]
both = pytest.mark.parametrize("renderer", ["fast", "native"])


def frame(renderer, channels=EVERYTHING, shifts=(), **changes):
    scene = scenes_of(mjcf(**changes), [renderer])[2]
    apply_shifts(shifts, scene, 0)
    return {channel: values[0] for channel, values in scene.capture(["eye"], SHAPE, channels).items()}


def difference(first, second):
    return np.abs(first["image"].astype(int) - second["image"]).mean()


def assert_faithful(found, rgb=2):
    assert min(found["label IoU"].values()) >= 0.99
    assert found["mean rgb difference"] <= rgb


def skip_without(*names):
    with contained_robosuite() as robosuite:
        if missing := set(names) - set(robosuite.ALL_ENVIRONMENTS):
            pytest.skip(f"this robosuite has no {missing}")


@pytest.mark.parametrize("feature", FEATURES)
def test_fast_matches_native(feature):
    model, data, *scenes = scenes_of(mjcf(**FEATURES[feature]))
    pairs = []
    for seed, shifts in enumerate([(), (LightDirection(1), LightStrength(0.3), CameraPose(1), FieldOfView(1))]):
        data.qpos += 0.3
        mujoco.mj_forward(model, data)
        for scene in scenes:
            apply_shifts(shifts, scene, seed)
        pairs.append([scene.capture(CAMERAS, SHAPE, EVERYTHING) for scene in scenes])
    # Shadows and the horizon differ in single pixels. The other features match far more closely than the aim of 2.
    assert_faithful(compare(pairs), rgb=1.5 if feature in ("shadows", "infinite plane") else 0.4)
    assert all((np.abs(fast["depth"] / native["depth"] - 1) < 0.01).mean() > 0.998 for fast, native in pairs)


@pytest.mark.parametrize("name", ["PickPlaceCan", "TwoArmTransport"])
def test_robosuites_glass_matches_native(name):
    skip_without(name)
    assert_faithful(compare(stock_pairs(name, 84, frames=3)))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["hinged", "tables", "bins", "two-arms", "transport", "mjcf"])
def test_a_family_matches_native(family):
    if FAMILIES[family][0] is stock_pairs:
        skip_without(*FAMILIES[family][1])
    assert_faithful(measure(family, 84, frames=200))


@pytest.mark.skipif(not hasattr(mujoco, "mjtLightType"), reason="lights have types from MuJoCo 3.3.3 on")
@both
def test_a_light_of_type_point_shines_all_round(renderer):
    lights = FEATURES["point light"]["lights"]
    assert same(frame(renderer, lights=lights.replace('cutoff="180"', 'type="point"')), frame(renderer, lights=lights))


@pytest.mark.parametrize("feature", ["spot lights", "point light", "shadows"])
@pytest.mark.parametrize("shift", [LightDirection(1), LightStrength(1)])
def test_every_kind_of_light_follows_the_shifts(feature, shift):
    scene = FEATURES[feature] | {"visual": '<headlight active="0"/>'}
    assert difference(frame("fast", shifts=[shift], **scene), frame("fast", **scene)) > 2


def test_a_model_without_multisampling_gets_none():
    xml = mjcf().replace('shadowsize="1024"', 'offsamples="0"')
    assert difference(*(scene.capture(CAMERAS, SHAPE, ["image"]) for scene in scenes_of(xml)[2:])) < 0.3


@both
def test_glass_and_ghosts_hide_nothing_and_a_nearly_opaque_wall_does(renderer):
    wall = '<{} type="box" size="3 .01 3" pos="0 -1.2 0" rgba="0 0 1 {}"/>'
    plain = frame(renderer)
    for element in ("geom", "site"):
        behind = frame(renderer, extra=wall.format(element, 0.4))
        assert difference(behind, plain) > 20
        assert all(np.array_equal(behind[channel], plain[channel]) for channel in ("parts", "depth"))
        hidden = frame(renderer, extra=wall.format(element, 0.95))
        assert not hidden["parts"].any()
        assert hidden["depth"].max() < 1.5


@both
@pytest.mark.parametrize("element", ["geom", "site"])
def test_a_ghost_with_a_role_is_labelled_over_the_background_alone(renderer, element):
    ghost = f'<{element} name="marker" type="box" size="3 .01 3" pos="0 -1.2 0" rgba="0 1 0 .3"/>'
    plain, marked = frame(renderer), frame(renderer, extra=ghost)
    background = plain["labels"] == Label.BACKGROUND
    assert np.array_equal(marked["labels"], np.where(background, PARTS["marker"], plain["labels"]))
    assert np.array_equal(marked["depth"][~background], plain["depth"][~background])
    assert marked["depth"][background].max() < 1.5
    wall = '<geom type="box" size="3 .01 3" pos="0 -1.4 0"/>'
    assert not frame(renderer, extra=ghost + wall)["labels"].any()


@both
def test_a_site_has_its_bodys_part_and_groups_can_be_chosen(renderer):
    body = '<body pos="0 -1 .7"><geom name="held" size=".1" group="{}"/><site size=".2" group="3"/></body>'

    def pixels(group, **groups):
        xml = mjcf(extra=body.format(group))
        model, data = scenes_of(xml, [])
        parts = (np.arange(model.ngeom) == model.geom("held").id) * Label.GRIPPER
        seen = MujocoScene(model, data, parts, renderer, model, None, **groups).capture(
            ["eye"], SHAPE, ["labels", "geoms"]
        )
        assert seen["geoms"].max() <= model.ngeom
        return (seen["labels"] == Label.GRIPPER).sum()

    assert pixels(0) == 0
    assert 0 < pixels(1) == pixels(0, geom_groups=MUJOCO_GROUPS) < pixels(1, site_groups=[3]) / 3


@both
@pytest.mark.parametrize("camera", ['fovy="50"', FEATURES["calibrated camera"]["camera"]])
@pytest.mark.parametrize("shifts", [(), (CameraPose(1), FieldOfView(1))])
def test_depth_unprojects_onto_the_floor_and_a_box(renderer, camera, shifts):
    seen = frame(renderer, ["parts", "depth", "intrinsics", "extrinsics"], shifts, camera=camera)
    assert seen["intrinsics"].dtype == seen["extrinsics"].dtype == np.float32
    assert seen["extrinsics"][3].tolist() == [0, 0, 0, 1]
    rows, columns = np.indices(SHAPE)
    rays = np.stack([columns, rows, np.ones(SHAPE)], -1) @ np.linalg.inv(seen["intrinsics"]).T
    points = (rays * seen["depth"][..., None]) @ seen["extrinsics"][:3, :3].T + seen["extrinsics"][:3, 3]
    assert np.abs(points[seen["parts"] == PARTS["table"], 2]).max() < 1e-3
    box = scenes_of(mjcf(), [])[1].geom("target")
    inside = (points[seen["parts"] == Label.TARGET] - box.xpos) @ box.xmat.reshape(3, 3)
    assert len(inside) > 20
    assert np.abs((np.abs(inside) - (0.15, 0.2, 0.2)).max(axis=1)).max() < 1e-3


def test_the_field_of_view_shift_zooms_a_calibrated_camera_and_matrices_render_nothing():
    scene = scenes_of(mjcf(**FEATURES["calibrated camera"]), ["fast"])[2]
    scene._backends = None
    plain = scene.capture(["eye"], (480, 640), ["intrinsics"])["intrinsics"][0]
    assert np.diag(plain) == pytest.approx([520, 440, 1])
    apply_shifts([FieldOfView(1)], scene, 0)
    zoom = scene.appearance.optics.zoom
    assert zoom != 1
    zoomed = scene.capture(["eye"], (480, 640), ["intrinsics"])["intrinsics"][0]
    assert zoomed == pytest.approx(plain * (zoom, zoom, 1))


@both
def test_meshes_and_textures_come_from_the_assets_alone(renderer):
    xml = mjcf()
    model, data = scenes_of(xml, [])
    light = copy.copy(model)
    light.tex_data[:] = light.mesh_vert[:] = light.mesh_normal[:] = light.tex_type[:] = 0
    light.mesh_texcoordadr[:] = -1
    parts = (np.arange(model.ngeom) == model.geom("target").id) * Label.TARGET
    whole, thin = (MujocoScene(each, data, parts, renderer, model, None, geom_groups=[0]) for each in (model, light))
    assert same(*(scene.capture(CAMERAS, SHAPE, EVERYTHING) for scene in (whole, thin)))
    assert thin.likeness()[0] == whole.likeness()[0]


def test_a_new_scene_with_other_sizes_and_alphas_packs_nothing_again():
    model, data, first = scenes_of(mjcf(), ["fast"])
    first.capture(CAMERAS, SHAPE, ["image"])
    packed = [each.cache_info().misses for each in (assets.packed_meshes, assets.packed_textures)]
    other = copy.copy(model)
    other.geom("arm").size[1] *= 2
    other.geom_rgba[other.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH), 3] = 0
    scene = MujocoScene(other, data, np.zeros(model.ngeom), "fast", model, None, geom_groups=[0])
    assert difference(*(each.capture(CAMERAS, SHAPE, ["image"]) for each in (first, scene))) > 0.5
    assert [each.cache_info().misses for each in (assets.packed_meshes, assets.packed_textures)] == packed


def test_textures_and_props_of_shifts_match_native():
    rng, corners = np.random.default_rng(0), np.array([[0, 0, 0], [0.5, 0, 0], [0, 0.3, 0], [0, 0, 0.7]])
    faces, pixels = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]), rng.integers(0, 256, (4, 8, 3), np.uint8)
    prop = Prop("wedge", corners, faces, (1, 0, 0), pixels, corners[:, ::2])
    texture = Texture(pixels.repeat(TEXTURE_SIZE // 4, 0).repeat(TEXTURE_SIZE // 8, 1))
    frames = []
    for scene in scenes_of(mjcf(**FEATURES["sites"]))[2:]:
        for surface in ("target", "table", "robot"):
            scene.paint(surface, texture)
        scene.props = [Placed(prop, (0, -0.8, 0), 1)]
        frames.append(scene.capture(CAMERAS, SHAPE, EVERYTHING))
    assert_faithful(compare([frames]), rgb=1)
    assert (np.abs(frames[0]["depth"] - frames[1]["depth"]) < 0.01).mean() > 0.998


ORTHOGRAPHIC = 'fovy="3" ' + ('projection="orthographic"' if versions.VERSION >= (3, 5) else 'orthographic="true"')


@pytest.mark.parametrize(
    ("old", "new", "feature"),
    [
        ('fovy="60"', ORTHOGRAPHIC, "orthographic"),
        ("</asset>", '<hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset>', "height fields"),
        ("</mujoco>", '<sensor><rangefinder site="tip"/></sensor></mujoco>', "rangefinders"),
    ],
)
def test_what_fast_cannot_render_points_to_native(old, new, feature):
    xml = mjcf(extra='<geom type="hfield" hfield="h"/>' if "hfield" in new else "").replace(old, new)
    fast, native = scenes_of(xml)[2:]
    with pytest.raises(InputError, match=f'{feature}.*renderer="native"'):
        fast.capture(CAMERAS, SHAPE, ["image"])
    assert native.capture(CAMERAS, SHAPE, ["image"])["image"].std() > 10


def test_an_orthographic_cameras_depth_is_in_metres_and_it_has_no_intrinsics():
    wall = '<geom type="box" size="9 9 .1" pos=".1 -1.5 .925" xyaxes="1 0 0  0 .35 1"/>'
    depth = frame("native", ["depth"], camera=ORTHOGRAPHIC, extra=wall)["depth"]
    assert depth[10, 10] == pytest.approx(np.hypot(0.5, 0.175) - 0.1, abs=1e-3)
    with pytest.raises(InputError, match="orthographic"):
        frame("native", ["intrinsics"], camera=ORTHOGRAPHIC)


@pytest.mark.parametrize("bodies", ["", '<geom size=".5"/>', '<site size=".5"/>'])
def test_a_model_needs_no_assets_and_no_shapes(bodies):
    xml = f'<mujoco><statistic extent="2"/><worldbody><camera name="eye" pos="0 0 2"/>{bodies}</worldbody></mujoco>'
    fast, native = (scene.capture(["eye"], SHAPE, EVERYTHING) for scene in scenes_of(xml)[2:])
    assert fast["image"].any() == bool(bodies)
    assert difference(fast, native) < 0.4
    assert np.median(fast["depth"] / native["depth"]) == pytest.approx(1, abs=1e-3)
