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


def in_this_process(command, **_):  # a new one takes seconds to start
    return subprocess.CompletedProcess(command, main(command[3:]))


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
    monkeypatch.setattr(subprocess, "run", in_this_process)
    case, peers = next(board[0].cases_of(data, "paper")), data / "peers.json"
    average = case.psnr(case.average())
    peers.write_text(json.dumps({case.name: {"average": average, "other": average + 3}}))
    assert board[1].leads([case], peers, ["--strength", "0"]) == {"paper": [pytest.approx(-3, abs=0.3)]}
    with pytest.raises(SystemExit, match="no scores of this paper/knee"):
        board[1].leads([case], FOLDER / "peers.json")


def test_the_noise_scan_reaches_the_command_and_only_it_removes_the_floor(board, data, monkeypatch):
    monkeypatch.setattr(subprocess, "run", in_this_process)
    measured, blind = (next(board[0].cases_of(data, condition)) for condition in ("coils", "floor"))
    air = measured.reference == 0
    assert np.array_equal(measured.repeats, blind.repeats)
    assert board[1].run_product(measured)[air].mean() < 0.5 * board[1].run_product(blind)[air].mean()


def test_a_fidelity_check_fails_a_denoiser_that_erases_signal(board, data, monkeypatch):
    fidelity = importlib.import_module("fidelity")
    volume = np.pad(np.ones((24, 24, 40)), ((8, 8), (8, 8), (0, 0)), constant_values=0.5)
    nib.save(nib.Nifti1Image(volume, np.eye(4)), data / "corpus/thigh_t1_sts030.nii.gz")
    clean = fidelity.load(data, "thigh_t1_sts030")[::2, ::2, 20:36]
    for gain, holds in ((1, True), (0.8, False)):
        monkeypatch.setattr(fidelity, "denoise", lambda _, gain=gain: gain * clean.clip(max=0.9))
        ((_, error, limit),) = fidelity.saturation(data)
        assert (error <= limit) == holds


def test_a_missing_scan_is_named(board, data):
    with pytest.raises(SystemExit, match=r"complex\.nii\.gz: no such scan"):
        next(board[0].cases_of(data, "real"))
