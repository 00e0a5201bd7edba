"""What the policy sees, as pure functions of batched NumPy arrays or torch tensors."""

from canon_gym.views.functions import Palette, arro, l0, l1, masked, rgb, s2, target_depth, target_only
from canon_gym.views.registry import VIEWS, View, check_recorded_view, view_name

__all__ = [
    "VIEWS",
    "Palette",
    "View",
    "arro",
    "check_recorded_view",
    "l0",
    "l1",
    "masked",
    "rgb",
    "s2",
    "target_depth",
    "target_only",
    "view_name",
]
