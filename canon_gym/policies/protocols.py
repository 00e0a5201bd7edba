"""The option `protocol`: whose code runs a policy, and which input convention that policy was trained on."""

from collections.abc import Sequence
from itertools import product, starmap
from typing import Any, NamedTuple

from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of

LIBERO, PLAIN = "libero", "plain"


class Protocol(NamedTuple):
    project: str
    convention: str | None = None
    """`LIBERO` for what the project's own LIBERO loop sends, and `PLAIN` for our observations as they are.
    None stands for `PLAIN` on the tasks that have no other."""

    def __str__(self) -> str:
        return f"{self.project}-{self.convention}" if self.convention else self.project


_PROTOCOLS = {
    str(protocol): protocol
    for protocol in starmap(Protocol, product(("openpi", "vla-eval", "lerobot"), (None, LIBERO, PLAIN)))
}


def read_protocol(name: Any, projects: Sequence[str]) -> Protocol:
    """One of these projects' protocols. Without a name, the first project's."""
    valid = [key for key, protocol in _PROTOCOLS.items() if protocol.project in projects]
    return _PROTOCOLS[one_of("protocol", projects[0] if name is None else name, valid)]


def check_protocol(name: str, recorded: Any, task: Task) -> None:
    """Refuse the policy `name` on a task where its recorded protocol, if any, is wrong or leaves the inputs open."""
    if not (protocol := _PROTOCOLS.get(str(recorded))):
        return
    project, convention = protocol
    if convention == LIBERO and task.simulator != LIBERO:
        raise InputError(
            f"{name} has protocol={protocol}, which is for LIBERO's tasks, and {task.name} is none. For a policy "
            f"that was trained on this task's observations, use protocol={project}."
        )
    if convention is None and task.simulator == LIBERO:
        others = " A vla-eval server needs protocol=vla-eval-libero." if project == "openpi" else ""
        raise InputError(
            f"{name} does not say which inputs it was trained on, and the wrong ones ruin a score on {task.name}. "
            f"Add the option protocol={project}-libero if it was trained on LIBERO's published data, which has "
            f"mirrored images and an axis-angle state, or protocol={project}-plain if on our observations.{others}"
        )
