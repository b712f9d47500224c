"""Repeats that moved come out as sharp as those that did not."""

import json
import re

import nibabel as nib
import numpy as np
import pytest
import torch
from scans import acquire, acquire_each, align_scan, gain_db, knee, moved, rms
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nexdenoise import Refusal, denoise
from nexdenoise.assessment.assess import assess
from nexdenoise.cli import main
from nexdenoise.inference import load_pipeline
from nexdenoise.physics.repeats.registration import Motion
from nexdenoise.physics.repeats.shears import undo_motion
from nexdenoise.scan import Acquisition, Scan

CLEAN = ndimage.gaussian_filter(knee((56, 56, 48)), 0.6)
MIDDLE = np.s_[14:-14, 14:-14, 12:-12]


def align(repeats, spacing=(1, 1, 1), **acquisition):
    scan = Scan(np.moveaxis(repeats, -1, 0), np.diag([*spacing, 1]), acquisitions=(Acquisition(**acquisition),))
    return align_scan(scan)


@pytest.mark.parametrize("part", [np.asarray, np.abs])
@pytest.mark.parametrize(("degrees", "voxels"), [((0.5, 0, 0), (0, 0.6, 0)), ((6, -6, 6), (6, 6, -6))])
def test_a_moved_repeat_is_worth_a_still_one(part, degrees, voxels):
    still, result = (denoise(part(acquire_each([CLEAN, other]))) for other in (CLEAN, moved(CLEAN, degrees, voxels)))
    assert gain_db(still[MIDDLE], result[MIDDLE], CLEAN[MIDDLE]) > -0.4
    assert rms(result - CLEAN) < 1.25 * rms(still - CLEAN)  # where it left the grid, the first stands alone


@pytest.mark.parametrize("sigma", [0.003, 0.13])  # down to an SNR of 3 in muscle
def test_the_size_of_the_motion_is_found(sigma):
    shifted, turned = moved(CLEAN, voxels=(3, 0, -4)), moved(CLEAN, (0, 6, 8))
    changes = align(np.abs(acquire_each([CLEAN, shifted, turned, CLEAN], sigma)), (2, 2, 2)).changes
    assert changes[1].millimetres == pytest.approx(10, abs=0.2)
    assert changes[2].degrees == pytest.approx(10, abs=0.4)
    assert [change.is_resampled for change in changes] == [False, True, True, False]


def test_a_still_scan_is_not_resampled():
    repeats = np.abs(acquire(CLEAN, 3))
    np.testing.assert_allclose(denoise(repeats, strength=0), repeats.mean(-1), rtol=1e-5)


def test_repeats_that_barely_moved_meet_in_the_middle():
    repeats = np.abs(acquire_each([CLEAN, moved(CLEAN, voxels=(0.4, 0, 0))], 0.001))
    aligned, middle = align(repeats), moved(CLEAN, voxels=(0.2, 0, 0))[MIDDLE]
    for repeat in aligned.values.numpy() * aligned.frame.scale:
        assert rms(repeat[MIDDLE] - middle) < 0.2 * rms(CLEAN[MIDDLE] - middle)


def test_shears_keep_white_noise_white_and_its_sigma():
    rotation = torch.tensor(Rotation.from_rotvec([4, 7, -5], degrees=True).as_matrix()).float()
    motion = Motion(rotation[None], torch.tensor([[0.5, 1.5, -0.5]]), 0, 0, 0)
    noise = undo_motion(torch.randn(48, 48, 48, dtype=torch.complex64), motion, (1, 1, 1))[8:-8, 8:-8, 8:-8].real
    assert float(noise.var()) == pytest.approx(0.5, rel=0.05)
    assert all(abs(float((noise * noise.roll(1, axis)).mean())) < 0.02 for axis in range(3))


@pytest.mark.parametrize(("spacing", "header"), [((1, 1, 4), {}), ((1, 1, 1.3), {"slice_thickness": 1.0})])
def test_2d_slices_are_each_corrected_within_their_plane(spacing, header):
    clean = CLEAN[..., 4:44:4]
    slices = [moved(clean[..., z, None], (0, 0, z % 3), (2 + 1.5 * (z % 2), -1, 0)) for z in range(10)]
    aligned = align(np.abs(acquire_each([clean, np.concatenate(slices, -1)], 0.01)), spacing, **header)
    error = (aligned.values[1].numpy() * aligned.frame.scale - clean)[12:-12, 12:-12]
    assert max(rms(plane) for plane in error.T) < 0.016
    assert aligned.valid[1, 12:-12, 12:-12].all()


def test_a_header_tells_thick_partitions_from_slices():
    repeats = np.abs(acquire_each([CLEAN, moved(CLEAN, voxels=(0, 0, 1))], 0.01))
    assert align(repeats, (1, 1, 3), is_2d=False).changes[1].millimetres == pytest.approx(3, abs=0.1)
    with pytest.raises(Refusal, match=r"moved 3\.0 mm through its thick slices"):
        align(repeats, (1, 1, 3), is_2d=True)


def test_one_mask_on_both_repeats_does_not_hold_them_in_place():
    mask = np.linalg.norm(np.indices(CLEAN.shape).T - [28, 28, 24], axis=-1).T < 19
    repeats = np.abs(acquire_each([CLEAN, moved(CLEAN, voxels=(3, -4, 0))], 0.03)) * mask[..., None]
    aligned = align(repeats)
    assert aligned.changes[1].millimetres == pytest.approx(5, abs=0.15)
    np.testing.assert_array_equal(aligned.frame.measured, mask)


def test_no_motion_is_invented_along_a_cylinder():
    disc = np.hypot(*np.indices((48, 48)) - 22.0) < 15
    cylinder = np.repeat(ndimage.gaussian_filter(1.0 * disc, 0.7)[..., None], 40, -1)
    repeats = np.abs(acquire_each([cylinder, np.roll(cylinder, 3, 0)], 0.05))
    assert align(repeats).changes[1].millimetres == pytest.approx(3, abs=0.5)


def test_the_noise_map_and_the_gain_follow_the_motion():
    clean = ndimage.gaussian_filter(knee((80, 80, 64)), 0.6) + 0.1
    repeats = acquire_each([clean, moved(clean, (0, 0, 2), (0.5, 0.5, 8.5))], 0.07)
    found = assess(load_pipeline(), Scan(np.moveaxis(repeats, -1, 0), np.eye(4)))
    assert np.median(found.noise_map[..., 12:]) == pytest.approx(0.07 / 2**0.5, rel=0.04)
    assert np.median(found.noise_map[..., :8]) == pytest.approx(0.07, rel=0.06)
    both = (clean > 0.15) & (np.arange(64) > 9)
    assert found.gain.decibels == pytest.approx(gain_db(found.average[both], found.image[both], clean[both]), abs=1)


def test_the_line_the_sidecar_and_the_report_give_the_motion(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    repeats = acquire_each([CLEAN, CLEAN, moved(CLEAN, voxels=(2, 0, 0))], 0.01)[8:-8, 8:-8, 8:-8]
    nib.save(nib.Nifti1Image(repeats, np.diag([1.5, 1.5, 1.5, 1])), "a.nii")
    assert main(["denoise", "a.nii", "--output", "b.nii", "--report", "b.html"]) == 0
    recorded = [repeat["motion_mm"] for repeat in json.loads((tmp_path / "b.json").read_text())["repeats"]]
    assert recorded == pytest.approx([0, 0, 3], abs=0.03)
    assert re.search(r"moved: repeat 3 by (2\.9|3\.0)\d mm", capsys.readouterr().out)
    assert f"<td>{recorded[2]:.2f} mm" in (tmp_path / "b.html").read_text()


@pytest.mark.parametrize(("part", "count"), [(np.asarray, 19), (np.abs, 19), (np.abs, 70)])
def test_any_number_of_repeats_is_combined(tmp_path, monkeypatch, part, count):
    monkeypatch.chdir(tmp_path)
    clean = CLEAN[:32, 12:44, 14:34]
    repeats = part(acquire_each([clean] * (count - 1) + [moved(CLEAN, voxels=(0, 2, 0))[:32, 12:44, 14:34]], 0.08))
    nib.save(nib.Nifti1Image(repeats, np.eye(4)), "a.nii")
    assert main(["denoise", "a.nii", "--as-repeats", "--output", "b.nii", "--noise-map", "sigma.nii"]) == 0
    assert rms(nib.load("b.nii").get_fdata() - clean) < rms(denoise(repeats[..., :16]) - clean)
    assert np.median(nib.load("sigma.nii").get_fdata()) == pytest.approx(0.08 / count**0.5, rel=0.07)
    recorded = json.loads((tmp_path / "b.json").read_text())["repeats"]
    assert [repeat["number"] for repeat in recorded if repeat["motion_mm"] > 1] == [count]


@pytest.mark.parametrize(("repeat", "height"), [(1, 30), (1, 1000), (0, 300)])
def test_a_hot_voxel_neither_hides_the_motion_nor_rings(repeat, height):
    clean = knee((36, 36, 28))
    noisy = np.abs(acquire_each([clean, moved(clean, (0, 0, 2), (0.5, 0.4, 0))]))
    expected = denoise(noisy)
    noisy[17, 15, 13, repeat] = height
    assert np.abs(denoise(noisy) - expected).max() < 3 * 0.05
