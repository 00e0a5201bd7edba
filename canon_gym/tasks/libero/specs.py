"""LIBERO's tasks in its own order. tasks.tsv has each one's suite, the name of its files, and its goal's predicates."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from canon_gym.envs.task import Task
from canon_gym.ood_variants import GOAL_FACTORS
from canon_gym.ood_variants.presets import CUBE_COLOURS, TABLE_COLOURS, presets
from canon_gym.tasks.libero import files

FAMILY = "CanonLibero"
EPISODES = 50
_HORIZONS = {"spatial": 220, "object": 280, "goal": 300, "10": 520, "90": 400}
_LEROBOT_HORIZONS = _HORIZONS | {"spatial": 280}
_TABLES = {"LIVING_ROOM": "living_room_table", "STUDY": "study_table", "KITCHEN": "table"}

_MOVING_PARTS = {"microwave_1": "microdoorroot", "flat_stove_1": "button"}
_REGIONS = {
    "main_table_stove_front_region": "flat_stove_1",
    "kitchen_table_porcelain_mug_front_region": "porcelain_mug_1",
    "kitchen_table_plate_right_region": "plate_1",
    "living_room_table_plate_left_region": "plate_1",
    "living_room_table_plate_right_region": "plate_1",
    "study_table_desk_caddy_right_region": "desk_caddy_1",
}
"""The goals that are a bare patch of the table, each with the object that the instruction finds it by."""
_WORDS = {
    "akita_black_bowl": "black bowl", "porcelain_mug": "white mug", "white_yellow_mug": "yellow and white mug",
    "red_coffee_mug": "red mug", "chefmate_8_frypan": "frying pan", "new_salad_dressing": "salad dressing",
    "flat_stove": "stove", "button": "stove knob", "microdoorroot": "microwave door", "wooden_two_layer_shelf": "shelf",
    "cabinet_top": "top drawer", "cabinet_middle": "middle drawer", "cabinet_bottom": "bottom drawer",
}  # fmt: skip
_COLOUR = re.compile(r"\b(black|white|yellow|red)\b")
_TOLD_BY_LABEL = re.compile("soup|cheese|dressing|sauce|ketchup|butter|milk|pudding|juice")
"""Groceries share a few shapes."""


def _make(suite: str, stem: str) -> Any:
    from canon_gym.tasks.libero.library import make

    return make(suite, stem)


def _split(name: str) -> tuple[str, str]:
    """An object's name, and what follows it in that of a region or a part."""
    found = re.fullmatch(r"(.+?_\d)(?:_(?!frypan)(.+))?", name)
    assert found
    return found[1], found[2] or ""


def _body(name: str) -> str:
    """The drawer of a region that lies in one, and else the object that has the region."""
    owner, region = _split(name)
    return f"{owner}_cabinet_{region.split('_')[0]}" if "cabinet" in owner and region.endswith("region") else owner


def _roles(predicates: list[list[str]]) -> dict[str, list[str]]:
    """What is moved is the target, where it goes is the goal, and the rest of what the predicates name is `others`."""
    target, goal, others = [], [], []
    for _, subject, *place in predicates:
        if not place:
            target.append(f"{subject}_{_MOVING_PARTS[subject]}" if subject in _MOVING_PARTS else _body(subject))
            others.append(_split(subject)[0])
            continue
        target.append(subject)
        goal += [] if place[0] in _REGIONS else [_body(place[0])]
        others.append(_REGIONS.get(place[0]) or _split(place[0])[0])
    # A drawer that is filled and closed is a goal, and a bowl that is stacked on and carried is a target.
    goal = [name for name in goal if name not in target or _split(name)[1]]
    target = [name for name in target if name not in goal]
    others = [name for name in others if name not in target + goal]
    return {
        role: list(dict.fromkeys(found)) for role, found in {"target": target, "goal": goal, "others": others}.items()
    }


def _text(names: list[str]) -> str:
    kinds = (part or owner[:-2] for owner, part in map(_split, names))
    return " and ".join(dict.fromkeys(_WORDS.get(kind, kind.replace("_", " ")) for kind in kinds))


def _task(suite: str, index: int, stem: str, goal: str) -> Task:
    room, _, words = re.split(r"_SCENE(\d+)_", stem) if stem[0].isupper() else ("", "", stem)
    instruction, predicates = words.replace("_", " "), [each.split() for each in goal.split(", ")]
    roles = _roles(predicates)
    keeps_colour = _COLOUR.search(instruction) or _TOLD_BY_LABEL.search(" ".join(roles["target"]))
    spec: dict[str, Any] = {**roles, **{f"{role}_text": _text(names) for role, names in roles.items()}}
    spec["unsupported"] = () if roles["goal"] else tuple(GOAL_FACTORS)
    if suite == "object":
        spec |= {"expert": f"{__package__}.expert:into_basket", "practice": 130}
    return Task(
        f"{FAMILY}/{suite}-{index}", partial(_make, suite, stem), simulator="libero", instruction=instruction,
        table="floor" if suite == "object" else _TABLES.get(room, "table"),
        twins=list(dict.fromkeys(f"{name[:-1]}*" for name in roles["target"] if not _split(name)[1])),
        presets=presets(TABLE_COLOURS) if keeps_colour else presets(CUBE_COLOURS, TABLE_COLOURS),
        cameras=("agentview", "robot0_eye_in_hand"), image_size=256, controller={"type": "OSC_POSE", "version": "1.4"},
        horizon=_HORIZONS[suite], horizons={"lerobot": _LEROBOT_HORIZONS[suite]}, episodes=EPISODES,
        initial_states=partial(files.initial_states, suite, stem), sources=partial(files.sources, suite, stem),
        scene=f"libero-{suite}-{index}", packages="hf-libero", env_info={"bddl": f"libero_{suite}/{stem}"}, **spec,
    )  # fmt: skip


def _suites() -> Iterator[tuple[str, list[Task]]]:
    rows = defaultdict(list)
    for line in Path(__file__).with_name("tasks.tsv").read_text(encoding="utf-8").splitlines():
        suite, stem, goal = line.split("\t")
        rows[suite].append((stem, goal))
    for suite, each in rows.items():
        yield f"{FAMILY}/{suite}", [_task(suite, index, *row) for index, row in enumerate(each)]


_SUITES = dict(_suites())
TASKS = [task for tasks in _SUITES.values() for task in tasks]
BENCHMARKS = {name: tuple(task.name for task in tasks) for name, tasks in _SUITES.items()}
