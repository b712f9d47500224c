import subprocess
import sys

import pytest

from nexdenoise.io.writing.atomic import atomic_path


def test_a_file_appears_only_when_complete(tmp_path):
    path = tmp_path / "new" / "a.nii.gz"
    with atomic_path(path) as temporary:
        temporary.write_text("whole")
        assert temporary.name.endswith(".nii.gz") and not path.exists()
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "whole")]


def test_a_failure_keeps_the_old_file(tmp_path):
    path = tmp_path / "a.pt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_folder_replaces_a_folder(tmp_path):
    for name in ("old", "new"):
        with atomic_path(tmp_path / "series") as temporary:
            temporary.mkdir()
            (temporary / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["new", "series"]


def test_a_folder_that_cannot_take_its_place_keeps_the_old_one(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "series/old").mkdir(parents=True)
    monkeypatch.setattr("pathlib.Path.replace", interrupt)
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "series") as temporary:
        temporary.mkdir()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["old", "series"]


def test_a_kill_leaves_no_result_and_the_next_write_tidies_up(tmp_path):
    path = tmp_path / "a[1].nii"
    script = """if True:
        import os, sys
        from nexdenoise.io.writing.atomic import atomic_path
        with atomic_path(sys.argv[1]) as temporary:
            temporary.write_text("half")
            os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert not path.exists()
    with atomic_path(path) as temporary:
        temporary.write_text("whole")
    assert list(tmp_path.iterdir()) == [path]
