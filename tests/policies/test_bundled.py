"""The bundled policies meet their published bars. Nothing is tuned on these."""

import pytest

from canon_gym import evaluate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("task", ["CanonLift", "CanonLiftObj", "CanonLiftBg"])
def test_l0_holds_on_lift(task):
    row = evaluate(task, "bundled:fmp-l0").summary["tasks"][task]["policies"]["bundled:fmp-l0"]
    assert row["cells"]["ID"]["rate"] >= 0.98
    assert row["ood"]["mean"] >= 0.97


@pytest.mark.parametrize("policy", ["bundled:fmp-rgb", "bundled:fmp-l0", "bundled:fmp-l1"])
def test_a_policy_scores_alike_on_both_renderers(policy):
    fast, native = (
        sum(e["success"] for e in evaluate("CanonLift-ID", policy, episodes=400, renderer=name).episodes) / 400
        for name in ("fast", "native")
    )
    assert fast >= 0.95
    assert abs(fast - native) <= 0.03


@pytest.mark.parametrize("task", ["CanonCan", "CanonStack"])
def test_l0_holds_on_placing_tasks(task):
    row = evaluate(task, "bundled:fmp-l0", episodes=100).summary["tasks"][task]["policies"]["bundled:fmp-l0"]
    assert row["cells"]["ID"]["rate"] >= 0.9
    assert row["ood"]["mean"] >= 0.95 * row["cells"]["ID"]["rate"]


def test_restoring_cures_the_frozen_rgb_policy_on_lift():
    policies = ["bundled:fmp-rgb", "bundled:fmp-rgb?view=restored"]
    raw, restored = evaluate("CanonLift", policies, episodes=100).summary["tasks"]["CanonLift"]["policies"].values()
    assert restored["ood"]["mean"] >= 0.97 * raw["cells"]["ID"]["rate"]
