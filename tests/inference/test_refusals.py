"""Volumes that are not repeats are never averaged, and true repeats are never refused."""

import nibabel as nib
import numpy as np
import pytest
from scans import acquire, align_scan, as_tensor, knee
from scipy import ndimage

from nexdenoise import Refusal, denoise
from nexdenoise.physics.filters import low_pass_matrix
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields

CLEAN = knee((64, 64, 48))
NOISY = acquire(CLEAN[:16, :16, :16])


def align(repeats, spacing=(1, 1, 1)):
    return align_scan(Scan(repeats.numpy(), np.diag([*spacing, 1])))


def check(first, second, sigma=0.05, spacing=(0.8, 0.8, 0.8)):
    repeats = np.concatenate([acquire(clean, 1, sigma, seed=seed) for seed, clean in enumerate((first, second))], -1)
    return align(as_tensor(repeats), spacing)


def enhanced():
    image = CLEAN.copy()
    image[20:30, 20:30, 20:30] += 0.7
    return image


@pytest.mark.parametrize(
    "other",
    [
        CLEAN[:, ::-1, ::-1].transpose(1, 0, 2),
        CLEAN * 0.85,
        CLEAN**1.3,
        (1.1 - CLEAN) * (CLEAN > 0.1),
        enhanced(),
        0 * CLEAN,
    ],
)
def test_another_echo_or_contrast_is_refused_and_each_is_named(other):
    with pytest.raises(Refusal, match=r"not repeats.*--each"):
        check(CLEAN, other)


@pytest.mark.parametrize("air", [0, 60])
@pytest.mark.parametrize("sigma", [0.01, 0.12])
@pytest.mark.parametrize("kind", ["lesion", "echo", "mirror"])
def test_what_is_no_repeat_is_refused_however_much_air_and_noise_there_is(kind, sigma, air):
    first, radius = folded_tissue(), np.linalg.norm(np.indices((40, 48, 36)).T - [14, 20, 18], axis=-1).T
    other = {"lesion": first + 0.8 * (radius < 6.5), "echo": first * (0.6 + 0.3 * first), "mirror": first[::-1]}[kind]
    with pytest.raises(Refusal, match="not repeats"):
        check(np.pad(first, (0, air)), np.pad(other, (0, air)), sigma, spacing=(2, 2, 2))


def test_a_lesion_that_enhances_in_every_slice_is_not_taken_for_pulsation():
    first = CLEAN[..., 20:26]
    lesion = np.hypot(*np.indices((64, 64)) - 22.0) < 5
    with pytest.raises(Refusal, match="not repeats"):
        check(first, first + 0.8 * lesion[..., None], spacing=(2.5, 2.5, 4))


def folded_tissue():
    """An ellipsoid of two tissues, whose outline alone is symmetric."""
    radius = np.linalg.norm(np.indices((40, 48, 36)).T / [19.5, 23.5, 17.5] - 1, axis=-1).T
    folds = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(radius.shape), 2) > 0
    return ndimage.gaussian_filter((radius < 0.9) * (0.5 + 0.5 * folds), 0.6)


def test_a_nearly_symmetric_head_is_told_from_its_mirror_image():
    head = folded_tissue()
    head = 0.6 * head + 0.4 * head[::-1]
    with pytest.raises(Refusal, match="mirror image"):
        check(head, head[::-1], 0.02)


def test_real_repeats_with_flow_are_accepted(shared_data):
    image = nib.load(shared_data / "series/dwi_spinalcord/magnitude.nii.gz")
    unweighted = as_tensor(image.get_fdata(dtype=np.float32)[..., [0, 31]])
    assert max(change.left_out for change in align(unweighted, image.header.get_zooms()[:3]).changes) < 0.3


def test_a_real_brain_and_its_mirror_image_are_refused(shared_data):
    image = nib.load(shared_data / "faults/mirrored_volumes_averaged/ap.nii.gz")
    with pytest.raises(Refusal, match="not repeats"):
        denoise(image.get_fdata(), image.header.get_zooms()[:3])


@pytest.mark.parametrize("sigma", [0.002, 0.05, 0.3])
@pytest.mark.parametrize("cutoff", [None, 0.5])
@pytest.mark.parametrize("slices", [slice(None), slice(20, 21)])
def test_true_repeats_pass_with_unequal_correlated_noise_and_some_drift(sigma, cutoff, slices):
    clean = as_tensor(CLEAN[:, :, slices, None])[0]
    window = [cutoff and low_pass_matrix(size, cutoff, 0.2) for size in clean.shape]
    noise_map = sigma * fields.random_noise_map(clean.shape, sense_edges=True)
    repeats = fields.noisy_repeats(clean, noise_map, clean.new_tensor([0.7, 1.4, 1.0]), window)
    repeats[1] *= 1.025
    assert max(change.left_out for change in align(repeats).changes) < 0.01


@pytest.mark.parametrize(
    ("repeats", "options", "message"),
    [
        (NOISY[..., [0, 1, 0]], {}, "1 and 3 are the same image"),
        ([NOISY[..., 0], NOISY[..., 0] * 1.01j], {}, "same image"),
        (0 * NOISY, {}, "no signal"),
        (NOISY * [1, 0], {}, "volume 2 is empty"),
        (np.moveaxis(acquire(CLEAN[:20, :20, :20]), -1, 0), {}, "last axis holds 20 repeats"),
        (np.abs(NOISY), {"complex_output": True}, "needs the phase"),
        (np.abs(NOISY), {"model": "paper"}, "exactly 2 complex"),
        (NOISY[..., 0], {"model": "paper"}, "exactly 2 complex"),
        (NOISY, {"model": "papr"}, "no such model"),
        (NOISY, {"device": "gpu"}, "no device"),
        (NOISY, {"strength": 1.5}, "from 0"),
        (NOISY, {"strength": float("nan")}, "from 0"),
        (NOISY, {"spacing": (1, 0, 1)}, "positive"),
        (NOISY[0, 0], {}, "expected"),
        ([NOISY[..., 0], np.abs(NOISY[..., 1])], {}, "one shape and kind"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(repeats, options, message):
    with pytest.raises(Refusal, match=message):
        denoise(repeats, **options)


@pytest.mark.parametrize("factors", [(0.9, 1.1), (0.6, 1.4)])
def test_unequal_noise_is_not_taken_for_motion(factors):
    clean = as_tensor(knee((96, 96, 96))[..., None])[0]
    repeats = fields.noisy_repeats(clean, 0.1 * fields.random_noise_map(clean.shape), clean.new_tensor(factors))
    assert align(repeats).changes[1].millimetres == 0
