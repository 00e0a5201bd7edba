"""Any of transformers' monocular depth models, with its output turned so that far is large."""

from collections.abc import Collection
from typing import Any

import torch

from canon_gym import hub
from canon_gym.errors import InputError
from canon_gym.frames import Frame
from canon_gym.learning.runtime import pick_device, seeded
from canon_gym.perception.pixels import as_tensor, like
from canon_gym.perception.source import ModelConfig, Rows, Source

_CPU_BATCH, _CUDA_BATCH = 2, 16
_FARTHEST = 100
"""Times the nearest depth in the image. A disparity of 0 would be infinitely far."""


def gives_disparity(config: Any) -> bool:
    """No output says whether near is large, so this goes by what each family was trained on."""
    if config.model_type in ("depth_anything", "prompt_depth_anything"):
        return config.depth_estimation_type == "relative"
    if config.model_type == "dpt":
        # Intel's are MiDaS models. Those on DINOv2 were fitted to the metres of NYU or KITTI.
        return getattr(config.backbone_config, "model_type", None) != "dinov2"
    if config.model_type in ("depth_pro", "glpn", "zoedepth", "tipsv2_dpt"):
        return False
    raise InputError(
        f"It is not known whether a {config.model_type} model gives depth or disparity, and a wrong guess would swap "
        "near and far. Pass a function of your own as depth=, whose values grow with distance."
    )


class HubDepth(Source):
    channels, large = ("depth",), True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if str(config.model).lower().startswith("depth-anything/da3"):
            raise InputError(f'Depth Anything 3 is not in transformers. Pass depth="da3:{config.model}".')
        folder, self._device = hub.fetch(str(config.model), "foundation"), pick_device(config.device)
        self._disparity, self.sha256 = gives_disparity(hub.load("AutoConfig", folder)), hub.fingerprint(folder)
        with seeded(0):
            self._model = hub.load_model("AutoModelForDepthEstimation", folder).to(self._device)
        self._processor = hub.load("AutoImageProcessor", folder)

    @torch.no_grad()
    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        images = as_tensor(frame["image"], self._device)
        values = torch.cat(
            [self._forward(part) for part in images.split(_CUDA_BATCH if images.is_cuda else _CPU_BATCH)]
        )
        if self._disparity:
            values = 1 / values.maximum(values.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12) / _FARTHEST)
        return like(frame["image"], {"depth": values})

    def _forward(self, images: torch.Tensor) -> torch.Tensor:
        inputs = self._processor(images.permute(0, 3, 1, 2), input_data_format="channels_first", return_tensors="pt")
        sizes = [tuple(images.shape[1:3])] * len(images)
        padded = {"source_sizes": sizes} if self._model.config.model_type == "zoedepth" else {}
        outputs = self._model(**inputs.to(self._device))
        maps = self._processor.post_process_depth_estimation(outputs, target_sizes=sizes, **padded)
        return torch.stack([each["predicted_depth"].view(sizes[0]) for each in maps])
