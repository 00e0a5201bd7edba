"""`masks="sam3"`: Eq. 2 of "Choose What to Observe", with transformers' SAM 3."""

from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import torch

from canon_gym import hub
from canon_gym.config import TARGET_MARK
from canon_gym.errors import InputError
from canon_gym.frames import Frame
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.learning.runtime import half_precision, pick_device, seeded
from canon_gym.perception import lora
from canon_gym.perception.pixels import as_tensor, like
from canon_gym.perception.prompts import GRIPPER, NothingFound, Text, by_camera, flat, spelt_out
from canon_gym.perception.source import ORACLE, ModelConfig, Rows, Source, TaskContext

KIND = "sam3-adapter"
MODEL = "facebook/sam3"
THRESHOLD = 0.3
"""The score above which an instance counts."""
_ADAPTED_BLOCKS = 4
_CPU_BATCH, _CUDA_BATCH = 1, 8


def _own_prompts(saved: Checkpoint, task: TaskContext | None) -> Any:
    if task is not None and (env_id := saved["training"]["env_id"]) not in task.env_ids:
        raise InputError(
            f"{saved.folder} was trained on {env_id.removesuffix('-ID')}, and looks for {saved['prompts']}. "
            f"For {task.name}, give prompts, or train an adapter on its demonstrations."
        )
    return saved["prompts"]


class Sam3(Source):
    large = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        saved = Checkpoint.open(config.checkpoint, KIND) if config.checkpoint else None
        prompts = _own_prompts(saved, config.task) if saved and config.prompts is None else config.prompts
        self.prompts, self.device = spelt_out(prompts, config.task, GRIPPER), pick_device(config.device)
        parsed = by_camera(self.prompts, config.cameras, config.task)
        every = [prompt for each in parsed.values() for prompt in flat(each)]
        if prompts == ORACLE or not all(isinstance(prompt, Text) and prompt == Text(prompt.words) for prompt in every):
            raise InputError('SAM 3 takes plain text. For boxes, points, frames, "pick" and "sim", pass masks="sam2".')
        self.texts = {
            camera: [(label, prompt.words) for label, several in each.items() for prompt in several]  # type: ignore[union-attr]
            for camera, each in parsed.items()
        }

        self.base = saved["base"] if saved else config.model or MODEL
        folder = hub.fetch(self.base, "foundation")
        with seeded(0):
            self.model, self.sha256 = hub.load_model("Sam3Model", folder), hub.fingerprint(folder)
            if saved:
                self.sha256 = lora.restore(saved, self.model, self.adapted_layers(), self.sha256)
        self._processor = hub.load("Sam3Processor", folder)
        self.model.to(self.device)
        with torch.no_grad(), half_precision(self.device):
            fixed = {words for each in self.texts.values() for _, words in each if TARGET_MARK not in words}
            self._encoded = {words: self.read(words) for words in fixed}

    def adapted_layers(self) -> list[str]:
        """`q_proj` and `v_proj` in the text encoder's last four blocks."""
        names = [name for name, _ in self.model.named_modules() if name.startswith("text_encoder.")]
        return [name for name in names if name.endswith((".q_proj", ".v_proj"))][-2 * _ADAPTED_BLOCKS :]

    def read(self, words: str) -> tuple[Any, torch.Tensor]:
        """The encoded text, and which of its tokens are not padding."""
        if TARGET_MARK in words:
            raise InputError(f"An adapter learns fixed words, and {words!r} differs by episode. Give other prompts.")
        tokens = self._processor(text=words, return_tensors="pt").to(self.device)
        if (count := tokens["input_ids"].shape[1]) > (most := self.model.config.text_config.max_position_embeddings):
            raise InputError(f"SAM 3 reads {most} tokens, and {words!r} has {count}. Give a short noun phrase.")
        return self.model.get_text_features(tokens["input_ids"], tokens["attention_mask"]), tokens["attention_mask"]

    @torch.no_grad()
    def appearance(self, images: torch.Tensor) -> Any:
        """Encode (N, H, W, 3) uint8, once for all prompts."""
        options = {"input_data_format": "channels_first", "return_tensors": "pt"}
        pixels = self._processor.image_processor(images.permute(0, 3, 1, 2), **options)["pixel_values"]
        return self.model.get_vision_features(pixels.to(self.device))

    def find(self, vision: Any, text: tuple[Any, torch.Tensor]) -> Any:
        """The model's instances of one text in each image."""
        (encoded, used), count = text, len(vision.fpn_hidden_states[0])
        each = SimpleNamespace(pooler_output=encoded.pooler_output.expand(count, -1, -1))
        return self.model(vision_embeds=vision, text_embeds=each, attention_mask=used.expand(count, -1))

    @torch.no_grad()
    def predict(self, frame: Frame, channels: Collection[str], rows: Rows) -> Frame:
        images, (streams, first, target_texts) = as_tensor(frame["image"], self.device), rows
        labels, batch = images.new_zeros(images.shape[:3]), _CUDA_BATCH if images.is_cuda else _CPU_BATCH
        texts = [
            [(label, words.replace(TARGET_MARK, target_text)) for label, words in self.texts[stream.camera]]
            for stream, target_text in zip(streams, target_texts, strict=True)
        ]
        # For each slot that starts an episode, the texts that no camera has matched yet.
        lacking: dict[Any, set[str]] = {stream.slot: set() for stream, new in zip(streams, first, strict=True) if new}
        for stream, each in zip(streams, texts, strict=True):
            if stream.slot in lacking:
                lacking[stream.slot] |= {words for _, words in each}
        for start in range(0, len(images), batch):
            part = range(start, min(start + batch, len(images)))
            masks = self._masks(images[start : part.stop], {words for row in part for _, words in texts[row]})
            for row in part:
                for label, words in texts[row]:
                    labels[row][mask := masks[words][row - start]] = int(label)
                    if streams[row].slot in lacking and mask.any():
                        lacking[streams[row].slot].discard(words)
        if failed := [stream for stream in streams if lacking.get(stream.slot)]:
            raise NothingFound(
                f"On the first frame, SAM 3 finds no {min(lacking[failed[0].slot])!r} in any camera. Reword the "
                "prompt, or adapt the model with `canon-gym train sam3`, as the paper had to for the gripper.",
                failed,
            )
        return like(frame["image"], {"labels": labels})

    def _masks(self, images: torch.Tensor, texts: Collection[str]) -> dict[str, list[torch.Tensor]]:
        """For each text and image, the union of its instances."""
        with half_precision(self.device):
            vision = self.appearance(images)
            self._encoded |= {words: self.read(words) for words in texts if words not in self._encoded}
            outputs = {words: self.find(vision, self._encoded[words]) for words in texts}
        size, instances = tuple(images.shape[1:3]), self._processor.image_processor.post_process_instance_segmentation
        nothing = torch.zeros(size, dtype=torch.bool, device=self.device)
        return {
            words: [
                found["masks"].bool().any(dim=0) if len(found["masks"]) else nothing
                for found in instances(output, THRESHOLD, target_sizes=[size] * len(images))
            ]
            for words, output in outputs.items()
        }
