"""`gym.make`, `gym.make_vec`, and the wrappers alone."""

import copy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from canon_gym.envs.mujoco.scene import MujocoScene
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError
from canon_gym.ood_variants import Recolor
from canon_gym.views import VIEWS, Palette
from canon_gym.wrappers import AppearanceShift, Canonicalize, VectorCanonicalize
from tests.support import same

SCENE = "agentview_image"


class Tracker:
    """Labels each image with how many it has seen of that episode."""

    def __init__(self):
        self.ages, self.batches = {}, []

    def track(self, images, streams, first):
        self.batches.append(len(images))
        for stream, fresh in zip(streams, first, strict=True):
            self.ages[stream] = 1 if fresh else self.ages[stream] + 1
        labels = np.zeros(images.shape[:3], np.uint8)
        for row, stream in enumerate(streams):
            labels[row, 0, : self.ages[stream]] = 3
        return labels


def age(images):
    return (images[..., 0] == 255).sum(axis=(-2, -1)).tolist()


def test_import_is_light():
    heavy = "{'torch', 'mujoco', 'robosuite', 'numba', 'scipy'}"
    code = f"import sys, canon_gym.cli; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.filterwarnings("error", "ignore:.*is different from the unwrapped version")
def test_check_env(make, view):
    check_env(make("CanonLift-OOD2", view=view))


def test_oracle_l0_is_blind_to_colour_and_learned_l0_is_not(make):
    def first(variant, masks):
        return make(f"CanonLift-{variant}", masks=masks).reset(seed=0)[0]

    assert same(first("ID", "sim"), first("OOD2", "sim"))
    assert not same(first("ID", "learned"), first("OOD2", "learned"))


@pytest.mark.parametrize(
    ("keywords", "channels"),
    [
        ({}, {"image"}),
        ({"masks": "sim"}, {"labels"}),
        ({"view": "l1", "masks": "sim", "depth": "sim"}, {"labels", "depth"}),
    ],
)
def test_only_what_the_view_needs_is_drawn(make, monkeypatch, keywords, channels):
    asked, capture = [], MujocoScene.capture
    monkeypatch.setattr(MujocoScene, "capture", lambda *a: asked.append(set(a[3])) or capture(*a))
    env = make("CanonLift-OOD1", **keywords)
    env.reset(seed=0)
    env.step(np.zeros(7))
    assert asked == [channels] * 2


@pytest.mark.parametrize("masks", ["learned", "sim"])
def test_the_wrappers_alone_equal_the_id(make, masks):
    env = Canonicalize(make(view="rgb"), "arro", masks)
    env = AppearanceShift(AppearanceShift(env, Recolor("table", "purple")), lookup("CanonLift")[0].presets["OOD2"])
    wanted = make("CanonLift-OOD2", view="arro", masks=masks).reset(seed=4)[0]
    assert same(env.reset(seed=4)[0], wanted)
    assert same(gym.make(env.spec).reset(seed=4)[0], wanted)
    batch = VectorCanonicalize(make("CanonLift-OOD2", num_envs=1, view="rgb"), "arro", masks).reset(seed=4)[0]
    assert same({key: rows[0] for key, rows in batch.items()}, wanted)


def test_further_shifts_follow_the_preset_and_survive_autoreset(make):
    envs = make("CanonLift-OOD1", num_envs=2, view="rgb", shifts=[Recolor("table", "#ff00ff")], max_episode_steps=1)
    for batch in [envs.reset(seed=0)[0], *(envs.step(np.zeros((2, 7)))[0] for _ in range(3))]:
        red, green, blue = batch[SCENE][:, -1, 42].T
        assert (np.minimum(red, blue) > 3 * green.astype(int)).all()


@pytest.mark.parametrize(
    ("mode", "ages"), [(AutoresetMode.NEXT_STEP, [2, 3, 1, 2]), (AutoresetMode.SAME_STEP, [2, 1, 2, 1])]
)
def test_autoreset_keeps_the_success_flag_and_restarts_a_tracker(make, mode, ages):
    tracker = Tracker()
    envs = make(num_envs=3, masks=tracker, max_episode_steps=2, autoreset_mode=mode)
    assert age(envs.reset(seed=0)[0][SCENE]) == [1] * 3
    assert tracker.batches == [6], "perception runs once per batch"
    for wanted in ages:
        batch, _, terminated, truncated, info = envs.step(np.zeros((3, 7)))
        assert age(batch[SCENE]) == [wanted] * 3
        assert info["_is_success"].all()
        assert not terminated.any()
        if truncated.any() and mode == AutoresetMode.SAME_STEP:
            assert [age(final[SCENE]) for final in info["final_obs"]] == [3] * 3
            assert info["final_obs"][0] in envs.single_observation_space
            assert not info["final_info"]["is_success"].any()


def test_a_partial_reset_restarts_only_its_slots(make):
    envs = make(num_envs=2, masks=Tracker(), autoreset_mode=AutoresetMode.DISABLED)
    envs.reset(seed=0)
    envs.step(np.zeros((2, 7)))
    first, second = age(envs.reset(options={"reset_mask": np.array([True, False])})[0][SCENE])
    assert first == 1
    assert second > 1


def test_later_scenes_depend_on_neither_batch_size_nor_success(make):
    def second_scene(num_envs, succeed):
        envs = make(num_envs=num_envs, masks="sim", image_size=16, max_episode_steps=60 if succeed else 2)
        envs.reset(seed=0)
        while not (info := envs.step(np.stack(envs.unwrapped.call("expert_action")))[4]).get("_init_hash", [0])[0]:
            pass
        return info["init_hash"][0]

    assert second_scene(1, succeed=False) == second_scene(3, succeed=True)


def test_gymnasiums_own_async_mode_works(make):
    envs = make(num_envs=2, vectorization_mode="async", vector_kwargs={"context": "spawn"}, view="rgb")
    batch = VectorCanonicalize(envs, masks="sim").reset(seed=1)[0]
    assert np.array_equal(batch[SCENE][1], make(masks="sim").reset(seed=2)[0][SCENE])


def test_one_bad_action_moves_no_env(make):
    envs = make(num_envs=2, view="rgb")
    envs.reset(seed=0)
    with pytest.raises(InputError, match="NaN"):
        envs.step([np.ones(7), np.full(7, np.nan)])
    assert [simulator.data.time for simulator in envs.unwrapped.get_attr("simulator")] == [0, 0]


def test_sizes_cameras_palette_and_render(make):
    env = make(image_size=128, cameras=["agentview"], palette=Palette(target=(0, 255, 0)), render_mode="rgb_array")
    observation, _ = env.reset(seed=0)
    assert {key: values.shape for key, values in observation.items()} == {SCENE: (128, 128, 3), "state": (8,)}
    assert (observation[SCENE] == (0, 255, 0)).all(axis=-1).any()
    assert env.render().shape == (256, 256, 3)


def test_torchs_settings_and_stream_are_left_alone(make):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    make().reset(seed=0)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


def test_memory_is_flat_over_resets(make):
    env, used = make("CanonLift-OOD2"), []
    for seed in range(250):
        env.reset(seed=seed)
        used.append(psutil.Process().memory_info().rss)
    assert used[-1] - used[50] < 10 * 2**20


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"view": "L0"}, "Valid: l0, l1, rgb, masked, arro, s2, restored, target-only"),
        ({"masks": "oracle"}, "Valid: learned, .*sim, a checkpoint folder"),
        ({"view": "rgb", "depth": 3}, "Unknown depth 3"),
        ({"cameras": ["wrist"]}, "Valid: .*agentview.*robot0_eye_in_hand"),
        ({"cameras": []}, "at least one camera"),
        ({"cameras": ["frontview"]}, r'canon-gym fit CanonLift --camera frontview.*"sim"'),
        ({"renderer": "gl"}, "Valid: fast, native"),
        ({"reward": "shaped"}, "Valid: sparse, dense"),
        ({"image_size": 10**5}, "from 16 to 2048"),
        ({"shifts": ["red"]}, "Recolor"),
        ({"view": "rgb", "palette": Palette()}, "l0, l1, target-only"),
        ({"device": "gpu"}, "Valid: auto, cpu, cuda"),
        ({"num_envs": 10**4}, "from 1 to 256"),
    ],
)
def test_wrong_keywords_list_what_is_valid(make, keywords, message):
    with pytest.raises(InputError, match=message):
        make(**keywords)


def test_wrong_ids_parts_and_colours_list_what_is_valid():
    with pytest.raises(InputError, match=r"Valid: CanonLift, CanonLiftObj.*-ID, -OOD1, -OOD2, -OOD3"):
        lookup("CanonLift-OOD4")
    with pytest.raises(InputError, match="Valid: target, table, robot"):
        Recolor("cube", "red")
    for colour in [(255, 0, 0), (0.1, 0.2), (0, 0, np.nan), "blurple", None, "#ff000080"]:
        with pytest.raises(InputError, match="three numbers from 0 to 1"):
            Recolor("table", colour)
    assert Recolor("table", "red") == Recolor("table", "#F00") == Recolor("table", np.array([1, 0, 0]))


def test_a_copy_that_would_step_the_original_is_refused(make):
    with pytest.raises(TypeError, match=r"gym\.make\(env\.spec\)"):
        copy.deepcopy(make(view="rgb"))


def test_a_view_is_never_taken_of_a_view(make):
    with pytest.raises(InputError, match='view="rgb"'):
        Canonicalize(make(masks="sim"))


def test_a_users_model_is_checked(make):
    with pytest.raises(InputError, match=r"shape \(2, 84, 84\)"):
        make(masks=lambda images: images).reset(seed=0)
    with pytest.raises(InputError, match="3 target"):
        make(masks=lambda images: images[..., 0]).reset(seed=0)
