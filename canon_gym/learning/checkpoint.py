"""A checkpoint is a folder with `config.json` and `model.safetensors`. Opening one runs no code from it."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
from torch import nn

from canon_gym.errors import InputError
from canon_gym.files import StrPath, as_path, reserved, staged

FORMAT = 4
"""Since 2, a policy records the range of its actions, and any controller; since 3, a compact one its stride; since 4, a
segmenter may have a restorer, and a distilled one a shape that is not square."""
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"

Module = TypeVar("Module", bound=nn.Module)


def save(folder: StrPath, kind: str, config: dict[str, Any], module: nn.Module) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    with reserved(folder, folder=True), staged(folder) as scratch:
        scratch.mkdir()
        (scratch / _CONFIG).write_text(json.dumps({"format": FORMAT, "kind": kind, **config}, indent=1) + "\n")
        (scratch / _WEIGHTS).write_bytes(safetensors.torch.save(tensors))


def pinned(inputs: dict[str, Any], resolution: int | str | None = None) -> dict[str, Any]:
    """A policy's `inputs`, with SAM 2 named at the `resolution` that made its training images.

    Where none is recorded it was 320 px, which is still the default for images of up to 84 px.
    """
    masks, side = str(inputs.get("masks")), np.max(inputs.get("image_size", 84))
    if re.fullmatch(r"sam2(:.+)?", masks) and not re.search(r"@[\d/x]+$", masks) and side > 84:
        return {**inputs, "masks": f"{masks}@{resolution or 320}"}
    return inputs


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    weights: bytes

    @classmethod
    def open(cls, folder: StrPath, *kinds: str) -> "Checkpoint":
        folder = as_path(folder)
        try:
            config, weights = json.loads((folder / _CONFIG).read_bytes()), (folder / _WEIGHTS).read_bytes()
            version, kind = int(config["format"]), config["kind"]
            if "inputs" in config:
                config["inputs"] = pinned(dict(config["inputs"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder} is not a checkpoint: a folder with the {_CONFIG} and {_WEIGHTS} that "
                f"`canon-gym train` writes ({type(error).__name__}: {error})."
            ) from error
        if version > FORMAT:
            raise InputError(f"{folder} has checkpoint format {version}, newer than {FORMAT}. Upgrade canon_gym.")
        if kind not in kinds:
            raise InputError(f"{folder} holds a {kind} checkpoint, and a {' or '.join(kinds)} one is needed here.")
        return cls(folder, config, weights)

    def __getitem__(self, key: str) -> Any:
        if key not in self.config:
            raise InputError(f"{self.folder / _CONFIG} lacks {key!r}. Restore the file, or train again.")
        return self.config[key]

    @property
    def sha256(self) -> str:
        """Of the weights' file, as `sha256sum` prints it."""
        return hashlib.sha256(self.weights).hexdigest()

    def restore(self, module: Module) -> Module:
        """Load every tensor, normalization statistics included, or refuse."""
        try:
            module.load_state_dict(safetensors.torch.load(self.weights))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{self.folder / _WEIGHTS} is damaged or does not fit its {_CONFIG}. Copy it again, or train "
                f"again. {error}"
            ) from error
        return module.eval().requires_grad_(False)
