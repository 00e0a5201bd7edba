"""Muon (Jordan et al.): momentum whose steps are made orthogonal. Small networks need far fewer than of Adam's."""

from collections.abc import Sequence

import torch

_MOMENTUM = 0.95
_POLYNOMIAL, _ROUNDS = (3.4445, -4.7750, 2.0315), 4
"""Of the Newton-Schulz iteration, which takes every singular value near to 1."""


class Muon:
    """torch's own takes no convolution, and works in bfloat16, which most CPUs only emulate."""

    def __init__(self, weights: Sequence[torch.Tensor], rate: torch.Tensor, weight_decay: float) -> None:
        self._weights, self._rate, self._decay = weights, rate, weight_decay
        self.momenta = [torch.zeros_like(weight) for weight in weights]

    @torch.no_grad()
    def step(self) -> None:
        for weight, momentum in zip(self._weights, self.momenta, strict=True):
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            step = orthogonal(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            # At this size a step is as large as AdamW's, so that one rate serves both.
            weight -= self._rate * (0.2 * max(step.shape) ** 0.5 * step.view(weight.shape) + self._decay * weight)


def orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """The same singular vectors, with singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T.contiguous()
    x, (a, b, c) = matrix / (matrix.norm() + 1e-12), _POLYNOMIAL
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
