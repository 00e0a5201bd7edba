"""Where torch runs, without touching the settings of the user's own torch code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from canon_gym.errors import InputError, SetupError


def pick_device(name: str) -> torch.device:
    """ "auto" is CUDA where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"Unknown device {name!r}. Valid: auto, cpu, cuda, cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SetupError(f'torch finds no device {name!r} on this machine. Use "cpu".')
    return device


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    """Small batches run no faster on more threads, and idle ones spin against the simulators."""
    before = torch.get_num_threads()
    if count >= before:
        yield
        return
    torch.set_num_threads(max(count, 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Run on a random stream of its own. Even building a network samples from torch's global one."""
    cuda = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(cuda):
        torch.default_generator.manual_seed(seed)
        for gpu in cuda:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def half_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it. Most CPUs are slower in it."""
    able = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.autocast("cuda", torch.bfloat16, enabled=able, cache_enabled=False)


def check_batch(batch_size: int, pixels: int, device: torch.device) -> None:
    """Refuse a batch, of examples of this many pixels each, that cannot fit in the device's memory with any network."""
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    least = 24  # Bytes per pixel: the image in float32, before and after it is normalized.
    if batch_size * pixels * least > memory:
        raise InputError(
            f"A batch of {batch_size} examples of {pixels:,} pixels does not fit in {memory / 1e9:.0f} GB of memory. "
            f"The limit is {memory // (pixels * least)} examples, and a network needs room too. Lower batch_size, "
            "or use smaller images."
        )
