import importlib.util

import pytest

NEEDS_MANISKILL = pytest.mark.skipif(not importlib.util.find_spec("mani_skill"), reason="ManiSkill is not installed")
