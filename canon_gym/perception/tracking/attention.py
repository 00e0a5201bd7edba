"""SAM 2's memory attention, rearranged. It gives what transformers' module gives, in fewer operations."""

from typing import Any

import torch
from torch.nn import functional as F

_CPU_ROWS, _CUDA_ROWS = 128, 1024
"""Queries whose scores are held at a time."""


def rotations(module: Any, cells: torch.Tensor) -> torch.Tensor:
    """The rotary encoding (tokens, 128), as complex numbers, of the tokens at these (x, y)."""
    cos, sin = module.rotary_emb(cells, cells)
    return torch.complex(cos[0, :, ::2].float(), sin[0, :, ::2].float())


def attend(
    module: Any,
    pixels: torch.Tensor,
    turns: torch.Tensor,
    owners: torch.Tensor,
    memory: torch.Tensor,
    places: torch.Tensor,
    used: Any,
) -> torch.Tensor:
    """Condition each object's image on its memory.

    `pixels` is (images, tokens, 256), `turns` their `rotations`, and `owners` (objects,) the image of each object.
    `memory` and its encoded `places` are (objects, length, 64): whole frames of `tokens`, then fewer than `tokens` of
    pointers. `used` is a mask (objects, length), or None if all is used.
    """
    bias = None if used is None else torch.where(used, 0.0, -torch.inf)[:, None]
    x, keyed = pixels, memory + places
    for index, layer in enumerate(module.layers):
        x = x + _among_pixels(layer.self_attn, layer.layer_norm1(x), turns)
        if index == 0:
            x = x[owners]  # Up to here, the objects of an image share the work.
        x = x + _to_memory(layer.cross_attn_image, layer.layer_norm2(x), keyed, memory, turns, bias)
        x = x + layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(x))))
    return module.layer_norm(x)


def _rotate(values: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    """The rotary encoding, of each whole frame along axis 1."""
    values = values.float()
    whole = values.shape[1] - values.shape[1] % len(turns)
    pairs = torch.view_as_complex(values[:, :whole].view(len(values), -1, *turns.shape, 2))
    pairs *= turns
    return values


def _among_pixels(attention: Any, x: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    queries, keys = _rotate(attention.q_proj(x), turns), _rotate(attention.k_proj(x), turns)
    mixed = F.scaled_dot_product_attention(queries[:, None], keys[:, None], attention.v_proj(x).float()[:, None])
    return attention.o_proj(mixed[:, 0])


def _to_memory(
    attention: Any, x: torch.Tensor, keyed: torch.Tensor, memory: torch.Tensor, turns: torch.Tensor, bias: Any
) -> torch.Tensor:
    queries = _rotate(attention.q_proj(x), turns) * attention.scaling
    keys, mixed = _rotate(attention.k_proj(keyed), turns).mT, []
    for rows in queries.split(_CUDA_ROWS if x.is_cuda else _CPU_ROWS, dim=1):
        scores = rows @ keys
        mixed.append((scores if bias is None else scores.add_(bias)).softmax(dim=2) @ memory)
    # The weights sum to 1, so the 64 channels can be mixed first, and widened to 256 afterwards.
    return attention.o_proj(attention.v_proj(torch.cat(mixed, dim=1)))
