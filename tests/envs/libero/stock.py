"""LIBERO as its users run it, to compare with."""

import contextlib
import io
from unittest import mock

import numpy as np

from canon_gym.envs.robosuite.library import contained_robosuite
from canon_gym.tasks.libero import files, library

WAIT = [0.0] * 6 + [-1.0]


def stock_task(name):
    """LIBERO's own record of a task such as "CanonLibero/spatial-0", and its initial states."""
    library.load()
    from libero.libero import benchmark

    suite, index = name.partition("/")[2].split("-")
    with contextlib.redirect_stdout(io.StringIO()):
        tasks = benchmark.get_benchmark(f"libero_{suite}")()
    return tasks.get_task(int(index)), tasks.get_task_init_states(int(index))


def stock_env(name, size=256, cameras=True, **keywords):
    task, _ = stock_task(name)
    from libero.libero.envs.env_wrapper import ControlEnv, OffScreenRenderEnv

    bddl = str(files.package() / "bddl_files" / task.problem_folder / task.bddl_file)
    with contained_robosuite():
        if cameras:
            return OffScreenRenderEnv(bddl_file_name=bddl, camera_heights=size, camera_widths=size, **keywords)
        return ControlEnv(bddl, use_camera_obs=False, has_offscreen_renderer=False, **keywords)


@contextlib.contextmanager
def rendering(wanted):
    """Unless it is wanted, stock's cameras give black images at no cost. Nothing else changes."""

    def black(_, width, height, **keywords):
        return np.zeros((height, width, 3), np.uint8)

    with contextlib.nullcontext() if wanted else mock.patch("robosuite.utils.binding_utils.MjSim.render", black):
        yield
