import errno
import fcntl
import itertools
import json
import os
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import atomic_path, claimed, read_scan, staged_image, write_image
from nexdenoise.io.writing import atomic

from .synthetic import classic, levels, save_dicom, save_nifti


@pytest.mark.parametrize("no_flock", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_second_writer_waits_and_leaves_the_first_s_partial_alone(tmp_path, monkeypatch, no_flock):
    def flock(*arguments):
        raise OSError(no_flock, "no locks here")

    def second():
        with atomic_path(tmp_path / "series") as folder:
            found = sorted(file.name for file in (tmp_path / "series").iterdir())
            folder.mkdir()
        return found

    if no_flock:
        monkeypatch.setattr(fcntl, "flock", flock)
    with ThreadPoolExecutor() as pool, atomic_path(tmp_path / "series") as folder:
        folder.mkdir()
        (folder / "1").touch()
        other = pool.submit(second)
        assert not wait([other], 0.2).done
        (folder / "2").touch()
    assert other.result() == ["1", "2"]
    assert [path.name for path in tmp_path.iterdir()] == ["series"]


def test_a_lock_file_that_nfs_calls_stale_is_opened_again_but_not_for_ever(tmp_path, monkeypatch):
    def flock(*arguments):
        if next(failures, False):
            raise OSError(errno.ESTALE, "Stale file handle")
        real(*arguments)

    real, failures = fcntl.flock, iter([True, True])
    monkeypatch.setattr(fcntl, "flock", flock)
    with atomic_path(tmp_path / "a") as file:
        file.write_text("whole")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    failures = itertools.repeat(True)
    with pytest.raises(Refusal, match="Stale file handle"), claimed(tmp_path / "a"):
        pass


@pytest.mark.parametrize("machine", ["this", "another"])
def test_where_locks_do_not_exclude_a_run_a_live_partial_file_is_left_alone(tmp_path, monkeypatch, machine):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    with monkeypatch.context() as as_other_run:
        if machine == "this":
            as_other_run.setattr(os, "getpid", os.getppid)
        else:
            as_other_run.setattr(atomic, "_HOST", "0" * 8)
        live = atomic._partial_path(tmp_path / "a.nii")
    live.write_text("half")
    with atomic_path(tmp_path / "a.nii") as file:
        file.write_text("whole")
    assert live.exists()
    os.utime(live, (0, time.time() - 25 * 3600))
    with atomic_path(tmp_path / "a.nii") as file:
        file.write_text("whole")
    assert not live.exists()


def test_a_claim_holds_a_result_and_its_sidecar_against_others_only(tmp_path):
    scan, result = read_scan(save_nifti(tmp_path / "a.nii", levels())), tmp_path / "out/b.nii"
    with ThreadPoolExecutor() as pool, claimed(result):
        other = pool.submit(write_image, scan, 2 * scan.repeats[0], result, {"run": 2})
        assert not wait([other], 0.2).done
        with staged_image(scan, scan.repeats[0], result, {"run": 1}):
            pass
    other.result()
    assert json.loads(result.with_suffix(".json").read_text())["run"] == 2
    assert (read_scan(result).repeats == 2 * scan.repeats).all()
    assert sorted(path.name for path in result.parent.iterdir()) == ["b.json", "b.nii"]


def test_claims_in_opposite_orders_do_not_deadlock_and_leave_nothing(tmp_path):
    def claim(*names):
        for _ in range(20):
            with claimed(*(tmp_path / name for name in names)):
                done.append(names)

    done = []
    threads = [threading.Thread(target=claim, args=names, daemon=True) for names in ("ab", "ba")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    with claimed(tmp_path / "new/folder/a"):
        assert len(done) == 40
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["b.nii", "series"])
def test_only_a_full_disk_is_called_full(tmp_path, name):
    save_dicom(tmp_path / "in", classic(levels(shape=(128, 128, 2))))
    scan, limits = read_scan(tmp_path / "in"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(Refusal, match=r"too large\)\. Free some space"):
            write_image(scan, scan.repeats[0], tmp_path / name, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(Refusal, match=r"cannot be written \(.*\)\. Choose another --output"):
        write_image(scan, scan.repeats[0], scan.sources[0] / name, {})
