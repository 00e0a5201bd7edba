"""A run's folder: `run.json` says what was asked, and `episodes.jsonl` grows by a line per finished episode."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from canon_gym.errors import InputError
from canon_gym.evaluation.plan import Episode
from canon_gym.files import write_text

FORMAT = 1
SETUP, EPISODES = "run.json", "episodes.jsonl"
_FIELDS = {*Episode._fields, "success", "steps", "init_hash", "error", "stage"}


def episode_of(record: dict[str, Any]) -> Episode:
    return Episode(*(record[field] for field in Episode._fields))


@dataclass
class Run:
    setup: dict[str, Any]
    """`Plan.describe()`, and the user's `groups`."""
    records: dict[Episode, dict[str, Any]]
    folder: Path | None = None
    _log: BinaryIO | None = None

    def add(self, record: dict[str, Any]) -> None:
        if self._log:
            line = _line(record).encode()
            while line:  # Unbuffered, so that it survives a kill; a full disk may take only part of it.
                line = line[self._log.write(line) :]
        self.records[episode_of(record)] = record


def read_run(folder: Path) -> Run:
    """A torn last line, which a kill or a full disk can leave, is passed over. Other damage is refused."""
    try:
        setup = json.loads((folder / SETUP).read_bytes())
        version, _ = int(setup["format"]), setup["tasks"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a folder that `canon-gym eval --out` wrote: {error}") from error
    if version > FORMAT:
        raise InputError(f"{folder} has result format {version}, newer than {FORMAT}. Upgrade canon_gym.")
    log = folder / EPISODES
    lines = log.read_bytes().rstrip().splitlines() if log.exists() else []
    records: dict[Episode, dict[str, Any]] = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                record = json.loads(line)
                if not isinstance(record, dict) or not record.keys() >= _FIELDS:
                    raise InputError(f"it lacks some of {sorted(_FIELDS)}")
                records.setdefault(episode_of(record), record)
        except ValueError as error:
            if number < len(lines):
                raise InputError(
                    f"Line {number} of {log} is damaged ({error}). Delete it, and evaluate again."
                ) from error
    return Run(setup, records, folder)


def read_whole_run(folder: Path) -> Run:
    """The episodes that end first are the quick successes, so a part of a run would flatter its policies."""
    run = read_run(folder)
    cells = sum(len(task["variants"]) * len(task["policies"]) for task in run.setup["tasks"].values())
    if len(run.records) < (planned := cells * run.setup["episodes"]):
        raise InputError(f"{folder} has {len(run.records)} of its {planned} episodes. Run its command again to finish.")
    return run


@contextmanager
def open_run(folder: Path | None, setup: dict[str, Any]) -> Iterator[Run]:
    """Start or resume, alone. Episodes that ended in an error are dropped, to be played again."""
    setup = {"format": FORMAT, **setup}
    if folder is None:
        yield Run(setup, {})
        return
    if folder.exists() and not (folder / SETUP).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} exists and holds no run, and nothing is overwritten. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another evaluation is writing to {folder}. Wait for it, or choose another --out.") from error
    with lock:
        finished = {}
        if (folder / SETUP).exists():
            earlier = read_run(folder)
            finished = {episode: record for episode, record in earlier.records.items() if record["error"] is None}
            _check_same(folder, earlier.setup, setup, {episode[:2] for episode in finished})
        write_text(folder / SETUP, json.dumps(setup, indent=1) + "\n")
        write_text(folder / EPISODES, "".join(map(_line, finished.values())))
        with (folder / EPISODES).open("ab", buffering=0) as log:
            yield Run(setup, finished, folder, log)
            os.fsync(log.fileno())


def _line(record: dict[str, Any]) -> str:
    return json.dumps(record) + "\n"


def _check_same(folder: Path, earlier: dict[str, Any], now: dict[str, Any], scored: set[tuple[str, str]]) -> None:
    """Only a policy that has finished no episode may change, so that one that failed can be mended."""

    def binding(setup: dict[str, Any]) -> dict[str, Any]:
        tasks = {
            task: {**about, "policies": {n: p if (task, n) in scored else {} for n, p in about["policies"].items()}}
            for task, about in setup["tasks"].items()
        }
        return {"seed": setup["seed"], **tasks}

    changes = list(differences(binding(earlier), binding(now)))
    if now["episodes"] < earlier["episodes"]:
        changes.append(f"episodes was {earlier['episodes']} and can only grow")
    if changes and scored:
        raise InputError(
            f"{folder} holds a run with a different configuration, and is left as it is: {'; '.join(changes[:4])}. "
            "Repeat its command, or choose another --out."
        )


def differences(before: Any, after: Any, place: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**after, **before}:
            yield from differences(before.get(key), after.get(key), f"{place}/{key}".lstrip("/"))
    elif before != after:
        was, now = ("absent" if v is None else "present" if isinstance(v, dict) else repr(v) for v in (before, after))
        yield f"{place} was {was}, and is now {now}"
