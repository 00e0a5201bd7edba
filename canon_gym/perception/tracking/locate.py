"""ARRO's Algorithm 1: from prompts to the labels of an episode's first frame."""

from collections.abc import Sequence
from functools import cache

import torch

from canon_gym.errors import InputError
from canon_gym.frames import Label
from canon_gym.perception.pixels import resized
from canon_gym.perception.prompts import Marks, NothingFound, Pick, Prompt, Prompts, Text, worded
from canon_gym.perception.tracking import regions, vlm
from canon_gym.perception.tracking.detector import Detector
from canon_gym.perception.tracking.sam2 import Features, Sam2

_ON, _CORNERS = 1, [2, 3]


class Locator:
    """The models that the prompts name are loaded at once, so that a missing one stops nothing later."""

    def __init__(self, prompts: dict[str, Prompts], device: torch.device) -> None:
        self._prompts = prompts
        every = [prompt for each in self._prompts.values() for several in each.values() for prompt in several]
        self._detectors = {m: Detector(m, device) for m in {p.model for p in every if isinstance(p, Text)}}
        self._judges = {m: vlm.open_model(m, device) for m in {p.model for p in every if isinstance(p, Pick)}}

    def __call__(
        self, sam: Sam2, image: torch.Tensor, features: Features, camera: str, target_text: str
    ) -> torch.Tensor:
        """Labels (H, W) of an image (H, W, 3). Where masks overlap, the target wins."""
        proposals = cache(lambda: regions.propose(sam, features, image.shape[:2]))

        def mask_of(prompt: Prompt) -> torch.Tensor:
            if isinstance(prompt, Pick):
                pil_image = regions.numbered(image.cpu().numpy(), proposals())
                chosen = vlm.pick(self._judges[prompt.model], pil_image, prompt.words, len(proposals()))
                return torch.from_numpy(proposals()[chosen].any(axis=0)).to(image.device)
            marks = self._detectors[prompt.model](image, prompt.words) if isinstance(prompt, Text) else prompt
            return _segment(sam, features, marks, image.shape[:2])

        labels = image.new_zeros(image.shape[:2])
        for label, several in self._prompts[camera].items():
            for prompt in several:
                labels[mask_of(worded(prompt, target_text))] = int(label)
        if lost := [Label(label).name.lower() for label in self._prompts[camera] if not (labels == label).any()]:
            raise NothingFound(
                f"the prompt for the {lost[0]} gives no pixel of its own. Reword it, or give a box or points on it."
            )
        return labels


def _segment(sam: Sam2, features: Features, marks: Marks, size: Sequence[int]) -> torch.Tensor:
    height, width = size
    points = torch.tensor(marks.points) / torch.tensor([width, height])
    if points.min() < 0 or points.max() > 1:
        raise InputError(f"The prompt {marks.points} lies outside the image, which is {width} x {height} pixels.")
    if marks.box and points[1].mul(torch.tensor(size[::-1])).max() <= 1:
        raise InputError(f"The box {marks.points} is within the first pixel. Give pixels, not shares of the image.")
    kinds = torch.tensor([_CORNERS if marks.box else [_ON] * len(points)])
    # A single point may mean a part or the whole, so the model offers several masks and rates them.
    logits, quality = sam.segment(features, points[None], kinds, several=len(points) == 1)
    return resized(logits[0], size)[quality[0].argmax()] > 0
