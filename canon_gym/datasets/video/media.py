"""One camera's episode, as a video or as a folder of images."""

import json
import subprocess
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from PIL import Image, PngImagePlugin

from canon_gym.datasets.video.dataset import Clip, VideoDataset, VideoEpisode, natural
from canon_gym.errors import CanonError, InputError
from canon_gym.frames import check_pixels, read_rgb
from canon_gym.perception.canonicalizer import CAMERA

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
VIDEOS = (".mp4", ".mkv")
"""Those that are written. Any that FFmpeg knows is read."""


class ImageSequence(VideoDataset):
    fps = 20.0
    names: list[str]
    """A name for each frame."""

    def __init__(self, path: Path, cameras: Sequence[str] | None) -> None:
        self.path, self.cameras, self.about = path, tuple(cameras or [CAMERA]), {}
        if len(self.cameras) > 1:
            raise InputError(f"{path} holds one camera's frames, so it takes one camera's name, not {self.cameras}.")
        self.episodes = [VideoEpisode(path.name, len(self.names), self._clips)]

    def frames(self) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def _clips(self, channels: Sequence[str]) -> Iterator[Clip]:
        if list(channels) != ["image"]:
            raise InputError(f'{self.path} holds images alone, so "sim" cannot serve. Name a model and its prompts.')
        frames = self.frames()
        while clip := list(islice(frames, self.clip_length)):
            yield {self.cameras[0]: {"image": np.stack(clip)}}


class ImageFolder(ImageSequence):
    def __init__(self, path: Path, cameras: Sequence[str] | None) -> None:
        # Hidden files include macOS's "._1.png", which is no image.
        files = (
            [file for file in path.glob("[!.]*") if file.suffix.lower() in IMAGE_SUFFIXES] if path.is_dir() else [path]
        )
        self._files = sorted(files, key=lambda file: natural(file.stem))
        if not files:
            raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}). Name the folder that they are in.")
        for one, other in pairwise(self._files):
            if natural(one.stem) == natural(other.stem):
                raise InputError(f"{one} and {other.name} take the same place in the order. Remove or rename one.")
        self.names = [file.stem for file in self._files]
        height, width, _ = read_rgb(self._files[0]).shape
        self.shapes = {(height, width)}
        super().__init__(path, cameras)

    def frames(self) -> Iterator[np.ndarray]:
        size = None
        for file in self._files:
            pixels = read_rgb(file)
            if (found := pixels.shape[1::-1]) != (size := size or found):
                raise InputError(f"{file} is {found} pixels, and those before it {size}. Keep one size a folder.")
            yield pixels


class Video(ImageSequence):
    def __init__(self, path: Path, cameras: Sequence[str] | None) -> None:
        self.path = path
        try:
            with closing(self._reader()) as reader:
                about = next(reader)
            width, height = about["size"]
            check_pixels(path, height, width)
            count, _ = imageio_ffmpeg.count_frames_and_secs(path.resolve())
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path} is cut short, or is not a video that FFmpeg reads. Copy it again.") from error
        self.names, self.fps, self._size = [f"{i:06}" for i in range(count)], about["fps"] or self.fps, about["size"]
        self.shapes = {(height, width)}
        super().__init__(path, cameras)

    def _reader(self) -> Generator:
        # Left to itself, FFmpeg repeats and drops frames to even out a phone's varying rate.
        return imageio_ffmpeg.read_frames(self.path.resolve(), output_params=["-fps_mode", "passthrough"])

    def frames(self) -> Iterator[np.ndarray]:
        count = 0
        with closing(self._reader()) as reader:
            for count, data in enumerate(islice(reader, 1, None), 1):  # noqa: B007
                yield np.frombuffer(data, np.uint8).reshape(*self._size[::-1], 3)
        if count != len(self.names):
            raise InputError(f"{self.path} is damaged: {count} of its {len(self.names)} frames can be read.")


def write(
    path: Path, frames: Iterator[np.ndarray], names: Iterable[str], fps: float, record: Mapping[str, Any] | None = None
) -> None:
    """A video, or else a folder of PNG files. Both are lossless, since a policy reads the exact colours.

    `record` is kept as JSON in each file's comment.
    """
    comment = json.dumps(record or {})
    if path.suffix.lower() in VIDEOS:
        encode(path, frames, fps, ["-vcodec", "libx264rgb", "-qp", "0", "-metadata", f"comment={comment}"])
        return
    path.mkdir()
    (notes := PngImagePlugin.PngInfo()).add_text("Comment", comment)
    for name, frame in zip(names, frames, strict=True):
        Image.fromarray(frame).save(path / f"{name}.png", pnginfo=notes)


def encode(path: Path, frames: Iterable[np.ndarray], fps: float, options: Sequence[str]) -> None:
    """Write (H, W, 3) uint8 frames with these output options of FFmpeg. Unlike imageio, raise if FFmpeg fails."""
    first = next(frames := iter(frames))
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{first.shape[1]}x{first.shape[0]}", "-r", f"{fps:.2f}"]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *source, "-i", "-", *options, path.absolute()]
    ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert ffmpeg.stdin and ffmpeg.stderr
    with ffmpeg.stderr, ThreadPoolExecutor(1) as reader:
        log = reader.submit(ffmpeg.stderr.read)
        try:
            with suppress(BrokenPipeError), ffmpeg.stdin:  # FFmpeg has stopped, and its log says why.
                for frame in chain([first], frames):
                    ffmpeg.stdin.write(frame.tobytes())
            ffmpeg.wait()
        finally:
            ffmpeg.kill()
            ffmpeg.wait()
    # Some versions log that they could not finish the file, and still exit with 0.
    if (errors := " ".join(log.result().decode(errors="replace").split())) or ffmpeg.returncode:
        raise CanonError(f"FFmpeg could not write the video (exit status {ffmpeg.returncode}): {errors[:500]}")
