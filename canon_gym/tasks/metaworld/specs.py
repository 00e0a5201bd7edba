"""Meta-World's tasks, written with the keywords of `canon_gym.register`."""

from functools import partial
from typing import Any, NamedTuple

from canon_gym.envs.task import Task

FAMILY = "CanonMetaWorld"
MT10_FAMILY = "metaworld-mt10"
"""Its tasks share one segmenter."""
_ENV = f"{__package__}.env"
_MT10 = (
    *("reach", "push", "pick-place", "door-open", "drawer-open", "drawer-close", "button-press-topdown"),
    *("peg-insert-side", "window-open", "window-close"),
)


class _Thing(NamedTuple):
    names: tuple[str, ...]
    text: str


def _thing(text: str, *names: str) -> _Thing:
    return _Thing(names, text)


def _make(name: str, marker: str | None) -> Any:
    from canon_gym.tasks.metaworld.env import make

    return make(name, marker)


def _task(
    name: str, instruction: str, target: _Thing, goal: _Thing | None = None, others: _Thing | None = None, **spec: Any
) -> Task:
    marker = next((site for site in goal.names if site in _MARKERS), None) if goal else None
    for role, thing in {"target": target, "goal": goal, "others": others}.items():
        spec |= {role: thing.names, f"{role}_text": thing.text} if thing else {}
    return Task(
        f"{FAMILY}/{name}", partial(_make, name, marker), simulator="mujoco", instruction=instruction,
        robot="right_arm_base_link", gripper="hand", table="tablelink", scene=f"metaworld-{name}", horizon=500,
        practice=120, cameras=("corner4", "corner", "gripperPOV"), carried=("behindGripper", "gripperPOV"),
        family=MT10_FAMILY if name in _MT10 else None, packages="metaworld",
        expert=f"{_ENV}:expert", progress=f"{_ENV}:progress", **spec,
    )  # fmt: skip


_MARKERS = ("goal", "mug_goal")
"""The sites that are moved to the episode's goal, in the tasks that give them that role."""
_MARKER, _MUG_MARKER = (_thing("small ball", site) for site in _MARKERS)
_PUCK, _BLOCK, _MUG, _WALL = _thing("puck", "obj"), _thing("block", "obj"), _thing("mug", "obj"), _thing("wall", "wall")
_NUT, _PEG = _thing("ring with a handle", "RoundNut"), _thing("peg", "peg")
_BUTTON, _BUTTON_BOX = _thing("button", "button"), _thing("box", "box")
_BOX_AND_WALL, _MACHINE = _thing("box and wall", "box", "wall"), _thing("coffee machine", "coffee_machine")
_DOOR, _SAFE, _LOCK = _thing("door", "door_link"), _thing("safe", "door"), _thing("lock", "lock_link")
_DRAWER, _CABINET = _thing("drawer", "drawer_link"), _thing("cabinet", "drawer")
_FAUCET, _FAUCET_BASE = _thing("faucet handle", "faucet_link2"), _thing("faucet", "faucetBase")
_HANDLE, _HANDLE_BOX = _thing("handle", "handle_link"), _thing("box", "box")
_PLATE, _NET = _thing("plate", "puck_channel"), _thing("net", "puck_goal")
_STICK, _THERMOS = _thing("stick", "stick"), _thing("thermos", "object")
_PANE, _FRAME = _thing("sliding window", "windowb_a"), _thing("window frame", "window")
_REACH: dict[str, Any] = {"stage": f"{_ENV}:reach_stage"}

TASKS = [
    _task("assembly", "put the ring onto the peg", _NUT, _PEG),
    _task("basketball", "put the ball into the hoop", _thing("ball", "bsktball"), _thing("hoop", "basket_goal")),
    _task("bin-picking", "move the cube into the other bin", _thing("cube", "obj"), _thing("empty bin", "bin_goal"),
          _thing("bin with the cube", "bin_start")),
    _task("box-close", "put the lid on the box", _thing("lid", "boxbodytop"), _thing("box", "boxbody")),
    _task("button-press", "press the button", _BUTTON, None, _BUTTON_BOX),
    _task("button-press-topdown", "press the button from above", _BUTTON, None, _BUTTON_BOX),
    _task("button-press-topdown-wall", "press the button behind the wall from above", _BUTTON, None, _BOX_AND_WALL),
    _task("button-press-wall", "press the button behind the wall", _BUTTON, None, _BOX_AND_WALL),
    _task("coffee-button", "press the button of the coffee machine", _thing("button", "cmbutton"), None,
          _thing("coffee machine and mug", "coffee_machine", "obj")),
    _task("coffee-pull", "pull the mug from the coffee machine to the marker", _MUG, _MUG_MARKER, _MACHINE),
    _task("coffee-push", "push the mug to the marker under the coffee machine", _MUG, _MUG_MARKER, _MACHINE),
    _task("dial-turn", "turn the dial to the marker", _thing("dial", "dial"), _MARKER),
    _task("disassemble", "lift the ring off the peg", _NUT, None, _PEG),
    _task("door-close", "close the door", _DOOR, _MARKER, _SAFE),
    _task("door-lock", "lock the door", _LOCK, None, _SAFE),
    _task("door-open", "open the door", _DOOR, _MARKER, _SAFE),
    _task("door-unlock", "unlock the door", _LOCK, None, _SAFE),
    _task("drawer-close", "close the drawer", _DRAWER, _MARKER, _CABINET),
    _task("drawer-open", "open the drawer", _DRAWER, _MARKER, _CABINET),
    _task("faucet-close", "turn the faucet clockwise to close it", _FAUCET, None, _FAUCET_BASE),
    _task("faucet-open", "turn the faucet counterclockwise to open it", _FAUCET, None, _FAUCET_BASE),
    _task("hammer", "drive the nail in with the hammer", _thing("hammer", "hammerbody"), _thing("nail", "nail_link"),
          _thing("block", "box")),
    _task("hand-insert", "put the block into the hole in the table", _BLOCK, _MARKER),
    _task("handle-press", "press the handle down", _HANDLE, None, _HANDLE_BOX),
    _task("handle-press-side", "press the handle down from the side", _HANDLE, None, _HANDLE_BOX),
    _task("handle-pull", "pull the handle up", _HANDLE, None, _HANDLE_BOX),
    _task("handle-pull-side", "pull the handle up from the side", _HANDLE, None, _HANDLE_BOX),
    _task("lever-pull", "raise the lever to the marker", _thing("lever", "lever_link1"), _MARKER,
          _thing("stand", "lever")),
    _task("peg-insert-side", "insert the peg into the hole from the side", _PEG, _thing("box with a hole", "box")),
    _task("peg-unplug-side", "pull the plug out sideways", _thing("plug", "plug1"), _MARKER, _thing("socket", "box")),
    _task("pick-out-of-hole", "lift the puck out of the hole to the marker", _PUCK, _MARKER),
    _task("pick-place", "pick up the puck and bring it to the marker", _PUCK, _MARKER),
    _task("pick-place-wall", "carry the puck over the wall to the marker", _PUCK, _MARKER, _WALL),
    _task("plate-slide", "slide the plate into the net", _PLATE, _MARKER, _NET),
    _task("plate-slide-back", "slide the plate out of the net to the marker", _PLATE, _MARKER, _NET),
    _task("plate-slide-back-side", "slide the plate sideways out of the net to the marker", _PLATE, _MARKER, _NET),
    _task("plate-slide-side", "slide the plate sideways into the net", _PLATE, _MARKER, _NET),
    _task("push", "push the puck to the marker", _PUCK, _MARKER),
    _task("push-back", "pull the block back to the marker", _BLOCK, _MARKER),
    _task("push-wall", "push the puck around the wall to the marker", _PUCK, _MARKER, _WALL),
    # These two look like pick-place and have its roles, so that one segmenter can serve them all.
    _task("reach", "reach the marker", _PUCK, _MARKER, **_REACH),
    _task("reach-wall", "reach the marker behind the wall", _PUCK, _MARKER, _WALL, **_REACH),
    _task("shelf-place", "put the block on the shelf", _BLOCK, _MARKER, _thing("shelf", "shelf")),
    _task("soccer", "push the ball into the net", _thing("ball", "soccer_ball"), _MARKER, _thing("net", "goal_whole")),
    _task("stick-pull", "pull the thermos to the marker with the stick", _STICK, _MARKER, _THERMOS),
    _task("stick-push", "push the thermos to the marker with the stick", _STICK, _MARKER, _THERMOS),
    _task("sweep", "sweep the block sideways to the marker", _BLOCK, _MARKER),
    _task("sweep-into", "sweep the block into the hole in the table", _BLOCK, _MARKER),
    _task("window-close", "slide the window shut", _PANE, _MARKER, _FRAME),
    _task("window-open", "slide the window open", _PANE, _MARKER, _FRAME),
]  # fmt: skip

BENCHMARKS = {
    f"{FAMILY}/mt10": tuple(f"{FAMILY}/{name}" for name in _MT10),
    f"{FAMILY}/mt50": tuple(task.name for task in TASKS),
}
