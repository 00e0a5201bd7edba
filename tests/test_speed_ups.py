"""What saves time or memory changes no result."""

import threading

import pytest
import torch
from torch.nn import functional as F

from canon_gym import cores
from canon_gym.perception.pixels import averaged, interpolated
from tests.support import same


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "usable_cores", lambda: 2)


def threads_used():
    return len(set(cores.side_by_side(lambda _: threading.get_ident(), [0, 1])))


def test_a_second_thread_helps_only_where_cores_are_idle(two_cores, monkeypatch):
    assert threads_used() == 2
    assert cores.side_by_side(lambda _: threads_used(), [0, 1])[1] == 1, "on a thread"
    with cores.crowded():
        assert threads_used() == 1
    with pytest.raises(ZeroDivisionError):
        cores.side_by_side(lambda value: 1 / value, [1, 0])
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads_used() == 1


def test_two_threads_see_what_one_sees(make, two_cores):
    before = torch.get_num_threads()

    def play():
        env = make(view="l1")
        env.reset(seed=0)
        seen = [env.step(env.unwrapped.expert_action())[0] for _ in range(3)][-1]
        return seen, env.unwrapped.capture(["image", "labels", "depth"])

    torch.set_num_threads(2)
    try:
        seen, raw = play()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    with cores.crowded():
        seen_alone, raw_alone = play()
    assert same(raw, raw_alone)
    assert all((seen[key] != seen_alone[key]).mean() < 1e-3 for key in seen)


@pytest.mark.parametrize("size", [(224, 224), (97, 60), (84, 84)])
def test_resizing_by_rows_is_torchs_own(size):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (2, *size, 3), generator=generator, dtype=torch.uint8)
    torch.testing.assert_close(
        averaged(images, (84, 84)), F.interpolate(images.permute(0, 3, 1, 2).float(), 84, mode="area")
    )
    maps = torch.rand(2, 3, 84, 84, generator=generator)
    torch.testing.assert_close(interpolated(maps, size), F.interpolate(maps, size, mode="bilinear"))
