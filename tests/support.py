"""Helpers that several test files share."""

import io
import json
import lzma
import os
import secrets
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from canon_gym.cli import main

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "canon_gym.cli"]
ROBOMIMIC_KEYS = {"robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2}
DEVELOPMENT_SEED = 10**6
"""Tests of skill use seeds from here on, away from those of the published tables."""


def cli(*arguments, status=0, cwd=None):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_here(*arguments, status=0, cwd=None):
    """`cli` in this process, which has loaded torch and the simulators already. It sees what Python prints, no more."""
    out, err, words, cwd = io.StringIO(), io.StringIO(), ["canon-gym", *map(str, arguments)], Path(cwd or ".").resolve()
    before = set(sys.modules)
    with (
        chdir(cwd), mock.patch.multiple(sys, argv=words, path=list(sys.path)), redirect_stdout(out),
        redirect_stderr(err), pytest.raises(SystemExit) as stop,
    ):  # fmt: skip
        main()
    for name in sys.modules.keys() - before:
        if (cwd / f"{name}.py").exists():
            del sys.modules[name]
    assert (stop.value.code or 0) == status, out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(words, status, out.getvalue(), err.getvalue())


def lines_of(folder):
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]


def expert_episode(env, seed):
    """Yield what each step of the expert returns."""
    env.reset(seed=seed)
    over = False
    while not over:
        result = env.step(env.unwrapped.expert_action())
        over = result[2] or result[3]
        yield result


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


def recorded_by_1_4(kind, folder):
    """Two Lift demonstrations that robosuite 1.4.1 recorded, with "delta" or "absolute" actions."""
    path = folder / f"{kind}.hdf5"
    path.write_bytes(lzma.decompress((ROOT / f"tests/data/lift-1.4.1-{kind}.hdf5.xz").read_bytes()))
    return path


def stock_lift(ours=None, **keywords):
    """robosuite's own Lift; with `ours`, rebuilt from that simulator's XML and put in its state."""
    from canon_gym.envs.robosuite.library import contained_robosuite

    with contained_robosuite() as robosuite:
        env = robosuite.make("Lift", **{"robots": "Panda", "hard_reset": False, "ignore_done": True, **keywords})
        if ours:
            env.reset_from_xml_string(ours.model_file())
            env.sim.set_state_from_flattened(ours.snapshot())
            env.sim.forward()
    return env


def with_mounts(mounts, command, **options):
    """Run a command after these shell lines, in a mount namespace of its own, which needs no root."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no mount namespace")
    script = " && ".join([*mounts, f"exec {shlex.join(map(str, command))}"])
    return subprocess.run([*unshare, "sh", "-c", script], capture_output=True, text=True, timeout=500, **options)


def on_ray(words, folder):
    """Run a command on a new cluster, in namespaces of its own: processes that end with it, and a network with
    loopback alone, since Ray's head looks for cloud metadata even with its statistics off."""
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    unshare += ["--map-root-user"] * (os.geteuid() != 0)
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace")
    ray = f"{Path(sys.executable).parent}/ray start --head --num-cpus 2 --node-ip-address 127.0.0.1 --port 6379"
    ray += " --disable-usage-stats --include-dashboard false --object-store-memory 100000000"
    script = f"ip link set lo up && {ray} && {shlex.join(COMMAND)} {words} --ray 127.0.0.1:6379"
    environment = os.environ | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    done = subprocess.run(
        [*unshare, "sh", "-c", script], env=environment, cwd=folder, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stdout + done.stderr
