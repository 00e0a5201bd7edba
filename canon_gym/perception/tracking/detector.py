"""Text to a box, with Grounding DINO (ARRO's Eq. 1)."""

import torch

from canon_gym import hub
from canon_gym.perception.prompts import Marks, NothingFound

MODEL = "IDEA-Research/grounding-dino-tiny"
THRESHOLD = 0.25


class Detector:
    def __init__(self, name: str | None, device: torch.device) -> None:
        folder = hub.fetch(name or MODEL, "foundation")
        self._model = hub.load_model("AutoModelForZeroShotObjectDetection", folder).to(device)
        self._processor = hub.load("AutoProcessor", folder)

    def __call__(self, image: torch.Tensor, words: str) -> Marks:
        """The likeliest box in an image (H, W, 3)."""
        height, width = image.shape[:2]
        # It was trained on lower-case phrases that end in a full stop.
        text, pil_image = words.lower().rstrip(". ") + ".", image.permute(2, 0, 1).cpu()
        inputs = self._processor(images=pil_image, text=text, input_data_format="channels_first", return_tensors="pt")
        outputs = self._model(**inputs.to(image.device))
        scores = outputs.logits[0].float().sigmoid().amax(dim=1)
        if scores.max() < THRESHOLD:
            raise NothingFound(
                f"the detector finds no {words!r}: its best score is {scores.max():.2f}, under {THRESHOLD}. Reword "
                "the prompt, or give a box or points."
            )
        centre, extent = outputs.pred_boxes[0, scores.argmax()].float().cpu().view(2, 2)
        corners = torch.stack([centre - extent / 2, centre + extent / 2]).clamp(0, 1) * torch.tensor([width, height])
        return Marks(box=tuple(map(tuple, corners.tolist())))
