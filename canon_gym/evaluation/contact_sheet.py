"""Contact sheets: of variants by views, and of factors by severities."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from canon_gym.envs.task_env import TaskEnv
from canon_gym.frames import stack
from canon_gym.ood_variants import ALL_FACTORS, FACTORS, OWN_FACTORS, Shift
from canon_gym.perception.canonicalizer import Canonicalizer
from canon_gym.perception.prompts import NothingFound

_TILE, _GAP, _MARGIN, _HEADING = 168, 6, 64, 26
_SEVERITIES, _ACROSS = (0.25, 0.5, 1.0), 3


def displayable(images: np.ndarray) -> np.ndarray:
    """Three channels. The two of `s2` show as blue and yellow, one as grey, and of more, the first three."""
    return images[..., {1: [0, 0, 0], 2: [1, 1, 0]}.get(images.shape[-1], slice(3))]


def title_of(canonicalizer: Canonicalizer) -> str:
    return f"{canonicalizer.view_name} (oracle)" if canonicalizer.oracle else canonicalizer.view_name


def contact_sheet(
    env: TaskEnv, variants: Mapping[str, Sequence[Shift]], views: Sequence[Canonicalizer], seed: int = 0
) -> Image.Image:
    """One scene, part of the way through the expert's episode. Each cell has its cameras side by side."""
    actions, font = _approach(env, seed), ImageFont.load_default(15)
    side, shape = _TILE if len(views) <= 3 and len(variants) <= 8 else _TILE // 2, env.config.image_shape
    height, width = (max(round(side * length / max(shape)), _HEADING) for length in shape)
    margin = max(_MARGIN, *(int(font.getlength(variant[:28])) + 2 * _GAP for variant in variants))
    lefts = np.cumsum([margin, *(len(canonicalizer.cameras) * width + _GAP for canonicalizer in views)]).tolist()
    sheet = Image.new("RGB", (lefts[-1], _HEADING + len(variants) * (height + _GAP)), "white")
    pen = ImageDraw.Draw(sheet)
    for canonicalizer, left in zip(views, lefts, strict=False):
        title, title_font, room = title_of(canonicalizer), font, len(canonicalizer.cameras) * width
        if font.getlength(title) > room:
            title, title_font = title.replace(" ", "\n"), ImageFont.load_default(11)
        pen.text((left + room // 2, _HEADING // 2), title, "black", title_font, "mm", spacing=0, align="center")
    for row, (variant, shifts) in enumerate(variants.items()):
        top = _HEADING + row * (height + _GAP)
        pen.text((margin // 2, top + height // 2), variant[:28], "black", font, anchor="mm")
        for canonicalizer, left in zip(views, lefts, strict=False):
            for index, image in enumerate(_after(actions, env, seed, shifts, canonicalizer)):
                enlarged = Image.fromarray(image).resize((width, height), Image.Resampling.NEAREST)
                sheet.paste(enlarged, (left + index * width, top))
    return sheet


def factor_sheet(env: TaskEnv, seed: int = 0) -> Image.Image:
    """The first camera's image of ID, and of every factor that the task has at three severities."""
    blocks: dict[str, list[tuple[Shift, ...]]] = {"ID": [()]}
    blocks |= {
        f"{name}: {', '.join(f'{severity:g}' for severity in _SEVERITIES)}": [(kind(s),) for s in _SEVERITIES]
        for name, kind in ((ALL_FACTORS if env.task.goal else FACTORS) | OWN_FACTORS).items()
        if name not in env.task.unsupported
    }
    actions, raw = _approach(env, seed), Canonicalizer("rgb", cameras=env.cameras[:1])
    rows, columns = env.config.image_shape
    width, height = len(_SEVERITIES) * (columns + 1) + 2 * _GAP, rows + _HEADING
    sheet = Image.new("RGB", (_ACROSS * width, -(-len(blocks) // _ACROSS) * height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for index, (title, appearances) in enumerate(blocks.items()):
        left, top = index % _ACROSS * width + _GAP, index // _ACROSS * height + _HEADING
        pen.text((left, top - _GAP), title, "black", font, anchor="ls")
        for column, shifts in enumerate(appearances):
            sheet.paste(
                Image.fromarray(_after(actions, env, seed, shifts, raw)[0]), (left + column * (columns + 1), top)
            )
    return sheet


def _approach(env: TaskEnv, seed: int) -> list[np.ndarray]:
    """The expert's first actions, if there is one."""
    env.reset(seed=seed)
    actions: list[np.ndarray] = []
    while env.task.has_expert and len(actions) < env.task.horizon and env.simulator.progress() < 0.3:
        actions.append(env.expert_action())
        env.step(actions[-1])
    return actions


def _after(
    actions: Sequence[np.ndarray], env: TaskEnv, seed: int, shifts: Sequence[Shift], canonicalizer: Canonicalizer
) -> Any:
    """Each camera's image after these actions. There are none if a tracker finds nothing to start from."""
    env.reset(seed=seed, options={"shifts": shifts})
    frames = []
    for step in range(len(actions) + 1):
        if canonicalizer.tracks or step == len(actions):
            frames.append(env.capture(canonicalizer.reads, canonicalizer.cameras))
        if step < len(actions):
            env.step(actions[step])
    try:
        if canonicalizer.tracks:
            return displayable(canonicalizer.episode(stack(frames), env.target_text)[-1])
        return displayable(canonicalizer(stack(frames), target_texts=[env.target_text])[-1])
    except NothingFound:
        return []
