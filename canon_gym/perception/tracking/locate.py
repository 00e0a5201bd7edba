"""ARRO's Algorithm 1: from prompts to the labels of the frames that they are given on."""

from collections.abc import Sequence
from functools import cache

import torch

from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.perception.pixels import resized
from canon_gym.perception.prompts import Marks, NothingFound, Pick, Prompt, Prompts, Text, flat, worded
from canon_gym.perception.tracking import regions, vlm
from canon_gym.perception.tracking.detector import Detector
from canon_gym.perception.tracking.sam2 import Features, Sam2

_OFF, _ON, _CORNERS = 0, 1, [2, 3]


class Locator:
    """The models that the prompts name are loaded at once, so that a missing one stops nothing later."""

    def __init__(self, prompts: dict[str, Prompts], device: torch.device) -> None:
        self._prompts = prompts
        every = [prompt for each in self._prompts.values() for prompt in flat(each)]
        if any(prompt.episode is not None for prompt in every):
            raise InputError(
                'These prompts name an "episode", which only `canonicalize` and `train distill` can tell. Remove that '
                "key to use them on every episode."
            )
        self._detectors = {m: Detector(m, device) for m in {p.model for p in every if isinstance(p, Text)}}
        self._judges = {m: vlm.open_model(m, device) for m in {p.model for p in every if isinstance(p, Pick)}}

    def check(self, camera: str, height: int, width: int) -> None:
        """Refuse marks that do not fit the camera's images, before their frame comes."""
        for prompt in flat(self._prompts[camera]):
            if isinstance(prompt, Marks):
                prompt.check(height, width)

    def due(self, camera: str, frame: int) -> Prompts:
        now = {label: tuple(p for p in each if p.frame == frame) for label, each in self._prompts[camera].items()}
        return {label: several for label, several in now.items() if several}

    def __call__(
        self, sam: Sam2, image: torch.Tensor, features: Features, prompts: Prompts, target_text: str
    ) -> torch.Tensor:
        """Labels (H, W) of an image (H, W, 3). Where masks overlap, the target wins."""
        proposals = cache(lambda: regions.propose(sam, features, image.shape[:2]))

        def mask_of(prompt: Prompt) -> torch.Tensor:
            if isinstance(prompt, Pick):
                pil_image = regions.numbered(image.cpu().numpy(), proposals())
                chosen = vlm.pick(self._judges[prompt.model], pil_image, prompt.words, len(proposals()))
                return torch.from_numpy(proposals()[chosen].any(axis=0)).to(image.device)
            marks = self._detectors[prompt.model](image, prompt.words) if isinstance(prompt, Text) else prompt
            return resized(segment(sam, features, marks, image.shape[:2]), image.shape[:2])[0] > 0

        labels = image.new_zeros(image.shape[:2])
        for label, several in prompts.items():
            for prompt in several:
                labels[mask_of(worded(prompt, target_text))] = int(label)
        if lost := [Label(label).name.lower() for label in prompts if not (labels == label).any()]:
            raise NothingFound(
                f"the prompt for the {lost[0]} gives no pixel of its own. Reword it, or give a box or points on it."
            )
        return labels


def segment(sam: Sam2, features: Features, marks: Marks, size: Sequence[int]) -> torch.Tensor:
    """Logits (1, h, w) of what is marked on an image of this (height, width)."""
    points = torch.tensor([*marks.box, *marks.points, *marks.negative]) / torch.tensor([size[1], size[0]])
    kinds = [*(_CORNERS if marks.box else []), *[_ON] * len(marks.points), *[_OFF] * len(marks.negative)]
    # A single point may mean a part or the whole, so the model offers several masks and rates them.
    logits, quality = sam.segment(features, points[None], torch.tensor([kinds]), several=len(points) == 1)
    return logits[:, quality[0].argmax()]
