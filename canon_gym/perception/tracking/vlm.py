"""Ask a vision-language model which numbered regions a phrase means (ARRO's Eq. 3)."""

import re
from collections.abc import Callable

import torch
from PIL import Image

from canon_gym import hub
from canon_gym.perception.prompts import NothingFound
from canon_gym.perception.tracking.endpoint import Endpoint

MODEL = "Qwen/Qwen3-VL-4B-Instruct"
_ENDPOINT = "endpoint:"
_NEW_TOKENS = 24

Judge = Callable[[Image.Image, str], str]
"""From an image and a question to the reply."""


def open_model(name: str | None, device: torch.device) -> Judge:
    if name and name.startswith(_ENDPOINT):
        return Endpoint(name.removeprefix(_ENDPOINT))
    folder = hub.fetch(name or MODEL, "foundation")
    precision = "bfloat16" if device.type == "cuda" else "float32"
    model = hub.load_model("AutoModelForImageTextToText", folder, dtype=precision).to(device)
    processor = hub.load("AutoProcessor", folder)
    # SmolVLM would enlarge the image fourfold and read it in 17 tiles, which show no more.
    processor.image_processor.do_image_splitting = False

    def ask(image: Image.Image, question: str) -> str:
        content = [{"type": "image", "image": image}, {"type": "text", "text": question}]
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(device)
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=_NEW_TOKENS)
        return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return ask


def pick(judge: Judge, image: Image.Image, words: str, count: int) -> list[int]:
    """Indices, from 0, into the `count` regions on the image."""
    reply = judge(
        image,
        f"Regions of this image are outlined and tagged with the numbers 1 to {count}. Which number tags {words}? "
        "Answer with the number alone, with several separated by commas if it has several parts, or with none.",
    )
    # One list counts. Numbers strewn through a sentence, as in "3, but not 5", could mean anything.
    lists = re.findall(r"-?\d+(?:\.\d+)?(?:(?:\s|,|and|&)+\d+)*", reply)
    numbers = re.findall(r"-?\d+(?:\.\d+)?", lists[0]) if len(lists) == 1 else []
    denied = re.search(r"\b(no|not|none|cannot)\b|n't\b", reply, re.IGNORECASE)
    if denied or not numbers or not set(numbers) <= {str(number + 1) for number in range(count)}:
        raise NothingFound(
            f"the vision-language model was asked for {words!r} among the regions 1 to {count}, and replied "
            f"{reply.strip()[:200]!r}. Reword the prompt, name a stronger model, or give a box or points."
        )
    return sorted({int(number) - 1 for number in numbers})
