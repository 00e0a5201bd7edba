import pytest

from canon_gym.cli.options import parse_image_size
from canon_gym.errors import InputError


def test_an_image_size_is_a_side_or_height_by_width():
    assert [parse_image_size(text) for text in ("84", "120x160", "96X96")] == [84, (120, 160), 96]


@pytest.mark.parametrize("text", ["", "12x", "84x84x3", "-84", "8", "84x4096", "84.0"])
def test_another_is_refused(text):
    with pytest.raises(InputError, match=r"image.size"):
        parse_image_size(text)
