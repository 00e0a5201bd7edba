"""The evaluator's numbers, on the real simulator."""

import time
from contextlib import closing

import numpy as np
import pytest

from canon_gym import evaluate
from canon_gym.errors import InputError
from canon_gym.evaluation.plan import Episode, Plan, Request
from canon_gym.evaluation.rollout import episode_job
from canon_gym.evaluation.run import EpisodeErrors
from canon_gym.evaluation.workers import Workers
from canon_gym.files import BUNDLED
from canon_gym.ood_variants import Recolor
from canon_gym.perception.prompts import NothingFound
from canon_gym.policies.load import load_policy
from canon_gym.policies.policy import Policy, StepContext
from tests import sample_policies
from tests.shared_workers import unshared_worker_pids
from tests.support import DEVELOPMENT_SEED, lines_of
from tests.wrappers.test_wrappers import Tracker

QUICK = {"episodes": 4, "max_steps": 6, "num_envs": 3}


class Recorder(Policy):
    """Keeps what it is shown."""

    def __init__(self, chunk=3, **fields):
        super().__init__(**fields)
        self.chunk, self.seen, self.batches = chunk, [], []

    def predict(self, batch, contexts):
        self.batches.append(len(contexts))
        self.seen += [(turn, {key: rows[row] for key, rows in batch.items()}) for row, turn in enumerate(contexts)]
        return np.zeros((len(contexts), self.chunk, 7))


def test_it_agrees_with_a_plain_loop_at_any_num_envs(make):
    env, policy, by_hand = make("CanonLift-OOD2"), load_policy("bundled:fmp-l0", "CanonLift"), []
    for seed in range(DEVELOPMENT_SEED, DEVELOPMENT_SEED + 5):
        (observation, first), queue = env.reset(seed=seed), []
        for step in range(200):
            batch = {key: values[None] for key, values in observation.items()}
            queue = queue or list(policy.predict(batch, [StepContext(0, seed, step, "")])[0])
            observation, _, success, _, _ = env.step(queue.pop(0))
            if success:
                break
        by_hand.append((seed, first["init_hash"], success, step + 1))
    for num_envs in (1, 3, 8):
        results = evaluate("CanonLift-OOD2", "bundled:fmp-l0", episodes=5, seed=DEVELOPMENT_SEED, num_envs=num_envs)
        assert [(e["seed"], e["init_hash"], e["success"], e["steps"]) for e in results.episodes] == by_hand
        assert all(e["stage"] == "done" and min(e["iou_robot"], e["iou_target"]) > 0.9 for e in results.episodes)


@pytest.mark.once
def test_cells_are_paired_and_only_needed_frames_are_rendered(monkeypatch):
    rendered, receive = [], Workers.receive

    def spy(self):
        reports, losses = receive(self)
        rendered.extend((r.steps, *raw.frame) for r in reports.values() for raw in r.observations if raw.frame)
        return reports, losses

    monkeypatch.setattr(Workers, "receive", spy)
    sighted, blind = Recorder(inputs={"view": "rgb"}), Recorder(blind=True)
    policies = {"sighted": sighted, "blind": blind, "expert": "expert"}
    results = evaluate("CanonLift", policies, variants={"purple": [Recolor("table", "purple")]}, **QUICK)
    assert len(results.episodes) == 3 * 5 * 4
    assert len({(e["seed"], e["init_hash"]) for e in results.episodes}) == 4
    assert sorted(rendered) == [(0, "image")] * 20 + [(3, "image")] * 20
    assert len({seen["agentview_image"].tobytes() for turn, seen in sighted.seen if turn[1:3] == (0, 0)}) == 5
    assert {key for _, seen in blind.seen for key in seen} == {"state"}
    assert {(e["policy"], e["oracle"]) for e in results.episodes} == {
        ("sighted", False),
        ("blind", False),
        ("expert", True),
    }
    assert {e["env_id"] for e in results.episodes if e["variant"] == "purple"} == {"CanonLift-ID"}


@pytest.mark.once
def test_a_tracker_sees_every_frame_of_its_own_episode():
    policy = Recorder(view="l0", parallel_episodes=True)
    evaluate("CanonLift-ID", policy, masks=Tracker(), **QUICK)
    ages = [(turn.step, int((seen["agentview_image"][..., 0] == 255).sum())) for turn, seen in policy.seen]
    assert sorted(ages) == [(0, 1)] * 4 + [(3, 4)] * 4


@pytest.mark.once
def test_a_users_memory_and_noise_belong_to_the_episode():
    def watched(observation):
        states.append(observation["state"].tobytes())
        return sample_policies.noisy()(observation)

    runs, before = [], np.random.get_state()[1].copy()  # noqa: NPY002
    for num_envs in (1, 3):
        states = []
        policies = [watched, "tests.sample_policies:ParallelCounter", sample_policies.Counter()]
        results = evaluate("CanonLift-ID", policies, view="l0", masks="sim", **QUICK | {"num_envs": num_envs})
        assert results.summary["errors"] == 0
        runs.append(sorted(states))
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 4 * 3
    assert np.array_equal(before, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.once
def test_a_crashed_or_hung_worker_is_replaced_and_its_episode_retried(tmp_path):
    variants = {how: [sample_policies.Sabotage(how, str(tmp_path / how))] for how in ("crash", "hang")}
    results = evaluate("CanonLift-ID", "expert", episodes=2, num_envs=1, variants=variants, timeout=3)
    assert {path.name for path in tmp_path.iterdir()} == {"crash", "hang"}
    assert [e["success"] for e in results.episodes] == [True] * 6
    assert len({(e["seed"], e["init_hash"], e["steps"]) for e in results.episodes}) == 2
    assert not unshared_worker_pids()


@pytest.mark.once
def test_a_slow_policy_is_not_taken_for_a_hung_worker(monkeypatch):
    plan = Plan(Request(("CanonLift-ID",), {"idle": Recorder(blind=True)}, 2, 0, {}, {}, None, "cpu", 60))
    with closing(Workers(count=1, slots=2, timeout=60)) as workers:
        workers.send(0, episode_job(plan, Episode("CanonLift", "idle", "ID", 0)))
        while workers._inbox.empty():
            time.sleep(0.05)
        now = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: now() + 100)  # A policy thinks, and the reply waits unread.
        workers.send(1, episode_job(plan, Episode("CanonLift", "idle", "ID", 0)))
        assert workers.receive()[1] == []


@pytest.mark.once
def test_an_episode_that_always_crashes_is_lost_and_spares_the_rest(tmp_path):
    with pytest.warns(EpisodeErrors, match="exit status -9.*3 attempts"):
        variants = {"bad": [sample_policies.Sabotage("crash")]}
        results = evaluate("CanonLift-ID", "expert", episodes=1, num_envs=1, variants=variants, out=tmp_path, videos=0)
    assert "incomplete: 1 lost" in (tmp_path / "report.html").read_text()
    assert [(e["variant"], e["success"], e["lost"]) for e in results.episodes] == [
        ("ID", True, False),
        ("bad", False, True),
    ]


@pytest.mark.parametrize(
    ("policy", "keywords", "message"),
    [
        ("bundled:fmp-l2", {}, "Valid: .*fmp-l0"),
        ("nothing", {}, "Valid: expert, bundled:NAME"),
        ("tests.sample_policies:missing", {}, "does not load"),
        ("bundled:fmp-l0", {"view": "rgb"}, "trained with view='l0' and never saw 'rgb'"),
        ("bundled:fmp-l0", {"image_size": 96}, "never saw 96"),
        (["expert", "expert"], {}, "same name"),
        (7, {}, "not a policy"),
        ("expert", {"episodes": 10**9}, "episodes must be"),
        ("expert", {"seed": -1}, "seed must be"),
        ("expert", {"variants": {"OOD1": []}}, "belong to the presets"),
        ("expert", {"groups": {"a": ["expert"]}}, "two or more"),
        ("expert", {"resolution": 84}, "Unknown keyword 'resolution'.*image_size.*num_envs"),
        ("expert", {"image_size": 2048, "num_envs": 256, "episodes": 64, "cameras": list("abcdefgh")}, "the limit is"),
        ("expert", {"episodes": 10**5, "variants": {str(n): [] for n in range(99)}}, "limit is 2,000,000"),
        ("expert", {"episodes": 1, "variants": {str(n): [] for n in range(3000)}}, "limit is 2,000"),
        ("bundled:fmp-l0", {"controller": {"kp": 300}}, "never saw {'kp': 300}"),
        ("bundled:fmp-rgb", {"prompts": "a cube"}, "takes no prompts"),
        ("tests.sample_policies:noisy", {}, "--view rgb"),
        ("tests.sample_policies:noisy?veiw=rgb", {}, "Unknown option of .* 'veiw'"),
        ("tests.sample_policies:Counter?view=l0", {}, "declares view='rgb' itself"),
        (__file__, {}, "is a file.*mine:make"),
        ({"a": "bundled:fmp-l0", "b": str(BUNDLED / "lift/fmp-l0")}, {"groups": {"m": ["a", "b"]}}, "distinct weights"),
        ({"a": "bundled:fmp-l0", "b": "bundled:fmp-rgb"}, {"groups": {"m": ["a", "b"]}}, "one set-up.*view"),
    ],
)
def test_a_wrong_request_is_refused_before_anything_is_written(tmp_path, policy, keywords, message):
    with pytest.raises(InputError, match=message):
        evaluate("CanonLift", policy, out=tmp_path / "run", **keywords)
    assert not list(tmp_path.iterdir())


def test_a_vector_env_that_cannot_fit_is_refused(make, monkeypatch):
    monkeypatch.setattr("canon_gym.factory._memory", lambda: 8 * 10**9)
    with pytest.raises(InputError, match=r"256 envs with 2 cameras of 2048 x 2048.*has 8 GB.*limit is \d+ envs"):
        make(num_envs=256, image_size=2048)


def test_a_prompt_that_finds_nothing_fails_its_own_episode_and_is_reported(tmp_path):
    class BlindOnRed:
        def track(self, images, streams, first):
            red = [image[-1, 0, 0] > 2 * int(image[-1, 0, 1]) for image in images]
            if failed := [stream for stream, new, is_red in zip(streams, first, red, strict=True) if new and is_red]:
                raise NothingFound("It finds no cube.", failed)
            return np.zeros(images.shape[:3], np.uint8)

    options = {"episodes": 2, "num_envs": 4, "max_steps": 2, "masks": BlindOnRed(), "out": tmp_path}
    results = evaluate(["CanonLiftBg-ID", "CanonLiftBg-OOD2"], "bundled:fmp-l0", **options)
    found = {(line["variant"], line["steps"], line["error"], line.get("not_found")) for line in lines_of(tmp_path)}
    assert found == {("ID", 2, None, None), ("OOD2", 0, None, "It finds no cube.")}
    assert results.summary["tasks"]["CanonLiftBg"]["policies"]["bundled:fmp-l0"]["cells"]["OOD2"]["rate"] == 0
    assert "It finds no cube." in (tmp_path / "report.html").read_text()
