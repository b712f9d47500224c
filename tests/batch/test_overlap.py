"""A folder run in one process reads the next scan, and writes the previous one, while it denoises."""

import logging
import threading
import warnings
import weakref
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from stand_ins import Average

from nexdenoise.batch import denoise_files, one_scan
from nexdenoise.io import FoundScan, claimed

from .cohorts import assert_whole, hidden_files, save_scans


class Script:
    """Records events such as "read a" and "wrote a". An action in `at` runs when its event occurs."""

    def __init__(self):
        self.events, self.at, self._occurred, self._lock = [], {}, defaultdict(threading.Event), threading.Lock()

    def _flag(self, event):
        with self._lock:
            return self._occurred[event]

    def note(self, event):
        self.events.append(event)
        self._flag(event).set()
        self.at.get(event, lambda: None)()

    def wait_for(self, *events):
        assert all(self._flag(event).wait(20) for event in events)

    def run(self):
        script = self

        class Noting(Average):
            def denoise(self, scan, progress=None):
                script.note(f"denoise {scan.name}")
                return super().denoise(scan, progress)

        return denoise_files(["in"], "out", Noting(), on_result=lambda done: self.note(f"wrote {done.scan.name}"))


@pytest.fixture
def script(tmp_path, monkeypatch):
    def load(found):
        script.note(f"read {found.name}")
        scan = real_load(found)
        script.voxels[found.name] = weakref.ref(scan.repeats)
        return scan

    def staged_image(scan, *arguments, **keywords):
        script.note(f"write {scan.name}")
        return real_staged_image(scan, *arguments, **keywords)

    script, real_load, real_staged_image = Script(), FoundScan.load, one_scan.staged_image
    script.voxels = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(FoundScan, "load", load)
    monkeypatch.setattr(one_scan, "staged_image", staged_image)
    save_scans(*"abcd")
    return script


def test_three_scans_are_under_way_at_once_and_no_more(script):
    def denoise_b():
        script.wait_for("write a", "read c")
        assert "read d" not in script.events and "wrote a" not in script.events
        script.note("all three")

    script.at = {"denoise b": denoise_b}
    script.at["write a"] = script.at["read c"] = lambda: script.wait_for("all three")
    script.at["denoise c"] = lambda: script.note(f"a is {'held' if script.voxels['a']() is not None else 'freed'}")
    filters = list(warnings.filters)
    summary = script.run()
    assert summary.refused == [] and [result.scan.name for result in summary.results] == list("abcd")
    assert [event for event in script.events if event.startswith("read")] == [f"read {name}" for name in "abcd"]
    assert "a is freed" in script.events and warnings.filters == filters
    script.at = {}
    assert_whole(summary.results)


def test_scans_that_do_not_fit_together_take_turns(script, monkeypatch):
    monkeypatch.setattr("nexdenoise.batch.in_process.free_bytes", lambda: 3 * 2**28)  # each needs 2**29 and a little
    script.at["read b"] = lambda: script.note(f"a is {'held' if script.voxels['a']() is not None else 'freed'}")
    script.run()
    assert script.events.pop(5) == "a is freed"
    assert script.events == [f"{step} {name}" for name in "abcd" for step in ("read", "denoise", "write", "wrote")]


def test_finished_scans_are_not_read_again(script):
    script.run()
    script.events.clear()
    script.run()
    assert script.events == [f"wrote {name}" for name in "abcd"]


def test_a_warning_waits_for_the_previous_scans_result(script):
    def warn():
        logging.getLogger("nexdenoise.inference").warning("take care")
        script.note("warned")

    script.at = {"denoise b": warn, "write a": lambda: script.wait_for("denoise b")}
    script.run()
    assert script.events.index("wrote a") < script.events.index("warned")


@pytest.mark.parametrize("step", ["read", "denoise", "write"])
def test_a_failure_in_any_step_costs_only_its_scan(script, step):
    def fail():
        raise MemoryError

    script.at = {f"{step} b": fail, "read c": fail}
    summary = script.run()
    assert [result.scan.name for result in summary.results] == ["a", "d"]
    assert [str(refused.refusal)[:20] for refused in summary.refused] == [f"in/{n}.nii: not enough" for n in "bc"]
    assert len(list(Path("out").iterdir())) == 4


def test_ctrl_c_finishes_the_write_under_way_and_leaves_nothing_else(script):
    def interrupt():
        script.wait_for("write a")
        script.note("interrupt")
        raise KeyboardInterrupt

    script.at = {"denoise b": interrupt, "write a": lambda: script.wait_for("interrupt")}
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        script.run()
    assert sorted(path.name for path in Path("out").iterdir()) == ["a_denoised.json", "a_denoised.nii.gz"]
    assert "wrote a" in script.events and threading.active_count() == threads


def test_a_scan_is_written_and_unlocked_while_another_run_holds_the_next(script):
    with ThreadPoolExecutor() as pool:
        with claimed(Path("out/b_denoised.nii.gz")):
            running = pool.submit(script.run)
            script.wait_for("wrote a")
            assert "denoise b" not in script.events and hidden_files() == [Path("out/.lock-b_denoised")]
        assert len(running.result().results) == 4
