"""The training loop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from canon_gym.errors import CanonError, whole_number
from canon_gym.progress import track

_WARM_UP = 0.05
_GRAPH_AFTER = 3
"""Steps that run eagerly before a CUDA graph is recorded, so that cuDNN and the optimizer have set up."""


@dataclass(frozen=True)
class Budget:
    steps: int
    batch_size: int
    learning_rate: float

    def __post_init__(self) -> None:
        whole_number("steps", self.steps, 1, 10**9)
        whole_number("batch_size", self.batch_size, 2, 2**16)


def fit(
    module: nn.Module,
    loss: Callable[[], torch.Tensor],
    budget: Budget,
    description: str,
    *,
    weight_decay: float = 1e-2,
    constant_rate: bool = False,
    cuda_graph: bool = True,
) -> float:
    """Minimize `loss`, which draws its own batch, with AdamW. Return its mean over the last steps.

    Only parameters that require a gradient move. Unless it is constant, the rate warms up, then falls to zero.
    With `cuda_graph`, a step on CUDA is recorded once and replayed, since small networks cannot hide the
    launch of their kernels. Then `loss` must do all its work on the device, in fixed shapes.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    device = parameters[0].device
    graphed = cuda_graph and device.type == "cuda"
    rate, total = torch.zeros((), device=device), torch.zeros((), device=device)
    optimizer = torch.optim.AdamW(parameters, rate, weight_decay=weight_decay, fused=True, capturable=graphed)

    def step() -> None:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        total.add_(value.detach())

    module.train()
    run, last = step, min(100, budget.steps)
    for index in track(range(budget.steps), description):
        done = index / budget.steps
        share = 1 if constant_rate else min((done + 1 / budget.steps) / _WARM_UP, 1) * (1 - done)
        rate.fill_(budget.learning_rate * share)
        if index == budget.steps - last:
            total.zero_()
        if graphed and index == _GRAPH_AFTER:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.device(device), torch.cuda.graph(graph):
                step()
            run = graph.replay
        run()
    module.eval()
    if not total.isfinite():
        raise CanonError(f"{description} diverged, and nothing was saved. Check the data for NaN.")
    return float(total) / last
