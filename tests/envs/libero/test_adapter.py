import pytest

pytestmark = pytest.mark.libero
