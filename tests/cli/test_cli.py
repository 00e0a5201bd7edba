"""The small commands, and the package as it is installed."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from PIL import Image

from canon_gym.envs.tasks import TASKS
from tests.support import ROOT, cli, cli_here


def test_list_names_every_id():
    shown = cli("list").stdout
    alone = [task for task in TASKS.values() if "/" not in task.name]
    assert all(task.env_id(variant) in shown for task in alone for variant in task.presets)
    assert "CanonMetaWorld/mt50" in shown and "pick-place" not in shown
    assert "CanonMetaWorld/pick-place" in cli("list", "CanonMetaWorld/mt10").stdout
    assert "bundled:fmp-l0" in shown


@pytest.mark.once
def test_doctor_checks_both_renderers():
    shown = cli("doctor").stdout
    assert re.search(r"ok +robosuite tasks, fast renderer: robosuite 1\.5", shown)
    assert re.search(r"ok +robosuite tasks, native renderer", shown)


@pytest.mark.once
def test_preview_draws_variants_by_views(tmp_path):
    assert cli("preview", "CanonLift", "--out", tmp_path / "sheet.png").stderr == ""
    width, height = Image.open(tmp_path / "sheet.png").size
    assert (width // (2 * 84), height // 84) == (8, 4)
    assert "exists" in cli_here("preview", "--out", tmp_path / "sheet.png", status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval CanonLyft --policy expert", "Valid: CanonLift"),
        ("collect CanonLift --out x.hdf5", "CanonLift-ID"),
        ("train segmenter CanonLift-OOD1 --out x", "test set"),
        ("report nowhere", "not a folder that"),
    ],
)
@pytest.mark.once
def test_a_mistake_gets_one_line(words, message, tmp_path):
    (line,) = cli(*words.split(), status=2, cwd=tmp_path).stderr.splitlines()
    assert message in line


@pytest.mark.once
def test_train_then_eval_needs_no_flags(tmp_path):
    cli_here("collect", "CanonLift-ID", "--episodes", 1, "--camera", "frontview", "--out", "d.hdf5", cwd=tmp_path)
    cli_here("train", "policy", "d.hdf5", "--view", "arro", "--masks", "sim", "--steps", 2, "--out", "p", cwd=tmp_path)
    words = "eval CanonLift-OOD1 --policy p --episodes 1 --max-steps 9"
    assert re.search(r"p \(oracle\).*\narro, sim masks", cli_here(*words.split(), cwd=tmp_path).stdout)


def demo_holds(command, folder, *flags, **options):
    subprocess.run([*command, "demo", *flags, "--out", "run"], cwd=folder, check=True, **options)
    rows = json.loads((folder / "run" / "summary.json").read_text())["tasks"]["CanonLift"]["policies"]
    return all(row["cells"]["ID"]["rate"] > 0.9 for row in rows.values()) and (folder / "run" / "report.html").exists()


def build_wheel(folder):
    """From a copy of the tracked sources, so that no stale build output gets in."""
    source = shutil.copytree(
        ROOT / "canon_gym", folder / "source" / "canon_gym", ignore=shutil.ignore_patterns("__py*")
    )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source.parent)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, source.parent], check=True)
    shutil.rmtree(source.parent)
    return next(folder.glob("*.whl"))


@pytest.mark.once
def test_the_demo_runs_from_a_wheel(tmp_path):
    """The wheel alone supplies the package: -S keeps the editable install out, and this environment lends the rest."""
    shutil.unpack_archive(build_wheel(tmp_path), tmp_path / "site", "zip")
    # Numba takes its cache only for the very same source. The clean environments below compile for themselves.
    for compiled in ROOT.glob("canon_gym/**/__pycache__/*.nb[ic]"):
        if (folder := tmp_path / "site" / compiled.parent.relative_to(ROOT)).parent.is_dir():
            folder.mkdir(exist_ok=True)
            shutil.copy(compiled, folder)
    photographs = "canon_gym/ood_variants/photographs"
    assert len(list((tmp_path / "site" / photographs).rglob("*"))) == len(list((ROOT / photographs).rglob("*")))
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "-m", "canon_gym.cli"]
    assert demo_holds(command, tmp_path, "--episodes", "1", env=os.environ | {"PYTHONPATH": path})


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_a_clean_environment(source, tmp_path):
    uv, package = ROOT / ".tools/bin/uv", build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([uv, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([uv, "pip", "install", "--python", tmp_path / "env", package], check=True)
    assert demo_holds([tmp_path / "env/bin/canon-gym"], tmp_path)
