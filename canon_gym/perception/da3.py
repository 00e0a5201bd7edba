"""`depth="da3"`: Depth Anything 3, on each image by itself."""

import json
import logging
import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from canon_gym import hub
from canon_gym.errors import InputError, SetupError, require, whole_number
from canon_gym.frames import Frame
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.learning.runtime import half_precision, pick_device, seeded
from canon_gym.perception import lora
from canon_gym.perception.pixels import as_tensor, for_imagenet, like, resized
from canon_gym.perception.source import ModelConfig, Rows, Source

KIND = "da3-adapter"
MODEL = "depth-anything/DA3-BASE"
RESOLUTION = 504
"""Of the longer side."""
_PATCH = 14
_CPU_BATCH, _CUDA_BATCH = 2, 16


class DepthAnything3(Source):
    channels, large = ("depth",), True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        saved = Checkpoint.open(config.checkpoint, KIND) if config.checkpoint else None
        self.base, self.device = saved["base"] if saved else config.model or MODEL, pick_device(config.device)
        resolution = saved["resolution"] if saved else RESOLUTION if config.resolution is None else config.resolution
        self.resolution = whole_number("Depth Anything 3's resolution", resolution, 2 * _PATCH, 2016)
        library = _library()
        folder = hub.fetch(self.base, "da3")
        with seeded(0):
            self.model, self.sha256 = _load(library, folder), hub.fingerprint(folder)
            if saved:
                self.sha256 = lora.restore(saved, self.model, self.adapted_layers(), self.sha256)
        self.model.to(self.device)

    def adapted_layers(self) -> list[str]:
        """The encoder's attention and MLP projections."""
        layers = self.model.named_modules()
        return [name for name, layer in layers if ".pretrained.blocks." in name and isinstance(layer, nn.Linear)]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """From (N, H, W, 3) uint8 to depth (N, H, W), up to a scale."""
        size = images.shape[1:3]
        inner = [max(round(side * self.resolution / max(size) / _PATCH), 1) * _PATCH for side in size]
        # The second axis holds views of one scene, which attend to one another. So each image gets its own row.
        with half_precision(self.device):
            features, _ = self.model.backbone(for_imagenet(images, inner, "bicubic")[:, None], export_feat_layers=[])
        return resized(self.model.head(features, *inner, patch_start_idx=0)["depth"][:, 0], size)

    @torch.no_grad()
    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        images = as_tensor(frame["image"], self.device)
        parts = images.split(_CUDA_BATCH if images.is_cuda else _CPU_BATCH)
        return like(frame["image"], {"depth": torch.cat([self.forward(part) for part in parts])})


def _library() -> Any:
    if not hasattr(torch.jit, "script"):
        raise SetupError(f'Depth Anything 3 needs a torch before 2.16, not {torch.__version__}: pip install ".[da3]"')
    os.environ.setdefault("DA3_LOG_LEVEL", "WARN")  # Or it prints its choice of layers on standard output.
    logging.getLogger("xformers").setLevel(logging.ERROR)  # It asks for attention kernels that nothing here calls.
    with warnings.catch_warnings(action="ignore"):  # Of deprecations in its own code.
        for module in ("model.da3", "cfg", "registry"):
            require(f"depth_anything_3.{module}", "da3")
    return require("depth_anything_3", "da3")


def _load(library: Any, folder: Path) -> Any:
    """The library's own loader imports all its 3D exporters, and passes over missing weights."""
    building, known = library.cfg, library.registry.MODEL_REGISTRY
    try:
        name = json.loads((folder / "config.json").read_bytes())["model_name"]
        model = building.create_object(building.load_config(known[name]))
        missing, _ = safetensors.torch.load_model(nn.ModuleDict({"model": model}), folder / "model.safetensors", False)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{folder} is damaged, or is none of the Depth Anything 3 models {', '.join(known)}. Download it again. "
            f"({type(error).__name__}: {error})"
        ) from error
    if not hasattr(model, "backbone"):
        raise InputError(f"{name} nests two models to find a scale, which no view reads. Name a plain one: {MODEL}.")
    # Depth does without the cameras' and the rays' ("aux") layers.
    if needed := sorted(key for key in missing if key.split(".")[1] in ("backbone", "head") and "aux" not in key):
        raise InputError(f"{folder} lacks {len(needed)} weights of {name}, such as {needed[0]}. Download it again.")
    return model.eval().requires_grad_(False)
