"""The scoreboard's scripts, on made data."""

import importlib
import json
import subprocess

import nibabel as nib
import numpy as np
import pytest
from scans import knee

from nexdenoise.cli import main
from nexdenoise.resources import BUNDLE_ROOT

FOLDER = BUNDLE_ROOT / "scripts/scoreboard"


@pytest.fixture
def board(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("cases"), importlib.import_module("score")


@pytest.fixture
def data(board, tmp_path):
    (tmp_path / "corpus").mkdir()
    for name in board[0].TEST_VOLUMES:
        nib.save(nib.Nifti1Image(knee((20, 20, 12)), np.eye(4)), tmp_path / "corpus" / f"{name}.nii.gz")
    return tmp_path


def test_every_simulated_case_is_seeded_and_has_stored_peers(board, data):
    peers = json.loads((FOLDER / "peers.json").read_text())
    for condition in board[0].CONDITIONS:
        first, again = (next(board[0].cases_of(data, condition)) for _ in range(2))
        assert np.array_equal(first.repeats, again.repeats)
        assert peers[first.name]["bm4d"] > peers[first.name]["average"]


def test_the_lead_is_over_the_best_peer_of_the_very_same_case(board, data, monkeypatch):
    def in_this_process(command, **_):  # a new one takes seconds to start
        return subprocess.CompletedProcess(command, main(command[3:]))

    monkeypatch.setattr(subprocess, "run", in_this_process)
    case, peers = next(board[0].cases_of(data, "paper")), data / "peers.json"
    average = case.psnr(case.average())
    peers.write_text(json.dumps({case.name: {"average": average, "other": average + 3}}))
    assert board[1].leads([case], peers, ["--strength", "0"]) == {"paper": [pytest.approx(-3, abs=0.3)]}
    with pytest.raises(SystemExit, match="no scores of this paper/knee"):
        board[1].leads([case], FOLDER / "peers.json")


def test_a_missing_scan_is_named(board, data):
    with pytest.raises(SystemExit, match=r"complex\.nii\.gz: no such scan"):
        next(board[0].cases_of(data, "real"))
