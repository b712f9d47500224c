"""Every kind of scan gives the CPU's result on a GPU, which is the default device where there is one."""

import nibabel as nib
import numpy as np
import pytest
from bundles import workflow, write_subjects
from scans import acquire, acquire_each, knee, moved, rms, sum_of_squares, zero_filled

from nexdenoise import denoise
from nexdenoise.assessment.assess import assess
from nexdenoise.cli import main
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan

CLEAN = knee((22, 20, 10))
NOISY = acquire(CLEAN)
ROUNDING = 2e-3  # of the bright end: either device may compute in bfloat16
MASKED = np.where(CLEAN[..., None] > 0.05, NOISY, 0)
MASKED[11, 10, 5] = np.nan
KINDS = {
    "complex": (NOISY, {}),
    "complex output": (NOISY, {"complex_output": True, "strength": 0.5}),
    "three repeats": (acquire(CLEAN, 3), {}),
    "magnitude": (np.abs(NOISY), {}),
    "single complex": (NOISY[..., 0], {}),
    "single magnitude": (np.abs(NOISY[..., 0]), {}),
    "signed": (acquire(CLEAN - 0.4, phase=np.zeros(CLEAN.shape)).real, {}),
    "moved": (acquire_each([CLEAN, moved(CLEAN, voxels=(2, 0, 0))], 0.02), {}),
    "spoilt": (np.where(np.arange(10)[:, None] == [4, -1], 0.1, 1) * acquire(CLEAN + 0.3, 2, 0.02), {}),
    "each": (NOISY, {"each": True}),
    "series": (np.abs(acquire(CLEAN, 9)), {"series": True}),
    "complex series": (acquire(CLEAN, 3), {"series": True, "complex_output": True}),
    "coils": (sum_of_squares(np.pad(CLEAN, ((12, 12), (12, 12), (0, 0))), 8, 0.04), {"coils": 8}),
    "noise scan": (sum_of_squares(CLEAN, 8, 0.04), {"noise_scan": sum_of_squares(0 * CLEAN, 8, 0.04, seed=1)}),
    "noise mask": (np.abs(NOISY), {"noise_mask": CLEAN < 0.001}),
    "large": (NOISY, {"model": "large"}),
    "given noise": (np.abs(NOISY), {"sigma": np.full(CLEAN.shape, 0.08), "coils": 2}),
    "zero-filled": (np.abs(zero_filled(NOISY, (56, 56, 10))), {}),
    "constant background": (np.pad(np.abs(NOISY[..., 0]), 6, constant_values=-1), {}),
    "masked": (MASKED, {}),
    "one slice": (NOISY[:, :, 5:6], {}),
    "thick slices": (NOISY, {"spacing": (4, 1, 1)}),
    "paper": (NOISY, {"model": "paper"}),
    "paper, complex output": (NOISY, {"model": "paper", "complex_output": True}),
}


def assert_same(image, expected):
    assert np.array_equal(np.isnan(image), np.isnan(expected))
    assert rms(np.nan_to_num(image - expected)) < ROUNDING


@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_gives_the_cpus_image(gpu, kind, caplog):
    scan, options = KINDS[kind]
    expected, before = denoise(scan, device="cpu", **options), gpu()
    image = denoise(scan, **options)
    if np.iscomplexobj(expected):  # without signal the phase means nothing, and rounding can turn it anywhere
        assert_same(image[CLEAN > 0.1], expected[CLEAN > 0.1])
        image, expected = np.abs(image), np.abs(expected)
    assert_same(image, expected)
    assert gpu() > before + 100
    assert "Using the CPU" not in caplog.text


@pytest.mark.parametrize("part", [np.asarray, np.abs])
def test_a_gpu_gives_the_cpus_gain_and_noise_map(gpu, part):
    scan = Scan(np.moveaxis(part(acquire(CLEAN + 0.4)), -1, 0), np.eye(4))
    # At full strength, the error left in so small a scan cannot be estimated.
    on_gpu, on_cpu = (assess(load_pipeline(device=device, strength=0.3), scan) for device in ("cuda", "cpu"))
    assert_same(on_gpu.noise_map, on_cpu.noise_map)
    assert on_gpu.gain.decibels == pytest.approx(on_cpu.gain.decibels, abs=0.2)


def test_the_command_writes_its_report_and_noise_map(gpu, tmp_path):
    scans, before = write_subjects(tmp_path / "in", 1, 2), gpu()
    files = {"--output": tmp_path / "a.nii", "--noise-map": tmp_path / "b.nii", "--report": tmp_path / "c.html"}
    assert main(["denoise", scans, "--device", "cuda:0", *(str(word) for pair in files.items() for word in pair)]) == 0
    assert all(file.is_file() for file in files.values())
    assert gpu() > before + 100


def test_the_bundle_resamples_on_a_gpu(gpu, tmp_path):
    scans, images = write_subjects(tmp_path / "in", 1, 2), []
    for device in ("cuda", "cpu"):
        folders = {"dataset_dir": scans, "output_dir": str(tmp_path / device)}
        workflow("inference", "inference_resampled", model="paper", device=device, **folders).run()
        images.append(nib.load(next((tmp_path / device).glob("*.nii*"))).get_fdata() / 300)
    assert_same(*images)
