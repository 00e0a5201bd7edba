import mujoco
import numpy as np
import pytest
from PIL import Image

from canon_gym.envs.mujoco import texture_cache
from canon_gym.envs.mujoco.assets import texels_of
from canon_gym.rendering.textures import unpacked


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Assert that the cache gives MuJoCo's texels for a picture of this seed, and return the cache's size."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    picture = tmp_path / "wood.png"
    xml = f"""<mujoco><asset><texture name="a" type="2d" file="{picture}"/>
        <texture name="b" type="cube" file="{picture}"/>
        <texture type="skybox" builtin="gradient" width="8" height="8"/></asset></mujoco>"""

    def check(seed):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)).save(picture)
        cached = texture_cache.cached_textures(xml, "opengl")
        model = mujoco.MjModel.from_xml_string(
            xml.replace(str(picture), name := f"{seed}.png"), {name: picture.read_bytes()}
        )
        assert all(np.array_equal(unpacked(cached, index), texels_of(model, index)) for index in range(3))
        assert np.array_equal(unpacked(cached, 0)[0], Image.open(picture))
        return (tmp_path / "canon_gym" / texture_cache._NAME).stat().st_size

    return check


def test_a_texture_is_stored_once_and_anew_when_its_file_changes(check):
    first = check(0)
    assert check(0) == first < check(1) == check(0)


@pytest.mark.parametrize("tail", [b"", bytes(2000)])
def test_what_a_killed_writer_left_is_replaced(check, tmp_path, tail):
    size, path = check(0), tmp_path / "canon_gym" / texture_cache._NAME
    path.write_bytes(path.read_bytes() + tail if tail else path.read_bytes()[:-10])
    assert check(0) >= size
    check(1)
