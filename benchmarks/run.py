"""Time canon_gym beside its peers, and write the tables of docs/performance.md.

Each section runs in a process of its own, and is stored when it ends. Without names, the sections that have no
figures yet for this code and machine are run, all but from-nothing.
"""

import argparse
import hashlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from common import machine
from figures import Figure, page, section_table

from canon_gym.envs.tasks import TASKS
from canon_gym.files import write_text

ROOT = Path(__file__).resolve().parents[1]
RESULTS, PAGE = ROOT / "benchmarks" / "results.json", ROOT / "docs" / "performance.md"
SECTIONS = {
    "lift": ("Steps on Lift", "steps:lift"),
    "tasks": ("Steps on the other MuJoCo tasks", "steps:tasks"),
    "registered": ("Registered robosuite envs", "registered:envs"),
    "eval": ("Whole evaluations", "evaluation:lift"),
    "maniskill": ("ManiSkill", "ycb:grasp"),
    "data": ("Datasets", "data:datasets"),
    "train": ("Training", "training:rates"),
    "start-up": ("Start-up", "processes:start_up"),
    "memory": ("Memory", "processes:memory"),
    "from-nothing": ("From nothing", "training:from_nothing"),
}
"""Each one's title, and a function that takes a scratch folder and `quick`, and yields `Figure`s."""


def described(name):
    return machine(TASKS["CanonGraspYCB" if name == "maniskill" else "CanonLift"])


def fingerprint():
    """Of the package's code and weights."""
    files = sorted(path for pattern in ("*.py", "*.safetensors") for path in (ROOT / "canon_gym").rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def measure(name, quick):
    """Unless `quick`, threads and malloc are as users have them, whatever the caller has set."""
    kept = {k: v for k, v in os.environ.items() if quick or not (k.endswith("_NUM_THREADS") or k.startswith("MALLOC_"))}
    with tempfile.TemporaryDirectory() as scratch:
        words = [sys.executable, __file__, name, "--scratch", scratch, *["--quick"] * quick]
        if subprocess.run(words, env=kept).returncode:
            return None
        return json.loads(Path(scratch, "figures.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"To run anew: {', '.join(SECTIONS)}.")
    parser.add_argument("--quick", action="store_true", help="Check that it works, on a few repeats. Stores nothing.")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"Unknown sections {unknown}. Valid: {', '.join(SECTIONS)}.")
    if options.scratch:
        figures = pkgutil.resolve_name(f"sections.{SECTIONS[options.sections[0]][1]}")(options.scratch, options.quick)
        (options.scratch / "figures.json").write_text(json.dumps([asdict(figure) for figure in figures]))
        os._exit(0)  # robosuite's OpenGL contexts complain when they are collected.

    stored, code, failed = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}, fingerprint(), []

    def current(name):
        return not options.quick and name in stored and stored[name]["setting"] == [described(name), code]

    for name in options.sections or [name for name in SECTIONS if name != "from-nothing" and not current(name)]:
        print(f"{SECTIONS[name][0]}:", flush=True)
        start = time.perf_counter()
        if (figures := measure(name, options.quick)) is None:
            failed.append(name)
            continue
        seconds = round(time.perf_counter() - start)
        print(f"{section_table([Figure(**figure) for figure in figures])}That took {seconds} s.\n", flush=True)
        if not options.quick:
            stored[name] = {"setting": [described(name), code], "seconds": seconds, "figures": figures}
            write_text(RESULTS, json.dumps(stored, indent=1) + "\n")
    if not options.quick:
        write_text(PAGE, page(PAGE.read_text(), stored, SECTIONS))
    if failed:
        sys.exit(f"These sections failed, as is shown above: {', '.join(failed)}. The others are done.")


if __name__ == "__main__":
    main()
