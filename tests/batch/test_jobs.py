"""--jobs, with real processes."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from bundles import write_subjects
from eventful import noted

from nexdenoise.batch.workers.local import plan_workers
from nexdenoise.batch.workers.worker import Resources
from nexdenoise.cli import main
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options

from .cohorts import WITH_A_STAND_IN, assert_whole, hidden_files, run, save_scans, start, wait_for

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and process groups")


@pytest.fixture(autouse=True)
def in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def two_gpus(monkeypatch):
    plan = [Resources("cuda:0", 1), Resources("cuda:1", 1)]
    monkeypatch.setattr("nexdenoise.batch.driver.plan_workers", lambda *_: plan)
    monkeypatch.setitem(sys.modules, "distributed", None)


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


def test_a_scan_that_kills_its_workers_or_runs_out_of_memory_costs_only_itself(two_gpus, tmp_path):
    save_scans("a", "b_kills", "c", "d_hungry", "e")
    summary = run(jobs=2)
    killer, hungry = (str(refused.refusal) for refused in summary.refused)
    assert killer.startswith("in/b_kills.nii: more than one worker ended") and len(noted(tmp_path, "killed")) == 2
    assert hungry.startswith("in/d_hungry.nii: not enough memory")
    assert [(result.scan.name, result.is_new) for result in summary.results] == [(name, True) for name in "ace"]
    assert_whole(summary.results)


def test_a_scan_whose_worker_is_killed_while_writing_starts_again(two_gpus, tmp_path):
    def kill_the_stalled(progress):
        if not left and (stalled := noted(tmp_path, "stalled")):
            left.extend(path.name[:6] for path in Path("out").glob(".*b_stalls*"))
            os.kill(stalled[0], signal.SIGKILL)

    left = []
    save_scans("a", "b_stalls", "c")
    summary = run(jobs=2, on_progress=kill_the_stalled)
    assert set(left) == {".lock-", ".parti"} and (len(summary.results), summary.refused) == (3, [])
    assert_whole(summary.results)


def test_each_worker_has_its_own_gpu_and_messages_come_in_the_scans_order(two_gpus, tmp_path, caplog):
    save_scans("a_slow", "b_warns")
    told = []
    run(jobs=2, on_result=lambda result: told.append((result.scan.name, caplog.messages)))
    assert told == [("a_slow", []), ("b_warns", ["b_warns: take care."])]
    (first,), (second,) = (noted(tmp_path, f"device=cuda:{index}") for index in (0, 1))
    assert len({first, second, os.getpid()}) == 3 and not psutil.pid_exists(first) and not psutil.pid_exists(second)


def start_command(stack):
    line = ["denoise", "in", "--output", "out", "--jobs", 2]
    return start(stack, "-c", WITH_A_STAND_IN, *line, stderr=subprocess.PIPE, text=True)


def have_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


@pytest.mark.parametrize("moment", ["starting", "writing"])
def test_ctrl_c_leaves_no_process_and_no_partial_file(tmp_path, moment):
    save_scans("a" if moment == "writing" else "a_endless", "b_stalls")
    with ExitStack() as stack:
        command = start_command(stack)
        wait_for(lambda: len(psutil.Process(command.pid).children()) > 1)
        if moment == "writing":
            wait_for(lambda: noted(tmp_path, "stalled") and Path("out/a_denoised.nii.gz").exists())
        children = psutil.Process(command.pid).children(recursive=True)
        assert not any(process.net_connections() for process in children)
        os.killpg(command.pid, signal.SIGINT)  # as a terminal does
        (complaint,) = command.communicate(timeout=60)[1].splitlines()
        assert command.returncode == 130 and "interrupted" in complaint
        wait_for(lambda: have_ended(children))
    finished = ["a_denoised.json", "a_denoised.nii.gz"] if moment == "writing" else []
    assert sorted(path.name for path in Path().glob("out/*")) == finished and hidden_files() == []


def test_workers_end_and_clean_up_when_the_command_is_killed(tmp_path):
    save_scans("a", "b_endless")
    with ExitStack() as stack:
        command = start_command(stack)
        wait_for(lambda: noted(tmp_path, "working"))
        children = psutil.Process(command.pid).children(recursive=True)
        command.kill()
        wait_for(lambda: have_ended(children))
        assert command.communicate()[1] == "" and hidden_files() == []


def test_a_script_without_a_main_guard_is_told_so():
    save_scans("a", "b")
    Path("script.py").write_text(WITH_A_STAND_IN)
    with ExitStack() as stack:
        command = start(stack, "script.py", "denoise", "in", "--output", "out", "--jobs", 2, stderr=subprocess.PIPE)
        assert b"the workers cannot start" in command.communicate()[1].splitlines()[-1] and command.returncode == 1


@pytest.mark.parametrize(("jobs", "gibibytes", "threads"), [(2, 64, [4, 4]), (9, 64, [2] * 4), (4, 7, [2] * 3)])
def test_workers_are_as_many_as_scans_and_memory_allow_and_share_the_threads(monkeypatch, jobs, gibibytes, threads):
    save_scans(*"abcd")
    monkeypatch.setattr("nexdenoise.batch.workers.local.free_bytes", lambda: gibibytes * 2**30)
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    workers = plan_workers(find_scans([Path("in")]).scans, Options(device="cpu"), jobs)
    assert workers == [("cpu", count) for count in threads]


def test_with_room_for_one_worker_the_run_is_a_plain_one_and_says_so(monkeypatch, tmp_path, caplog):
    save_scans("a", "b")
    monkeypatch.setattr("nexdenoise.batch.workers.local.free_bytes", lambda: 2**30)
    assert len(run(options=Options(device="cpu"), jobs=2).results) == 2
    assert set(noted(tmp_path, "loaded")) == {os.getpid()}
    assert caplog.messages == ["Using 1 of the 2 jobs, as 1.0 GiB of memory are free."]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--scheduler ADDRESS", 1, "--scheduler needs the extra `cluster`. Install it with: pip install distributed"),
        ("--jobs 0", 2, "positive whole number"),
        ("--jobs 2 --scheduler ADDRESS", 2, "not allowed with"),
    ],
)
def test_a_cluster_without_dask_and_bad_numbers_of_jobs_are_refused(monkeypatch, capsys, options, status, cause):
    save_scans("a", "b")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SystemExit, match=str(status)):
        sys.exit(main(f"denoise in --output out {options}".split()))
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not Path("out").exists()
