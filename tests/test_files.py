"""One writer at a time, whole or absent: on a full disk, under Ctrl-C, after a kill."""

import errno
import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import h5py
import numpy as np
import pytest
from PIL import Image

from canon_gym import cli, files, locks
from canon_gym.datasets import robomimic
from canon_gym.datasets.hdf5_writer import new_hdf5
from canon_gym.errors import InputError, WriteError
from tests.support import ROOT, with_mounts


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def claim(path):
    with files.reserved(path):
        files.write_text(path, "claimed")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def run(monkeypatch, words):
    monkeypatch.setattr(sys, "argv", ["canon-gym", *words.split()])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit) as stop:
        cli.main()
    return stop.value.code


@pytest.mark.parametrize(
    "words",
    [
        "collect CanonLift-ID --out out.hdf5",
        "convert absent --out out.hdf5",
        "canonicalize absent --out out.mp4",
        "canonicalize absent --out out",
        "canonicalize absent.hdf5 --out out.hdf5",
        "lerobot export absent --out out",
        "lerobot import absent --out out.hdf5",
        "preview --out out.png",
        "score CanonLift --out out.json",
        "train policy absent --out out",
        "train segmenter CanonLift --out out",
        "train sam3 absent --out out",
        "train da3 absent --out out",
        "train distill absent --masks sam2 --out out",
        "reproduce I --quick --out out",
    ],
)
def test_a_second_writer_is_refused_before_it_reads_its_input(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    out = words.split()[-1]
    with (files.locked if words.startswith("reproduce") else files.reserved)(out):
        assert in_another_thread(run, monkeypatch, words) == 2
    assert (
        capsys.readouterr().err == f"Error: Another process is writing {out}. Wait for it, or choose another --out.\n"
    )
    assert not names(tmp_path)


def test_of_many_writers_one_succeeds(tmp_path):
    def attempt(path):
        start.wait()
        try:
            claim(path)
        except InputError:
            return 0
        return 1

    start = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for index in range(50):
            assert sum(pool.map(attempt, [tmp_path / str(index) / "new" / "out"] * 4)) == 1
            assert names(tmp_path / str(index) / "new") == ["out"]


def test_a_rerun_removes_what_a_kill_left(tmp_path):
    program = (
        "import sys\nfrom canon_gym.files import *\n"
        "with reserved('out'), staged('out') as one, locked('run'), staged('run/log') as other:\n"
        "    one.write_text('half'); other.write_text('half'); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="Another process is writing"):
            claim(tmp_path / "out")
        writer.kill()
    assert len(names(tmp_path)) == len(names(tmp_path / "run")) == 3
    claim(tmp_path / "out")
    with files.locked(tmp_path / "run"):
        pass
    assert (names(tmp_path), names(tmp_path / "run")) == (["out", "run"], [])


def test_without_locks_in_the_file_system_one_writer_still_wins(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with files.reserved(tmp_path / "out"), pytest.raises(InputError, match=r"was killed, remove .*\.held"):
        in_another_thread(claim, tmp_path / "out")
    claim(tmp_path / "out")
    assert names(tmp_path) == ["out"]


def test_with_locks_that_other_hosts_cannot_see_nothing_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(locks.fcntl, "flock", lambda *_: None)
    with pytest.raises(InputError, match="Another process"), files.reserved(out := tmp_path / "out"):  # noqa: SIM117
        with files.staged(out) as scratch:
            in_another_thread(claim, out)
            scratch.mkdir(parents=True)
    assert (names(tmp_path), out.read_text()) == (["out"], "claimed")


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(InputError, match="nothing is overwritten"), files.reserved(out := tmp_path / "out"):
        out.write_text("theirs")
        files.write_text(out, "ours")
    assert (names(tmp_path), out.read_text()) == (["out"], "theirs")


def test_paths_may_be_text_long_or_under_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    claim("~/" + "n" * 255)
    assert (tmp_path / ("n" * 255)).read_text() == "claimed"
    with pytest.raises(WriteError, match="Cannot write"):
        claim("~/" + "n" * 255 + "/below")
    with pytest.raises(InputError, match="is a folder"):
        claim("~")
    with pytest.raises(InputError, match="must be a str"):
        claim(None)


def test_a_ctrl_c_that_a_finalizer_swallows_still_stops_the_work(tmp_path):
    class Thing:
        pass

    with pytest.raises(KeyboardInterrupt), files.staged(tmp_path / "out") as scratch:
        scratch.touch()
        thing = Thing()
        reference = weakref.ref(thing, lambda _: signal.default_int_handler(signal.SIGINT, None))
        del thing
        for _ in range(1000):
            time.sleep(0.01)
    assert reference() is None and not names(tmp_path)


def test_ctrl_c_waits_for_hdf5(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_hdf5(tmp_path / "d.hdf5") as edit, edit() as file:
        signal.raise_signal(signal.SIGINT)
        file["after"] = [1, 2]
    with h5py.File(tmp_path / "d.hdf5") as file:
        assert file["after"][()].tolist() == [1, 2]


def test_ctrl_c_in_training_names_the_folder_that_resumes(tmp_path, monkeypatch, capsys):
    def interrupted(*_, **__):
        (tmp_path / "w.partial").mkdir()
        raise KeyboardInterrupt

    monkeypatch.setattr("canon_gym.policies.train.train_policy", interrupted)
    assert run(monkeypatch, f"train policy data --out {tmp_path}/w") == 130
    assert f"is in {tmp_path}/w.partial;" in capsys.readouterr().err


def write_everything():
    """Runs where `full` is a tiny disk, and `parent` is read-only with a writable `parent/out` mounted in it."""
    from canon_gym.datasets.canonicalize import canonicalize
    from canon_gym.learning.workspace import workspace

    noise = np.random.default_rng(0).integers(256, size=(20, 84, 84, 3), dtype=np.uint8)
    episodes = [robomimic.Demonstration({"actions": np.zeros((20, 7)), "obs/camera_image": noise})] * 3
    os.mkdir("images")  # noqa: PTH102
    for index, image in enumerate(noise):
        Image.fromarray(image).save(f"images/{index}.png")
    with h5py.File("images.hdf5", "w") as file:
        file["episode/camera_image"] = noise
    with h5py.File("other.hdf5", "w") as file:
        file["episode/camera_image"], file["episode/more"] = noise[:1, :8, :8], noise.ravel()

    def cache(out):
        with workspace(files.as_path(out), {}) as space:
            space.array("images", len(noise), [noise])
            canonicalize("images", out, "rgb")

    attempts = {
        "dataset": lambda: robomimic.write("full/d.hdf5", episodes, {}, {}),
        "mp4": lambda: canonicalize("images", "full/v.mp4", "rgb"),
        "mkv": lambda: canonicalize("images", "full/v.mkv", "rgb"),
        "folder": lambda: canonicalize("images", "full/new/frames", "rgb"),
        "hdf5": lambda: canonicalize("images.hdf5", "full/d.hdf5", "rgb"),
        "copy": lambda: canonicalize("other.hdf5", "full/d.hdf5", "rgb"),
        "array": lambda: np.save(stack.enter_context(files.staged("full/a.npy")), noise),
        "training": lambda: cache("full/weights"),
        "read-only": lambda: canonicalize("absent", "parent/v.mp4", "rgb"),
        "mounted": lambda: cache("parent/out"),
    }
    errors = {}
    for name, attempt in attempts.items():
        try:
            with ExitStack() as stack:
                attempt()
        except WriteError as error:
            errors[name] = str(error)
    print(json.dumps({"errors": errors, "left": os.listdir("full"), "written": os.listdir("parent/out")}))  # noqa: PTH208


def test_a_full_disk_is_one_line_and_a_mounted_folder_needs_no_writable_parent(tmp_path):
    mounts = ["mkdir full parent", "mount -t tmpfs -o size=60k tmpfs full", "mount -t tmpfs tmpfs parent"]
    mounts += ["mkdir parent/out", "mount -t tmpfs tmpfs parent/out", "mount -o remount,ro,bind parent"]
    program = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from tests.test_files import *; write_everything()"
    done = with_mounts(mounts, [sys.executable, "-c", program], cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    assert "Read-only file system" in found["errors"].pop("read-only")
    assert list(found["errors"]) == ["dataset", "mp4", "mkv", "folder", "hdf5", "copy", "array", "training"]
    for error in found["errors"].values():
        assert error.startswith("Cannot write") and "space left" in error and "\n" not in error
    assert not found["left"] and sorted(found["written"]) == sorted(f"{index}.png" for index in range(20))
