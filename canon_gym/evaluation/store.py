"""A run's folder: `run.json` says what was asked, and `episodes.jsonl` grows by a line per finished episode."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from canon_gym.errors import InputError, WriteError
from canon_gym.evaluation.plan import Episode
from canon_gym.evaluation.stopping import next_episodes
from canon_gym.files import StrPath, as_path, locked, write_text

FORMAT = 2
"""Since 2, a record says whether its episode was `lost`, and the set-up has the `probes` of the user's code."""
SETUP, EPISODES = "run.json", "episodes.jsonl"
UNVERIFIED = "unverified"
"""Among a policy's probes: some of its episodes were reused on the user's word."""
_LOST_IN_FORMAT_1 = (
    "The simulator's process failed",
    "Perception failed",
    "The policy failed: No answer from",
    "The policy failed: ConnectionClosed",
)
_FIELDS = {*Episode._fields, "success", "steps", "init_hash", "error", "stage"}


def episode_of(record: dict[str, Any]) -> Episode:
    return Episode(*(record[field] for field in Episode._fields))


def contradict(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two records of one episode cannot both be true. A lost one says nothing."""
    keys = [key for key in ("success", "steps", "init_hash", "actions_hash") if key in first and key in second]
    differ = any(first[key] != second[key] for key in keys) or bool(first["error"]) != bool(second["error"])
    return differ and not first["lost"] and not second["lost"]


@dataclass
class Run:
    setup: dict[str, Any]
    """`Plan.describe()`, `probes`, and the user's `groups` and any `compare`, `stop_early` and `curves`."""
    records: dict[Episode, dict[str, Any]]
    folder: Path | None = None
    _log: BinaryIO | None = None

    def add(self, record: dict[str, Any]) -> None:
        if self._log:
            line = _line(record).encode()
            while line:  # Unbuffered, so that it survives a kill; a full disk may take only part of it.
                line = line[self._log.write(line) :]
        self.records[episode_of(record)] = record

    def probes(self, task: str) -> dict[str, Any]:
        return self.setup.get("probes", {}).get(task, {"variants": {}, "policies": {}})

    def save_setup(self) -> None:
        if self.folder:
            write_text(self.folder / SETUP, json.dumps(self.setup, indent=1) + "\n")


def read_run(folder: StrPath) -> Run:
    """A torn last line, which a kill or a full disk can leave, is passed over. Other damage is refused."""
    folder = as_path(folder)
    try:
        setup = json.loads((folder / SETUP).read_bytes())
        version, _ = int(setup["format"]), setup["tasks"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a folder that `canon-gym eval --out` wrote: {error}") from error
    if version > FORMAT:
        raise InputError(f"{folder} has result format {version}, newer than {FORMAT}. Upgrade canon_gym.")
    log = folder / EPISODES
    lines = log.read_bytes().rstrip().splitlines() if log.exists() else []
    lines_read = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                record = json.loads(line)
                if not isinstance(record, dict) or not record.keys() >= _FIELDS:
                    raise InputError(f"it lacks some of {sorted(_FIELDS)}")
                record.setdefault("lost", str(record["error"]).startswith(_LOST_IN_FORMAT_1))
                lines_read.append((number, record))
        except ValueError as error:
            if number < len(lines):
                raise InputError(
                    f"Line {number} of {log} is damaged ({error}). Delete it, and evaluate again."
                ) from error
    records: dict[Episode, dict[str, Any]] = {}
    for number, record in lines_read:
        episode = episode_of(record)
        if not _planned(episode, setup) or contradict(records.setdefault(episode, record), record):
            raise InputError(
                f"Line {number} of {log} is of another run, or contradicts an earlier line. Delete it. To join runs, "
                "give their folders to `canon-gym report`."
            )
    if version == 1:
        setup["probes"] = {task: _unprobed(about) for task, about in setup["tasks"].items()}
    return Run(setup, records, folder)


def _planned(episode: Episode, setup: dict[str, Any]) -> bool:
    about = setup["tasks"].get(episode.task, {"policies": (), "variants": ()})
    seeds = range(setup["seed"], setup["seed"] + setup["episodes"])
    return episode.policy in about["policies"] and episode.variant in about["variants"] and episode.seed in seeds


def _unprobed(about: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named the user's code, and did not identify it."""

    def unknown(policy: dict[str, Any]) -> list[str]:
        models = [key for key in ("masks", "depth") if ":" in str(policy[key]) and not policy[f"{key}_sha256"]]
        return models + ([] if "sha256" in policy or policy["view"] == "true state" else ["actions"])

    return {"variants": {}, "policies": {name: dict.fromkeys(unknown(p)) for name, p in about["policies"].items()}}


def read_whole_run(folder: StrPath) -> Run:
    """The episodes that end first are the quick successes, so a part of a run would flatter its policies."""
    run = read_run(folder)
    if missing := next_episodes(run.setup, run.records):
        planned = "" if run.setup.get("stop_early") else f" of its {len(run.records) + len(missing)}"
        raise InputError(f"{folder} has {len(run.records)}{planned} episodes. Run its command again to finish.")
    return run


@contextmanager
def claimed(folder: Path | None) -> Iterator[Run | None]:
    """Be the folder's only writer. Yield the run that it holds, if any."""
    if folder is None:
        yield None
        return
    if folder.exists() and not (folder / SETUP).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} exists and holds no run, and nothing is overwritten. Choose another --out.")
    with locked(folder):
        try:
            yield read_run(folder) if (folder / SETUP).exists() else None
        except OSError as error:
            if isinstance(error, WriteError):
                raise
            raise WriteError(
                f"Cannot write to {folder}: {error}. Finished episodes are kept; fix that, and run the same command."
            ) from error


@contextmanager
def logging_run(folder: Path | None, setup: dict[str, Any], kept: dict[Episode, dict[str, Any]]) -> Iterator[Run]:
    """A run that starts from these records, in a folder that is `claimed`."""
    run = Run({"format": FORMAT, **setup}, kept, folder)
    if folder is None:
        yield run
        return
    if (folder / EPISODES).exists():  # First, so that no kill leaves dropped records under the new set-up.
        write_text(folder / EPISODES, "".join(map(_line, kept.values())))
    run.save_setup()
    with (folder / EPISODES).open("ab", buffering=0) as run._log:
        yield run
        os.fsync(run._log.fileno())


def _line(record: dict[str, Any]) -> str:
    return json.dumps(record) + "\n"


def differences(before: Any, after: Any, place: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**after, **before}:
            yield from differences(before.get(key), after.get(key), f"{place}/{key}".lstrip("/"))
    elif before != after:
        was, now = ("absent" if v is None else "present" if isinstance(v, dict) else repr(v) for v in (before, after))
        yield f"{place} was {was}, and is now {now}"
