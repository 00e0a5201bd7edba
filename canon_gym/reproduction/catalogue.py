"""Every table, with the published figures of "Choose What to Observe" (Ding et al.) and of ARRO."""

from dataclasses import replace

from canon_gym.bundle import Recipe
from canon_gym.envs.tasks import BENCHMARKS
from canon_gym.learning.loop import TrainingConfig
from canon_gym.ood_variants import BackgroundTexture, Distractors, RobotColour, TableTexture
from canon_gym.reproduction.experiment import Experiment, MaskExperiment, Method, Segmenter
from canon_gym.tasks.metaworld.specs import MT10_FAMILY

RECIPES = {MT10_FAMILY: Recipe(50, TrainingConfig(3000, 32, 5e-3))}
"""For scenes that have no bundled weights, by `Task.segmenter_home`."""

RGB = Method("rgb", "rgb")
AUGMENTED = Method("rgb, augmented", "rgb", recolour=True, without=("patched",))
"""On development colours, patches on top of the repainting made this baseline weaker."""
L0, L1, BLIND = Method("l0", "l0"), Method("l1", "l1"), Method("blind", "rgb", blind=True)
MASKED, ARRO = Method("masked", "masked"), Method("arro", "arro")
_RLBENCH = "RLBench's own tasks"
_VLM = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"


def _oracle(method: Method) -> Method:
    return replace(method, label=f"{method.label}, true masks", scoring={"masks": "sim"})


def _tracked(method: Method, name: str, prompts: object, episodes: int) -> Method:
    scoring = {"masks": "sam2", "prompts": prompts}
    return replace(method, label=f"{method.label}, {name}", scoring=scoring, episodes=episodes)


def _published(labels: tuple[str, ...], **tasks: tuple[str, ...]) -> dict[tuple[str, str], str]:
    return {
        (f"Canon{task}", label): row for task, rows in tasks.items() for label, row in zip(labels, rows, strict=True)
    }


def _on_rlbench(experiment: Experiment) -> Experiment:
    """The same on the paper's own tasks."""

    def renamed(task: str) -> str:
        return task.replace("Canon", "CanonRLBench")

    paper = {(renamed(task), label): row for (task, label), row in experiment.paper.items()}
    title = f"{experiment.title.partition(',')[0]}, on RLBench"
    return replace(experiment, title=title, tasks=tuple(map(renamed, experiment.tasks)), paper=paper, paper_is="")


def _up_to_ood2(*tasks: str) -> tuple[str, ...]:
    return tuple(f"{task}-{variant}" for task in tasks for variant in ("ID", "OOD1", "OOD2"))


_PAPERS, _OURS = ("rgb", "l0", "l1"), (RGB, AUGMENTED, L0, L1, _oracle(L0))
_III = Experiment(
    "Table III: table colours, on the hinged counterparts",
    ("CanonCloseGrill", "CanonToiletSeatDown", "CanonCloseMicrowave", "CanonOpenBox"),
    _OURS,
    _published(
        _PAPERS,
        CloseGrill=("84.0 14.7 30.7 48.0", "74.7 73.3 74.0 73.3", "82.7 81.3 82.0 82.0"),
        ToiletSeatDown=("94.7 14.7 47.3 52.7", "83.3 83.3 80.7 80.7", "91.3 89.3 89.3 87.3"),
        CloseMicrowave=("80.7 7.3 11.3 10.7", "86.7 84.7 82.7 83.3", "96.7 92.0 91.3 89.3"),
        OpenBox=("60.0 1.3 1.3 4.7", "60.0 52.0 54.7 52.0", "62.0 62.0 57.3 51.3"),
    ),
    _RLBENCH,
)
_VI = MaskExperiment(
    "Table VI: SAM 3's masks before and after LoRA",
    _up_to_ood2("CanonToiletSeatDown"),
    (Segmenter("SAM 3", "sam3"), Segmenter("SAM 3 with LoRA", "sam3", adapted=True)),
    _published(
        ("SAM 3", "SAM 3 with LoRA"), ToiletSeatDown=("0.0/23.9 0.0/32.9 0.0/14.0", "99.3/99.5 98.9/99.2 99.1/99.2")
    ),
    "RLBench's own task",
)
_VII = Experiment(
    "Table VII: SmolVLA, on the hinged counterparts",
    _up_to_ood2("CanonCloseMicrowave", "CanonCloseGrill"),
    _OURS,
    _published(
        _PAPERS, CloseGrill=("76 46 42", "70 64 66", "72 66 66"), CloseMicrowave=("64 4 8", "70 64 60", "84 78 76")
    ),
    _RLBENCH,
    preset="smolvla",
)
_NARROW_VLA = {"base": _VLM, "num_vlm_layers": 2, "expert_width_multiplier": 0.25, "resize_imgs_with_padding": [64, 64]}
_FIRST_FRAME = "SAM 2 from a true first frame"
_CHOICE = {"pick": "{target}", "model": _VLM}
_CHOSEN = {
    "agentview": {"arm": {"box": [26, 0, 63, 22]}, "gripper": {"box": [26, 16, 61, 36]}, "target": _CHOICE},
    "armview": {"arm": {"box": [9, 0, 54, 36]}, "gripper": {"box": [31, 21, 57, 40]}, "target": _CHOICE},
}
"""The end effector always starts in these boxes."""

TABLES: dict[str, Experiment | MaskExperiment] = {
    "I": Experiment(
        "Table I: cube and table colours, on Lift",
        ("CanonLiftObj", "CanonLiftBg"),
        _OURS,
        _published(
            _PAPERS,
            LiftObj=("98.7 24.0 83.3 81.3", "98.7 92.0 89.3 87.3", "98.7 92.0 88.7 88.7"),
            LiftBg=("98.7 8.0 46.0 1.3", "98.7 90.0 94.7 87.3", "98.7 89.3 95.3 88.7"),
        ),
        seeds=3,
    ),
    "II": Experiment(
        "Table II: YCB clutter, in ManiSkill",
        ("CanonGraspYCB",),
        _OURS,
        _published(_PAPERS, GraspYCB=("98 25 10 10", "96 96 92 92", "96 96 92 94")),
        seeds=3,
    ),
    "III": _III,
    "III-rlbench": _on_rlbench(_III),
    "V": Experiment(
        "Table V: without the robot's mask, for policies that see only images",
        ("CanonLift-ID", "CanonCloseGrill-ID"),
        (Method("target-only", "target-only"), L0),
        _published(("target-only", "l0"), Lift=("7.3", "98.7"), CloseGrill=("5.3", "74.7")),
        "Lift and RLBench's own grill",
        settings={"image_only": True},
    ),
    "VI": _VI,
    "VI-stand-ins": replace(
        _VI,
        title="Table VI: masks, with stand-ins for SAM 3",
        methods=(Segmenter(_FIRST_FRAME, "sam2", "sim", episodes=1), Segmenter("the bundled segmenter", "learned")),
        paper=dict(zip([("CanonToiletSeatDown", _FIRST_FRAME), ("CanonToiletSeatDown", "the bundled segmenter")],
                       _VI.paper.values(), strict=True)),
        paper_is="SAM 3 on RLBench's own task: before LoRA in the first row, and after it in the second",
    ),
    "VII": _VII,
    "VII-narrow": replace(
        _VII,
        title="Table VII: a narrow SmolVLA, on one task",
        tasks=_up_to_ood2("CanonCloseMicrowave"),
        paper_is="the whole SmolVLA, on RLBench's own task",
        # Augmented images would pass through the vision tower at every step, which takes hours on a CPU.
        methods=(RGB, L0, L1, _oracle(L0)),
        settings={**_NARROW_VLA, "chunk_size": 8, "num_steps": 5},
        budget=TrainingConfig(800, 32, 1e-3),
    ),
    "VIII": Experiment(
        "Table VIII: S2's two channels against L1, on the hinged counterparts",
        ("CanonCloseGrill", "CanonCloseMicrowave"),
        (Method("s2", "s2"), L1),
        _published(
            ("s2", "l1"),
            CloseGrill=("48.7 45.3 40.0 42.7", "82.7 81.3 82.0 82.0"),
            CloseMicrowave=("64.0 60.7 58.7 61.3", "96.7 92.0 91.3 89.3"),
        ),
        _RLBENCH,
    ),
    "arro": Experiment(
        "ARRO: an altered scene",
        ("CanonLift-ID",),
        (RGB, AUGMENTED, MASKED, ARRO, _oracle(ARRO)),
        variants=lambda: {
            "variants": {"altered": [BackgroundTexture(1), TableTexture(1), RobotColour(1), Distractors(0.5)]}
        },
    ),
    "cross-embodiment": Experiment(
        "ARRO: from the Panda to a UR5e",
        ("CanonPick-ID", "CanonPickUR5e-ID"),
        (RGB, AUGMENTED, MASKED, ARRO, _oracle(MASKED), _oracle(ARRO), _tracked(ARRO, _FIRST_FRAME, "sim", 4)),
        _published(("rgb", "masked", "arro"), Pick=("95", "15", "100"), PickUR5e=("0", "12", "99")),
        "its Diffusion Policy",
    ),
    "spatial-choice": Experiment(
        "ARRO: one of two identical cubes, by a phrase",
        ("CanonChoose-ID",),
        (
            *(RGB, ARRO, _oracle(MASKED), _oracle(ARRO)),
            *(_tracked(ARRO, _FIRST_FRAME, "sim", 5), _tracked(ARRO, "SAM 2 from SmolVLM2's choice", _CHOSEN, 5)),
        ),
    ),
    "visual": Experiment(
        "Every visual factor at severity 0.5, on Lift",
        ("CanonLift",),
        (RGB, AUGMENTED, MASKED, ARRO, L0, L1, _oracle(L0)),
        variants=lambda: {"suite": "visual"},
    ),
    "robomimic": Experiment(
        "robomimic's Can and Square, and Stack", ("CanonCan", "CanonSquare", "CanonStack"), (RGB, L0, BLIND)
    ),
    "mt10": Experiment("Meta-World's MT10", BENCHMARKS["CanonMetaWorld/mt10"], (RGB, L0), mean=True),
    "headline": Experiment("Both colours at once, on Lift", ("CanonLift",), (RGB, AUGMENTED, L0, L1, BLIND)),
}  # fmt: skip
