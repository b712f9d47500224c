"""--scheduler, with real Dask processes on loopback."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from eventful import noted

from nexdenoise.errors import Refusal
from nexdenoise.options import Options

from ..io.synthetic import classic, levels, save_dicom, save_nifti, save_parrec
from .cohorts import WITH_A_STAND_IN, assert_whole, hidden_files, run, save_scans, start, wait_for

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and process groups")


@contextmanager
def running_cluster(folder, threads, memory_limit):
    """A scheduler and two workers, which run in another folder than the tests."""
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", "at"]
    with ExitStack() as stack:
        settings = {"cwd": folder, "stderr": stack.enter_context((folder / "log").open("w"))}
        start(stack, "-m", "distributed.cli.dask_scheduler", *common, "--port", 0, **settings)
        sizes = ["--nworkers", 2, "--nthreads", threads, "--memory-limit", memory_limit, "--local-directory", folder]
        start(stack, "-m", "distributed.cli.dask_worker", *common, *sizes, **settings)
        wait_for(lambda: (folder / "log").read_text().count("Register worker") == 2)
        yield SimpleNamespace(address=json.loads((folder / "at").read_text())["address"], log=folder / "log")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), threads=2, memory_limit=0) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_cluster_gives_what_a_plain_run_gives_and_learns_nothing_of_the_patients(cluster, tmp_path, caplog):
    save_scans("Miller_a", "Miller_fails", "Miller_refused", "Miller_warns")
    save_parrec(Path("in/Miller.PAR"), [{"stored": levels(1)[0]}])
    save_dicom(Path("in/Miller^Ann"), classic(levels(2, 2)))
    Path("in/Miller_broken.nii").write_text("text")

    def story(**settings):
        caplog.clear()
        lines, progress = [], []
        summary = run(on_result=lines.append, on_progress=progress.append, **settings)
        done = [step.scan + step.fraction for step in progress]
        assert done == sorted(done) and done[0] == 0 and 5 <= done[-1] <= 6
        assert_whole(summary.results)
        refusals = [str(refused.refusal) for refused in summary.refused]
        return [(line.scan.name, *line[1:]) for line in lines], refusals, caplog.messages

    spread = story(scheduler=cluster.address)
    loaders = noted(tmp_path, "loaded")
    assert len(loaders) == len(set(loaders)) == 3  # this process, and each worker
    assert len(noted(tmp_path, "threads=2")) == 2
    assert story(scheduler=cluster.address) == story()  # resumed
    Path("out").rename("spread")
    assert spread == story()
    assert [len(part) for part in spread] == [4, 3, 1]
    with distributed.Client(cluster.address) as client:
        known = repr(client.get_events()) + cluster.log.read_text()
    assert "nexdenoise-" in known and "Miller" not in known and tmp_path.name not in known


def test_every_result_is_whole_though_a_worker_is_killed_in_the_midst_of_a_scan(cluster, tmp_path):
    save_scans("a", "b_stalls", "c", "d")
    left = []

    def kill_the_stalled(progress):
        if not left and (stalled := noted(tmp_path, "stalled")):
            left.extend(path.name[:6] for path in Path("out").glob(".*b_stalls*"))
            os.kill(stalled[0], signal.SIGKILL)

    summary = run(scheduler=cluster.address, on_progress=kill_the_stalled)
    assert set(left) == {".lock-", ".parti"}
    assert (len(summary.results), summary.refused) == (4, [])
    assert_whole(summary.results)


def test_an_interrupted_run_stops_its_scans_on_the_cluster(cluster, tmp_path):
    def interrupt(progress):
        if noted(tmp_path, "working"):
            assert list(Path("out").glob(".lock-*"))
            raise KeyboardInterrupt

    save_scans("endless")
    with pytest.raises(KeyboardInterrupt):
        run(scheduler=cluster.address, on_progress=interrupt)
    wait_for(lambda: not Path("out").exists())
    assert hidden_files() == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("version", r"cannot run nexdenoise 0\.0"), ("weights", "has other weights"), ("disk", "does not share")],
)
def test_a_worker_that_differs_ends_the_run_and_writes_nothing(cluster, monkeypatch, tmp_path, fault, cause):
    save_scans("a")
    if fault == "version":
        monkeypatch.setattr("nexdenoise.batch.workers.cluster.__version__", "0.0")
    if fault == "disk":
        monkeypatch.setattr("nexdenoise.batch.workers.cluster._marker", lambda *_: tmp_path / "unseen")
    with pytest.raises(Refusal, match=cause):
        run(options=Options(model="differs" if fault == "weights" else None), scheduler=cluster.address)
    assert not Path("out").exists()


def test_a_scan_that_changes_after_the_survey_is_refused(cluster):
    def change(progress):
        if not changed:
            changed.append(save_nifti(Path("in/a.nii"), levels(0, 3)))

    changed = []
    save_scans("a", "b")
    summary = run(scheduler=cluster.address, on_progress=change)
    assert [result.scan.name for result in summary.results] == ["b"]
    assert "finds other files" in str(summary.refused[0].refusal)


def test_a_scan_that_kills_every_worker_is_one_refusal(cluster, tmp_path):
    save_scans("a", "b_kills", "c", "d_kills", "e")
    summary = run(scheduler=cluster.address)
    assert [refused.path.stem for refused in summary.refused] == ["b_kills", "d_kills"]
    assert str(summary.refused[0].refusal).startswith("in/b_kills.nii: more than one worker ended")
    assert [result.is_new for result in summary.results] == [True] * 3
    assert len(noted(tmp_path, "killed")) == 4
    assert_whole(summary.results)


def test_a_paused_worker_loses_its_scans_and_the_run_ends_once_all_are_paused(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE", "0.1")  # of 3 GiB, which a worker's ballast exceeds
    monkeypatch.setattr("nexdenoise.batch.workers.cluster._CHECK_SECONDS", 0.3)
    with running_cluster(tmp_path_factory.mktemp("cluster"), threads=1, memory_limit="3GiB") as cluster:
        save_scans("a_bloats", *"bcde")
        assert len(run(scheduler=cluster.address).results) == 5
        assert cluster.log.read_text().count("Pausing worker") == 1
        with pytest.raises(Refusal, match="paused every worker for lack of memory"):
            run("again", scheduler=cluster.address)
    assert [path.name for path in Path("again").glob("*.nii.gz")] == ["a_bloats_denoised.nii.gz"]


def test_an_address_that_dasks_encryption_forbids_is_one_line_and_no_hang(cluster, monkeypatch):
    save_scans("a")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    with ExitStack() as stack:
        line = ["denoise", "in", "--output", "out", "--scheduler", cluster.address]
        command = start(stack, "-c", WITH_A_STAND_IN, *line, stderr=subprocess.PIPE, text=True)
        (complaint,) = command.communicate(timeout=60)[1].splitlines()
    assert command.returncode == 1 and "encryption required" in complaint and "tls://" in complaint


def test_an_address_where_no_scheduler_answers_is_refused():
    import dask

    save_scans("a")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Refusal, match="no Dask scheduler answers there"):
            run(scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
