"""The command, stopped in every way."""

import json
import re
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from canon_gym import evaluate
from canon_gym.errors import InputError
from canon_gym.evaluation.store import read_run, read_whole_run
from tests.support import COMMAND, ROOT, cli, cli_here, lines_of

pytestmark = pytest.mark.once

EPISODES = 30
SETTINGS = {"episodes": EPISODES, "videos": 0, "num_envs": 2}


def arguments(out, episodes=EPISODES):
    return ["eval", "CanonLift", "--policy", "expert", "--episodes", str(episodes), "--videos", "0", "--out", str(out)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "whole"
    evaluate("CanonLift", "expert", out=out, **SETTINGS)
    return out


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ordered(records):
    return sorted(records, key=lambda record: (record["variant"], record["seed"]))


def stop_part_way(out, number):
    """Start the command, let it finish a few more episodes, and signal it. Return its status."""

    def size():
        return log.stat().st_size if log.exists() else 0

    log = out / "episodes.jsonl"
    # A shell's background job inherits a SIGINT that is ignored.
    as_at_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process, before = psutil.Popen([*COMMAND, *arguments(out)], preexec_fn=as_at_a_terminal), size()
    while size() < before + 1000:
        assert process.poll() is None
        time.sleep(0.01)
    workers = process.children()
    process.suspend()
    with pytest.raises(InputError, match="Another process"):
        evaluate("CanonLift", "expert", out=out, **SETTINGS)
    process.send_signal(number)
    process.resume()
    status = process.wait(30)
    assert workers
    for worker in psutil.wait_procs(workers, 10)[1]:
        with suppress(psutil.NoSuchProcess):
            assert worker.status() == psutil.STATUS_ZOMBIE
    return status


def test_kill_ctrl_c_and_a_full_disk_lose_nothing_and_count_nothing_twice(whole, tmp_path):
    out, kept = tmp_path / "run", {}

    def check_kept():
        nonlocal kept
        now = read_run(out).records
        assert kept.items() <= now.items()
        assert len(kept) < len(now) < 4 * EPISODES
        kept = now

    assert stop_part_way(out, signal.SIGKILL) == -signal.SIGKILL
    check_kept()
    assert stop_part_way(out, signal.SIGINT) == 130
    check_kept()

    room = (out / "episodes.jsonl").stat().st_size + 2001
    full = subprocess.run(
        [*COMMAND, *arguments(out), "--num-envs", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (full.returncode, full.stderr[:22]) == (2, "Error: Cannot write to")
    assert (out / "episodes.jsonl").stat().st_size == room, "the last line is torn"
    check_kept()
    with pytest.raises(InputError, match="of its 120 episodes"):
        read_whole_run(out)

    cli_here(*arguments(out))
    assert ordered(lines_of(out)) == ordered(lines_of(whole))
    assert (out / "summary.json").read_text() == (whole / "summary.json").read_text()


def test_more_episodes_extend_a_run(whole, copy):
    results = evaluate("CanonLift", "expert", out=copy, **SETTINGS | {"episodes": EPISODES + 1, "num_envs": 1})
    assert lines_of(copy)[: 4 * EPISODES] == lines_of(whole)
    assert {record["seed"] for record in lines_of(copy)[4 * EPISODES :]} == {EPISODES}
    assert results.reused == 4 * EPISODES
    assert results.summary["episodes"] == 4 * EPISODES + 4


@pytest.mark.parametrize(
    ("task", "policies", "change", "message"),
    [
        ("CanonLift", "expert", {"seed": 1}, "seed was 0, and is now 1"),
        ("CanonLift", "expert", {"episodes": 2}, "can only grow"),
        ("CanonLift", "expert", {"renderer": "native"}, "renderer was 'fast'"),
        ("CanonLift", "expert", {"max_steps": 9}, "horizon was 200"),
        ("CanonLift", ["expert", "bundled:fmp-rgb"], {}, "fmp-rgb was absent"),
        ("CanonLiftBg", "expert", {}, "CanonLift was present"),
    ],
)
def test_another_configuration_is_refused_and_changes_nothing(copy, task, policies, change, message):
    before = contents(copy)
    with pytest.raises(InputError, match=message):
        evaluate(task, policies, out=copy, **SETTINGS | change)
    assert contents(copy) == before


def test_a_strangers_folder_is_left_alone(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(InputError, match="holds no run"):
        evaluate("CanonLift", "expert", out=tmp_path)
    assert contents(tmp_path) == {tmp_path / "summary.json": b"mine"}


def test_a_log_reads_the_same_however_it_was_saved_but_damage_is_named(whole, copy):
    log, wanted = copy / "episodes.jsonl", read_run(whole).records
    text = log.read_text()
    for saved in ["\ufeff" + text, text.replace("\n", "\r\n"), text.replace("\n", "\n\n"), text.strip(), text + text]:
        log.write_bytes(saved.encode())
        assert read_run(copy).records == wanted
    log.write_text("\n" + text[40:])
    with pytest.raises(InputError, match=r"Line 2 of .*episodes.jsonl"):
        read_run(copy)
    first = lines_of(whole)[0]
    for foreign in ({**first, "success": not first["success"]}, {**first, "seed": 999}):
        log.write_text(text + json.dumps(foreign))
        with pytest.raises(InputError, match=r"Line 121 .* another run, or contradicts"):
            read_run(copy)
    (copy / "run.json").write_text(json.dumps({"format": 99, "tasks": {}}))
    with pytest.raises(InputError, match="Upgrade"):
        read_run(copy)


def test_a_bad_policy_fails_with_its_error_shown_and_can_be_fixed(tmp_path):
    shutil.copy(ROOT / "tests" / "sample_policies.py", tmp_path / "mine.py")
    policies = [word for name in ("raises", "nan", "short") for word in ("--policy", f"mine:{name}")]
    words = [
        "eval",
        "CanonLift-ID",
        *policies,
        *["--view", "rgb", "--episodes", "2", "--max-steps", "2", "--num-envs", "1", "--out", "run"],
    ]
    shown = cli(*words, cwd=tmp_path, status=1).stdout
    assert shown.count("2 errors") == 3
    assert shown.count("0/2") == 3, "an error is a failure"
    assert "Reused 0 of 6 episodes" in shown
    assert {record["policy"]: re.sub(r":\d+", "", record["error"]) for record in lines_of(tmp_path / "run")} == {
        "mine:raises": "The policy failed: ZeroDivisionError: division by zero (at mine.py)",
        "mine:nan": "The policy returned NaN or inf.",
        "mine:short": "The policy returned shape (6,). Valid: (7,) or (steps, 7).",
    }
    (tmp_path / "fixed").touch()
    assert cli_here(*words, cwd=tmp_path, status=1).stdout.count("2 errors") == 2
    assert sorted(record["error"] is None for record in lines_of(tmp_path / "run")) == [False] * 4 + [True] * 2
