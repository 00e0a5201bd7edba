"""What `--policy` may name."""

import os
import pkgutil
from pathlib import Path
from typing import Any

from canon_gym.envs.task import Task
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, one_of
from canon_gym.files import BUNDLED
from canon_gym.policies.policy import Expert, Policy
from canon_gym.policies.user import UserPolicy, from_factory

TIMEOUT = 60.0

_KINDS = {"flow-policy": "canon_gym.policies.flow:FlowPolicy"}
"""A checkpoint's kind, and the class that is built as `Class(checkpoint, device)`."""


def bundled_policies(task: Task) -> list[str]:
    return sorted(folder.name for folder in (BUNDLED / task.scene).glob("fmp-*"))


def load_policy(spec: Any, task: Task | str | None = None, device: str = "cpu", timeout: float = TIMEOUT) -> Policy:
    """`spec` is "expert", "bundled:NAME", a checkpoint folder, "module:factory", "ws://host:port" or an object."""
    task = lookup(task)[0] if isinstance(task, str) else task
    if not isinstance(spec, str | os.PathLike):
        return spec if isinstance(spec, Policy) else UserPolicy(spec)
    spec = str(spec)
    if spec == "expert":
        return Expert(blind=True)
    if spec.startswith(("ws://", "wss://")):
        from canon_gym.policies.remote import RemotePolicy

        return RemotePolicy(spec, timeout)
    if spec.startswith("bundled:"):
        if task is None or not (names := bundled_policies(task)):
            raise InputError(f"{spec} needs a task that has bundled policies; `canon-gym list` shows them.")
        name = one_of(f"bundled policy of {task.name}", spec.removeprefix("bundled:"), names)
        return _from_checkpoint(BUNDLED / task.scene / name, task, device)
    if (folder := Path(spec).expanduser()).exists():
        return _from_checkpoint(folder, task, device)
    if ":" in spec:
        return from_factory(spec)
    raise InputError(
        f"Unknown policy {spec!r}. Valid: expert, bundled:NAME, a checkpoint folder, module:factory, ws://host:port."
    )


def _from_checkpoint(folder: Path, task: Task | None, device: str) -> Policy:
    from canon_gym.learning.checkpoint import Checkpoint

    checkpoint = Checkpoint.open(folder, *_KINDS)
    if task is not None and checkpoint["scene"] != task.scene:
        raise InputError(
            f"{folder} was trained on the scene {checkpoint['scene']!r}, and {task.name} is {task.scene!r}. "
            f"Train a policy on demonstrations of {task.env_id('ID')}."
        )
    return pkgutil.resolve_name(_KINDS[checkpoint["kind"]])(checkpoint, device)
