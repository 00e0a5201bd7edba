"""What each policy is shown: its own declarations and the user's keywords, validated as `gym.make` does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from canon_gym.config import POLICY_KEYWORDS, EnvConfig
from canon_gym.envs.task import Task
from canon_gym.errors import InputError, one_of
from canon_gym.frames import label_names, recorded_roles
from canon_gym.perception.canonicalizer import channels_read
from canon_gym.policies.policy import Policy, declared_inputs
from canon_gym.policies.protocols import check_protocol
from canon_gym.views import VIEWS, check_recorded_view

OVERRIDES = ("masks", "depth", "prompts", "renderer", "eval_protocol", "physics")
"""These replace what a policy declares. Any other keyword serves only the policies that do not declare it."""


def configs_for(task: Task, policies: Mapping[str, Policy], asked: Mapping[str, Any]) -> dict[str, EnvConfig]:
    """Each policy's resolved config. A keyword that no policy can take is refused."""
    wanted, inputs, sighted = task.resolve(EnvConfig.from_keywords(asked)), {}, []
    overrides = {key: value for key, value in asked.items() if key in OVERRIDES}
    for name, policy in policies.items():
        check_protocol(name, policy.about.get("protocol"), task)
        with _blaming(name):
            own = _declared(policy)
            EnvConfig.from_keywords(own)
        if "masks" in own and "masks" in asked and own["masks"] != asked["masks"]:
            own.pop("prompts", None)  # They are for its own masks.
        if (own.get("view"), asked.get("view")) == ("rgb", "restored"):
            own["view"] = "restored"  # Restored images stand in for raw ones.
        # A checkpoint that was trained here records every keyword that is not the default.
        inputs[name] = own, {**(overrides if policy.about.get("training") else asked), **own, **overrides}
        if not policy.blind:
            sighted.append(name)
            if "view" not in inputs[name][1]:
                raise _no_view(name, policy)

    # It decides the scenes, which all the policies of a run share.
    declared = {chosen["eval_protocol"]: name for name, (_, chosen) in inputs.items() if "eval_protocol" in chosen}
    if len(declared) > 1:
        wishes = " and ".join(f"{name} asks for {protocol}" for protocol, name in declared.items())
        raise InputError(
            f"A run follows one eval_protocol, but {wishes}. Choose one with --eval-protocol, or evaluate each policy "
            "in a run of its own."
        )
    for _, chosen in inputs.values() if declared else ():
        (chosen["eval_protocol"],) = declared

    configs = {}
    for name, (own, chosen) in inputs.items():
        chosen = (
            chosen if name in sighted else {**chosen, "view": "rgb", "prompts": None, "palette": None, "channels": ()}
        )
        for key, reads in (("prompts", _reads_masks), ("palette", _is_painted)):
            # The user's are meant for the other policies, if any of those can use them.
            if key not in own and not reads(chosen) and any(reads(inputs[other][1]) for other in sighted):
                chosen.pop(key, None)
        with _blaming(name, any(key not in overrides for key in own) and not policies[name].about.get("training")):
            configs[name] = config = task.resolve(EnvConfig.from_keywords(chosen))
            channels_read(config.view, config.masks, config.depth, config.palette, config.prompts, config.channels)
        _check_roles(name, policies[name], task, config)
        check_recorded_view(config.view, (policies[name].about.get("training") or {}).get("view_sha256"), name)

    for key in (key for key in asked if key not in OVERRIDES):
        found = {name: getattr(configs[name], key) for name in (policies if key == "controller" else sighted)}
        if found and getattr(wanted, key) not in found.values():
            name, value = next(iter(found.items()))
            raise InputError(
                f"{name} was trained with {key}={value!r} and never saw {asked[key]!r}. Leave {key} out, or train "
                "a policy for it."
            )
    return configs


def _declared(policy: Policy) -> dict[str, Any]:
    policy.check()
    if not isinstance(policy.inputs, Mapping):
        raise InputError(f'inputs must be a dict such as {{"view": "rgb"}}, not {policy.inputs!r}.')
    own = {one_of("input", key, POLICY_KEYWORDS): value for key, value in policy.inputs.items() if value is not None}
    attributes = declared_inputs(policy)
    if both := sorted(own.keys() & attributes.keys()):
        raise InputError(f"{both[0]} is both an attribute and in `inputs`. Keep one.")
    if policy.blind and (own | attributes).get("channels"):
        raise InputError("A blind policy gets nothing from the cameras, so it takes no channels.")
    return own | attributes


def _check_roles(name: str, policy: Policy, task: Task, config: EnvConfig) -> None:
    training = policy.about.get("training")
    if training and "labels" in VIEWS[config.view].reads and (trained := recorded_roles(training)) != task.roles:
        raise InputError(
            f"{name} was trained on views of the roles {label_names(trained)}, and {task.name} has "
            f"{label_names(task.roles)}. Register the task as it was, or train a policy on new demonstrations."
        )


@contextmanager
def _blaming(name: str, declared: bool = True) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not declared:
            raise
        raise InputError(
            f"What the policy {name} declares is refused. {error} If that attribute means something else, rename "
            "it, or call the policy from a class of your own that has only __call__ and any reset."
        ) from error


def _no_view(name: str, policy: Policy) -> InputError:
    if silence := policy.about.get("unreachable"):
        return InputError(f"{silence} If it does not name its view, also add one, as in --view rgb.")
    return InputError(
        f'{name} does not record the view that it was trained on. Add view="rgb" (--view rgb) for raw camera images, '
        f"or give the policy a `view` attribute. Valid: {', '.join(VIEWS)}."
    )


def _reads_masks(inputs: Mapping[str, Any]) -> bool:
    return "labels" in VIEWS[inputs["view"]].reads or "labels" in inputs.get("channels", ())


def _is_painted(inputs: Mapping[str, Any]) -> bool:
    return VIEWS[inputs["view"]].painted
