"""LoRA adapters of section IV-B, through PEFT, and their checkpoints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from canon_gym.errors import InputError, require
from canon_gym.learning import checkpoint
from canon_gym.learning.checkpoint import Checkpoint

SETTINGS = {"r": 8, "lora_alpha": 16, "lora_dropout": 0.05}


def inject(model: nn.Module, layers: Sequence[str], settings: dict[str, Any] = SETTINGS) -> nn.ModuleDict:
    """Adapt these linear layers in place. Return the new parts alone, by layer: all that trains and is saved."""
    peft = require("peft", "foundation")
    config = peft.LoraConfig(**{key: settings[key] for key in SETTINGS}, target_modules=list(layers))
    peft.inject_adapter_in_model(config, model).eval()
    parts = ("lora_A", "lora_B", "lora_dropout")
    return nn.ModuleDict(
        {f"{name.replace('.', '/')}/{part}": model.get_submodule(f"{name}.{part}") for name in layers for part in parts}
    )


def save(out: Path, kind: str, adapter: nn.Module, model: str, sha256: str | None, **config: Any) -> None:
    """`model` names the weights that were adapted, as the Hub does or by their folder."""
    base = str(folder.resolve()) if (folder := Path(model).expanduser()).is_dir() else model
    checkpoint.save(out, kind, {"base": base, "base_sha256": sha256, "lora": SETTINGS, **config}, adapter)


def restore(saved: Checkpoint, model: nn.Module, layers: Sequence[str], sha256: str | None) -> str:
    """Put an adapter on the model whose weights have this fingerprint. Return the adapter's."""
    if sha256 != saved["base_sha256"]:
        raise InputError(
            f"{saved.folder} adapts other weights than {saved['base']} now holds. Put the folder of the earlier ones "
            'under "base" in its config.json, or train it again.'
        )
    saved.restore(inject(model, layers, saved["lora"]))
    return saved.sha256
