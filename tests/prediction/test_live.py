"""Streams, from a motion-JPEG server on the loopback interface."""

import itertools
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import pytest

from ssd.cli import predict as command
from ssd.cli.main import main
from ssd.errors import SsdError
from ssd.prediction.predictor import Predictor
from tests.prediction.blobs import BlobRuntime, patches
from tests.prediction.test_files import frames_in, write_clip


class Camera(ThreadingHTTPServer):
    """Each connection gets `frames` frames, of a patch whose place is the frame's number modulo 80."""

    def __init__(self, frames, connections):
        super().__init__(("127.0.0.1", 0), Handler)
        self.frames, self.connections, self.sent = frames, connections, 0
        self.url = f"http://127.0.0.1:{self.server_port}/video"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.connections -= 1
        if self.server.connections < 0:
            return self.send_error(503)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(ConnectionError):
            for _ in range(self.server.frames):
                left = 2 * (self.server.sent % 80)
                jpeg = cv2.imencode(".jpg", patches(200, 100, (0, left, 32, left + 32, 64, 255))[..., ::-1])[
                    1
                ].tobytes()
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )
                self.server.sent += 1
                time.sleep(0.005)
        return None

    def log_message(self, *_): ...


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start(frames, connections):
        servers.append(Camera(frames, connections))
        threading.Thread(target=servers[-1].serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(command, "load", lambda *_, **__: Predictor(BlobRuntime()))
    return Predictor(BlobRuntime())


def test_a_slow_reader_gets_the_newest_frame(camera, model):
    server = camera(10**6, 1)
    results = model.stream(server.url)
    first = next(results)
    while server.sent < first.frame + 150:
        time.sleep(0.01)
    later = next(results)
    assert later.frame > first.frame + 100
    assert later.boxes[0, 0] == pytest.approx(2 * (later.frame % 80), abs=2)
    assert tuple(later.image[48, int(later.boxes[0, 0]) + 16]) == pytest.approx((255, 0, 0), abs=10)
    results.close()


def test_a_stream_that_stops_is_joined_again(camera, model):
    server = camera(40, 3)
    results = model.stream(server.url)
    assert next(found for found in results if found.frame >= 100).names.tolist() == ["red"]
    results.close()


def test_a_stream_that_stays_away_is_an_error_that_keeps_the_results_and_hides_the_password(
    camera, model, tmp_path, capsys
):
    url = camera(40, 1).url.replace("//", "//me:secret@") + "?token=secret"
    assert main(["predict", f"source={url}", "reconnect_seconds=0.3", f"output_dir={tmp_path}"]) == 1
    printed, text = "".join(capsys.readouterr()), (tmp_path / "predictions.json").read_text()
    assert "was not back within 0.3 s" in printed and "secret" not in printed + text
    assert len(frames_in(tmp_path / "drawn/stream.mp4")) == len(json.loads(text)["images"]) > 0


def test_max_frames_ends_a_stream_well(camera, model, tmp_path):
    assert main(["predict", f"source={camera(10**6, 1).url}", "max_frames=5", f"output_dir={tmp_path}"]) == 0
    document = json.loads((tmp_path / "predictions.json").read_text())
    assert (len(document["images"]), document["complete"]) == (5, True)


def test_a_camera_or_a_url_that_is_not_there_is_named(camera, model):
    for source, message in ((99, "cannot open camera 99"), (camera(1, 0).url, "cannot open http")):
        with pytest.raises(SsdError, match=message):
            next(model.stream(source))


def test_a_video_file_streams_every_frame(model, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 12, "mp4v")
    assert [(found.frame, found.names.tolist()) for found in model.stream(str(clip))] == [
        (n, ["red"]) for n in range(12)
    ]
    assert [found.file for found in itertools.islice(model.stream(tmp_path), 1)] == [str(clip)]
