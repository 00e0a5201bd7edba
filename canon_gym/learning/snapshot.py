"""A training's progress as one safetensors file, from which it goes on as if it had never stopped."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch

from canon_gym.errors import InputError
from canon_gym.files import staged

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Snapshot:
    """Covers `tensors`, AdamW's state, and the global random streams of the CPU and the parameters' device."""

    def __init__(self, path: Path | None, optimizer: torch.optim.AdamW, tensors: Sequence[torch.Tensor]) -> None:
        self._path, self._optimizer, self._tensors = path, optimizer, tensors
        self._parameters = optimizer.param_groups[0]["params"]
        device = self._parameters[0].device
        self._streams = {"cpu": torch.default_generator}
        if device.type == "cuda":
            self._streams["cuda"] = torch.cuda.default_generators[device.index]

    def save(self, steps: int) -> None:
        assert self._path
        entries = {f"tensor.{index}": tensor for index, tensor in enumerate(self._tensors)}
        for index, parameter in enumerate(self._parameters):
            entries |= {f"{name}.{index}": value for name, value in self._optimizer.state[parameter].items()}
        entries |= {f"random.{name}": generator.get_state() for name, generator in self._streams.items()}
        entries["steps"] = torch.tensor(steps)
        with staged(self._path) as scratch:
            safetensors.torch.save_file({k: v.detach().cpu().contiguous() for k, v in entries.items()}, scratch)

    @torch.no_grad()
    def restore(self) -> int:
        """Return how many steps are done: 0 if there is no file."""
        if self._path is None or not self._path.exists():
            return 0
        try:
            entries = safetensors.torch.load_file(self._path)
            for index, tensor in enumerate(self._tensors):
                tensor.copy_(entries[f"tensor.{index}"])
            for index, parameter in enumerate(self._parameters):
                if f"step.{index}" in entries:
                    # The fused optimizer takes the moments to be laid out in memory as their parameter is.
                    state = {name: torch.empty_like(parameter).copy_(entries[f"{name}.{index}"]) for name in _MOMENTS}
                    step = entries[f"step.{index}"].to(parameter.device, copy=True)
                    self._optimizer.state[parameter] = {"step": step, **state}
            for name, generator in self._streams.items():
                if f"random.{name}" in entries:
                    generator.set_state(entries[f"random.{name}"])
            return int(entries["steps"])
        except (safetensors.SafetensorError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{self._path} is damaged, or belongs to another network. Remove it to train from the start. {error}"
            ) from error
