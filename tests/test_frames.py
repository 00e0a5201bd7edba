"""Huge images are decoded small or refused."""

import h5py
import numpy as np
import pytest
from PIL import Image

from canon_gym.datasets.video import open_video_dataset
from canon_gym.errors import InputError
from canon_gym.frames import read_rgb
from canon_gym.ood_variants import TableTexture, photos


@pytest.mark.parametrize(("name", "size"), [("huge.jpg", (12000, 9000)), ("large.png", (6000, 3000))])
def test_a_huge_image_becomes_a_small_upright_one(tmp_path, name, size):
    image, exif = Image.new("L", size, 40), Image.Exif()
    image.paste(200, (0, 0, size[0] // 2, size[1]))
    exif[0x0112] = 6  # The left half is the top.
    image.save(tmp_path / name, exif=exif)
    small = read_rgb(tmp_path / name, enough=1024)
    assert 1024 <= small.shape[1] < 2048 and small.shape[0] / small.shape[1] == pytest.approx(size[0] / size[1], 0.01)
    texture = photos.texture(str(tmp_path / name)).pixels
    assert np.allclose(texture[:100], 200, atol=2) and np.allclose(texture[-100:], 40, atol=2)


@pytest.mark.parametrize("side", [12000, 20000])
def test_one_that_cannot_be_decoded_small_is_refused_by_its_header(tmp_path, side):
    (file := tmp_path / "huge.ppm").write_bytes(f"P6 {side} {side} 255\n".encode())
    for attempt in (lambda: TableTexture(1, pictures=file), lambda: open_video_dataset(tmp_path)):
        with pytest.raises(InputError, match=r"huge\.ppm.*limit.*8192 x 8192"):
            attempt()


def test_large_frames_are_held_a_few_at_a_time(tmp_path):
    def dataset(height, width):
        with h5py.File(path := tmp_path / f"{height}.hdf5", "w") as file:
            file.create_dataset("episode/camera_image", (40, height, width, 3), np.uint8, chunks=True)
        return open_video_dataset(path)

    assert [dataset(*shape).clip_length for shape in [(84, 84), (2160, 3840), (8000, 8000)]] == [16, 4, 1]
    with pytest.raises(InputError, match="limit"):
        dataset(9000, 9000)
