"""robosuite on the scenes of a task: as its users call it, and tuned."""

import logging
from functools import cache, partial

import mujoco
import numpy as np
import torch  # noqa: F401  Before OpenGL, whose LLVM clashes with Triton's.
from timing import mean, timed

from canon_gym.envs.mujoco.scene import VISIBLE_GROUPS
from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.envs.task_env import TaskEnv
from canon_gym.errors import require

RGB, LABELS, EVERYTHING = ("image",), ("labels",), ("image", "labels", "depth")
GL, WARP = "GL", "warp"
WARP_UP_TO = 224
"""px. Its rays cost by the pixel, and beyond this it is slower than OpenGL."""


class Episode:
    """The expert's actions from seed 0, short of success, with the state before each and the physics floor."""

    def __init__(self, task):
        self.task, self.env, self.actions, self.states = task, TaskEnv(task), [], []
        simulator, costs = self.env.simulator, []
        substeps = int(1 / simulator.control_rate / simulator.model.opt.timestep)
        self.env.reset(seed=0)
        scratch = mujoco.MjData(simulator.model)
        for _ in range(task.horizon - 1):
            state, action = simulator.snapshot(), self.env.expert_action()
            for name in ("qpos", "qvel", "qacc_warmstart", "ctrl"):
                getattr(scratch, name)[:] = getattr(simulator.data, name)
            costs.append(timed(mujoco.mj_step, simulator.model, scratch, substeps))
            if self.env.step(action)[2]:
                break
            self.states.append(state)
            self.actions.append(action)
        self.floor = mean(costs[1:])
        """MuJoCo's substeps alone, under constant torques."""

    def moments(self, count):
        """Steps after the first, evenly spread."""
        return sorted({1 + int((i + 0.5) / count * (len(self.actions) - 1)) for i in range(count)})


class Robosuite:
    """One robosuite env, whose cameras are set up anew for each measurement, since building it takes seconds."""

    def __init__(self, episode):
        self.episode, self.cameras = episode, list(episode.task.cameras)
        arguments = episode.env.simulator.dataset_arguments()
        rendering = {"has_offscreen_renderer": True, "camera_names": self.cameras, "hard_reset": False}
        with contained_robosuite() as robosuite:
            self.env = robosuite.make(arguments["env_name"], **arguments["env_kwargs"] | rendering)
        logging.getLogger("robosuite_logs").disabled = True
        self.env.reset()

    def as_stock(self, size, truth):
        """As `make` would set it up for rgb, or with `truth` for depth and class segmentation too."""
        env, count = self.env, len(self.cameras)
        env.camera_widths = env.camera_heights = [size] * count
        env.camera_depths, env.camera_segmentations = [truth] * count, [["class"] if truth else None] * count
        self._set_up(stock=True)

    def as_tuned(self, by, size, channels):
        """Steps then render nothing; resets are soft. The result renders, and gives rgb if that is all."""
        self._set_up(stock=False)
        if by == WARP:
            return _Warp(self.env.sim, self.cameras, size, channels)

        def images(**keywords):
            return [self.env.sim.render(size, size, camera_name=camera, **keywords) for camera in self.cameras]

        def render():
            if "labels" in channels:
                images(segmentation=True)
            if "depth" in channels:
                return images(depth=True)
            return np.stack(images())[:, ::-1] if "image" in channels else None

        return render

    def _set_up(self, stock):
        env = self.env
        env.use_camera_obs = env.hard_reset = stock
        env._observables = env._setup_observables()
        env.sim._render_context_offscreen.scn.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = stock

    def stock(self, size, truth, count, stepping=True):
        """The cost of a step, or of setting a state and rendering it."""
        self.as_stock(size, truth)
        return self._at_moments(self.env.step if stepping else lambda _: self.env._get_observations(True), count)

    def tuned(self, size, channels, count, stepping=True):
        """The same for each tuned peer, by its name."""
        costs = {}
        for by in (GL, WARP) if size <= WARP_UP_TO else (GL,):
            render = self.as_tuned(by, size, channels)
            costs[by] = self._at_moments(lambda a, render=render: (stepping and self.env.step(a), render()), count)
        return costs

    def stock_reset(self, size, truth):
        self.as_stock(size, truth)
        return timed(self.env.reset)

    def tuned_reset(self, size, channels):
        costs = {}
        for by in (GL, WARP):
            render = self.as_tuned(by, size, channels)
            costs[by] = mean([timed(lambda render=render: (self.env.reset(), render())) for _ in range(3)][1:])
        return costs

    def _at_moments(self, work, count):
        episode, sim, costs = self.episode, self.env.sim, []
        for name in ("body_pos", "body_quat", "geom_size"):
            getattr(sim.model._model, name)[:] = getattr(episode.env.simulator.model, name)
        for step in [0, *episode.moments(count)]:
            sim.set_state_from_flattened(episode.states[step])
            sim.forward()
            costs.append(timed(work, episode.actions[step]))
        return mean(costs[1:])


def best(costs, all_cores=False, plus=0.0):
    """The fields of a `Figure` for the quickest of the tuned peers."""
    by = min(costs, key=lambda name: costs[name].on(all_cores))
    return {"tuned": costs[by].on(all_cores) + plus, "tuned_by": by}


@cache
def _warp():
    warp = require("warp", "benchmarks")
    warp.config.log_level = warp.LOG_WARNING
    warp.set_device("cpu")
    return warp, require("mujoco_warp", "benchmarks")


@cache
def _on_warp(sim):
    return _warp()[1].put_model(sim.model._model), _warp()[1].make_data(sim.model._model)


@cache
def _context(sim, cameras, size, channels):
    model = sim.model._model
    active = [model.camera(index).name in cameras for index in range(model.ncam)]
    return _warp()[1].create_render_context(
        model, 1, (size, size), *(channel in channels for channel in ("image", "depth", "labels")),
        enabled_geom_groups=list(VISIBLE_GROUPS), cam_active=active,
    )  # fmt: skip


class _Warp:
    """mujoco-warp's ray tracer on the CPU, given the poses of MuJoCo's own physics."""

    def __init__(self, sim, cameras, size, channels):
        self._data, self._shape = sim.data._data, (len(cameras), size, size, 4)
        self._order = np.argsort(np.argsort([sim.model.camera_name2id(name) for name in cameras]))
        (warp, mujoco_warp), (model, self._poses) = _warp(), _on_warp(sim)
        self._context = _context(sim, tuple(cameras), size, channels)
        # Replayed as a graph, it takes half the time: `render` would hash its kernel's source at every call.
        with warp.ScopedCapture("cpu") as capture:
            mujoco_warp.refit_bvh(model, self._poses, self._context)
            mujoco_warp.render(model, self._poses, self._context)
        self._launch = partial(warp.capture_launch, capture.graph)

    def __call__(self):
        for name in ("geom_xpos", "geom_xmat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir"):
            getattr(self._poses, name).numpy().reshape(-1)[:] = getattr(self._data, name).ravel()
        self._launch()
        packed = self._context.rgb_data.numpy()
        return packed.view(np.uint8).reshape(self._shape)[self._order, ..., 2::-1] if packed.size else None
