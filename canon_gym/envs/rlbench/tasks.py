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
        horizon=400,
        cameras=("front", "wrist"),
        renderers=("native",),
        packages=("rlbench", "pyrep"),
        threads=False,
        exclusive=True,
    )
    for name, instruction in {
        "CloseGrill": "close the grill",
        "ToiletSeatDown": "toilet seat down",
        "CloseMicrowave": "close microwave",
        "OpenBox": "open box",
    }.items()
]
