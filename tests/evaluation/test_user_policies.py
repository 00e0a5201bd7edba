"""A policy that is not ours: what it declares, what it returns, and how a later run knows it again."""

import os
import signal
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

import numpy as np
import pytest
import torch

from canon_gym import evaluate
from canon_gym.errors import InputError
from canon_gym.evaluation.plan import Plan, Request
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.rollout import ask
from canon_gym.evaluation.run import EpisodeErrors
from canon_gym.evaluation.store import read_whole_run
from canon_gym.evaluation.workers import Workers
from canon_gym.files import BUNDLED
from canon_gym.ood_variants import Recolor
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import Policy, StepContext
from canon_gym.views import Palette
from tests.support import DEVELOPMENT_SEED, lines_of

pytestmark = pytest.mark.once

SMALL = {"view": "rgb", "image_size": 16, "seed": DEVELOPMENT_SEED, "max_steps": 4, "videos": 0}


@pytest.fixture(scope="module")
def warm_workers():
    with closing(Workers(1, 8, 60)) as workers:
        yield workers


@pytest.fixture(autouse=True)
def quick(own_workers, warm_workers, monkeypatch):
    """A worker's start and the report's images would be nearly all of these tests' time."""
    monkeypatch.setattr("canon_gym.evaluation.rollout.Workers", lambda *_: warm_workers)
    monkeypatch.setattr("canon_gym.evaluation.rollout.Rollouts.close", lambda _: None)
    monkeypatch.setattr("canon_gym.evaluation.media.Replays.render", lambda *_: None)
    monkeypatch.setattr(Results, "_html", lambda *_: "")
    monkeypatch.setattr(Results, "_plots", lambda _: {})


def setup_of(policy, **inputs):
    plan = Plan(Request(("CanonLift-ID",), {"p": policy}, 1, 0, {}, inputs, None, "cpu", 60))
    return plan.describe()["tasks"]["CanonLift"]["policies"]["p"]


def declaring(base=object, **attributes):
    return type("Mine", (base,), {"__call__": lambda *_: np.zeros(7), "act": lambda *_: np.zeros(7), **attributes})()


KINDS = {
    "object": declaring,
    "method": lambda **attributes: declaring(**attributes).act,
    "partial": lambda **attributes: partial(declaring(**attributes).act),
    "partial of a method's function": lambda **attributes: partial(type(mine := declaring(**attributes)).act, mine),
    "subclass": partial(declaring, Policy),
    "module": partial(declaring, torch.nn.Module),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_what_any_kind_of_policy_declares_is_honoured_or_refused(kind):
    segmenter = BUNDLED / "lift" / "segmenter"
    setup = setup_of(
        kind(
            view="l0", masks=segmenter, cameras="agentview", image_size=np.array([24, 32]), proprio=["robomimic"],
            controller=MappingProxyType({"kp": 200}), palette=Palette(target=(1, 2, 3)), observed_frames=np.int64(2),
        )
    )  # fmt: skip
    wanted = {"view": "l0", "masks": str(segmenter.resolve()), "cameras": ["agentview"], "image_size": [24, 32]}
    assert setup.items() >= {**wanted, "proprio": ["state", "robomimic"], "observed_frames": 2}.items()
    assert "200" in str(setup["controller"]) and "(1, 2, 3)" in setup["palette"]
    with pytest.raises(InputError, match='Add view="rgb"'):
        setup_of(kind())
    for wrong in ({"image_size": 84.5}, {"depth": 4}, {"prompts": "a cube"}, {"parallel_episodes": "yes"}):
        with pytest.raises(InputError, match=f"declares is refused.*{next(iter(wrong))}"):
            setup_of(kind(view="rgb", **wrong))


def test_what_cannot_be_evaluated_rightly_is_refused():
    network = type("Net", (torch.nn.Sequential,), {"view": "rgb"})(torch.nn.Dropout())
    for policy, message in [
        (network, r"Call \.eval\(\)"),
        (network.forward, r"Call \.eval\(\)"),
        (declaring(torch.nn.Module, __call__=torch.nn.Module.__call__, forward=lambda self, a, b: 0), "Wrap it"),
        (lambda image, state: 0, "one observation.*'state'"),
        (type(network), "Pass an instance"),
        (declaring(view="rgb", reset=lambda self, env: None), "reset must"),
        (declaring(view="rgb", reset=lambda self: None, parallel_episodes=True), "an object of its own"),
    ]:
        with pytest.raises(InputError, match=message):
            setup_of(policy)
    assert setup_of(network.eval())["view"] == "rgb"


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ((1,) * 7, (1, 7)),
        (((1,) * 7,) * 2, (2, 7)),
        (torch.ones(3, 7, dtype=torch.bfloat16, requires_grad=True), (3, 7)),
        ([torch.ones(7, requires_grad=True)] * 2, (2, 7)),
        ((np.ones(7), None), "a tuple (ndarray, NoneType). Return the action alone"),
        ((torch.ones(7), torch.ones(7)), "a tuple (Tensor, Tensor). Return the action alone"),
        ({"actions": np.ones(7)}, "a dict. Return"),
        (None, "returned None"),
        (np.ones((1, 8, 7)), "Remove the batch axis"),
    ],
)
def test_an_answer_is_understood_or_its_fault_is_named(answer, result):
    (chunk,) = ask(load_policy(lambda _: answer), {"state": np.zeros((1, 8))}, [StepContext(0, 0, 0, "")], 7)
    assert result in str(chunk) if isinstance(result, str) else np.array_equal(chunk, np.ones(result))


class Drifter:
    """An action queue that outlives episodes, filled from its own generator."""

    def __init__(self):
        self.rng, self.queue, self.states = np.random.default_rng(0), [], []

    def __call__(self, observation):
        self.states.append(observation["state"].tolist())
        self.queue = self.queue or list(self.rng.uniform(-1, 1, (3, 7)))
        return self.queue.pop()


def test_hidden_state_gets_the_result_of_a_plain_loop_even_if_a_worker_dies(make, warm_workers, tmp_path):
    envs, plain = [make(f"CanonLift-{variant}", view="rgb", image_size=16) for variant in ("ID", "OOD1")], Drifter()
    for seed in range(DEVELOPMENT_SEED, DEVELOPMENT_SEED + 3):
        for env in envs:
            observation, _ = env.reset(seed=seed)
            for _ in range(4):
                observation = env.step(plain(observation))[0]

    def killing(observation):
        if len(policy.states) == 6:
            os.kill(warm_workers._running[0].process.pid, signal.SIGKILL)
        return policy(observation)

    policy = Drifter()
    results = evaluate(["CanonLift-ID", "CanonLift-OOD1"], killing, episodes=3, num_envs=8, out=tmp_path, **SMALL)
    assert policy.states[: len(plain.states)] == plain.states
    assert results.summary["errors"] == 0


def test_an_error_fails_its_own_episode_alone_and_is_not_retried(tmp_path):
    class Batched(Policy):
        parallel_episodes, broken = True, True

        def predict(self, batch, contexts):
            if self.broken and any(context.seed == DEVELOPMENT_SEED + 1 and context.step for context in contexts):
                raise IndexError("the buffer is full")
            return np.zeros((len(contexts), 7))

    for Batched.broken, reused in [(True, 0), (False, 4)]:
        with pytest.warns(EpisodeErrors, match="1 episodes ended in an error, and count as failures"):
            results = evaluate("CanonLift-ID", Batched(), episodes=4, out=tmp_path, **SMALL)
        assert ([e["steps"] for e in results.episodes], results.reused) == ([4, 1, 4, 4], reused)
        assert "1 error" in str(results)


def scaled(gain, **attributes):
    def policy(observation):
        return gain * observation["state"][:7]

    vars(policy).update(attributes)
    return policy


@pytest.mark.parametrize("parallel", [False, True])
def test_a_resume_knows_a_policy_by_its_actions(tmp_path, parallel):
    def run(gain, episodes, **options):
        policy = scaled(gain, parallel_episodes=parallel)
        return evaluate("CanonLift-ID", policy, episodes=episodes, out=tmp_path, **SMALL, **options)

    assert [run(1, 3).reused, run(1, 4).reused] == [0, 3]
    before = lines_of(tmp_path)
    for resume in (False, True):
        with pytest.raises(InputError, match="actions of policy changed"):
            run(1.001, 5, resume=resume)
    assert lines_of(tmp_path) == before
    assert "Reused 4 of 4 episodes" in str(run(1, 4))


def test_a_killed_run_resumes_with_the_same_policy_only(tmp_path):
    def stopping(observation):
        calls.append(0)
        if len(calls) > 10:
            raise KeyboardInterrupt
        return observation["state"][:7]

    calls, run = [], partial(evaluate, "CanonLift-ID", episodes=4, out=tmp_path, **SMALL)
    with pytest.raises(KeyboardInterrupt):
        run({"policy": stopping})
    with pytest.raises(InputError, match=r"another policy.*--resume"):
        run(scaled(0))
    results = run(scaled(1))
    assert (results.reused, results.notes) == (2, [])


def test_a_policy_with_state_resumes_only_on_the_users_word_and_then_untouched(tmp_path):
    run = partial(evaluate, "CanonLift-ID", out=tmp_path, **SMALL)
    run(Drifter(), episodes=4)
    with pytest.raises(InputError, match=r"carries state.*--resume"):
        run(Drifter(), episodes=5)
    results = run(Drifter(), episodes=5, resume=True)
    fresh = evaluate("CanonLift-ID", Drifter(), episodes=1, **SMALL | {"seed": DEVELOPMENT_SEED + 4})
    assert (results.reused, results.episodes[4:]) == (4, fresh.episodes)
    assert "resumed with --resume" in str(Results([read_whole_run(tmp_path)]))


def test_a_users_segmenter_depth_and_shift_are_known_by_what_they_do(tmp_path):
    def run(threshold=100, distance=1.0, colour="purple"):
        @dataclass(frozen=True)
        class Paint:
            def apply(self, scene, rng):
                Recolor("table", colour).apply(scene, rng)

        models = {"masks": lambda x: 3 * (x[..., 1] < threshold), "depth": lambda x: distance + x[..., 0]}
        options = SMALL | {"view": "l1", "variants": {"paint": [Paint()]}, **models}
        return evaluate("CanonLift-ID", scaled(1), episodes=1, out=tmp_path, **options)

    assert [run().reused, run().reused] == [0, 2]
    for change, what in [({"threshold": 200}, "masks of policy"), ({"distance": 2.0}, "depth of policy"),
                         ({"colour": "teal"}, "variant paint")]:  # fmt: skip
        with pytest.raises(InputError, match=f"{what} changed"):
            run(**change)


def test_runs_of_one_policy_are_pooled_and_a_group_needs_different_ones(tmp_path):
    for index, gain in enumerate([1, 1, 0]):
        evaluate("CanonLift-ID", scaled(gain), episodes=2, out=tmp_path / str(index), **SMALL | {"seed": 2 * index})
    rows = Results([read_whole_run(tmp_path / name) for name in "012"]).summary["tasks"]["CanonLift"]["policies"]
    assert [row["cells"]["ID"]["episodes"] for row in rows.values()] == [4, 2]
    run = partial(evaluate, "CanonLift-ID", episodes=2, groups={"m": ["a", "b"]}, **SMALL)
    assert run({"a": scaled(1), "b": scaled(2)}).tables("methods")
    for twins in ([scaled(1), scaled(1)], [Drifter(), Drifter()]):
        with pytest.raises(InputError, match="distinct weights"):
            run(dict(zip("ab", twins, strict=True)))


def test_all_of_a_checkpoint_that_affects_its_actions_is_hashed(tmp_path):
    original = BUNDLED / "lift" / "fmp-rgb"
    (tmp_path / "model.safetensors").symlink_to(original / "model.safetensors")
    (tmp_path / "config.json").write_text((original / "config.json").read_text().replace("-1.0", "-0.5"))
    ours, edited = setup_of(original), setup_of(tmp_path)
    assert [key for key in ours if ours[key] != edited[key]] == ["fingerprint"]
