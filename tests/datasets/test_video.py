"""Perception without a simulator: `Canonicalizer.step`, `canonicalize` and distillation."""

import json
import subprocess

import h5py
import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from canon_gym import Canonicalizer, canonicalize
from canon_gym.adaptation.crops import cropped
from canon_gym.adaptation.distill import distill, student_shape
from canon_gym.datasets.collect import collect
from canon_gym.datasets.robomimic import Dataset
from canon_gym.datasets.video import media, open_video_dataset
from canon_gym.datasets.video.dataset import natural
from canon_gym.datasets.video.review import suspects
from canon_gym.errors import InputError
from canon_gym.frames import as_rgb
from canon_gym.learning.loop import TrainingConfig
from canon_gym.perception.scores import iou, overlaps
from tests.support import cli

NOISE = np.random.default_rng(0).integers(256, size=(37, 21, 33, 3), dtype=np.uint8)


def bright(images):
    return 3 * (images[..., 0] > 127).astype(np.uint8)


class Counter:
    """A tracker that paints as many pixels as its stream has had frames."""

    def __init__(self):
        self.counts = {}

    def track(self, images, streams, first):
        labels = np.zeros(images.shape[:3], np.uint8)
        for row, stream in enumerate(streams):
            self.counts[stream] = 1 if first[row] else self.counts[stream] + 1
            labels[row].flat[: self.counts[stream]] = 3
        return labels


def painted(images):
    return (np.asarray(images)[..., 0] > 0).sum(axis=(-2, -1)).tolist()


def read(path):
    return np.stack(list(open_video_dataset(path).frames()))


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    collect("CanonLift-ID", path := tmp_path_factory.mktemp("demos") / "demos.hdf5", 2)
    return path


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2)))
def test_every_form_of_a_grey_image_is_the_same_image(grey):
    rgb = np.stack([grey] * 3, axis=2)
    for form in (grey, grey[..., None], np.dstack([grey, ~grey]), np.dstack([rgb, ~grey]), rgb * np.uint16(257)):
        assert np.array_equal(as_rgb(form), rgb)
        assert as_rgb(form).dtype == np.uint8


@pytest.mark.parametrize("image", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), NOISE, None])
def test_a_image_of_unknown_range_or_layout_is_refused(image):
    with pytest.raises(InputError, match="must be uint8 or uint16"):
        Canonicalizer(masks=bright).step(image)


@given(st.lists(st.integers(0, 10**19), unique=True), st.sampled_from(["{}", "frame_{}", "Cam2 ({})", "{:08}"]))
def test_numbered_names_sort_by_number(numbers, form):
    assert sorted(map(form.format, numbers), key=natural) == list(map(form.format, sorted(numbers)))
    assert sorted(["10.0", "1.5", "2", "1.25"], key=natural) == ["1.25", "1.5", "2", "10.0"]


def test_a_robots_loop_has_cameras_of_any_size_and_episodes():
    canonicalizer = Canonicalizer(masks=Counter(), cameras=["top", "wrist"])
    frames = {"wrist": NOISE[0, :9], "top": NOISE[0, ..., 0]}
    canonicalizer.step(frames)
    second = canonicalizer.step(frames)
    assert {name: (image.shape, painted(image)) for name, image in second.items()} == {
        "top": ((21, 33, 3), 2),
        "wrist": ((9, 33, 3), 2),
    }
    canonicalizer.reset()
    assert painted(canonicalizer.step(frames)["top"]) == 1
    with pytest.raises(InputError, match="each of the cameras"):
        canonicalizer.step(NOISE[0])


def test_images_are_read_in_order_however_they_were_saved(tmp_path):
    (folder := tmp_path / "take [1]").mkdir()
    greys = NOISE[:11, ..., 0]
    turned = Image.Exif()
    turned[274] = 6
    savers = [
        lambda grey, path: Image.fromarray(grey).save(f"{path}.png"),
        lambda grey, path: Image.fromarray(grey).convert("RGBA").save(f"{path}.PNG"),
        lambda grey, path: Image.fromarray(grey * np.uint16(257)).save(f"{path}.png"),
        lambda grey, path: Image.fromarray(grey * np.uint16(257)).save(f"{path}.tiff"),
        lambda grey, path: Image.fromarray(grey).convert("P").save(f"{path}.bmp"),
        lambda grey, path: Image.fromarray(grey).convert("CMYK").save(f"{path}.tif"),
        lambda grey, path: Image.fromarray(np.rot90(grey)).save(f"{path}.png", exif=turned),
    ]
    for index, grey in enumerate(greys):
        savers[index % len(savers)](grey, folder / str(index + 1))
    for stray in ("._1.png", ".DS_Store", "Thumbs.db", "notes.txt"):
        (folder / stray).write_text("not an image")
    assert canonicalize(folder, tmp_path / "same", "rgb") == 11
    assert np.array_equal(read(tmp_path / "same"), np.stack([greys] * 3, axis=-1))
    canonicalize(folder, tmp_path / "tracked", masks=Counter())
    assert [painted(Image.open(tmp_path / f"tracked/{number}.png")) for number in (1, 2, 10)] == [1, 2, 10]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda folder: (folder / "3.png").write_bytes((folder / "1.png").read_bytes()[:200]), "3.png cannot be read"),
        (lambda folder: Image.new("RGB", (5, 5)).save(folder / "3.png"), r"3.png is \(5, 5\) pixels"),
        (lambda folder: Image.new("F", (33, 21)).save(folder / "3.tiff"), "3.tiff.*float32"),
        (lambda folder: Image.new("RGB", (33, 21)).save(folder / "01.jpg"), "same place in the order"),
    ],
)
def test_a_bad_image_is_named_and_nothing_is_written(tmp_path, corrupt, message):
    media.write(folder := tmp_path / "in", iter(NOISE[:2]), ["1", "2"], 20)
    corrupt(folder)
    for out in ("out", "out.mp4"):
        with pytest.raises(InputError, match=message):
            canonicalize(folder, tmp_path / out, masks=bright)
    assert list(tmp_path.iterdir()) == [folder]


def test_an_odd_sized_video_keeps_its_frames_colours_and_rate(tmp_path):
    media.write(video := tmp_path / "in.mp4", iter(NOISE), [], 12)
    canonicalize(video, tmp_path / "out.mkv", masks=bright)
    assert np.array_equal(read(tmp_path / "out.mkv"), Canonicalizer(masks=bright)({"image": NOISE[:, None]})[:, 0])
    assert open_video_dataset(tmp_path / "out.mkv").fps == 12
    canonicalize(video, tmp_path / "tracked", masks=Counter())
    assert painted(read(tmp_path / "tracked")) == list(range(1, 38))
    for keywords, out, message in [
        ({"view": "s2"}, "x", "only HDF5"),
        ({"masks": "sim"}, "x", "images alone"),
        ({}, "x", "not been trained for this env"),
        ({}, "x.avi", ".mp4 or .mkv"),
        ({}, "in.mp4", "nothing is overwritten"),
    ]:
        with pytest.raises(InputError, match=message):
            canonicalize(video, tmp_path / out, **keywords)
    video.write_bytes(video.read_bytes()[:9000])
    assert "cut short" in cli("canonicalize", video, "--out", tmp_path / "x", status=2).stderr


def test_a_phones_turned_and_uneven_video_gives_each_frame_once_and_upright(tmp_path):
    media.write(even := tmp_path / "even.mp4", iter(NOISE), [], 12)
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error"]
    uneven = ["-vf", "setpts=N*N/TB/30+N/TB/5", "-fps_mode", "passthrough", "-c:v", "libx264rgb", "-qp", "0"]
    subprocess.run([*ffmpeg, "-i", even, *uneven, tmp_path / "uneven.mp4"], check=True)
    turn = ["-display_rotation", "90", "-i", tmp_path / "uneven.mp4", "-c", "copy"]
    subprocess.run([*ffmpeg, *turn, tmp_path / "phone.MOV"], check=True)
    assert np.array_equal(read(tmp_path / "phone.MOV"), np.rot90(NOISE, axes=(1, 2)))
    for frame in (0, 1, 20, 36):
        assert np.array_equal(
            open_video_dataset(tmp_path / "phone.MOV").image(0, "camera", frame), np.rot90(NOISE[frame])
        )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_any_frame_of_a_video_is_found_and_damage_is_refused(tmp_path, suffix):
    images = np.stack([np.roll(NOISE[:3].reshape(63, 33, 3), step, axis=0) for step in range(30)])
    media.encode(video := tmp_path / f"in{suffix}", images, 29.97, [*media.FOR_BROWSERS, "-g", "12", "-bf", "2"])
    dataset, whole = open_video_dataset(video), read(video)
    assert all(np.array_equal(dataset.image(0, "camera", frame), whole[frame]) for frame in (0, 1, 11, 12, 29))
    if suffix == ".ts":  # A transport stream may lose packets, and is then a whole video of fewer frames.
        return
    content = bytearray(video.read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    video.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        canonicalize(video, tmp_path / "out.mp4", masks=bright)
    assert list(tmp_path.iterdir()) == [video] and video.read_bytes() == content


def test_a_preview_and_a_report_show_where_a_role_was_lost_or_jumped(tmp_path):
    images = np.zeros((7, 40, 60, 3), np.uint8)
    for image, side in zip(images, [0, 10, 11, 0, 0, 10, 30], strict=True):
        image[:side, :side] = 255
    media.write(folder := tmp_path / "in", iter(images), "0123456", 20)
    for _ in range(2):  # The second replaces the first's.
        canonicalize(folder, out := tmp_path / "out.mp4", masks=bright)
        out.unlink()
    findings = json.loads((tmp_path / "out.mp4.report.json").read_text())["findings"]
    assert [list(each.values())[2:] for each in findings] == [["target", "lost", 3, 4], ["target", "area jumped", 6, 6]]
    reader = imageio_ffmpeg.read_frames(preview := tmp_path / "out.mp4.preview.mp4")
    assert next(reader)["pix_fmt"].startswith("yuv420p")
    reader.close()
    red, green, _ = (shown := read(preview))[6, 80, 60].tolist()
    assert len(shown) == 7 and red > green + 60 and shown[6, 180, 200].max() < 20

    (tmp_path / "out.mp4.report.json").write_text("my notes")
    with pytest.raises(InputError, match="nothing is overwritten"):
        canonicalize(folder, out, masks=bright)
    canonicalize(folder, out, masks=bright, preview=False)


@given(st.lists(st.sampled_from([0, 100, 110, 400]), min_size=1, max_size=12))
def test_each_suspect_frame_is_reported_once(areas):
    events = {}
    for run in suspects(np.array(areas), 10**4):
        for frame in range(run["first"], run["last"] + 1):
            assert events.setdefault(frame, run) is run
    for frame, area in enumerate(areas):
        before = areas[frame - 1] if frame else 0
        expected = "area jumped" if area and before and abs(area - before) > 200 else None
        expected = "never found" if not any(areas) else "lost" if not area and any(areas[:frame]) else expected
        assert events.get(frame, {}).get("event") == expected


def test_a_single_image_becomes_an_image(tmp_path):
    Image.fromarray(NOISE[0]).save(photo := tmp_path / "photo.png")
    assert canonicalize(photo, tmp_path / "l0.png", masks=bright) == 1
    assert np.array_equal(Image.open(tmp_path / "l0.png"), Canonicalizer(masks=bright).step(NOISE[0]))
    assert Image.open(tmp_path / "l0.png.preview.png").format == "PNG"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"points": [[5, 5]], "frame": 3}, "for frame 3, and b of .* has the frames 0 to 2"),
        ({"points": [[5, 5]], "negative": [[5, 22]]}, r"\(5, 22\) on frame 0 lies outside the image, which is 33 x 21"),
        ({"points": [[5, 5]], "episode": 2}, "episodes are 0 to 1"),
        ({"points": [[5, 5]], "episode": 0, "frame": 4}, "Episode 1 .* has no prompts.*train distill"),
    ],
)
def test_prompts_that_do_not_fit_the_frames_are_refused_before_a_model_is_loaded(tmp_path, target, message):
    with h5py.File(data := tmp_path / "in.hdf5", "w") as file:
        file["a/top"], file["b/top"] = NOISE[:5], NOISE[:3]
    with pytest.raises(InputError, match=message):
        canonicalize(data, tmp_path / "out.hdf5", masks="sam2:absent", prompts={"gripper": None, "target": target})
    assert list(tmp_path.iterdir()) == [data]


def test_a_student_has_its_frames_proportions():
    shapes = [[(84, 84)], [(32, 32)], [(480, 640)], [(544, 960)], [(480, 640), (640, 480)]]
    assert [student_shape(each) for each in shapes] == [(84, 84), (84, 84), (180, 240), (156, 276), (208, 208)]


@given(st.integers(8, 200), st.integers(8, 200))
def test_a_crops_image_labels_and_coverage_stay_aligned(height, width):
    labels = np.zeros((2, height, width), np.uint8)
    labels[:, height // 4 : height // 2, width // 3 :] = 3
    data = {"image": np.stack([labels * 85] * 3, axis=-1), "labels": labels, "coverage": labels[:, None] * 85}
    crops = cropped(data, np.array([1, 0]))
    assert np.array_equal(crops["image"][..., 0], crops["coverage"][:, 0])
    assert (crops["labels"][crops["image"][..., 0] == 255] == 3).all() and not crops["labels"][
        crops["image"][..., 0] == 0
    ].any()


def test_a_robomimic_file_keeps_all_else_and_next_obs_continues_obs(tmp_path):
    with h5py.File(data := tmp_path / "in.hdf5", "w") as file:
        for name, steps in (("demo_10", 16), ("demo_2", 20)):
            file[f"data/{name}/obs/front_image"], file[f"data/{name}/next_obs/front_image"] = (
                NOISE[:steps],
                NOISE[1 : steps + 1],
            )
            file[f"data/{name}/actions"] = np.ones((steps, 7))
        file["data"].attrs["env_args"], file["mask/train"], file["alias"] = "{}", [b"demo_2"], h5py.SoftLink("/mask")
    canonicalize(data, out := tmp_path / "out.h5", masks=Counter())
    with h5py.File(out) as file:
        for name, steps in (("demo_10", 16), ("demo_2", 20)):
            assert painted(file[f"data/{name}/obs/front_image"]) == list(range(1, steps + 1))
            assert painted(file[f"data/{name}/next_obs/front_image"]) == list(range(2, steps + 2))
        assert (file["data"].attrs["env_args"], file["alias/train"][0]) == ("{}", b"demo_2")
        assert file["data/demo_2/actions"][()].sum() == 140
    with pytest.raises(InputError, match="already shows the view 'l0'"):
        canonicalize(out, tmp_path / "again.h5", masks=bright)


def test_our_own_file_is_redrawn_as_training_would_see_it(demos, tmp_path):
    cli("canonicalize", demos, "--out", out := tmp_path / "l1.hdf5", "--view", "l1")
    canonicalizer, keys = Canonicalizer("l1", task="CanonLift"), ["obs/agentview_image", "obs/robot0_eye_in_hand_image"]
    raw, drawn = (np.stack(list(next(Dataset(path).read(keys)).values()), axis=1) for path in (demos, out))
    assert (drawn != canonicalizer({"image": raw})).mean() < 1e-4
    assert {key: Dataset(out).about[key] for key in ("format", "view", "masks")} == {
        "format": 2,
        "view": "l1",
        "masks": "learned",
    }


def test_a_student_learns_its_teachers_masks_and_resumes_without_asking_again(demos, tmp_path):
    bundled, asked = Canonicalizer(task="CanonLift", cameras="agentview"), []

    def teacher(images):
        asked.append(len(images))
        if len(asked) == 5:
            raise KeyboardInterrupt
        return bundled.perceive({"image": images[:, None]})["labels"][:, 0]

    options = {
        "cameras": ["robot0_eye_in_hand"],
        "every": 2,
        "resolution": 42,
        "budget": TrainingConfig(120, 8, 6e-3),
        "device": "cpu",
    }
    with pytest.raises(KeyboardInterrupt):
        distill(demos, out := tmp_path / "student", teacher, **options)
    distill(demos, out, teacher, **options)
    frames = json.loads((out / "config.json").read_text())["training"]["frames"]
    assert sum(asked[5:]) < 0.75 * frames
    images, truth = next(
        Dataset(demos).read(["obs/robot0_eye_in_hand_image", "obs/robot0_eye_in_hand_labels"])
    ).values()
    student = Canonicalizer(masks=out, cameras=options["cameras"], task="CanonLift")
    assert min(iou(overlaps(student.perceive({"image": images[:, None]})["labels"][:, 0], truth)).values()) > 0.6
    with pytest.raises(InputError, match="predicts labels alone"):
        Canonicalizer("l1", out, out, cameras=options["cameras"])
