"""A read-only install with a read-only home, as on a cluster."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from canon_gym import caches
from tests.support import COMMAND, ROOT, with_mounts


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # Not even root can make a folder in a file.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / f"canon_gym-{os.geteuid()}"


def test_the_temporary_cache_is_private_and_the_same_each_time(homeless):
    assert caches.cache_folder() == caches.cache_folder() == homeless
    assert homeless.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("planted", ["open", "link", "another's"])
def test_a_planted_cache_is_passed_over(homeless, planted):
    if planted == "link":
        (target := homeless.with_name("target")).mkdir(0o700)
        homeless.symlink_to(target)
    else:
        homeless.mkdir(0o700)
        if planted == "open":
            homeless.chmod(0o777)
        elif os.geteuid() == 0:
            os.chown(homeless, 12345, 12345)
        else:
            pytest.skip("only root can make another user's folder")
    folder = caches.cache_folder()
    assert folder != homeless and folder.parent == homeless.parent and folder == caches.cache_folder()
    assert not any(homeless.iterdir())


def read_only(tmp_path, folders, command):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPL"))}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir(exist_ok=True)
    quoted = [shlex.quote(str(folder)) for folder in (*folders, tmp_path / "home")]
    mounts = [f"mount --bind {folder} {folder} && mount -o remount,ro,bind {folder}" for folder in quoted]
    return with_mounts(mounts, command, env=environment, cwd=tmp_path)


def test_a_second_process_loads_what_the_first_compiled(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "program.py").write_text(
        "from canon_gym import jit\n@jit.cached()\ndef double(x):\n    return 2 * x\n"
        "print(double(2), len(double.stats.cache_hits), repr(jit.numba.config.CACHE_DIR))"
    )
    runs = [read_only(tmp_path, [site], [sys.executable, site / "program.py"]) for _ in range(2)]
    assert [run.stdout + run.stderr for run in runs] == ["4 0 ''\n", "4 1 ''\n"]


@pytest.mark.slow
def test_eval_and_doctor_run(tmp_path):
    folders = [ROOT / "canon_gym", Path(sys.prefix)]
    words = ["eval", "CanonLift-ID", "--policy", "bundled:fmp-l0", "--episodes", "1", "--out", "run"]
    done = read_only(tmp_path, folders, [*COMMAND, *words])
    assert done.returncode == 0 and "atplotlib" not in done.stderr, done.stderr
    assert (tmp_path / "run" / "report.html").exists()
    done = read_only(tmp_path, folders, [*COMMAND, "doctor"])
    assert done.returncode == 0 and "ok      robosuite tasks, fast renderer" in done.stdout, done.stdout + done.stderr
