import json
import os
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import pytest

from ..io.synthetic import save_nifti
from .routes import SAME_THREADS, SCRIPTS, assert_same_image, by_command, complex_repeats, complex_scan, free_port, run

pytestmark = pytest.mark.integration
PATIENT = "Müller"
LABELS_CLIENT = """
import shutil, sys
from monailabel.client import MONAILabelClient
image, record = MONAILabelClient(sys.argv[1]).infer("denoise", "", {"strength": 0.5}, file=sys.argv[2])
shutil.move(image, sys.argv[3])
print(record["read"])
"""


@dataclass
class Server:
    port: int
    process: subprocess.Popen
    folder: Path

    def send(self, method, path, files=(), field="file", **params):
        parts = [('name="params"', json.dumps(params).encode())]
        parts += [(f'name="{field}"; filename="{file.name}"', file.read_bytes()) for file in files]
        body = b"".join(
            f"--part-end\r\nContent-Disposition: form-data; {names}\r\n\r\n".encode() + content + b"\r\n"
            for names, content in parts
        )
        headers = {"Content-Type": "multipart/form-data; boundary=part-end", "Origin": "http://127.0.0.1:1"}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, path, body + b"--part-end--\r\n", headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers
        finally:
            connection.close()

    def denoise(self, result, query="", files=(), **params):
        status, content, _ = self.send("POST", f"/infer/denoise?output=image{query}", files, **params)
        assert status == 200, content
        result.write_bytes(content)
        return result

    def wait(self):
        for _ in range(600):
            assert self.process.poll() is None, (self.folder / "log").read_text()
            try:
                return self.send("GET", "/info/")
            except ConnectionRefusedError:
                time.sleep(0.5)
        raise TimeoutError


@contextmanager
def serving(python, folder, *options):
    port = free_port()
    complex_scan(folder / "studies")
    (folder / "home").mkdir()
    environment = {**os.environ, **SAME_THREADS, "TMPDIR": str(folder / "home"), "HOME": str(folder / "home")}
    command = [python, SCRIPTS / "label_server.py", "--port", str(port), "--studies", folder / "studies", *options]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            server = Server(port, process, folder)
            server.wait()
            yield server
        finally:
            process.terminate()
    assert PATIENT not in (folder / "log").read_text()
    assert not list((folder / "home").rglob("*.nii*")), "uploads outlived the server"


@pytest.fixture(scope="module")
def server(python_of, tmp_path_factory):
    with serving(python_of("label"), tmp_path_factory.mktemp("label")) as server:
        yield server


def test_the_large_model_is_served(python_of, tmp_path):
    scan = complex_scan(tmp_path)
    with serving(python_of("label"), tmp_path / "server", "--model", "large") as server:
        image = server.denoise(tmp_path / "got.nii.gz", files=[scan])
    assert_same_image(image, by_command([scan], tmp_path / "want.nii", "--model", "large"))


@pytest.mark.parametrize(
    "repeats", [complex_repeats, lambda: np.abs(complex_repeats()[:1])], ids=["complex", "magnitude"]
)
def test_a_posted_scan_gives_the_command_lines_image(server, tmp_path, repeats):
    scan = save_nifti(tmp_path / f"{PATIENT}.nii.gz", repeats())
    assert_same_image(server.denoise(tmp_path / "got.nii.gz", files=[scan]), by_command([scan], tmp_path / "want.nii"))


def test_a_session_takes_magnitude_and_phase(server, tmp_path):
    parts = {"mag": np.abs(complex_repeats()), "phase": np.angle(complex_repeats())}
    files = [save_nifti(tmp_path / f"sub-{PATIENT}_part-{name}_T1w.nii", part) for name, part in parts.items()]
    session = json.loads(server.send("PUT", "/session/", files, field="files")[1])["session_id"]
    image = server.denoise(tmp_path / "got.nii.gz", f"&session_id={session}", complex=True)
    assert_same_image(image, by_command(files, tmp_path / "want.nii", "--complex"))


def test_a_scan_in_the_studies_folder_can_be_named(server, tmp_path):
    expected = by_command([server.folder / "studies/knee.nii.gz"], tmp_path / "want.nii")
    assert_same_image(server.denoise(tmp_path / "got.nii.gz", "&image=knee"), expected)


def test_labels_own_client_works(server, python_of, tmp_path):
    scan, result, url = complex_scan(tmp_path), tmp_path / "got.nii.gz", f"http://127.0.0.1:{server.port}"
    assert "2 complex repeats" in run(python_of("label"), "-c", LABELS_CLIENT, url, scan, result)
    assert_same_image(result, by_command([scan], tmp_path / "want.nii", "--strength", "0.5"))


def test_refusals_reach_the_client(server, tmp_path):
    twice = save_nifti(tmp_path / f"{PATIENT}.nii", complex_repeats()[[0, 0]])
    for query, files, cause in [("", [twice], "the same image twice"), ("&session_id=gone", [], "no such image")]:
        status, content, _ = server.send("POST", f"/infer/denoise?output=image{query}", files)
        assert status == 422
        assert cause in json.loads(content)["detail"]


def test_only_loopback_is_open_and_other_web_pages_cannot_read(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert {end.ip for each in connections for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
    status, _, headers = server.send("GET", "/info/")
    assert (status, headers["Access-Control-Allow-Origin"]) == (200, None)


def test_bad_weights_are_refused_before_the_server_starts(python_of, tmp_path):
    (tmp_path / "bad.pt").write_bytes(b"cut short")
    flags = ["--port", free_port(), "--model", tmp_path / "bad.pt"]
    assert "not a nexdenoise weights file" in run(python_of("label"), SCRIPTS / "label_server.py", *flags, status=1)
