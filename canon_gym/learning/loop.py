"""The training loop."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from canon_gym.errors import CanonError, InputError, require, whole_number
from canon_gym.learning.muon import Muon
from canon_gym.learning.runtime import half_precision
from canon_gym.learning.snapshot import Snapshot
from canon_gym.progress import track

SNAPSHOT_SECONDS = 60.0
_WARM_UP = 0.05
_GRAPH_AFTER = 3
"""Steps that run eagerly before a CUDA graph is recorded, so that cuDNN and the optimizer have set up."""
_WINDOW = 100
"""Steps over which the loss is averaged."""


@dataclass(frozen=True)
class TrainingConfig:
    steps: int
    batch_size: int
    learning_rate: float

    def __post_init__(self) -> None:
        whole_number("steps", self.steps, 1, 10**9)
        whole_number("batch_size", self.batch_size, 2, 2**16)
        if not 0 < self.learning_rate < float("inf"):
            raise InputError(f"learning_rate must be a positive number, not {self.learning_rate}.")


def fit(
    module: nn.Module,
    loss: Callable[[], torch.Tensor],
    budget: TrainingConfig,
    description: str,
    *,
    weight_decay: float = 1e-2,
    orthogonal: Sequence[torch.Tensor] = (),
    constant_rate: bool = False,
    cuda_graph: bool = True,
    mixed_precision: bool = False,
    ema: float = 0.0,
    resume: Path | None = None,
    logs: Path | None = None,
) -> float:
    """Minimize `loss`, which samples its own batch from torch's global stream. Return its mean over the last steps.

    AdamW moves only the parameters that require a gradient.

    Args:
        orthogonal: Weights of hidden layers, which Muon moves instead.
        constant_rate: Without it, the rate warms up and then falls to zero.
        cuda_graph: On CUDA, record a step once and replay it, since small networks cannot hide the launch of their
            kernels. Then `loss` must do all its work on the device, in fixed shapes.
        mixed_precision: Run `loss` in bfloat16 on a GPU that has it.
        ema: If not 0, the module ends with a moving average of its weights, of at most this decay.
        resume: A file that keeps the training's progress. If it exists, training goes on from there.
        logs: A folder for TensorBoard.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    device = parameters[0].device
    graphed = cuda_graph and device.type == "cuda"
    rate, total = torch.zeros((), device=device), torch.zeros((), device=device)
    others = [parameter for parameter in parameters if not any(parameter is weight for weight in orthogonal)]
    optimizer = torch.optim.AdamW(others, rate, weight_decay=weight_decay, fused=True, capturable=graphed)
    muon = Muon(orthogonal, rate, weight_decay)
    # Batch norm's statistics are averaged along with the weights that they belong to.
    weights = [tensor.detach() for tensor in (*parameters, *module.buffers()) if tensor.is_floating_point()]
    pairs = [(weight.clone(), weight) for weight in weights] if ema else []
    kept = [*parameters, *module.buffers(), *(mean for mean, _ in pairs), total, *muon.momenta]
    snapshot = Snapshot(resume, optimizer, kept)

    def step() -> None:
        module.zero_grad()
        with half_precision(device) if mixed_precision else nullcontext():
            value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        muon.step()
        total.add_(value.detach())

    module.train()
    run, first, saved_at, mean_loss = step, snapshot.restore(), time.monotonic(), float("nan")
    board = require("torch.utils.tensorboard", "policies").SummaryWriter(logs, purge_step=first + 1) if logs else None
    with board or nullcontext():
        for index in track(range(first, budget.steps), description):
            done, left = index / budget.steps, budget.steps - index - 1
            share = 1 if constant_rate else min((done + 1 / budget.steps) / _WARM_UP, 1) * (1 - done)
            rate.fill_(budget.learning_rate * share)
            if graphed and index == first + _GRAPH_AFTER:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.device(device), torch.cuda.graph(graph):
                    step()
                run = graph.replay
            run()
            for mean, weight in pairs:
                mean.lerp_(weight, 1 - min(ema, index / (index + 10)))
            due = resume is not None and left > 0 and time.monotonic() - saved_at >= SNAPSHOT_SECONDS
            if (due or left % _WINDOW == 0) and not total.isfinite():
                raise CanonError(f"{description} diverged. Check the data for NaN, or lower the learning rate.")
            if left % _WINDOW == 0:
                mean_loss = float(total) / min(_WINDOW, index + 1)
                total.zero_()
                if board:
                    board.add_scalar("loss", mean_loss, index + 1)
                    board.add_scalar("learning_rate", float(rate), index + 1)
            if due:
                if board:
                    board.flush()
                snapshot.save(index + 1)
                saved_at = time.monotonic()
    for mean, weight in pairs:
        weight.copy_(mean)
    module.eval()
    return mean_loss
