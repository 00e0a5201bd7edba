"""A camera's encoder: ResNet-18 on a crop, then keypoints."""

import torch
from torch import nn
from torch.nn import functional as F

from canon_gym.errors import require
from canon_gym.hub import fetching
from canon_gym.policies.network import spatial_softmax

WEIGHTS = "timm/resnet18.a1_in1k"


class ResNetEncoder(nn.Module):
    """(N, frames, H, W, C) uint8 to (N, frames * 2 * keypoints)."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, channels: int, stages: int, keypoints: int, resolution: int, crop: float, fetch: bool) -> None:
        super().__init__()
        self._resolution, self._crop = resolution, crop
        timm = require("timm", "policies")
        with fetching(WEIGHTS):
            self.trunk = timm.create_model(WEIGHTS.partition("/")[2], fetch, features_only=True, out_indices=[stages])
        for name, key in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(name, torch.tensor(self.trunk.pretrained_cfg[key]).view(3, 1, 1))
        # Table VIII: the two channels of `s2` reach the same backbone through a 1 x 1 convolution.
        self.adapter = nn.Identity() if channels == 3 else nn.Conv2d(channels, 3, 1)
        self.heat = nn.Conv2d(self.trunk.feature_info.channels()[0], keypoints, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = images.flatten(0, 1).permute(0, 3, 1, 2) / 255
        if self._resolution:
            pixels = F.interpolate(pixels, self._resolution, mode="bilinear", antialias=True)
        pixels = self.cropped(pixels.permute(0, 2, 3, 1).unflatten(0, images.shape[:2]))
        pixels = (self.adapter(pixels.flatten(0, 1).permute(0, 3, 1, 2)) - self.mean) / self.deviation
        return spatial_softmax(self.heat(self.trunk(pixels)[0])).view(len(images), -1)

    def cropped(self, pixels: torch.Tensor) -> torch.Tensor:
        """(N, frames, H, W, C): the centre or, in training, a random place that an example's frames share."""
        count, (height, width), device = len(pixels), pixels.shape[2:4], pixels.device
        rows, columns = (max(round(side * self._crop), 1) for side in (height, width))
        if not self.training:
            top, left = (height - rows) // 2, (width - columns) // 2
            return pixels[:, :, top : top + rows, left : left + columns]
        y, x = (
            torch.randint(side - kept + 1, (count, 1), device=device) + torch.arange(kept, device=device)
            for side, kept in ((height, rows), (width, columns))
        )
        return pixels[torch.arange(count, device=device)[:, None, None], :, y[:, :, None], x[:, None]].movedim(3, 1)
