"""What lets a user judge predicted masks: an overlay to watch, and the frames in which a mask is suspect."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from canon_gym.datasets.video import media
from canon_gym.datasets.video.dataset import Clip, VideoDataset
from canon_gym.files import refuse_existing, staged, write_text
from canon_gym.frames import Label
from canon_gym.progress import announce

FORMAT = 1
COLOURS = {
    Label.ARM: (40, 90, 255),
    Label.GRIPPER: (255, 0, 255),
    Label.TARGET: (255, 40, 0),
    Label.GOAL: (0, 230, 0),
    Label.OTHER: (255, 230, 0),
}
"""Near L0's, but the gripper has its own."""
JUMP = 1.5
"""The factor by which an area must grow or shrink from one frame to the next."""
_LEAST_PIXELS, _LEAST_SHARE = 30, 5e-4
"""A smaller change is an outline's flicker."""
_HEIGHTS, _WIDEST, _CAPTION = (168, 480), 1920, 22
_KIND, _ANNOUNCED = "mask report", 10


def overlay(labels: np.ndarray) -> Image.Image:
    """An image with a palette: clear on the background, translucent on each role, and solid along its outline."""
    edge = np.zeros(labels.shape, bool)
    for a, b in ((np.s_[2:], np.s_[:-2]), (np.s_[:, 2:], np.s_[:, :-2])):
        differs = labels[a] != labels[b]
        edge[a] |= differs
        edge[b] |= differs
    image = Image.fromarray(labels + edge * np.uint8(len(Label)))
    shades = [(*COLOURS[label], alpha) if label else (0, 0, 0, 0) for alpha in (120, 255) for label in Label]
    image.putpalette([value for shade in shades for value in shade], "RGBA")
    return image


def suspects(areas: np.ndarray, pixels: int) -> list[dict[str, Any]]:
    """From a role's area in each frame, the runs of frames in which it is lost, and those to which its area jumps."""
    if not areas.any():
        return [{"event": "never found", "first": 0, "last": len(areas) - 1}]
    before = np.concatenate([[0], areas[:-1]])
    low, high = np.minimum(before, areas), np.maximum(before, areas)
    events = {
        "lost": (areas == 0) & (areas.cumsum() > 0),
        "area jumped": (low > 0) & (high > JUMP * low) & (high - low >= max(_LEAST_PIXELS, _LEAST_SHARE * pixels)),
    }
    runs = [
        {"event": event, "first": first, "last": end - 1}
        for event, flags in events.items()
        for first, end in np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    ]
    return sorted(runs, key=lambda run: run["first"])


class Review:
    """Takes the clips of all episodes, in order."""

    def __init__(self, dataset: VideoDataset) -> None:
        self._dataset, self._font = dataset, ImageFont.load_default(_CAPTION - 8)
        self._areas: dict[tuple[int, str], list[np.ndarray]] = defaultdict(list)
        """By episode and camera, each frame's count of each label."""
        aspect, count = max(width / height for height, width in dataset.shapes), len(dataset.cameras)
        height = min(np.clip(max(dataset.shapes)[0], *_HEIGHTS), _WIDEST / aspect / count)
        self._tile = max(round(height * aspect), 1), max(round(height), 1)
        self.shape = self._tile[1] + _CAPTION, self._tile[0] * count
        self.show: Callable[[np.ndarray], Any] = lambda image: None
        """Gets each frame of the preview, of (height, width) `shape`."""

    def add(self, episode: int, clip: Clip) -> None:
        for step in range(len(next(iter(clip.values()))["labels"])):
            sheet = Image.new("RGB", self.shape[::-1])
            for column, camera in enumerate(self._dataset.cameras):
                image, labels, areas = clip[camera]["image"][step], clip[camera]["labels"][step], self._areas
                areas[episode, camera].append(np.array([np.count_nonzero(labels == label) for label in Label]))
                scale = min(self._tile[0] / image.shape[1], self._tile[1] / image.shape[0])
                size, place = [max(round(side * scale), 1) for side in image.shape[1::-1]], column * self._tile[0]
                tint = overlay(np.array(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))).convert("RGBA")
                sheet.paste(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR), (place, _CAPTION))
                sheet.paste(tint, (place, _CAPTION), tint)
            caption = f"episode {episode}, " if len(self._dataset.episodes) > 1 else ""
            ImageDraw.Draw(sheet).text((4, 2), f"{caption}frame {len(areas[episode, camera]) - 1}", font=self._font)
            self.show(np.array(sheet))

    def findings(self) -> list[dict[str, Any]]:
        """A camera is expected to show the roles that it shows in any episode, or else at least the target."""
        counts = {key: np.stack(rows) for key, rows in self._areas.items()}
        shown: dict[str, set[Label]] = defaultdict(set)
        for (_, camera), areas in counts.items():
            shown[camera] |= {label for label in COLOURS if areas[:, label].any()}
        return [
            {"episode": episode, "camera": camera, "role": label.name.lower(), **run}
            for (episode, camera), areas in counts.items()
            for label in sorted(shown[camera] | {Label.TARGET})
            for run in suspects(areas[:, label], areas[0].sum())
        ]


@contextmanager
def reviewing(dataset: VideoDataset, out: Path, record: Mapping[str, Any]) -> Iterator[Review]:
    """Write the preview and the report beside `out`, if the block ends well."""
    review, out = Review(dataset), Path(os.path.abspath(out))  # noqa: PTH100 (`resolve` would follow a link)
    single = [episode.steps for episode in dataset.episodes] == [1]
    preview, report = Path(f"{out}.preview.{'png' if single else 'mp4'}"), Path(f"{out}.report.json")
    if not os.access(out.parent, os.W_OK):
        yield review
        _announce(review.findings(), f"{out.parent} is read-only, so no preview or report was written.")
        return
    # Those of an output that has since been removed are replaced.
    if _preview_named_in(report) != preview.name:
        refuse_existing(preview)
        refuse_existing(report)
    with staged(preview) as scratch, ExitStack() as stack:
        if single:
            review.show = lambda image: Image.fromarray(image).save(scratch)
        else:
            options = [*media.FOR_BROWSERS, "-preset", "veryfast", "-movflags", "+faststart"]
            review.show = stack.enter_context(media.encoder(scratch, review.shape, dataset.fps, options))
        yield review
    about = {"format": FORMAT, "kind": _KIND, "preview": preview.name, "perception": record}
    write_text(report, json.dumps({**about, "findings": (findings := review.findings())}, indent=1) + "\n")
    _announce(findings, f"The masks are shown in {preview}, and all findings are in {report.name}.")


def _preview_named_in(report: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (content := json.loads(report.read_bytes()))["kind"] == _KIND:
            return content["preview"]
    return None


def _announce(findings: list[dict[str, Any]], ending: str) -> None:
    for each in findings[:_ANNOUNCED]:
        frames = "frame {first}" if each["first"] == each["last"] else "frames {first} to {last}"
        announce(("Episode {episode}, {camera}, " + frames + ": {role} {event}.").format(**each))
    count = len(findings)
    announce(f"{f'Findings: {count}' if count else 'No role was lost, and no area jumped'}. {ending}")
