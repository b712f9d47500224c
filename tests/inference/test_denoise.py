"""What the shipped models promise, through the Python function."""

import nibabel as nib
import numpy as np
import pytest
from bundles import pipeline_of
from hypothesis import given
from hypothesis import strategies as st
from scans import acquire, gain_db, gentle_phase, knee, rms
from scipy import ndimage

from nexdenoise import denoise
from nexdenoise.errors import Refusal
from nexdenoise.inference import load_pipeline
from nexdenoise.inference.devices import choose_device
from nexdenoise.inference.precision import has_bfloat16
from nexdenoise.scan import Scan

CLEAN = knee()
TISSUE = CLEAN > 0.15
X, Y, Z = np.indices(CLEAN.shape)
NOISY = acquire(CLEAN)
SMALL = NOISY[8:40, 8:40, 12:36]
both_models = pytest.mark.parametrize("model", ["default", "paper"])


def as_scan(repeats, spacing=1.0):
    return Scan(np.moveaxis(repeats, -1, 0), np.diag([spacing] * 3 + [1]))


@both_models
def test_every_model_gains_on_the_average(model):
    result = denoise(NOISY, model=model)
    assert result.dtype == np.float32
    assert result.min() >= 0
    assert gain_db(np.abs(NOISY.mean(-1)), result, CLEAN) > 5


@pytest.mark.parametrize("part", [np.asarray, np.abs])
def test_more_repeats_give_a_better_image(part):
    repeats = part(acquire(CLEAN, 16, 0.12))
    errors = [rms(denoise(repeats[..., :count]) - CLEAN) for count in (1, 2, 4, 16)]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] < 0.5 * rms(np.abs(repeats[..., 0]) - CLEAN)


@pytest.mark.parametrize("count", [1, 2, 8])
def test_the_rician_bias_is_removed(count):
    magnitudes = np.abs(acquire(CLEAN, count, 0.12))
    dim = (CLEAN > 0.15) & (CLEAN < 0.28)
    bias = (magnitudes.mean(-1) - CLEAN)[dim].mean()
    assert abs((denoise(magnitudes) - CLEAN)[dim].mean()) < 0.4 * bias


def test_a_real_part_with_gaussian_noise_loses_no_signal_to_a_rician_correction():
    result = denoise(acquire(CLEAN, 2, 0.12, np.zeros(CLEAN.shape)).real)
    assert result[TISSUE].mean() == pytest.approx(CLEAN[TISSUE].mean(), rel=0.025)


@both_models
@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_units_do_not_matter(model, scale):
    assert rms(denoise(SMALL * scale, model=model) / scale - denoise(SMALL, model=model)) < 1e-3


@given(st.tuples(*[st.integers(1, 13)] * 3), st.integers(1, 3), st.booleans())
def test_any_shape_gives_a_finite_image_of_that_shape(shape, count, is_complex):
    repeats = acquire(np.ones(shape), count, 0.02)
    result = denoise(repeats if is_complex else np.abs(repeats))
    assert result.shape == shape
    assert np.abs(result - 1).max() < 0.15


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_slice_is_denoised_along_any_axis(axis):
    clean = np.moveaxis(knee((96, 96, 96))[56, :, :, None], 2, axis)
    repeats = acquire(clean)
    assert gain_db(np.abs(repeats.mean(-1)), denoise(repeats), clean) > 4


PHASES = {
    "steep": 2.0 * X + 0.9 * Z,
    "new in every slice": np.random.default_rng(0).uniform(-3, 3, 48)[Z] + 0.1 * Y * np.cos(Z),
    "steep in one place": 9 * np.exp(-((X - 30) ** 2 + (Y - 24) ** 2 + (Z - 30) ** 2) / 72),
    "drifting": np.stack([gentle_phase(CLEAN.shape), 3 + 0.2 * Y + np.sin(3.0 * Z)], -1),
    "random": np.random.default_rng(0).uniform(-3, 3, CLEAN.shape),
}


@both_models
@pytest.mark.parametrize("kind", PHASES)
def test_phase_never_costs_signal(model, kind):
    result = denoise(acquire(CLEAN, 2, 0.05, PHASES[kind]), model=model)
    lost = ndimage.uniform_filter(CLEAN - result, 5) / ndimage.uniform_filter(CLEAN, 5).clip(0.3)
    assert result[TISSUE].mean() == pytest.approx(CLEAN[TISSUE].mean(), rel=0.025)
    assert lost.max() < 0.15


@both_models
def test_complex_output_has_the_same_magnitude_and_a_better_phase(model):
    result = denoise(NOISY, model=model, complex_output=True)
    assert result.dtype == np.complex64
    np.testing.assert_allclose(np.abs(result), denoise(NOISY, model=model), atol=1e-5)
    truth = np.exp(-1j * gentle_phase(CLEAN.shape))
    assert rms(np.angle(result * truth)[TISSUE]) < 0.5 * rms(np.angle(NOISY.mean(-1) * truth)[TISSUE])


def test_complex_output_keeps_the_phase_of_a_vein():
    vein = (X == 8) & (Y == 24)
    result = denoise(acquire(CLEAN, 2, 0.02, 1.0 * vein), complex_output=True)
    assert np.angle(result[vein & (CLEAN > 0.3)]).mean() == pytest.approx(1.0, abs=0.1)


def test_strength_runs_from_the_aligned_average_to_the_denoised_image():
    drifted = NOISY * np.exp([0j, 2j]).astype(np.complex64)
    none, half, full = (denoise(drifted, strength=strength) for strength in (0, 0.5, 1))
    assert rms((none - np.abs(NOISY.mean(-1)))[TISSUE]) < 0.003
    np.testing.assert_allclose(half, (none + full) / 2, atol=1e-6)
    np.testing.assert_allclose(denoise(np.abs(NOISY), strength=0), np.abs(NOISY).mean(-1), rtol=1e-5)


def test_each_denoises_volumes_that_are_no_repeats():
    series = np.stack([np.abs(SMALL[..., 0]), 50 * np.abs(SMALL[::-1, ..., 1]), np.zeros(SMALL.shape[:3])], -1)
    result = denoise(series, each=True)
    for index in range(3):
        np.testing.assert_array_equal(result[..., index], denoise(series[..., index]))
    assert not result[..., 2].any()


def test_a_list_is_the_repeats_and_the_input_is_left_alone():
    before = SMALL.copy()
    np.testing.assert_array_equal(denoise([SMALL[..., 0], SMALL[..., 1]]), denoise(SMALL))
    np.testing.assert_array_equal(SMALL, before)


@pytest.mark.parametrize(("model", "count"), [("default", 0), ("default", 1), ("default", 2), ("paper", 2)])
def test_a_good_scan_barely_changes(model, count):
    repeats = acquire(CLEAN, count, 0.005) if count else CLEAN[..., None]
    assert rms(denoise(repeats, model=model) - np.abs(repeats.mean(-1))) < 0.015 * np.percentile(CLEAN, 99)


@pytest.mark.parametrize("repeats", [NOISY, np.abs(NOISY[..., :1])])
def test_a_zeroed_background_stays_zero_and_the_rest_is_denoised_as_well(repeats):
    leg = ndimage.binary_fill_holes(ndimage.binary_closing(CLEAN > 0.04))
    result = denoise(repeats * leg[..., None])
    assert not result[~leg].any()
    error, unmasked, within = result - CLEAN, denoise(repeats) - CLEAN, ndimage.binary_erosion(leg)
    assert rms(error[within]) < 1.07 * rms(unmasked[within])
    assert rms(error[leg]) < 1.15 * rms(unmasked[leg])  # the rim has lost half of its neighbours


@both_models
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_stays_in_its_voxel(model, value):
    repeats = SMALL.copy()
    repeats[10, 11, 12, 1] = value
    difference = denoise(repeats, model=model) - denoise(SMALL, model=model)
    assert np.argwhere(np.isnan(difference)).tolist() == [[10, 11, 12]]
    assert np.nanmax(np.abs(difference)) < 0.1


@both_models
def test_reduced_precision_costs_under_a_fiftieth_of_a_decibel(model):
    if not has_bfloat16(choose_device()):
        pytest.skip("this hardware has no bfloat16")
    fast, exact = (
        pipeline_of("inference", model=model, **{"inferer#reduced_precision": reduced})(as_scan(NOISY))
        for reduced in (True, False)
    )
    assert not np.array_equal(fast, exact)
    assert gain_db(fast, exact, CLEAN) < 0.02


@pytest.mark.parametrize("extreme", [1e5, -1e10, 3e38])
@pytest.mark.parametrize(("count", "series"), [(1, False), (2, False), (4, True)])
def test_an_extreme_voxel_is_refused_and_the_remedy_works(extreme, count, series):
    clean = knee((24, 24, 24))
    noisy = np.abs(acquire(clean, count, 0.05))
    noisy[5, 5, 5, 0] = extreme
    with pytest.raises(Refusal, match="over 10,000 times"):
        denoise(noisy, series=series)
    noisy[5, 5, 5, 0] = np.nan
    assert rms(np.nan_to_num(denoise(noisy, series=series).T - clean.T)) < 0.035


@pytest.mark.parametrize("series", [False, True])
def test_a_result_that_is_not_finite_is_refused(series, monkeypatch):
    monkeypatch.setattr("nexdenoise.steps.series.refitted", lambda volumes, *_: volumes * np.nan)
    pipeline = load_pipeline(series=series)
    pipeline.network.head.bias.data.fill_(np.nan)
    with pytest.raises(Refusal, match="not finite"):
        pipeline(as_scan(NOISY[:24, :24, :24]))


@pytest.mark.parametrize(
    "name", ["ge_epi_phantom", "philips_epi_brain", "siemens_epi_phantom_sms5", "ulf_fse_flair_cage"]
)
def test_real_repeats_are_accepted_and_keep_their_signal(shared_data, name):
    image = nib.load(next((shared_data / "repeats" / name).glob("*.nii.gz")))
    repeats = np.asarray(image.dataobj)
    result = denoise(repeats, image.header.get_zooms()[:3])
    magnitude = np.abs(repeats).mean(-1)
    tissue = ndimage.gaussian_filter(magnitude, (1, 1, 0)) > 0.4 * np.percentile(magnitude, 99)
    assert result[tissue].mean() == pytest.approx(magnitude[tissue].mean(), rel=0.03)


@pytest.mark.parametrize("image", [np.ones((9, 9, 9)), np.ones((30, 1, 1)), 1.0 + X, 1.0 * (X > 20) + (Y > 9)])
def test_an_image_with_no_noise_at_all_stays_as_it_is(image):
    assert np.abs(denoise(image) - image).max() < 0.02 * image.max()
