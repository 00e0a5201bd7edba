import pytest

from canon_gym import Canonicalizer, fit
from canon_gym.adaptation import fit as fitting
from canon_gym.envs.tasks import BENCHMARKS
from canon_gym.errors import InputError
from canon_gym.learning import loop
from canon_gym.learning.checkpoint import Checkpoint
from canon_gym.perception import train
from canon_gym.perception.weights import FOLDER_VARIABLE
from tests.envs.robosuite import stock
from tests.support import cli_here

pytestmark = pytest.mark.once
TINY = {"frames": 4, "steps": 2, "resolution": 32, "device": "cpu"}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))


def hashes(task):
    masks, restorer = (Canonicalizer(view, task=task).describe() for view in ("l0", "restored"))
    return {masks["masks_sha256"], restorer["restorer_sha256"]}


def test_the_defaults_find_what_is_fitted_until_the_env_changes(make, monkeypatch):
    stock.register("Stack")
    with pytest.raises(InputError, match="`canon-gym fit MyStack`"):
        make("MyStack-ID")
    (folder,) = fit("MyStack", **TINY)
    assert hashes("MyStack") == {Checkpoint.open(folder, "segmenter").sha256}
    for view in ("l1", "restored"):
        env = make("MyStack-OOD1", view=view)
        assert env.reset(seed=0)[0] in env.observation_space

    monkeypatch.setattr(fitting, "train_segmenter", None)
    assert fit("MyStack", **TINY) == [folder]
    with pytest.raises(InputError, match=r"other steps\. Add --replace"):
        fit("MyStack", **TINY | {"steps": 3})
    stock.register("Stack", target="cubeB", goal="cubeA", lazy=True, cameras="agentview", horizon=9)
    with pytest.raises(InputError, match=r"other roles. Run `canon-gym fit MyStack --replace`"):
        Canonicalizer(task="MyStack")


def test_a_benchmark_resumes_without_rendering_again_and_replaces_the_bundled_weights(tmp_path, monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "Mine/two", ("CanonLift", "CanonLiftBg", "CanonPick"))
    bundled = hashes("CanonLift")

    def interrupted(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Muon, "step", interrupted)
        fit("Mine/two", **TINY)
    assert hashes("CanonLift") == bundled
    monkeypatch.setattr(train, "gather", None)
    assert [folder.parent.name for folder in fit("Mine/two", **TINY)] == ["lift", "pick"]
    assert hashes("CanonLiftObj") == hashes("CanonPick")
    assert not hashes("CanonLift") & bundled
    with pytest.raises(InputError, match=r"not \['armview'\]"):
        Canonicalizer(task="CanonLift", cameras="armview")
    assert sorted(path.name for path in tmp_path.glob("*/[!.]*")) == ["segmenter"] * 2


def test_weights_for_another_camera_leave_the_bundled_ones_in_use():
    bundled = hashes("CanonLift")
    (folder,) = fit("CanonLift", cameras=["frontview"], **TINY)
    assert hashes("CanonLift") == bundled
    front = Canonicalizer(task="CanonLift", cameras="frontview").describe()
    assert front["masks_sha256"] == Checkpoint.open(folder, "segmenter").sha256


@pytest.mark.parametrize(
    ("words", "cause"), [("CanonLift-OOD1", "test set"), ("robomimic --data x.hdf5", "Fit each with its own")]
)
def test_the_command_refuses_bad_input(words, cause):
    assert cause in cli_here("fit", *words.split(), status=2).stderr
