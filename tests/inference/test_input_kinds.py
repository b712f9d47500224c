"""The Python function on tensors, nibabel images and paths. Each must give what the same array gives."""

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImage
from scans import acquire, as_tensor, knee, rms

from nexdenoise import Refusal, denoise
from nexdenoise.cli import main

SIGMA = 0.05
NOISY = acquire(knee((12, 16, 14)), 2, SIGMA)
SPACING = (4.0, 1.0, 1.0)  # thick slices first: the result changes if this is lost
AFFINE = np.array([[0, -1, 0, 9], [4, 0, 0, -5], [0, 0, 1, 2], [0, 0, 0, 1.0]])


@pytest.fixture(scope="module")
def expected():
    return denoise(NOISY, SPACING, full_result=True)


def saved(path, voxels):
    nib.save(nib.Nifti1Image(voxels, AFFINE), path)
    return path


def test_the_full_result_has_the_average_the_noise_map_and_the_findings(expected):
    assert rms(expected.average - np.abs(NOISY.mean(-1))) < 0.3 * SIGMA
    assert np.median(expected.noise_map) == pytest.approx(SIGMA / 2**0.5, rel=0.1)
    assert expected.findings.noise.sigma == pytest.approx(SIGMA, rel=0.1)
    assert [change.number for change in expected.findings.changes] == [1, 2]
    assert not np.allclose(expected.image, denoise(NOISY), atol=1e-4)


def test_a_tensor_comes_back_as_a_tensor(expected):
    result = denoise(torch.from_numpy(NOISY.conj()).requires_grad_().conj(), SPACING)
    assert type(result) is torch.Tensor
    np.testing.assert_array_equal(result, expected.image)


def test_a_meta_tensor_is_channel_first_and_brings_its_spacing(expected):
    result = denoise(MetaTensor(as_tensor(NOISY), AFFINE), full_result=True)
    for name in ("image", "average", "noise_map"):
        np.testing.assert_array_equal(getattr(result, name).affine, AFFINE)
        np.testing.assert_array_equal(getattr(result, name).numpy(), getattr(expected, name)[None])


def test_a_meta_tensor_as_monai_loads_it_has_its_channels_last(tmp_path, expected):
    loaded = LoadImage(dtype=None)(saved(tmp_path / "scan.nii", NOISY))
    np.testing.assert_array_equal(denoise(loaded).numpy(), expected.image)


def test_a_nibabel_image_keeps_its_class_and_geometry_in_any_unit(expected):
    image = nib.Nifti2Image(NOISY, np.diag([1e-3] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    result = denoise(image)
    assert (type(result), result.header.get_xyzt_units()[0]) == (nib.Nifti2Image, "meter")
    np.testing.assert_array_equal(result.affine, image.affine)
    np.testing.assert_array_equal(result.dataobj, expected.image)


def test_the_result_of_scaled_whole_numbers_is_saved_unrounded(tmp_path):
    nib.save(nib.Nifti1Image(np.abs(NOISY[..., 0]), AFFINE, dtype=np.uint8), tmp_path / "scan.nii")
    image = nib.load(tmp_path / "scan.nii")
    nib.save(denoise(image), tmp_path / "result.nii")
    np.testing.assert_array_equal(nib.load(tmp_path / "result.nii").dataobj, denoise(image.get_fdata(), SPACING))


def test_a_list_of_images_is_the_repeats_if_they_share_a_grid(expected):
    first, second = (nib.Nifti1Image(NOISY[..., index], AFFINE) for index in (0, 1))
    np.testing.assert_array_equal(denoise([first, second]).dataobj, expected.image)
    with pytest.raises(Refusal, match="different affines"):
        denoise([first, nib.Nifti1Image(NOISY[..., 1], np.eye(4))])


def test_a_path_is_read_as_the_command_reads_it(tmp_path):
    magnitude, phase = saved(tmp_path / "a.nii", np.abs(NOISY)), saved(tmp_path / "b.nii", np.angle(NOISY))
    main(["denoise", str(magnitude), "--phase", str(phase), "--output", str(tmp_path / "result.nii")])
    result = denoise(str(magnitude), phase=phase)
    np.testing.assert_array_equal(result.dataobj, nib.load(tmp_path / "result.nii").dataobj)
    np.testing.assert_array_equal(result.affine, AFFINE)


def test_a_series_is_known_by_its_files_and_has_a_full_result(tmp_path):
    clean = knee((12, 16, 14)) + 0.5
    volumes = np.concatenate([acquire(clean * decay, 1, SIGMA, seed=seed) for seed, decay in enumerate((1, 0.5))], -1)
    (tmp_path / "dwi.bval").write_text("0 1000\n")
    (tmp_path / "dwi.bvec").write_text("0 1\n0 0\n0 0\n")
    result = denoise(saved(tmp_path / "dwi.nii", np.abs(volumes)), sigma=SIGMA, full_result=True)
    assert result.image.shape == result.noise_map.shape == volumes.shape
    assert result.image.get_fdata().mean((0, 1, 2)) == pytest.approx([clean.mean(), clean.mean() / 2], rel=0.02)
    assert np.median(result.noise_map.dataobj) == pytest.approx(SIGMA, rel=0.05)
    assert [volume.b_value for volume in result.acquisitions] == [0, 1000]


def test_sigma_may_be_an_image_on_the_scans_grid():
    scan, sigma = nib.Nifti1Image(NOISY[..., 0], AFFINE), np.full(NOISY.shape[:3], 3 * SIGMA)
    result = denoise(scan, sigma=MetaTensor(sigma[None], AFFINE), full_result=True)
    assert np.median(result.noise_map.dataobj) == pytest.approx(3 * SIGMA, rel=0.01)
    with pytest.raises(Refusal, match="the scan's affine"):
        denoise(scan, sigma=nib.Nifti1Image(sigma, np.eye(4)))


@pytest.mark.parametrize("shape", [(1, 32, 32, 20), (2, 32, 32, 20), (2, 32, 32, 6)])
def test_a_channel_first_array_is_refused_as_that(shape):
    with pytest.raises(Refusal, match=r"looks channel-first.*moveaxis"):
        denoise(as_tensor(acquire(knee(shape[1:]), shape[0], 0.01)).numpy())


def test_other_refusals_of_a_thin_scan_keep_their_cause():
    with pytest.raises(Refusal, match="needs the phase"):
        denoise(np.abs(NOISY[:1]), complex_output=True)


def test_refusals_of_files_name_them(tmp_path):
    twice = saved(tmp_path / "twice.nii", NOISY[..., [0, 0]])
    long = saved(tmp_path / "long.nii", acquire(np.ones((4, 4, 4)), 17))
    for given, options, message in [
        (twice, {}, "twice.nii: volumes 1 and 2 are the same"),
        (twice, {"spacing": SPACING}, "twice.nii: files state their own"),
        (long, {}, "long.nii: .*as_repeats=True"),
        (tmp_path, {}, "2 scans were found"),
        (NOISY, {"ignore_phase": True}, "ignore_phase says how to read files"),
    ]:
        with pytest.raises(Refusal, match=message):
            denoise(given, **options)
    assert denoise(long, as_repeats=True).shape == (4, 4, 4)
