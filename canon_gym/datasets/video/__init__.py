"""Frames that were recorded without a simulator's help: videos, folders of images, HDF5 and LeRobot datasets."""

from collections.abc import Sequence

from canon_gym.datasets.video.dataset import VideoDataset
from canon_gym.datasets.video.hdf5 import Hdf5
from canon_gym.datasets.video.lerobot import INFO, LeRobotFolder
from canon_gym.datasets.video.media import IMAGE_SUFFIXES, ImageFolder, Video
from canon_gym.errors import InputError
from canon_gym.files import StrPath, as_path


def open_video_dataset(path: StrPath, cameras: Sequence[str] | None = None) -> VideoDataset:
    """`cameras` chooses among those of a dataset, or names the one camera of a video or folder."""
    path = as_path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a video, a folder of images, or an HDF5 or LeRobot dataset.")
    if (path / INFO).is_file():
        return LeRobotFolder(path, cameras)
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageFolder(path, cameras)
    return Hdf5(path, cameras) if path.suffix.lower() in Hdf5.SUFFIXES else Video(path, cameras)
