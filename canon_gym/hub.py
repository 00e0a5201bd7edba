"""Pretrained weights, from the Hugging Face Hub or a folder. Only safetensors are read, which run no code."""

import errno
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from canon_gym.errors import InputError, SetupError, require

_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
_QUIET_SECONDS = 3


def is_hub_name(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Around code that downloads the model `name`: one message, whether it is gated, unknown or out of reach."""
    try:
        yield
    except OSError as error:
        reason = str(error).strip().partition("\n")[0]
        if error.errno in (errno.EROFS, errno.EACCES, errno.ENOSPC, errno.EDQUOT):
            raise SetupError(
                f"Cannot keep {name} in the Hugging Face cache ({reason}). Set HF_HOME to a writable folder with room."
            ) from error
        raise SetupError(
            f"Cannot get {name}: it is neither a whole model on this machine nor one that the Hugging Face Hub hands "
            "out. Check the name and the connection; for a gated model, accept its terms on its page and run "
            f"`hf auth login`. No other model is used in its place. ({type(error).__name__}: {reason})"
        ) from error


def download(name: str, extra: str, **patterns: Any) -> Path:
    """The folder itself, or that of a download of this hub name."""
    if (folder := Path(name).expanduser()).exists():
        return folder
    if not is_hub_name(name):
        raise InputError(f"{name} is neither a folder nor a hub name, which has the form owner/model.")
    hub = require("huggingface_hub", extra)

    class Late(require("huggingface_hub.utils", extra).tqdm):  # type: ignore[misc]
        """The Hub shows its bars even for a model that is in the cache."""

        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords, delay=_QUIET_SECONDS)

        def display(self, *arguments: Any, **keywords: Any) -> bool:  # A new description ignores `delay`.
            return self.format_dict["elapsed"] > _QUIET_SECONDS and super().display(*arguments, **keywords)

    with fetching(name):
        return Path(hub.snapshot_download(name, tqdm_class=Late, **patterns))


def fetch(name: str, extra: str) -> Path:
    """The folder of a model with safetensors weights."""
    folder = download(name, extra, allow_patterns=_FILES)
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{name} has no .safetensors weights. Other formats can run code, and are not opened.")
    return folder


def fingerprint(folder: Path) -> str:
    """The SHA-256 of the weights' files, one after another in order of name."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


@contextmanager
def quiet_transformers(extra: str) -> Iterator[None]:
    """Its bars and warnings would land in the middle of a control loop's output. What matters is raised."""
    logging = require("transformers", extra).logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def load(kind: str, folder: Path, **options: Any) -> Any:
    """A config, a processor or a model, through transformers' class of this name."""
    from safetensors import SafetensorError

    transformers = require("transformers", "foundation")
    try:
        with quiet_transformers("foundation"):
            return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False, **options)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder} is damaged, or is not for {kind}. Download it again. ({error})") from error


def load_model(kind: str, folder: Path, **options: Any) -> Any:
    """A frozen model with all its weights. By itself, transformers would initialize the missing ones at random."""
    options = {"dtype": "float32", "use_safetensors": True, "output_loading_info": True, **options}
    model, report = load(kind, folder, **options)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{folder} lacks {len(missing)} weights of {kind}, such as {missing[0]}. Name another model.")
    return model.eval().requires_grad_(False)
