"""`collect`, `convert` and `canonicalize` on Lift, as whole commands."""

from figures import Figure
from peers import EVERYTHING, RGB, Episode, Robosuite, best
from timing import command, mean, timed

from canon_gym import Canonicalizer
from canon_gym.cores import crowded
from canon_gym.datasets.robomimic import Dataset
from canon_gym.envs.tasks import TASKS


def datasets(scratch, quick):
    task, data, episodes, moments = TASKS["CanonLift"], scratch / "demos.hdf5", *((2, 1) if quick else (80, 4))
    seconds = command("collect", task.env_id("ID"), "--episodes", episodes, "--out", data)
    steps, robosuite = Dataset(data).steps, Robosuite(Episode(task))
    stock = [robosuite.stock(84, True, moments), robosuite.stock(84, False, moments, stepping=False)]
    tuned = [robosuite.tuned(84, EVERYTHING, moments), robosuite.tuned(84, RGB, moments, stepping=False)]
    canonicalizer, frame = Canonicalizer(task=task), {"image": robosuite.episode.env.capture(RGB)["image"][None]}
    with crowded():
        segmenter = mean([timed(canonicalizer, frame) for _ in range(5)][1:])
    loading = robosuite.stock_reset(84, False).wall * episodes / steps

    def figure(what, seconds, stock=None, tuned=None, segmenting=False, floor=None):
        """The peers' costs are ms a step."""
        rates = {}
        if stock:
            rates = best(tuned, True, segmenter.on(True) * segmenting)
            rates |= {
                "tuned": 1000 / rates["tuned"],
                "stock": 1000 / (stock.wall + loading + segmenter.wall * segmenting),
            }
        return Figure(what, steps / seconds, "steps a second", **rates, floor=floor)

    floor = 1000 / robosuite.episode.floor.on(True)
    yield figure(f"`collect`, {episodes} episodes of {steps} steps in all", seconds, stock[0], tuned[0], floor=floor)
    for view in ("rgb", "l0"):
        seconds = command("convert", data, "--view", view, "--device", "cpu", "--out", scratch / f"{view}.hdf5")
        yield figure(f"`convert --view {view}`", seconds, stock[1], tuned[1], view == "l0")
    yield figure("`canonicalize`", command("canonicalize", data, "--device", "cpu", "--out", scratch / "seen.hdf5"))
