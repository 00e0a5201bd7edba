"""The same plan over a Ray cluster. Each CPU, or each GPU, rolls out a share of it, as one machine does the whole."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import BUILT_IN, add_task
from canon_gym.errors import CanonError, InputError, SetupError, require
from canon_gym.evaluation.plan import Episode, Plan, Request
from canon_gym.evaluation.rollout import ATTEMPTS, Outcome, Rollouts
from canon_gym.evaluation.store import differences, episode_of
from canon_gym.policies.remote import RemotePolicy
from canon_gym.progress import announce
from canon_gym.views import View
from canon_gym.views.own import add_views, own_views

DEVICES = ("cpu", "cuda", "auto")


class Shares(NamedTuple):
    """How many fit on the cluster at once, and what each reserves."""

    most: int
    cpus: int
    gpus: int


def shares_of(nodes: Sequence[dict[str, float]], device: str) -> Shares:
    """From each node's resources. Ray shows a task no GPU unless it reserves one."""
    if not (cpus := sum(int(node.get("CPU", 0)) for node in nodes)):
        raise SetupError("The Ray cluster has no CPUs. Add a node with `ray start --address`.")
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    if device != "cpu" and (able := [size for size in sizes if min(size) > 0]):
        # A whole GPU each, since every share loads the models.
        return Shares(sum(map(min, able)), max(min(cores // gpus for cores, gpus in able), 1), 1)
    if device == "cuda":
        raise SetupError("The Ray cluster has no GPU. Add a node that has one, or use --device cpu.")
    return Shares(cpus, 1, 0)


def _roll_out_share(
    request: Request,
    own: list[Task],
    views: dict[str, View],
    setup: dict[str, Any],
    episodes: list[Episode],
    slots: int,
    cores: int,
) -> Iterator[Outcome]:
    add_views(views)
    for task in own:
        add_task(task)
    with closing(Plan(request)) as plan:
        if change := next(differences(setup, plan.describe()), None):
            raise InputError(f"A Ray node is set up otherwise than this machine: {change}.")
        with closing(Rollouts(plan, slots, cores)) as rollouts:
            yield from rollouts.run(episodes)


def roll_out_on_ray(
    plan: Plan, episodes: Sequence[Episode], slots: int, address: str, device: str
) -> Generator[Outcome, None, None]:
    """Outcomes stream back one by one. What a lost node had not finished is rolled out elsewhere."""
    if any(isinstance(policy_config.policy, RemotePolicy) for policy_config in plan.policy_configs.values()):
        raise InputError("A served policy runs on its server, which Ray cannot spread. Evaluate it without --ray.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = require("ray", "ray")
    ours = not ray.is_initialized()
    if ours:
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise SetupError(f"No Ray cluster at {address!r}: {error}. Start one with `ray start --head`.") from error
    running: dict[Any, tuple[dict[Episode, None], int]] = {}
    try:
        shares = shares_of([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
        # Ray would replay a lost generator and skip by position, but episodes end in no fixed order.
        remote = ray.remote(num_cpus=shares.cpus, num_gpus=shares.gpus, max_retries=0)(_roll_out_share)
        request, setup = replace(plan.request, device="cuda" if shares.gpus else "cpu"), plan.describe()
        own = [task for task in plan.tasks.values() if task.name not in BUILT_IN]
        views = own_views(*(config.env.view for config in plan.policy_configs.values()))

        def submit(share: Sequence[Episode], attempt: int) -> None:
            stream = remote.remote(request, own, views, setup, list(share), slots, shares.cpus)
            running[stream] = dict.fromkeys(share), attempt

        # Policies that may carry state stay in one process, which cannot be replaced.
        if ordered := [episode for episode in episodes if plan.policy_configs[episode[:2]].may_carry_state]:
            announce("Policies that do not declare parallel_episodes run on one worker, an episode at a time.")
            submit(ordered, ATTEMPTS)
        free = [episode for episode in episodes if not plan.policy_configs[episode[:2]].may_carry_state]
        count = min(shares.most, -(-len(free) // slots))
        for index in range(count):
            # Runs of `slots` episodes in turn, so that no share gets all of one variant.
            submit([episode for at, episode in enumerate(free) if at // slots % count == index], 1)
        while running:
            (stream,), _ = ray.wait(list(running))
            try:
                outcome = ray.get(next(stream))
            except StopIteration:
                del running[stream]
            except ray.exceptions.RayError as error:
                left, attempt = running.pop(stream)
                if isinstance(cause := getattr(error, "cause", None), CanonError):
                    raise cause from None
                if attempt == ATTEMPTS:
                    raise CanonError(f"Ray lost work that it could not redo. Run again to resume. {error}") from error
                submit(list(left), attempt + 1)
            else:
                del running[stream][0][episode_of(outcome.record)]
                yield outcome
    finally:
        for stream in running:
            ray.cancel(stream, force=True)
        if ours:
            ray.shutdown()
