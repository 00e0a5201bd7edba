"""What `prompts=` takes, a vision-language model's replies, and the endpoint's client on a local mock."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from canon_gym import Canonicalizer
from canon_gym.cli.options import parse_prompts
from canon_gym.errors import CanonError, InputError, SetupError
from canon_gym.frames import Label
from canon_gym.perception.prompts import Marks, NothingFound, Pick, Text, by_camera, written
from canon_gym.perception.tracking import endpoint, regions, vlm

PICTURE = Image.new("RGB", (9, 7), "teal")


def test_prompts_by_label_serve_every_camera_and_by_camera_each():
    mixed = {"gripper": [{"points": [[1, 2]]}, {"pick": "a finger", "model": "m"}], "target": " cube "}
    parsed = {Label.GRIPPER: (Marks(((1, 2),)), Pick("a finger", "m")), Label.TARGET: (Text("cube"),)}
    assert by_camera(mixed, ["a", "b"]) == {"a": parsed, "b": parsed}
    each = {"a": mixed, "b": {"gripper": None, "target": {"box": np.arange(4)}}}
    assert by_camera(each, ["b"]) == {"b": {Label.TARGET: (Marks(box=((0, 1), (2, 3))),)}}


def test_a_camera_may_be_called_as_a_label_is():
    parsed = by_camera({"gripper": {"gripper": None, "target": "cube"}}, ["gripper"])
    assert parsed == {"gripper": {Label.TARGET: (Text("cube"),)}}


POINTS = st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=3).map(tuple)
WHEN = {"frame": st.integers(0, 5), "episode": st.none() | st.integers(0, 5)}
PROMPT = st.one_of(
    st.builds(Marks, POINTS, st.just(()) | POINTS, st.sampled_from([(), ((1, 2), (3, 4))]), **WHEN),
    *(st.builds(kind, st.just("red cube"), st.sampled_from([None, "a/b"]), **WHEN) for kind in (Text, Pick)),
)


@given(st.dictionaries(st.sampled_from(list(Label)[1:]), st.lists(PROMPT, min_size=1).map(tuple), min_size=1))
def test_prompts_are_read_as_they_were_written(prompts):
    assert by_camera(json.loads(json.dumps(written(prompts))), ["a"]) == {"a": prompts}


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({"target": "cube"}, "give it None"),
        ({"target": "cube", "gripper": "hand", "object": "box"}, "may have"),
        ({"front": {"target": "cube", "gripper": None}}, r"\['wrist'\] lack"),
        ({"target": None, "gripper": None}, "nothing to look for"),
        (["cube"], "dict by label"),
        ({"format": 2, "gripper": None, "target": "cube"}, "in format 2"),
        ({"gripper": None, "target": {"negative": [[1, 2]]}}, "need a point or a box"),
        *(
            ({"gripper": None, "target": {"text": "cube", "frame": wrong}}, "frame of .* whole number")
            for wrong in [-1, 1.5, "2", None]
        ),
        *(
            ({"gripper": None, "target": wrong}, r"prompts\['target'\] is")
            for wrong in ["", [], [1, 2, 3, 4], {"box": [5, 5, 2, 9]}, {"points": [1, 2]}, {"pick": "a", "url": "b"}]
        ),
    ],
)
def test_wrong_prompts_are_refused_by_place(prompts, message):
    with pytest.raises(InputError, match=message):
        by_camera(prompts, ["wrist"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"prompts": "cube", "task": "CanonLift"}, "takes no prompts"),
        ({"masks": "sam2"}, "Say what to look for"),
        ({"masks": "sam2@100", "prompts": "sim"}, "multiple of 32"),
        ({"masks": "sam2@512/448x100", "prompts": "sim"}, "not at 100"),
        ({"masks": "sam2", "prompts": {"gripper": None, "target": {"text": "a", "episode": 0}}}, "name an .episode."),
        ({"masks": "da3"}, "Valid: learned, sam3, sam2, sim"),
        ({"masks": "sam3@500"}, "Unknown masks"),
        ({"view": "l1", "masks": "sim", "depth": "depth-anything/DA3-SMALL"}, "da3:depth-anything/DA3-SMALL"),
    ],
)
def test_wrong_choices_are_refused_before_any_download(keywords, message):
    with pytest.raises(InputError, match=message):
        Canonicalizer(**keywords)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_prompts_reads_as_editors_save_it(tmp_path, encoding):
    prompts = {"gripper": None, "target": "Würfel"}
    (path := tmp_path / "Prompts.JSON").write_text(
        json.dumps(prompts, ensure_ascii=False, indent=1), encoding, newline="\r\n"
    )
    assert parse_prompts(str(path)) == parse_prompts(json.dumps(prompts)) == prompts
    assert parse_prompts("red cube") == "red cube"
    with pytest.raises(InputError, match="double quotes"):
        parse_prompts(str(prompts))


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [("3", [2]), (" 12.", [11]), ("Region 4 is the cube.", [3]), ("[2, 10]", [1, 9]), ("2 and 1", [0, 1])],
)
def test_a_plain_reply_is_read(reply, chosen):
    assert vlm.pick(lambda *_: reply, PICTURE, "it", 12) == chosen


@pytest.mark.parametrize(
    "reply", ["", "None.", "0", "13", "-1", "2.5", "3, but not 5", "Not 3", "1-3", "4 or 5", "the cube"]
)
def test_any_other_reply_is_quoted_and_refused(reply):
    with pytest.raises(NothingFound, match=f"replied '{reply}'"):
        vlm.pick(lambda *_: reply, PICTURE, "it", 12)


@given(st.integers(4, 90), st.integers(4, 90), st.integers(0, 1000))
def test_regions_of_any_size_are_tagged(height, width, seed):
    rng = np.random.default_rng(seed)
    masks = np.zeros((1, height, width), bool)
    masks[0, rng.integers(height) :, rng.integers(width) :] = True
    image = np.array(regions.numbered(np.full((height, width, 3), 128, np.uint8), masks))
    assert max(image.shape) == 512
    assert (image == 0).all(axis=2).any()


@pytest.fixture
def server(monkeypatch):
    """Answers with its `replies`, in turn, and keeps the `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            mock.requests.append((self.path, self.headers["Authorization"], body))
            status, reply = mock.replies.pop(0)
            if status is None:
                return threading.Event().wait(reply)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            return self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.requests, mock.replies = [], []
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{mock.server_port}/v1/")
        monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(endpoint, "PAUSES", (0, 0))
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()


def completion(text):
    return 200, {"choices": [{"message": {"content": text}}]}


def ask():
    return vlm.pick(vlm.open_model("endpoint:some-model", torch.device("cpu")), PICTURE, "the left cube", 5)


def test_the_endpoint_gets_image_question_and_key_and_is_tried_again_when_busy(server):
    server.replies = [(429, "slow down"), (503, "busy"), completion("2")]
    assert ask() == [1]
    path, key, body = server.requests[-1]
    (message,) = json.loads(body)["messages"]
    assert (path, key, json.loads(body)["model"]) == ("/v1/chat/completions", "Bearer secret-key", "some-model")
    png = base64.b64decode(message["content"][0]["image_url"]["url"].removeprefix("data:image/png;base64,"))
    assert np.array_equal(Image.open(io.BytesIO(png)), PICTURE)
    assert "the left cube" in message["content"][1]["text"]


def test_a_model_that_rejects_a_temperature_is_asked_without_one(server):
    rejection = {"error": {"message": "Unsupported value: 'temperature' does not support 0 with this model."}}
    server.replies = [(400, rejection), completion("1"), completion("2"), (400, rejection)]
    model, image = endpoint.Endpoint("some-model"), Image.new("RGB", (8, 8))
    assert [model(image, "Which?"), model(image, "Which?")] == ["1", "2"]
    with pytest.raises(CanonError, match="answered 400"):
        model(image, "Which?")
    assert [json.loads(body).get("temperature") for *_, body in server.requests] == [0, None, None, None]


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([(401, "Incorrect key: secret-key")], r"answered 401: 'Incorrect key: \*\*\*'"),
        ([(500, "down")] * 3, "answered 500"),
        ([(200, "<html>")], "did not reply with a chat completion"),
        ([(200, {"choices": []})], "did not reply"),
        ([completion(None)], "did not reply"),
        ([completion("I see a table.")], "replied 'I see a table.'"),
        ([(None, 0)], "gave no answer"),
        ([(None, 0.8)], "timed out"),
    ],
)
def test_an_endpoints_failure_is_named(server, monkeypatch, replies, message):
    monkeypatch.setattr(endpoint, "TIMEOUT", 0.4 if message == "timed out" else 30)
    server.replies = list(replies)
    with pytest.raises(CanonError, match=message):
        ask()
    assert not server.replies


def test_neither_key_nor_image_follows_a_redirect(server):
    server.replies = [(302, ""), (404, "")]
    with pytest.raises(CanonError, match="answered 404"):
        ask()
    assert server.requests[1] == ("/elsewhere", None, b"")


def test_there_is_no_default_endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(SetupError, match="set OPENAI_BASE_URL"):
        ask()
