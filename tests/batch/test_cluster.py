"""--scheduler and --jobs, with real Dask processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from bundles import write_subjects
from eventful import Eventful, noted

import nexdenoise
from nexdenoise.batch import denoise_files
from nexdenoise.cli import main
from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options

from ..io.synthetic import classic, levels, save_dicom, save_nifti, save_parrec

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and process groups")
SEARCH_PATH = os.pathsep.join(str(Path(file).parents[1]) for file in (nexdenoise.__file__, __file__))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def start(stack, *arguments, **settings):
    """A Python process in a group of its own, which ends with `stack`."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([SEARCH_PATH, os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, *map(str, arguments)]
    process = stack.enter_context(subprocess.Popen(command, env=environment, start_new_session=True, **settings))
    stack.enter_context(suppress(ProcessLookupError))
    stack.callback(os.killpg, process.pid, signal.SIGKILL)
    return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two workers of two threads, which run in another folder than the tests."""
    folder = tmp_path_factory.mktemp("cluster")
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "where",
    ]
    with ExitStack() as stack:
        settings = {"cwd": folder, "stderr": stack.enter_context((folder / "log").open("w"))}
        start(stack, "-m", "distributed.cli.dask_scheduler", *common, "--port", 0, **settings)
        sizes = ["--nworkers", 2, "--nthreads", 2, "--memory-limit", 0, "--local-directory", folder]
        start(stack, "-m", "distributed.cli.dask_worker", *common, *sizes, **settings)
        wait_for(lambda: (folder / "log").read_text().count("Register worker") == 2)
        yield SimpleNamespace(address=json.loads((folder / "where").read_text())["address"], log=folder / "log")


@pytest.fixture(autouse=True)
def in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_scans(*names):
    for seed, name in enumerate(names):
        save_nifti(Path(f"in/{name}.nii"), levels(seed, 2))


def run(output="out", options=None, **settings):
    return denoise_files([Path("in")], Path(output), options or Options(), load=Eventful, **settings)


def hidden_files():
    return list(Path().rglob(".*"))


def assert_whole(results):
    for result in results:
        np.testing.assert_allclose(read_scan(result.path).repeats[0], result.scan.load().repeats.mean(0), atol=0.5)
    assert hidden_files() == []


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
        monkeypatch.setattr("nexdenoise.batch.cluster.spread.__version__", "0.0")
    if fault == "disk":
        monkeypatch.setattr("nexdenoise.batch.cluster.spread._marker", lambda _: nullcontext(tmp_path / "unseen"))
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


def test_jobs_give_the_plain_runs_images_and_lines(capfd):
    write_subjects(Path("in"), 3, 2)
    command = ["denoise", "in", "--output", "out", "--device", "cpu"]
    assert main(command) == 0
    Path("out").rename("plain")
    with ExitStack() as stack:
        spread = start(stack, "-m", "nexdenoise", *command, "--jobs", 2, stdout=subprocess.PIPE, text=True)
        assert (spread.communicate()[0], "") == capfd.readouterr() and spread.returncode == 0
    for path in Path("plain").glob("*.nii.gz"):
        np.testing.assert_allclose(read_scan(Path("out", path.name)).repeats, read_scan(path).repeats, atol=0.5)
    assert len(list(Path("out").iterdir())) == 6


WITH_A_STAND_IN = """
import sys, eventful
from nexdenoise.cli import commands
commands._load_pipeline = eventful.Eventful
sys.exit(commands.main(sys.argv[1:]))
"""


def test_jobs_listen_on_loopback_only_and_ctrl_c_leaves_nothing_behind(tmp_path):
    save_scans("a", "b_stalls")
    with ExitStack() as stack:
        line = ["denoise", "in", "--output", "out", "--device", "cpu", "--jobs", 2]
        command = start(stack, "-c", WITH_A_STAND_IN, *line, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: noted(tmp_path, "stalled") and Path("out/a_denoised.nii.gz").exists())
        family = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
        sockets = [one for process in family for one in process.net_connections()]
        assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
        os.killpg(command.pid, signal.SIGINT)  # as a terminal does
        (complaint,) = command.communicate(timeout=60)[1].splitlines()
        assert command.returncode == 130 and "interrupted" in complaint
        assert not psutil.pid_exists(noted(tmp_path, "stalled")[0])
    assert sorted(path.name for path in Path("out").iterdir()) == ["a_denoised.json", "a_denoised.nii.gz"]
    assert hidden_files() == []


def test_local_workers_take_work_only_from_who_has_the_key_of_the_run():
    from nexdenoise.batch.cluster.local import local_cluster

    with local_cluster(1) as client:
        assert client.submit(abs, -1).result() == 1
        address, stranger = client.scheduler.address, distributed.Security.temporary()
        stranger.tls_ca_file = client.security.tls_ca_file  # it trusts the scheduler, but has a key of its own
        for place, security in ((address.replace("tls:", "tcp:"), None), (address, stranger)):
            with pytest.raises((OSError, distributed.comm.CommClosedError)):
                distributed.Client(place, security=security, timeout=1, set_as_default=False)


@pytest.mark.parametrize(("jobs", "gibibytes", "threads"), [(2, 64, [4, 4]), (9, 64, [2] * 4), (4, 7, [2] * 3)])
def test_workers_are_as_many_as_scans_and_memory_allow_and_share_the_threads(monkeypatch, jobs, gibibytes, threads):
    from nexdenoise.batch.cluster.local import plan_workers

    save_scans(*"abcd")
    monkeypatch.setattr("nexdenoise.batch.cluster.local.free_bytes", lambda: gibibytes * 2**30)
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    seats = plan_workers(find_scans([Path("in")]).scans, Options(device="cpu"), jobs)
    assert seats == [("cpu", count) for count in threads]


def test_with_room_for_one_worker_the_run_is_a_plain_one_and_says_so(monkeypatch, tmp_path, caplog):
    save_scans("a", "b")
    monkeypatch.setattr("nexdenoise.batch.cluster.local.free_bytes", lambda: 2**30)
    assert len(run(options=Options(device="cpu"), jobs=2).results) == 2
    assert set(noted(tmp_path, "loaded")) == {os.getpid()}
    assert caplog.messages == ["Using 1 of the 2 jobs, as 1.0 GiB of memory are free."]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--jobs 2", 1, "--jobs needs the extra `cluster`. Install it with: pip install distributed"),
        ("--scheduler ADDRESS", 1, "--scheduler needs the extra"),
        ("--jobs 0", 2, "positive whole number"),
        ("--jobs 2 --scheduler ADDRESS", 2, "not allowed with"),
    ],
)
def test_workers_without_dask_or_in_bad_numbers_are_refused(monkeypatch, capsys, options, status, cause):
    save_scans("a", "b")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SystemExit, match=str(status)):
        sys.exit(main(f"denoise in --output out {options}".split()))
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not Path("out").exists()


def test_an_address_where_no_scheduler_answers_is_refused():
    import dask

    save_scans("a")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Refusal, match="no Dask scheduler answers there"):
            run(scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
