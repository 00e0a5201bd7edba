"""The RLBench tasks. No simulator is imported here."""

from canon_gym.envs.task import Task
from canon_gym.ood_variants.presets import TABLE_COLOURS, presets

TASKS = [
    Task(
        f"CanonRLBench{name}",
        scene=f"rlbench-{name.lower()}",
        simulator=f"canon_gym.envs.rlbench.simulator:{name}",
        presets=presets(TABLE_COLOURS),
        instruction=instruction,
        target=target,
        horizon=400,
        cameras=("front", "wrist"),
        renderers=("native",),
        packages=("rlbench", "pyrep"),
        threads=False,
        exclusive=True,
        lacks=("light-direction", "distractors", "look-alikes"),
    )
    for name, (instruction, target) in {
        "CloseGrill": ("close the grill", "grill"),
        "ToiletSeatDown": ("toilet seat down", "toilet"),
        "CloseMicrowave": ("close microwave", "microwave"),
        "OpenBox": ("open box", "box"),
    }.items()
]
