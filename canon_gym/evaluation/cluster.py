"""The same plan over a Ray cluster. Each CPU plays a share of it, just as one machine plays the whole."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import add_task
from canon_gym.errors import CanonError, InputError, SetupError, require
from canon_gym.evaluation.plan import Episode, Plan, Request
from canon_gym.evaluation.rollout import ATTEMPTS, Outcome, play
from canon_gym.evaluation.store import differences, episode_of
from canon_gym.policies.remote import RemotePolicy


def _play_share(
    request: Request, own: list[Task], setup: dict[str, Any], episodes: list[Episode], slots: int
) -> Iterator[Outcome]:
    for task in own:
        add_task(task)
    with closing(Plan(request)) as plan:
        if change := next(differences(setup, plan.describe()), None):
            raise InputError(f"A Ray node is set up otherwise than this machine: {change}.")
        yield from play(plan, episodes, slots, cores=1)


def play_on_ray(plan: Plan, episodes: Sequence[Episode], slots: int, address: str) -> Generator[Outcome, None, None]:
    """Outcomes stream back one by one. What a lost node had not finished is played elsewhere."""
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
        # Ray would replay a lost generator and skip by position, but episodes end in no fixed order.
        remote, setup = ray.remote(num_cpus=1, max_retries=0)(_play_share), plan.describe()
        own = [task for task in plan.tasks.values() if task.own]

        def submit(share: Sequence[Episode], attempt: int) -> None:
            running[remote.remote(plan.request, own, setup, list(share), slots)] = dict.fromkeys(share), attempt

        if not (cpus := int(ray.cluster_resources().get("CPU", 0))):
            raise SetupError(f"The Ray cluster at {address!r} has no CPUs. Add a node with `ray start --address`.")
        shares = min(cpus, -(-len(episodes) // slots))
        for index in range(shares):
            # Runs of `slots` episodes in turn, so that no share gets all of one variant.
            submit([episode for at, episode in enumerate(episodes) if at // slots % shares == index], 1)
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
                    raise CanonError(
                        f"Ray lost the same work {ATTEMPTS} times. Run again to resume. {error}"
                    ) from error
                submit(list(left), attempt + 1)
            else:
                del running[stream][0][episode_of(outcome.record)]
                yield outcome
    finally:
        for stream in running:
            ray.cancel(stream, force=True)
        if ours:
            ray.shutdown()
