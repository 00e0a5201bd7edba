"""`train policy` and `train segmenter`. Neither robosuite nor ManiSkill has a counterpart."""

import json
import time
from contextlib import redirect_stdout
from io import StringIO

from figures import Figure
from timing import command

from canon_gym.cli import app
from canon_gym.evaluation.perception import ALL, score_perception

IOU_BARS = {"robot": 0.97, "target": 0.93}
"""Those that the bundled segmenter is held to."""


def _seconds(*words):
    """Of a command in this process, where torch is loaded once."""
    start = time.perf_counter()
    with redirect_stdout(StringIO()):
        app(list(map(str, words)), standalone_mode=False)
    return time.perf_counter() - start


def rates(scratch, quick):
    """A short training is taken from a long one, which leaves the steps alone."""
    data, short, long = scratch / "demos.hdf5", 2, 12 if quick else 102
    _seconds("collect", "CanonLift-ID", "--episodes", 2 if quick else 8, "--out", data)
    for kind, words in {"policy": [data], "segmenter": ["CanonLift", "--frames", 40 if quick else 200]}.items():
        _, brief, full = (
            _seconds("train", kind, *words, "--steps", steps, "--device", "cpu", "--out", scratch / f"{kind}-{index}")
            for index, steps in enumerate((short, short, long))
        )
        batch = json.loads((scratch / f"{kind}-2" / "config.json").read_text())["training"]["batch_size"]
        yield Figure(
            f"`train {kind}`, batches of {batch}", (long - short) * batch / (full - brief), "examples a second"
        )


def _success(policy, out, episodes):
    """In %, by variant."""
    command("eval", "CanonLift", "--policy", policy, "--episodes", episodes, "--videos", 0, "--out", out)
    (row,) = json.loads((out / "summary.json").read_text())["tasks"]["CanonLift"]["policies"].values()
    return {variant: 100 * cell["rate"] for variant, cell in row["cells"].items()}


def _iou(masks, episodes):
    """The lowest over the variants, with both cameras pooled."""
    rows = [row for row in score_perception("CanonLift", masks, episodes=episodes)["rows"] if row["camera"] == ALL]
    return {mask: min(row[f"iou_{mask}"] for row in rows) for mask in ("robot", "target")}


def from_nothing(scratch, quick):
    """Lift's segmenter and policy by the default commands. The bundled policy, scored alike, sets the bar."""
    data, segmenter, policy = scratch / "demos.hdf5", scratch / "segmenter", scratch / "policy"
    seconds = {
        "collect": command("collect", "CanonLift-ID", "--out", data, *["--episodes", 2] * quick),
        "train segmenter": command(
            "train", "segmenter", "CanonLift", "--out", segmenter, *["--steps", 2, "--frames", 40] * quick
        ),
        "train policy": command(
            "train", "policy", data, "--masks", segmenter, "--out", policy, *["--steps", 2] * quick
        ),
    }
    yield from (Figure(f"`{name}`", each, "s") for name, each in seconds.items())
    yield Figure("all three", sum(seconds.values()), "s", at_most=360)

    episodes = 1 if quick else 50
    bundled = _success("bundled:fmp-l0", scratch / "bundled", episodes)
    for variant, rate in _success(policy, scratch / "run", episodes).items():
        yield Figure(f"success on {variant}, of {episodes} episodes", rate, "%", at_least=bundled[variant])
    for mask, iou in _iou(str(segmenter), 1 if quick else 10).items():
        yield Figure(f"lowest {mask} IoU over ID and OOD1-3", iou, "", at_least=IOU_BARS[mask])
