"""Weights from the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager

from canon_gym.errors import SetupError


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Around code that downloads the model `name`: one message, whether it is gated, unknown or out of reach."""
    try:
        yield
    except OSError as error:
        reason = str(error).strip().partition("\n")[0]
        raise SetupError(
            f"Cannot get {name}: it is neither a whole model on this machine nor one that the Hugging Face Hub hands "
            "out. Check the name and the connection; for a gated model, accept its terms on its page and run "
            f"`hf auth login`. No other model is used in its place. ({type(error).__name__}: {reason})"
        ) from error
