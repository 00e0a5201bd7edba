"""What `--policy` may name."""

import json
import os
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canon_gym.config import EnvConfig
from canon_gym.envs.task import Task
from canon_gym.envs.tasks import lookup
from canon_gym.errors import InputError, SetupError, one_of, require
from canon_gym.files import BUNDLED
from canon_gym.hub import is_hub_name
from canon_gym.policies import settings
from canon_gym.policies.policy import Expert, Policy, check_scene, declared_inputs
from canon_gym.policies.protocols import read_protocol
from canon_gym.policies.user import UserPolicy, from_factory
from canon_gym.views import check_recorded_view

TIMEOUT = 60.0
REPLACING = ("renderer",)
"""The options that any policy takes, in place of what it declares."""
_CLIENTS = {
    "openpi": "canon_gym.policies.openpi_client:OpenpiPolicy",
    "vla-eval": "canon_gym.policies.vla_eval_client:VlaEvalPolicy",
}


def bundled_policies(task: Task) -> list[str]:
    return sorted(config.parent.name for config in (BUNDLED / task.scene).glob("fmp-*/config.json"))


def is_checkpoint(spec: Any) -> bool:
    """Whether `spec` names weights, which are checked against each task, rather than code or a server."""
    if not isinstance(spec, str | os.PathLike):
        return False
    name = _split(str(spec))[0]
    return name.startswith("bundled:") or Path(name).expanduser().exists() or _on_hub(name)


def load_policy(spec: Any, task: Task | str | None = None, device: str = "cpu", timeout: float = TIMEOUT) -> Policy:
    """`spec` is "expert", "bundled:NAME", a folder, a hub name, "module:factory", "ws://host:port" or an object.

    Weights, a factory and an address may be followed by options: "?NAME=VALUE&NAME=VALUE".
    """
    task = lookup(task)[0] if isinstance(task, str) else task
    if not isinstance(spec, str | os.PathLike):
        return spec if isinstance(spec, Policy) else UserPolicy(spec)
    spec = str(spec)
    if spec == "expert":
        return Expert()
    name, texts = _split(spec)
    options = settings.parse(texts)
    if name.startswith(("ws://", "wss://")):
        protocol = read_protocol(options.pop("protocol", None), list(_CLIENTS))
        policy = pkgutil.resolve_name(_CLIENTS[protocol.project])(name, protocol, timeout, options)
        return _declaring(policy, name, options)
    if is_checkpoint(spec):
        replacing = {key: options.pop(key) for key in (*REPLACING, "view") if key in options}
        policy = _from_weights(name, task, device, options)
        check_recorded_view(policy.inputs.get("view", ""), (policy.about["training"] or {}).get("view_sha256"), name)
        return _declaring(policy, name, replacing)
    if ":" in name:
        policy, declared = from_factory(name, options)
        return _declaring(policy, name, declared)
    raise InputError(
        f"Unknown policy {spec!r}, and no such folder. Valid: expert, bundled:NAME, a checkpoint folder, the hub "
        "name of a LeRobot checkpoint, module:factory, ws://host:port."
    )


def options_of(spec: Any) -> dict[str, Any]:
    """Those that follow a policy's name."""
    return settings.parse(_split(str(spec))[1]) if isinstance(spec, str | os.PathLike) else {}


def _declaring(policy: Policy, name: str, options: Mapping[str, Any]) -> Policy:
    """An option stands for the attribute that the policy lacks."""
    EnvConfig(channels=options.get("channels"))  # As an attribute, anything but names would declare nothing.
    declared = {**policy.inputs, **declared_inputs(policy)}
    declared |= {"observed_frames": policy.observed_frames} if policy.observed_frames != 1 else {}
    for key, value in options.items():
        restores = (key, value) == ("view", "restored")
        if restores and (policy.blind or declared.get("view", "rgb") != "rgb"):
            policy.close()
            seen = "no images" if policy.blind else f"the view {declared['view']}"
            raise InputError(f"view=restored is for a policy of raw images, and {name} sees {seen}. Leave it out.")
        if key in REPLACING or restores:
            policy.inputs = {other: each for other, each in policy.inputs.items() if other != key}
        elif key in declared:
            policy.close()
            raise InputError(f"{name} declares {key}={declared[key]!r} itself. Leave the option {key} out.")
        setattr(policy, key, value)
    return policy


def _split(spec: str) -> tuple[str, list[str]]:
    name, _, options = spec.partition("?")
    return (spec, []) if not options or Path(spec).expanduser().exists() else (name, options.split("&"))


def _on_hub(name: str) -> bool:
    """`weights/typo` beside a folder `weights` is a mistake, not a download."""
    return is_hub_name(name) and not any(Path(name).parent.glob("*/config.json"))


def _from_weights(name: str, task: Task | None, device: str, options: Mapping[str, Any]) -> Policy:
    folder = Path(name).expanduser()
    if folder.is_file():
        raise InputError(
            f"{name} is a file, and a checkpoint is a folder. For your own network, write a function make() in "
            "mine.py that loads it and returns a function from an observation to an action. Then pass mine:make."
        )
    if name.startswith("bundled:"):
        if task is None or not (names := bundled_policies(task)):
            raise InputError(f"{name} needs a task that has bundled policies; `canon-gym list` shows them.")
        folder = BUNDLED / task.scene / one_of(f"bundled policy of {task.name}", name.removeprefix("bundled:"), names)
    elif not folder.exists() or _is_lerobots(folder):
        try:
            require("lerobot", "lerobot")
        except SetupError as error:
            what = "a LeRobot checkpoint" if folder.exists() else "no folder here, so it is taken for a hub name"
            raise SetupError(f"{name} is {what}. {error}") from error
        return pkgutil.resolve_name("canon_gym.policies.lerobot_policy:LeRobotPolicy")(name, task, device, options)

    from canon_gym.learning.checkpoint import Checkpoint
    from canon_gym.policies.trained import NETWORKS, TrainedPolicy

    checkpoint = Checkpoint.open(folder, *NETWORKS)
    check_scene(str(folder), checkpoint["scene"], task)
    return TrainedPolicy(checkpoint, device, options)


def _is_lerobots(folder: Path) -> bool:
    try:
        return "type" in json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError, TypeError):
        return (folder / "policy_preprocessor.json").exists()
