"""The compact U-Net. Its first layer halves the image and its last unfolds it, so nothing runs at full size."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from canon_gym.frames import TARGET_ALONE, Label, is_robot
from canon_gym.perception.pixels import interpolated

WIDTHS = (24, 40, 64)
_RESTORER_WIDTH = 32
_ABSENT = -4.0
"""The logit of a role that has yet to be learned."""


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, padding=1)
        self.norm: nn.BatchNorm2d | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        layer = self.convolution
        if len(x) == 1 and x.is_cpu and not self.training and torch.backends.mkldnn.is_available():
            # For a single small image torch would choose a kernel of its own, which is half as fast.
            x = torch.mkldnn_convolution(x, layer.weight, layer.bias, (1, 1), layer.stride, (1, 1), 1)
        else:
            x = layer(x)
        return (x if self.norm is None else self.norm(x)).relu_()


class Features(NamedTuple):
    fine: torch.Tensor
    """At half the image's size."""
    coarse: torch.Tensor


class Restorer(nn.Module):
    """The head that maps an image to the ID appearance: restored = keep * gain * image + (1 - keep) * paint.

    `keep` and `paint` are maps at the network's size, and `gain` undoes the light's colour and strength. So what needs
    no change keeps the detail of an image of any size.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        fine, _, coarse = widths
        self.context = nn.Linear(coarse, fine + 3)
        self.place = nn.Conv2d(coarse, fine, 1)
        self.hidden = _Layer(fine, _RESTORER_WIDTH)
        self.head = nn.Conv2d(_RESTORER_WIDTH, 4 * 2 * 2, 1)
        for parameter in (*self.context.parameters(), *self.place.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Features, images: torch.Tensor) -> torch.Tensor:
        """`images` are those of the features at any size, (N, 3, H, W) from 0 to 1."""
        context = self.context(features.coarse.mean((2, 3)))[..., None, None]
        wide = F.interpolate(self.place(features.coarse) + context[:, 3:], features.fine.shape[2:])
        maps = F.pixel_shuffle(self.head(self.hidden(features.fine + wide)), 2).float()
        maps = interpolated(maps, images.shape[2:])
        return torch.lerp(maps[:, 1:] + 0.5, images * (0.1 * context[:, :3].float()).exp(), maps[:, :1].sigmoid())


class UNet(nn.Module):
    """(N, 3, H, W) from 0 to 1, to (N, 3 + roles, H, W): the logits of robot, gripper and `roles`; log depth.

    If it `restores`, its `restorer` reads the same `features`.
    """

    def __init__(
        self, widths: Sequence[int] = WIDTHS, roles: Sequence[Label] = TARGET_ALONE, restores: bool = False
    ) -> None:
        super().__init__()
        self.roles = tuple(roles)
        fine, middle, coarse = widths
        self.down = nn.ModuleList(
            [
                nn.Sequential(_Layer(3, fine, 4, 2), _Layer(fine, fine)),
                nn.Sequential(_Layer(fine, middle, 3, 2), _Layer(middle, middle)),
                nn.Sequential(_Layer(middle, coarse, 3, 2), _Layer(coarse, coarse), _Layer(coarse, coarse)),
            ]
        )
        self.narrow = nn.ModuleList([nn.Conv2d(coarse, middle, 1), nn.Conv2d(middle, fine, 1)])
        self.up = nn.ModuleList([_Layer(middle, middle), _Layer(fine, fine)])
        self.head = nn.Conv2d(fine, (3 + len(roles)) * 2 * 2, 3, padding=1)
        self.restorer = Restorer(widths) if restores else None

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.segment(self.features(images))

    def segment(self, features: Features) -> torch.Tensor:
        return F.pixel_shuffle(self.head(features.fine), 2)

    def features(self, images: torch.Tensor) -> Features:
        x, skips = images * 2 - 1, []
        for layers in self.down:
            skips.append(x := layers(x))
        for narrow, up, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            x = up(skip + F.interpolate(narrow(x), skip.shape[2:]))
        return Features(x, skips[-1])

    @torch.no_grad()
    def set_roles(self, roles: Sequence[Label]) -> None:
        """Keep the outputs that `roles` shares with the present ones. A new role starts out predicted nowhere."""
        old, before, after = (
            self.head,
            ["robot", "gripper", *self.roles, "depth"],
            ["robot", "gripper", *roles, "depth"],
        )
        self.roles, self.head = tuple(roles), nn.Conv2d(old.in_channels, len(after) * 2 * 2, 3, padding=1)
        for name, blank in (("weight", 0.0), ("bias", _ABSENT)):
            learned = dict(zip(before, getattr(old, name).chunk(len(before)), strict=True))
            rows = [learned.get(output, torch.full_like(learned["robot"], blank)) for output in after]
            getattr(self.head, name).copy_(torch.cat(rows))

    def _layers(self) -> list[_Layer]:
        return [module for module in self.modules() if isinstance(module, _Layer)]

    def hidden_weights(self) -> list[torch.Tensor]:
        convolutions: list[Any] = [*(layer.convolution for layer in self._layers()), *self.narrow]
        return [each.weight for each in convolutions]

    @torch.no_grad()
    def add_norms(self, sample: torch.Tensor | None = None) -> None:
        """Batch normalization, for training only. Given a `sample` of images, it changes no output on those."""

        def match(convolution: Any, _: Any, output: torch.Tensor) -> None:
            norms[convolution].weight.data, norms[convolution].bias.data = torch.std_mean(output, (0, 2, 3))
            # The norm undoes any scale. At this one, a step counts for as much as late in a first training.
            convolution.weight *= 3 / convolution.weight.flatten(1).norm(dim=1).view(-1, 1, 1, 1)

        norms = {layer.convolution: nn.BatchNorm2d(layer.convolution.out_channels) for layer in self._layers()}
        if sample is not None:
            with ExitStack() as hooks:
                for convolution in norms:
                    hooks.enter_context(convolution.register_forward_hook(match))
                features = self.features(sample)
                if self.restorer:
                    self.restorer(features, sample)
        for layer in self._layers():
            layer.norm = norms[layer.convolution]

    def fold_norms(self) -> None:
        for layer in self._layers():
            if layer.norm is not None:
                layer.convolution, layer.norm = fuse_conv_bn_eval(layer.convolution, layer.norm), None


def masks_of(labels: torch.Tensor, roles: Sequence[Label] = TARGET_ALONE) -> torch.Tensor:
    """The (N, 2 + roles, H, W) truth for the logits."""
    return torch.stack([is_robot(labels), *(labels == int(label) for label in (Label.GRIPPER, *roles))], dim=1)


def labels_from(logits: torch.Tensor, roles: Sequence[Label] = TARGET_ALONE) -> torch.Tensor:
    """The inverse. The gripper is a part of the robot, so that their seam leaves no hole.

    An object wins over the robot, and of several roles the likeliest wins.
    """
    robot, gripper, target = (logits[:, :3] > 0).to(torch.uint8).unbind(dim=1)
    labels, best = torch.maximum(robot + robot * gripper, target * int(Label.TARGET)), logits[:, 2]
    for index, role in enumerate(roles[1:], 3):
        labels = labels.masked_fill(logits[:, index] > best.clamp(min=0), int(role))
        best = best.maximum(logits[:, index])
    return labels
