"""masks="sam2" beside transformers' own streaming loop: the same weights, frames and first-frame masks.

The plain loop is slow on a CPU, so every third frame of one episode is used. No evaluation has its seed or colours.
"""

import time

import numpy as np
import torch
from common import arguments, machine, print_table
from transformers import AutoConfig, Sam2VideoModel, Sam2VideoProcessor

from canon_gym import Canonicalizer, hub
from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import Label, stack
from canon_gym.ood_variants import Recolor
from canon_gym.perception.scores import WITH_GRIPPER, iou, overlaps
from canon_gym.perception.tracking.tracker import MODEL, RESOLUTION

SHIFTS = [Recolor("target", (0.8, 0.4, 0.9)), Recolor("table", (0.5, 0.35, 0.15))]


def episode(task, every, seed=10**6 + 1):
    env, frames, done = TaskEnv(task), [], False
    env.reset(seed=seed, options={"shifts": SHIFTS})
    while not done:
        frames.append(env.capture(["image", "labels"]))
        done = env.step(env.expert_action())[2]
    return stack(frames[::every])


def plain(resolution):
    folder, size = hub.fetch(MODEL, "foundation"), {"height": resolution, "width": resolution}
    config = AutoConfig.from_pretrained(folder)
    config.image_size = config.prompt_encoder_config.image_size = resolution
    config.memory_attention_rope_feat_sizes = [resolution // 16] * 2
    config.vision_config.backbone_feature_sizes = [[resolution // stride] * 2 for stride in (4, 8, 16)]
    model = Sam2VideoModel.from_pretrained(folder, config=config)
    processor = Sam2VideoProcessor.from_pretrained(folder, size=size, target_size=resolution)

    def track(images, first):
        session, labels = processor.init_video_session(), []
        seen = [int(label) for label in np.unique(first) if label]
        processor.add_inputs_to_inference_session(session, 0, list(seen), input_masks=[first == each for each in seen])
        for image in images:
            inputs = processor(images=image, return_tensors="pt")
            logits = model(session, frame=inputs.pixel_values[0]).pred_masks
            claims = torch.zeros(len(Label), *first.shape)
            claims[seen] = processor.post_process_masks([logits], inputs.original_sizes, binarize=False)[0][:, 0]
            labels.append(claims.argmax(dim=0).numpy())
        return np.stack(labels)

    def run(frames):
        cameras = range(frames["image"].shape[1])
        return np.stack([track(frames["image"][:, each], frames["labels"][0, each]) for each in cameras], axis=1)

    return run


def ours(task, resolution):
    canonicalizer = Canonicalizer("l0", f"sam2@{resolution}", prompts="sim", task=task)

    def run(frames):
        moments = [{key: values[t : t + 1] for key, values in frames.items()} for t in range(len(frames["image"]))]
        return np.concatenate(
            [canonicalizer.perceive(frame, first=[t == 0])["labels"] for t, frame in enumerate(moments)]
        )

    return run


if __name__ == "__main__":
    options = arguments(__doc__, every=3, sizes=f"224,{RESOLUTION},448")
    print(machine(options.task), f"torch threads: {torch.get_num_threads()}")
    frames, sizes, rows = episode(options.task, options.every), sorted(set(map(int, options.sizes.split(",")))), []
    policy_configs = {f'`masks="sam2@{size}"`': ours(options.task, size) for size in sizes}
    policy_configs |= {f"transformers' loop at {size} px": plain(size) for size in (sizes[-1], 1024)}
    for name, run in policy_configs.items():
        start = time.process_time()
        labels = run(frames)
        seconds = (time.process_time() - start) / np.prod(labels.shape[:2])
        scores = iou(overlaps(labels[1:], frames["labels"][1:], WITH_GRIPPER), WITH_GRIPPER)
        rows.append([name, *(f"{value:.3f}" for value in scores.values()), f"{seconds:.2f}"])
        print(*rows[-1], flush=True)
    print_table([f"{np.prod(labels.shape[:2])} frames", *WITH_GRIPPER, "CPU seconds a frame"], rows)
