import numpy as np
import pytest
from scans import acquire, acquire_each, found_in, gain_db, knee, moved, rms, sum_of_squares, zero_filled

from nexdenoise import denoise
from nexdenoise.evaluation import series_maps
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields

CLEAN = knee((36, 36, 16))
TISSUE = CLEAN > 0.2
ECHOES = np.stack([CLEAN * np.exp(-time * (0.5 + CLEAN)) for time in np.linspace(0, 1, 4)], -1)


def noisy(clean, sigma=0.06):
    return acquire_each(np.moveaxis(clean, -1, 0), sigma)


def errors_of(make, *arguments):
    with fields.seeded(0):
        trial = make(np.pad(knee((40, 40, 14)), ((12, 12), (12, 12), (0, 0))), *arguments)
    return trial.errors(load_pipeline(series=True)(Scan(trial.noisy, np.eye(4), noise_volumes=trial.noise_volumes)))


@pytest.mark.parametrize("kind", [np.abs, np.asarray])
@pytest.mark.parametrize(
    ("clean", "least_lead"),
    [
        (ECHOES, 1.0),
        (ECHOES[..., ::3], 0),
        (np.stack([CLEAN, moved(CLEAN, voxels=(3, -2, 0))], -1), -0.001),
        (np.stack([CLEAN, CLEAN[::-1, ::-1].transpose(1, 0, 2)], -1), -0.001),
    ],
    ids=["echoes", "two echoes", "moved", "unrelated"],
)
def test_a_series_is_no_worse_than_each_volume_alone(clean, least_lead, kind):
    volumes, tissue = kind(noisy(clean)), clean > 0.1
    each, together = (denoise(volumes, **{option: True})[tissue] for option in ("each", "series"))
    assert gain_db(each, together, clean[tissue]) > least_lead


def test_motion_leaves_no_ghost():
    clean = np.stack([CLEAN] * 5 + [moved(CLEAN, voxels=(4, 0, 0))], -1)
    error, ghost = (denoise(np.abs(noisy(clean)), series=True) - clean)[..., -1], CLEAN - clean[..., -1]
    assert abs((error * ghost).sum() / (ghost**2).sum()) < 0.05


@pytest.mark.parametrize("count", [6, 40])
def test_a_bolus_stays_in_its_volume(count):
    clean, spot = np.stack([CLEAN] * count, -1), np.s_[15:20, 15:20, 6:10]
    clean[*spot, 3] += 0.18
    error = (denoise(np.abs(noisy(clean)), series=True) - clean)[spot].mean((0, 1, 2))
    assert np.abs(error).max() < 0.2 * 0.18


def test_anisotropy_and_diffusivity_have_no_bias():
    errors = errors_of(series_maps.diffusion)
    assert abs(errors["Anisotropy in white matter, bias"]) < 2.5
    assert abs(errors["Diffusivity, bias"]) < 2


def test_t2_from_many_coils_has_no_bias_with_a_noise_scan():
    assert abs(errors_of(series_maps.relaxometry, 8)["T2 from 8 coils, bias"]) < 2


def test_an_activation_is_kept():
    assert errors_of(series_maps.activation)["Activation kept"] > 90


@pytest.mark.parametrize("complex_output", [False, True])
def test_every_slice_of_every_volume_may_have_its_own_phase(complex_output):
    rng, rows = np.random.default_rng(0), np.arange(36).reshape(-1, 1, 1, 1)
    phasors = np.exp(1j * (rng.uniform(0, 7, (16, 4)) + rows * rng.normal(0, 0.3, (16, 4))))
    volumes = (noisy(ECHOES) * phasors).astype(np.complex64)
    truth = noisy(ECHOES, 0.0) * phasors if complex_output else ECHOES
    image = denoise(volumes, series=True, complex_output=complex_output)
    assert gain_db((volumes if complex_output else np.abs(volumes))[TISSUE], image[TISSUE], truth[TISSUE]) > 6
    assert np.abs(image[TISSUE]).mean() == pytest.approx(ECHOES[TISSUE].mean(), rel=0.015)


def test_repeats_of_each_contrast_are_combined_first():
    cleans = [ECHOES[..., 0], ECHOES[..., 3], moved(ECHOES[..., 0], voxels=(2, 0, 0)), ECHOES[..., 3], ECHOES[..., 3]]
    volumes = np.moveaxis(np.abs(acquire_each(cleans, 0.05)), -1, 0).copy()
    result = load_pipeline().run(Scan(volumes, np.eye(4), contrasts=(0, 1, 0, 1, 1)))
    assert rms((result.image - np.stack(cleans[:2]))[:, TISSUE]) < 0.025
    assert np.median(result.noise_map[:, TISSUE], 1) == pytest.approx(0.05 / np.sqrt([2, 3]), rel=0.15)
    assert {change.number for change in result.findings.changes if change.millimetres} == {3}


def test_volumes_may_differ_in_their_noise():
    volumes = np.abs(np.concatenate([acquire(ECHOES[..., 0], 1, 0.09), acquire(ECHOES[..., 3], 1, 0.025, seed=1)], -1))
    result = load_pipeline().run(Scan(np.moveaxis(volumes, -1, 0).copy(), np.eye(4), contrasts=(0, 1)))
    assert np.median(result.noise_map[:, TISSUE], 1) == pytest.approx([0.09, 0.025], rel=0.2)


def test_a_signed_and_zero_filled_series():
    signed = ECHOES - 0.8 * ECHOES[..., :1]
    volumes = zero_filled(signed + 0.04 * np.random.default_rng(0).standard_normal(signed.shape), (72, 72, 16))
    image, found = found_in(volumes.astype(np.float32), series=True)
    assert (found.is_signed, found.acquired_matrix) == (True, CLEAN.shape)
    assert gain_db(volumes, np.moveaxis(image, 0, -1), zero_filled(signed, (72, 72, 16))) > 8


def test_a_gap_in_one_volume_stays_in_that_volume():
    volumes = sum_of_squares(CLEAN, 1, 0.05, 5)
    volumes[..., 1], volumes[:, :, 8, 2] = np.nan, 0
    image = denoise(volumes, series=True)
    assert np.isnan(image[..., 1]).all()
    assert not image[:, :, 8, 2].any()
    assert rms((image[..., [0, 3, 4]] - CLEAN[..., None])[TISSUE]) < 0.025


@pytest.mark.parametrize("shape", [(12, 12, 4, 600), (30, 30, 1, 5), (3, 2, 2, 4), (20, 20, 8, 1)])
def test_series_of_any_shape(shape):
    volumes = sum_of_squares(np.ones(shape[:3]), 1, 0.1, shape[3])
    assert rms(denoise(volumes, series=True) - 1) < 1.05 * rms(volumes - 1)


@pytest.mark.parametrize("volumes", [np.zeros((12, 12, 4, 3)), np.stack([CLEAN] * 4, -1), ECHOES])
def test_a_series_without_noise_stays_as_it_is(volumes):
    np.testing.assert_allclose(denoise(volumes, series=True), volumes, atol=0.01)


@pytest.mark.parametrize("coils", [1, 8])
def test_fluid_that_only_one_volume_shows_is_no_floor(coils):
    tissue = np.pad(CLEAN, ((12, 12), (12, 12), (0, 0)))
    clean, fluid = np.stack([tissue] + [0.4 * tissue] * 24, -1), np.s_[24:36, 24:36, 4:12]
    clean[fluid] = np.arange(25) == 0
    clean[fluid] *= 0.16
    noise = sum_of_squares(0 * tissue, coils, 0.04, seed=1) if coils > 1 else None
    image = denoise(sum_of_squares(clean, coils, 0.04)[..., 0], series=True, noise_scan=noise)
    assert image[fluid][2:-2, 2:-2, 2:-2, 0].mean() == pytest.approx(0.16, rel=0.12)


def test_sigma_holds_where_most_volumes_are_near_the_floor():
    clean = np.stack([CLEAN] + [0.1 * CLEAN * (1 + index % 3) / 2 for index in range(12)])
    volumes = sum_of_squares(clean, 1, 0.06)[..., 0]
    noise_map = load_pipeline().run(Scan(volumes, np.eye(4), contrasts=tuple(range(13)))).noise_map[1]
    assert [np.median(noise_map[where]) for where in (TISSUE, ~TISSUE)] == pytest.approx([0.06] * 2, rel=0.06)
