"""`canon-gym prompt`, in headless Chromium and on the real weights of SAM 2.1 tiny."""

import json
import threading
import urllib.request
from contextlib import contextmanager
from urllib.error import HTTPError

import h5py
import numpy as np
import pytest

from canon_gym import canonicalize
from canon_gym.adaptation.prompting.server import PageServer
from canon_gym.adaptation.prompting.session import Session
from canon_gym.datasets.video import media
from canon_gym.errors import InputError
from tests.browser import chromium

MASKS, CAMERA = "sam2@192", "<b>top"
IMAGES = np.full((3, 96, 160, 3), 200, np.uint8)
IMAGES[:, 10:40, 100:130] = (20, 160, 20)
IMAGES[1:, 50:75, 20:45] = (20, 120, 120)
IDLE = "document.querySelector('.role') && !document.body.className"


@contextmanager
def serving(session):
    with PageServer(session) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_clicks_show_masks_and_the_saved_file_canonicalizes(tmp_path):
    with h5py.File(data := tmp_path / "in.hdf5", "w") as file:
        file[f"a/{CAMERA}"], file[f"b/{CAMERA}"] = IMAGES, IMAGES[:1]
    with serving(Session(data, out := tmp_path / "prompts.json", MASKS)) as server, chromium(tmp_path / "p") as page:

        def settled(*pixels):
            """The colours on the canvas at these pixels of the frame."""
            page.wait(IDLE)
            read = "view.getContext('2d').getImageData({} * view.width / 160, {} * view.height / 96, 1, 1).data"
            return [page.value(f"[...{read.format(*pixel)}]")[:3] for pixel in pixels]

        def mouse(*pixels, **options):
            page.wait(IDLE)
            box = page.value("view.getBoundingClientRect().toJSON()")
            page.mouse(
                *((box["x"] + x * box["width"] / 160, box["y"] + y * box["height"] / 96) for x, y in pixels), **options
            )

        page.open(server.url)
        mouse((60, 60), button="right")
        assert "First click on the target" in page.value("document.getElementById('status').textContent")
        page.key("2")
        mouse((115, 25))
        mouse((60, 60), button="right")
        gripper, table = settled((106, 16), (70, 20))
        assert gripper[2] > 100 and np.allclose(table, 200, atol=3)
        page.key("ArrowRight")
        page.key("3")
        mouse((45, 75), (20, 50))
        mouse((140, 80))
        page.value("undo.click()")
        target, gripper = settled((32, 62), (106, 16))
        assert target[0] > 100 and gripper[2] < 40
        page.value("episode.value = 1; episode.dispatchEvent(new Event('change'))")
        mouse((115, 25))
        page.value("save.click()")
        page.wait("document.getElementById('status').textContent.startsWith('Saved')")
        assert page.value("camera.textContent") == CAMERA
        assert not page.errors

    saved = json.loads(out.read_text(), parse_float=lambda text: round(float(text)))
    gripper = [{"points": [[115, 25]], "negative": [[60, 60]], "episode": 0}]
    target = [{"box": [20, 50, 45, 75], "frame": 1, "episode": 0}, {"points": [[115, 25]], "episode": 1}]
    assert saved == {"format": 1, CAMERA: {"gripper": gripper, "target": target}}
    canonicalize(data, tmp_path / "out.hdf5", masks=MASKS, prompts=saved)
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert file[f"a/{CAMERA}"][:, 62, 32, 0].tolist() == [0, 255, 255]
        assert file[f"a/{CAMERA}"][:, 25, 115].tolist() == [[0, 0, 255]] * 3
        assert file[f"b/{CAMERA}"][0, 25, 115].tolist() == [255, 0, 0]


def test_a_file_is_opened_again_and_bad_requests_are_refused(tmp_path):
    media.write(clip := tmp_path / "clip", iter(IMAGES), "012", 20)
    (out := tmp_path / "prompts.json").write_text("[1, 2]")
    with pytest.raises(InputError, match="holds no prompts, so it is left alone"):
        Session(clip, out, MASKS)
    prompts = {"format": 1, "gripper": [{"text": "fingers"}], "target": [{"points": [[3, 4]], "frame": 2}]}
    out.write_text(json.dumps(prompts))
    with serving(Session(clip, out, MASKS)) as server:

        def ask(url, **body):
            try:
                return (
                    urllib.request.build_opener(urllib.request.ProxyHandler({}))
                    .open(url, json.dumps(body).encode())
                    .read()
                )
            except HTTPError as error:
                return f"{error.code} {error.read().decode()}"

        assert server.server_address[0] == "127.0.0.1"
        assert ask(server.url.replace(server.secret, "guess") + "state").startswith("404")
        place, outside = {"episode": 0, "camera": "camera"}, [{"role": "arm", "prompt": {"points": [[161, 4]]}}]
        assert ask(server.url + "frame", **place, frame=3).startswith("400 frame must be a whole number from 0 to 2")
        assert "outside the image" in ask(server.url + "masks", **place, frame=0, parts=outside)
        assert "nothing to save" in ask(server.url + "save", parts=[])
        assert b"Saved" in ask(server.url + "save", parts=json.loads(ask(server.url + "state"))["parts"])
    assert json.loads(out.read_text()) == prompts
