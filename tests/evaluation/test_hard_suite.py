import hashlib
import itertools
import json
import re

import numpy as np
import pytest

from canon_gym import evaluate
from canon_gym.errors import InputError
from canon_gym.evaluation.report import Results
from canon_gym.evaluation.scenes import GEOMETRIC
from canon_gym.evaluation.suite import suite_variants
from canon_gym.ood_variants import ALL_FACTORS, TableTexture, describe, photos
from canon_gym.ood_variants.factors import make_factor


def test_the_two_sets_of_photographs_share_nothing_and_are_credited():
    suite, training = photos.find("bundled:suite"), photos.find("bundled:training")
    assert len(suite) == 6 and len(training) == 10
    thumbnails = [photos.texture(file).pixels.reshape(32, 8, 32, 8, 3).mean((1, 3, 4)) for file in suite + training]
    for first, second in itertools.combinations(thumbnails, 2):
        assert np.corrcoef(first.ravel(), second.ravel())[0, 1] < 0.6
    credits = re.findall(r"^\| `(.+?)` \| `(.+?)`", (photos.PHOTOGRAPHS / "CREDITS.md").read_text("utf-8"), re.M)
    assert [f"bundled:{file}" for file, _ in credits] == [*suite, *training]
    assert len({original for _, original in credits}) == len(credits)
    assert sum(photos.path_of(file).stat().st_size for file in suite + training) < 600_000


def test_bundled_photographs_have_one_name_on_every_machine(tmp_path):
    shift = TableTexture(1, "bundled:training")
    assert shift.pictures[0] == "bundled:training/astronaut.jpg"
    assert shift == TableTexture(1, photos.PHOTOGRAPHS / "training") == TableTexture(1, shift.pictures)
    assert shift == make_factor("table-texture", {"pictures": "bundled:training"}, 1, tmp_path)
    with pytest.raises(InputError, match=r"does not exist.*bundled:training"):
        TableTexture(1, "bundled:kitchens")


def test_the_hard_suite_is_fixed():
    suite = dict(suite_variants("hard", None))
    assert all(suite[f"{name}@1"] == (kind(1),) for name, kind in ALL_FACTORS.items())
    compounds = [[factor.name for factor in shifts] for shifts in suite.values() if len(shifts) > 1]
    assert [len(set(names)) for names in compounds] == [7, 7, 10, 7]
    assert sum(not set(names).isdisjoint(GEOMETRIC) for names in compounds) == 1
    record = json.dumps({name: list(map(describe, shifts)) for name, shifts in suite.items()})
    assert "bundled:training" not in record
    # Published scores depend on every value and photograph.
    assert hashlib.sha256(record.encode()).hexdigest()[:16] == "6be9c98e2ec6cf57"
    with pytest.raises(InputError, match="severities are fixed"):
        suite_variants("hard", 0.5)


@pytest.mark.once
def test_a_compound_keeps_what_the_task_can_show_and_the_means_divide_the_variants():
    keywords = {"suite": "hard", "episodes": 1, "max_steps": 1, "num_envs": 1, "attribute": "compound-camera"}
    results = evaluate("CanonChoose", "expert", **keywords)
    about = results.summary["tasks"]["CanonChoose"]
    assert {"distractors@1", "distractors in compound-camera"} <= set(about["left_out"])
    assert "goal" not in str(about["left_out"]) and "distractors" not in about["parts"]["compound-camera"]
    assert [shift["factor"] for shift in about["variants"]["compound-colours"]] == [
        *("target-colour", "table-colour", "robot-colour", "background-colour", "light-colour")
    ]

    (run,) = results._runs
    failed = ("camera-pose@1", "compound-camera", "compound-photos")
    for episode, record in list(run.records.items()):
        record["success"] = episode.variant not in failed
        run.records[episode._replace(task="Twin")] = record | {"task": "Twin", "success": True}
    run.setup["tasks"]["Twin"] = run.setup["tasks"]["CanonChoose"]
    both = Results([run])
    shifted = sum("@" in variant for variant in about["variants"]) + 6
    expected = {"Appearance mean": 1 - 1 / (shifted - 3), "Compound mean": 2 / 4, "Compound appearance mean": 2 / 3}
    row, overall = (
        each["policies"]["expert"] for each in (both.summary["tasks"]["CanonChoose"], both.summary["overall"])
    )
    assert row["ood"]["mean"] == pytest.approx(1 - 3 / shifted)
    for mean, rate in expected.items():
        assert row["means"][mean]["mean"] == row["means"][mean]["retained"] == pytest.approx(rate)
        assert overall["means"][mean]["mean"] == pytest.approx((rate + 1) / 2)
        assert overall["means"][mean]["worst_variant"] == "compound-photos"
    assert re.search(r"Compound mean +75\.0", str(both)) and "Compound appearance mean" in str(results)
