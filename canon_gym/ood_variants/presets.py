"""The test set. Nothing is trained on these values or chosen by its score on them, and they never move."""

from collections.abc import Sequence

from canon_gym.ood_variants.clutter import Clutter
from canon_gym.ood_variants.recolor import Recolor
from canon_gym.ood_variants.shift import Shift

VARIANTS = ("ID", "OOD1", "OOD2", "OOD3")

CUBE_COLOURS = tuple(Recolor("target", c) for c in [(0.1, 0.2, 0.9), (0.9, 0.9, 0.1), (0.1, 0.7, 0.1)])
TABLE_COLOURS = tuple(Recolor("table", c) for c in [(0.1, 0.6, 0.2), (0.7, 0.1, 0.1), (0.15, 0.25, 0.7)])

_THREE = ("005_tomato_soup_can", "006_mustard_bottle", "011_banana")
_FIVE = ("003_cracker_box", "004_sugar_box", "013_apple", "016_pear", "025_mug")
YCB_CLUTTER = (Clutter(_THREE), Clutter(_FIVE), Clutter(_THREE + _FIVE))


def presets(*factors: Sequence[Shift]) -> dict[str, tuple[Shift, ...]]:
    """ID without shifts, and OOD1-3 with the first, second and third shift of every factor."""
    return dict(zip(VARIANTS, [(), *zip(*factors, strict=True)], strict=True))
