"""LeRobot's checkpoint folders. Its loaders go on without missing weights or statistics; these refuse."""

import hashlib
import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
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
        if not (adapter := folder / "adapter_config.json").exists():
            return kind.from_pretrained(folder, config=config, strict=True)
        base = kind.from_pretrained(locate(read_json(adapter)["base_model_name_or_path"]), config=config, strict=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*Found missing adapter keys")
            return require("peft", "lerobot").PeftModel.from_pretrained(base, str(folder)).merge_and_unload().eval()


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


def sha256(folder: Path) -> str:
    """Of all its weights, statistics and settings."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*.json")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def save(folder: Path, parts: tuple[Any, ...], record: dict[str, Any]) -> None:
    """`parts` are the model and its two processors."""
    refuse_existing(folder)
    with staged(folder) as scratch:
        for part in parts:
            part.save_pretrained(scratch)
        (scratch / RECORD).write_text(json.dumps({"format": FORMAT, **record}, indent=1) + "\n")
