"""One camera's episode, as a video or as a folder of images."""

import json
import re
import subprocess
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from PIL import Image, PngImagePlugin

from canon_gym.datasets.video.dataset import Clip, Render, VideoDataset, VideoEpisode, natural
from canon_gym.errors import CanonError, InputError
from canon_gym.frames import check_pixels, read_rgb
from canon_gym.perception.canonicalizer import CAMERA

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
VIDEOS = (".mp4", ".mkv")
"""Those that are written. Any that FFmpeg knows is read."""
FOR_BROWSERS = ("-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-vcodec", "libx264", "-pix_fmt", "yuv420p", "-crf", "25")
"""What browsers play, which needs even sides."""
_INDEXED = (".mp4", ".mov", ".m4v", ".mkv", ".webm")
"""Containers in which FFmpeg seeks to the very frame."""
_DAMAGE = re.compile(
    r"corrupt decoded frame|corrupt input packet|Packet corrupt|ended prematurely|partial file|error while decoding"
    r"|Invalid NAL unit|invalid as first byte of an EBML|Error submitting packet to decoder: Invalid"
)
"""What FFmpeg logs before it conceals the damage, or stops early, and exits with 0."""


class ImageSequence(VideoDataset):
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

    def check_output(self, out: Path, channels: int) -> None:
        files = (*VIDEOS, *([".png"] if len(self.names) == 1 else []))
        if out.suffix[1:2].isalpha() and out.suffix.lower() not in files:
            raise InputError(f"{out} must be a {' or '.join(files)} file, or a folder without a suffix.")
        if channels != 3:
            raise InputError("That view is not RGB, so only HDF5 holds it. Choose another view.")

    def rewrite(self, path: Path, render: Render, record: dict[str, Any]) -> None:
        frames = (frame for clip in render(self.episodes[0]) for frame in clip[self.cameras[0]])
        write(path, frames, self.names, self.fps, record)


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

    def image(self, episode: int, camera: str, frame: int) -> np.ndarray:
        return read_rgb(self._files[frame])


class Video(ImageSequence):
    def __init__(self, path: Path, cameras: Sequence[str] | None) -> None:
        self.path = path
        try:
            with closing(self._reader()) as reader:
                about = next(reader)
            width, height = about["size"]
            check_pixels(path, height, width)
            self._times = _frame_times(path)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path} is cut short, or is not a video that FFmpeg reads. Copy it again.") from error
        self.names, self.fps = [f"{index:06}" for index in range(len(self._times))], about["fps"] or self.fps
        self._size, self.shapes = about["size"], {(height, width)}
        super().__init__(path, cameras)

    def _reader(self, seek: Sequence[str] = (), options: Sequence[str] = ()) -> Generator:
        # Left to itself, FFmpeg repeats and drops frames to even out a phone's varying rate.
        options = ["-fps_mode", "passthrough", *options]
        return imageio_ffmpeg.read_frames(self.path.resolve(), input_params=list(seek), output_params=options)

    def image(self, episode: int, camera: str, frame: int) -> np.ndarray:
        before, now = self._times[frame - 1], self._times[frame]
        if before < now and self.path.suffix.lower() in _INDEXED:
            reader = self._reader(["-ss", f"{(before + now) // 2}us"], ["-frames:v", "1"])
        else:
            reader = self._reader(options=["-vf", f"select=eq(n\\,{frame})", "-frames:v", "1"])
        with closing(reader):
            for data in islice(reader, 1, None):
                return np.frombuffer(data, np.uint8).reshape(*self._size[::-1], 3)
        raise InputError(f"{self.path} is damaged: its frame {frame} cannot be read. Copy it again.")

    def frames(self) -> Iterator[np.ndarray]:
        count = 0
        with closing(self._reader()) as reader:
            for count, data in enumerate(islice(reader, 1, None), 1):  # noqa: B007
                yield np.frombuffer(data, np.uint8).reshape(*self._size[::-1], 3)
        if count != len(self.names):
            raise InputError(f"{self.path} is damaged: {count} of its {len(self.names)} frames can be read.")


def _frame_times(path: Path) -> list[int]:
    """In microseconds. Every frame is decoded, so damage is found before the work begins."""
    output = "-an -sn -vf scale=2:2:flags=neighbor -fps_mode passthrough -enc_time_base 1:1000000 -f framecrc -"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-v", "warning", "-i", str(path.resolve()), *output.split()]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    times = [int(line.split(",")[2]) for line in done.stdout.splitlines() if not line.startswith("#")]
    if damage := _DAMAGE.search(done.stderr):
        raise InputError(
            f'{path} is damaged or cut short: FFmpeg reports "{damage[0]}". Copy it again; or, to use what can be '
            "decoded, encode it anew with ffmpeg."
        )
    if done.returncode or not times:
        raise RuntimeError(done.stderr)
    return times


def write(
    path: Path, frames: Iterator[np.ndarray], names: Iterable[str], fps: float, record: Mapping[str, Any] | None = None
) -> None:
    """A video, one PNG file, or else a folder of them. All are lossless, since a policy reads the exact colours.

    `record` is kept as JSON in each file's comment.
    """
    comment = json.dumps(record or {})
    if path.suffix.lower() in VIDEOS:
        encode(path, frames, fps, ["-vcodec", "libx264rgb", "-qp", "0", "-metadata", f"comment={comment}"])
        return
    (notes := PngImagePlugin.PngInfo()).add_text("Comment", comment)
    if not (single := path.suffix.lower() == ".png"):
        path.mkdir()
    for name, frame in zip(names, frames, strict=True):
        Image.fromarray(frame).save(path if single else path / f"{name}.png", pnginfo=notes)


def encode(path: Path, frames: Iterable[np.ndarray], fps: float, options: Sequence[str]) -> None:
    """Write (H, W, 3) uint8 frames with these output options of FFmpeg."""
    first = next(frames := iter(frames))
    with encoder(path, first.shape[:2], fps, options) as add:
        for frame in chain([first], frames):
            add(frame)


@contextmanager
def encoder(path: Path, shape: Sequence[int], fps: float, options: Sequence[str]) -> Iterator[Callable]:
    """Yield a function that adds a frame of this (height, width). Unlike imageio, raise if FFmpeg fails."""
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{shape[1]}x{shape[0]}", "-r", f"{fps:.2f}"]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *source, "-i", "-", *options, path.absolute()]
    ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    pipe, log = ffmpeg.stdin, ffmpeg.stderr
    assert pipe and log

    def finish(stopped: bool = False) -> None:
        with suppress(BrokenPipeError):
            pipe.close()
        status, errors = ffmpeg.wait(), " ".join(logged.result().decode(errors="replace").split())
        # Some versions log that they could not finish the file, and still exit with 0.
        if stopped or errors or status:
            raise CanonError(f"FFmpeg could not write the video (exit status {status}): {errors[:500]}")

    def add(frame: np.ndarray) -> None:
        try:
            pipe.write(frame.tobytes())
        except BrokenPipeError:
            finish(stopped=True)

    with log, ThreadPoolExecutor(1) as reader:
        logged = reader.submit(log.read)
        try:
            yield add
            finish()
        finally:
            ffmpeg.kill()
            ffmpeg.wait()
            with suppress(BrokenPipeError):
                pipe.close()
