"""SAM 2's default, the clicks of `canon-gym prompt` and a distilled student, on a clip of a real arm.

The clip is `examples/` of github.com/michaelyuancb/roboengine: video_original.mp4, video_mask_robot.mp4 and
video_mask_obj.mp4. Its masks were made by that project's models, so an IoU here is agreement with another model.
Times are CPU seconds on one thread. Each step keeps its result in --out, and is not run again.
"""

import argparse
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from common import print_table
from PIL import Image

from canon_gym import Canonicalizer, canonicalize
from canon_gym.adaptation.distill import BUDGET, distill
from canon_gym.datasets.video import media, open_video_dataset
from canon_gym.frames import is_robot, is_target

PROMPTS = {
    "arm": {"points": [[205, 160], [210, 60], [360, 15], [422, 55]]},
    "gripper": {"box": [440, 170, 550, 265]},
    "target": {"box": [528, 228, 662, 318]},
}


def frames(path):
    return open_video_dataset(path).frames()


def segmented(images, **perception):
    """The labels and the seconds of each frame."""
    canonicalizer, labels, seconds = Canonicalizer(**perception), [], []
    for image in images:
        start = time.process_time()
        labels.append(canonicalizer.perceive({"image": image[None, None]})["labels"][0, 0])
        seconds.append(time.process_time() - start)
    return {"labels": np.stack(labels), "seconds": np.array(seconds)}


def kept(path, work):
    if not path.exists():
        np.savez_compressed(path, **work())
    return dict(np.load(path))


def replay(labels):
    """A model that gives these labels in turn. The tracker never looks ahead, so it would give the same again."""
    left = iter(labels)
    return lambda images: np.stack(list(islice(left, len(images))))


def medians(labels, truths):
    pairs = zip((is_robot(labels), is_target(labels)), truths, strict=True)
    return [f"{np.median((a & b).sum((1, 2)) / (a | b).sum((1, 2))):.3f}" for a, b in pairs]


def clicks(video):
    """The seconds that the page's server takes for each click on the arm."""
    from canon_gym.adaptation.prompting.session import Session

    session, points, seconds = Session(video, Path("unsaved.json"), device="cpu"), PROMPTS["arm"]["points"], []
    for count in range(1, len(points) + 1):
        parts = [{"role": "arm", "prompt": {"points": points[:count]}}]
        start = time.process_time()
        session.masks(0, session.dataset.cameras[0], 0, parts)
        seconds.append(time.process_time() - start)
    return {"seconds": np.array(seconds)}


def main(clip, out, steps):
    video = clip / "video_original.mp4"
    out.mkdir(parents=True, exist_ok=True)
    teacher = kept(out / "default.npz", lambda: segmented(frames(video), masks="sam2", prompts=PROMPTS))
    # Its memory is not yet half full on the last of these, so further frames would cost more.
    start = islice(frames(video), 4)
    full = kept(out / "full.npz", lambda: segmented(start, masks="sam2@1024", prompts=PROMPTS))
    clicked = kept(out / "clicks.npz", lambda: clicks(video))["seconds"]

    count = len(teacher["labels"])
    split = 2 * count // 3
    if not (out / "first.mkv").exists():
        media.write(out / "first.mkv", islice(frames(video), split), [], 30)
    if not (out / "student").exists():
        budget = replace(BUDGET, steps=steps)
        distill(out / "first.mkv", out / "student", replay(teacher["labels"]), budget=budget, device="cpu")
    student = segmented(frames(video), masks=out / "student")
    smaller = (np.array(Image.fromarray(image).resize((640, 480))) for image in islice(frames(video), 60))
    rate = 1 / segmented(smaller, masks=out / "student")["seconds"].mean()

    truths = [np.stack([each[..., 0] > 127 for each in frames(clip / f"video_mask_{n}.mp4")]) for n in ("robot", "obj")]
    last, taught, learned = [truth[split:] for truth in truths], teacher["labels"][split:], student["labels"][split:]
    rows = [
        ["`sam2`, all frames", *medians(teacher["labels"], truths)],
        ["`sam2`, last third", *medians(taught, last)],
        ["student, last third", *medians(learned, last)],
        [
            "student against `sam2`, last third",
            *medians(learned, [is_robot(taught), is_target(taught)]),
        ],
    ]
    print_table([f"Median IoU, {count} frames", "Robot", "Towel"], rows)
    quick, slow = teacher["seconds"].mean(), full["seconds"][-1]
    print(f"`sam2` takes {quick:.2f} s a frame, and `sam2@1024` {slow:.1f} s: {slow / quick:.1f} times as long.")
    print(f"A frame's first click takes {clicked[0]:.1f} s, and the slowest further one {clicked[1:].max():.2f} s.")
    print(f"The student segments {rate:.0f} frames of 640 x 480 a second.", flush=True)
    for name, run in (("default", teacher), ("student", student)):
        if not (out / f"{name}.mkv").exists():
            canonicalize(video, out / f"{name}.mkv", masks=replay(run["labels"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path, help="the folder of the three videos")
    parser.add_argument("--out", type=Path, default=Path("runs/real-footage"))
    parser.add_argument("--steps", type=int, default=BUDGET.steps, help="of the student")
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
