import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import zoom

from canon_gym.rendering.mipmaps import bilinear


@given(st.integers(1, 20), st.integers(1, 20))
def test_bilinear_samples_at_the_new_texels_centres(height, width):
    texels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    factors = (max(height // 2, 1) / height, max(width // 2, 1) / width, 1)
    expected = zoom(texels.astype(float), factors, order=1, mode="nearest", grid_mode=True)
    assert np.abs(np.asarray(bilinear(Image.fromarray(texels))) - expected).max() <= 0.501
