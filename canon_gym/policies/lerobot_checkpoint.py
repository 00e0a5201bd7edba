"""LeRobot's checkpoint folders. Its loaders go on without missing weights or statistics; these refuse."""

import hashlib
import io
import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import safetensors
from lerobot.configs import NormalizationMode, PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.processor import NormalizerProcessorStep, UnnormalizerProcessorStep

from canon_gym.errors import CanonError, InputError, SetupError, require
from canon_gym.files import refuse_existing, staged
from canon_gym.hub import download, quiet_transformers

RECORD = "canon_gym.json"
"""Beside LeRobot's files, in a checkpoint that was trained here: its scene, inputs and training."""
FORMAT = 1
_BEHAVIOUR = ("*.safetensors", "*.json", "*.txt", "*.model", "*.jinja", "*tokenizer/*")
_STATISTICS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


def locate(name: str) -> Path:
    """The folder itself, or a download of that hub name. Its tensors' files are whole."""
    wanted = ["*.json", "*.safetensors", "*tokenizer/*"]
    folder = download(name, "lerobot", allow_patterns=wanted, ignore_patterns="checkpoints/*")
    for path in folder.glob("*.safetensors"):
        with _reading(path), safetensors.safe_open(path, "pt"):
            pass
    return folder


@contextmanager
def quietly() -> Iterator[None]:
    """LeRobot prints each stage of building a model."""
    with quiet_transformers("lerobot"), redirect_stdout(io.StringIO()):
        yield


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with quietly():
            yield
    except CanonError:
        raise
    except ImportError as error:
        raise SetupError(f"{path} needs a package that is not installed: {error}") from error
    except Exception as error:
        raise InputError(
            f"{path} is damaged, incomplete or not for this version of LeRobot. Copy it again, or train again. "
            f"{type(error).__name__}: {str(error)[:1000]}"
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        return dict(json.loads(path.read_bytes()))


def read_record(folder: Path) -> dict[str, Any] | None:
    if not (folder / RECORD).exists():
        return None
    with _reading(folder / RECORD):
        record = read_json(folder / RECORD)
        if record["format"] > FORMAT:
            raise InputError(
                f"{folder / RECORD} has format {record['format']}, newer than {FORMAT}. Upgrade canon_gym."
            )
        return {key: record[key] for key in ("scene", "inputs", "training")}


def read_config(folder: Path, device: str) -> Any:
    with _reading(folder / "config.json"):
        return PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={device}"])


def read_model(folder: Path, config: Any) -> Any:
    if config.type == "smolvla" and config.load_vlm_weights and "@" not in config.vlm_model_name:
        locate(config.vlm_model_name)  # LeRobot reads it first. Its absence is not the checkpoint's fault.
    with _reading(folder):
        kind = get_policy_class(config.type)
        if (origin := _base_of(folder)) is None:
            return _load_whole(kind, folder, config)
        base = _load_whole(kind, origin, config)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*Found missing adapter keys")
            return require("peft", "lerobot").PeftModel.from_pretrained(base, str(folder)).merge_and_unload().eval()


def _base_of(folder: Path) -> Path | None:
    """The checkpoint that this PEFT adapter applies to."""
    adapter = folder / "adapter_config.json"
    return locate(read_json(adapter)["base_model_name_or_path"]) if adapter.exists() else None


def _load_whole(kind: Any, folder: Path, config: Any) -> Any:
    """Some of LeRobot's loaders, such as pi0's, print their errors and return random weights. So watch the loading."""
    loaded: set[str] | None = None
    problems: list[str] = []

    def load_state_dict(self: Any, tensors: Any, strict: bool = True, **options: Any) -> Any:
        nonlocal loaded
        try:
            result = kind.load_state_dict(self, tensors, strict=False, **options)
        except Exception as error:
            problems.append(str(error))
            raise
        loaded = (loaded or set()) | (self.state_dict().keys() - set(result.missing_keys))
        if strict and result.unexpected_keys:
            problems.append(f"The model has no place for {_some(result.unexpected_keys)}.")
        return result

    watched: Any = type(kind.__name__, (kind,), {"load_state_dict": load_state_dict, "__module__": kind.__module__})
    model = watched.from_pretrained(folder, config=config, strict=True)
    model.__class__ = kind
    if loaded is None:
        problems.append("No tensor was read from a model.safetensors.")
    else:
        # Tied weights are stored under one of their names.
        addresses = {key: tensor.data_ptr() for key, tensor in model.state_dict().items()}
        filled = {addresses.get(key) for key in loaded}
        if missing := [key for key, address in addresses.items() if address not in filled]:
            problems.append(f"It lacks {_some(missing)}.")
    if problems:
        raise InputError(f"The weights of {folder} did not load completely. {problems[0]:.1000} Copy it again.")
    return model.eval()


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if keys[3:] else "")


def read_processors(folder: Path, config: Any) -> tuple[Any, Any]:
    with _reading(folder):
        device = {"device_processor": {"device": config.device}}
        return make_pre_post_processors(config, str(folder), preprocessor_overrides=device)


def measured_shape(folder: Path, config: Any, pipeline: Any, key: str) -> tuple[int, ...]:
    """The shape of a feature, once its statistics are found in the pipeline that applies them.

    They know better than the config, which a fine-tuned model inherits from its base.
    """
    feature = {**config.input_features, **config.output_features}[key]
    mode = NormalizationMode(getattr(config, "normalization_mapping", {}).get(feature.type.value, "IDENTITY"))
    if mode == NormalizationMode.IDENTITY:
        return tuple(feature.shape)
    needed = _STATISTICS[mode.value]
    for step in pipeline.steps:
        if isinstance(step, NormalizerProcessorStep | UnnormalizerProcessorStep) and key in step.features:
            found = [step.state_dict().get(f"{key}.{name}") for name in needed]
            if all(values is not None and values.isfinite().all() for values in found):
                return tuple(feature.shape if key in config.image_features else found[0].shape)
    raise InputError(
        f"{folder} lacks the normalization statistics {' and '.join(needed)} of {key}, which LeRobot would skip in "
        "silence. A base model has none for your robot: fine-tune it. Otherwise restore its processors' files."
    )


def hashes(folder: Path, config: Any) -> dict[str, str]:
    """`sha256` is of the folder's own weights, statistics and settings, and `weights_sha256` of the model's tensors.

    `fingerprint` also covers an adapter's base, and the tokenizers and backbones that it names by a local path.
    """

    @cache
    def of_file(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def of(paths: Iterable[Path]) -> str:
        return hashlib.sha256(b"".join(map(of_file, paths))).hexdigest()

    def files(where: Path, patterns: Iterable[str]) -> list[Path]:
        return sorted({path for pattern in patterns for path in where.glob(pattern) if path.is_file()})

    models = [folder, *([base] if (base := _base_of(folder)) else [])]
    steps = read_json(folder / "policy_preprocessor.json").get("steps", [])
    names = [getattr(config, "vlm_model_name", None), *(s.get("config", {}).get("tokenizer_name") for s in steps)]
    parts = [*models, *(Path(name) for name in names if name and Path(name).is_dir())]
    return {
        "sha256": of(files(folder, ["*.safetensors", "*.json"])),
        "weights_sha256": of(path for each in models for path in files(each, ["*model*.safetensors"])),
        "fingerprint": of(path for each in parts for path in files(each, _BEHAVIOUR)),
    }


def save(folder: Path, parts: tuple[Any, ...], record: dict[str, Any]) -> None:
    """`parts` are the model and its two processors."""
    refuse_existing(folder)
    with staged(folder) as scratch:
        for part in parts:
            part.save_pretrained(scratch)
        (scratch / RECORD).write_text(json.dumps({"format": FORMAT, **record}, indent=1) + "\n")
