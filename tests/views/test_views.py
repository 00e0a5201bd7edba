import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from canon_gym import views
from canon_gym.errors import InputError
from canon_gym.views import VIEWS, Palette


@st.composite
def frames(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = (*draw(st.lists(st.integers(1, 3), max_size=2)), draw(st.integers(1, 9)), draw(st.integers(1, 9)))
    return {
        "image": rng.integers(256, size=(*shape, 3), dtype=np.uint8),
        "restored": rng.integers(256, size=(*shape, 3), dtype=np.uint8),
        "labels": rng.integers(draw(st.integers(1, 6)), size=shape, dtype=np.uint8),
        "depth": (1 + draw(st.sampled_from([0, 0.01, 100])) * rng.random(shape)).astype(np.float32),
    }


def test_each_view_of_a_known_frame():
    labels = np.array([[0, 1, 2, 3, 3, 3]], np.uint8)
    depth = np.array([[9, 0.1, 5, 1.0, 1.25, 2.0]], np.float32)
    image = np.full((1, 6, 3), 7, np.uint8)
    black, blue, red = [0, 0, 0], [0, 0, 255], [255, 0, 0]
    assert views.l0(labels).tolist() == [[black, blue, blue, red, red, red]]
    assert views.target_only(labels).tolist() == [[black, black, black, red, red, red]]
    assert views.l1(labels, depth).tolist() == [[black, blue, blue, black, [64] * 3, [255] * 3]]
    assert views.s2(labels, depth).tolist() == [[[0, 0], [255, 0], [255, 0], [255, 0], [255, 64], [255, 255]]]
    assert views.masked(image, labels)[0, :, 0].tolist() == [0, 0, 7, 7, 7, 7]
    assert (views.arro(image, labels) == 7).all(axis=-1).tolist() == [[False, False, True, True, True, True]]


def test_each_view_shows_every_role_with_a_depth_range_of_its_own():
    labels = np.array([[1, 3, 3, 4, 4, 4, 5, 5]], np.uint8)
    depth = np.array([[1, 1, 2, 5, 5.025, 5.1, 0.2, 0.3]], np.float32)
    image = np.full((1, 8, 3), 7, np.uint8)
    black, blue, red, green, yellow = [0, 0, 0], [0, 0, 255], [255, 0, 0], [0, 255, 0], [255, 255, 0]
    assert views.l0(labels).tolist() == [[blue, red, red, green, green, green, yellow, yellow]]
    assert views.target_only(labels).tolist() == [[black, red, red, green, green, green, yellow, yellow]]
    assert views.l1(labels, depth).tolist() == [[blue, black, [255] * 3, black, [0, 64, 0], green, black, yellow]]
    assert views.s2(labels, depth)[0].T.tolist() == [[255] * 8, [0, 0, 255, 0, 64, 255, 0, 255]]
    assert views.masked(image, labels)[0, :, 0].tolist() == [0] + [7] * 7
    assert views.l0(labels, Palette(goal=(1, 2, 3), other=(4, 5, 6)))[0, 5:7].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert repr(Palette()) == "Palette(background=(0, 0, 0), robot=(0, 0, 255), target=(255, 0, 0))"


@pytest.mark.parametrize("name", VIEWS)
@given(frames())
def test_numpy_and_torch_agree(name, frame):
    before = {channel: values.copy() for channel, values in frame.items()}
    image = VIEWS[name](frame)
    assert (image.dtype, image.shape) == (np.uint8, (*frame["labels"].shape, VIEWS[name].channels))
    assert np.array_equal(image, VIEWS[name]({k: torch.from_numpy(v) for k, v in frame.items()}).numpy())
    assert all(np.array_equal(before[channel], frame[channel]) for channel in frame)


@pytest.mark.parametrize("name", VIEWS)
@given(frames())
def test_a_batch_equals_its_frames(name, frame):
    batch = VIEWS[name](frame)
    for index in np.ndindex(frame["labels"].shape[:-2]):
        assert np.array_equal(batch[index], VIEWS[name]({k: v[index] for k, v in frame.items()}))


@given(frames())
def test_l1_ignores_depth_off_the_objects(frame):
    labels, depth = frame["labels"], frame["depth"]
    assert np.array_equal(views.l1(labels, depth), views.l1(labels, np.where(labels >= 3, depth, np.nan)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("label", [0, 3])
@pytest.mark.parametrize("depth", [0.0, 2.0, np.nan, np.inf])
def test_an_empty_mask_or_a_flat_depth_gives_black(label, depth):
    assert not views.l1(np.full((2, 4, 4), label, np.uint8), np.full((2, 4, 4), depth, np.float32)).any()


def test_the_palette_can_be_set_and_is_checked():
    palette = Palette(background=(1, 2, 3), robot=[4, 5, 6], target=(7, 8, 9))
    assert views.l0(np.array([[0, 2, 3]], np.uint8), palette).tolist() == [[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]
    for wrong in [(0.5, 0.5, 0.5), (0, 0, 256), (0, 0), "red"]:
        with pytest.raises(InputError, match="palette's robot"):
            Palette(robot=wrong)
