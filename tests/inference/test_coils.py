import numpy as np
import pytest
import torch
from scans import acquire, found_in, gain_db, gentle_phase, knee, sum_of_squares, zero_filled
from scipy import ndimage

from nexdenoise import denoise
from nexdenoise.errors import Refusal
from nexdenoise.physics.air import find_air
from nexdenoise.physics.noise.rician import air_mean, rician_mean, snr_of_mean

CLEAN = np.pad(knee((56, 56, 16)), ((12, 12), (12, 12), (0, 0)))
AIR, SIGMA = CLEAN == 0, 0.04 * np.exp(0.1 * gentle_phase(CLEAN.shape))
RADIUS = np.hypot(*np.ogrid[-40:40, -40:40])[..., None] * np.ones(16)


def ringed(dark):
    """Bright tissue with a dark core and a dark rim, in air."""
    return np.select([RADIUS < 12, RADIUS < 22, RADIUS < 36], [dark, 1, dark], 0).astype(np.float32)


@pytest.mark.parametrize("coils", [1, 2.5, 8, 64])
@pytest.mark.parametrize("snr", [0, 1, 3, 10])
def test_the_mean_of_a_magnitude_and_its_inverse(coils, snr):
    mean = rician_mean(torch.tensor(float(snr)), coils)
    assert mean == pytest.approx(sum_of_squares(np.full(400_000, float(snr)), coils, 1.0).mean(), abs=0.015)
    assert snr_of_mean(mean, coils) == pytest.approx(snr, abs=0.02)


@pytest.mark.parametrize(("coils", "count"), [(2.5, 1), (8, 1), (8, 3), (48, 1)])
def test_the_coils_are_counted_and_their_floor_goes(coils, count):
    noisy = sum_of_squares(CLEAN, coils, SIGMA, count)
    image, found = found_in(noisy)
    assert found.coils == pytest.approx(coils, rel=0.15)
    assert image[AIR].mean() < 0.1 * noisy[AIR].mean()
    assert image[CLEAN > 0.2].mean() == pytest.approx(CLEAN[CLEAN > 0.2].mean(), rel=0.01 + coils / 800)


def test_zero_filled_coils_lose_their_floor_too():
    coils = np.stack([zero_filled(acquire(CLEAN / 6**0.5, 1, 0.04, seed=seed), (128, 128, 16)) for seed in range(6)])
    noisy = np.linalg.norm(coils, axis=0).astype(np.float32)
    image, found = found_in(noisy)
    assert (found.acquired_matrix, found.coils) == (pytest.approx((80, 80, 16), rel=0.2), pytest.approx(6, rel=0.25))
    assert image[:12].mean() < 0.2 * noisy[:12].mean()


def test_a_dark_core_is_no_floor():
    clean = ringed(0.16) * (RADIUS < 22)
    image, found = found_in(sum_of_squares(clean, 12, 0.04))
    assert found.coils == pytest.approx(12, rel=0.15)
    assert image[RADIUS < 9].mean() == pytest.approx(0.16, rel=0.15)


@pytest.mark.parametrize(("coils", "snr"), [(8, 2.5), (24, 5)])
def test_dim_tissue_next_to_the_air_is_no_floor(coils, snr):
    clean = np.pad(np.where(RADIUS < 24, 1, 0.04 * snr), ((12, 12), (12, 12), (0, 0)))
    image = denoise(sum_of_squares(clean, coils, 0.04, 2))
    assert image[(clean > 0) & (clean < 1)].mean() == pytest.approx(0.04 * snr, rel=0.2)
    assert image[clean == 1].mean() == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("coils", [1, 8, 32])
@pytest.mark.parametrize("snr", [2.5, 4, 8])
@pytest.mark.parametrize("background", ["masked", "cropped"])
def test_dark_tissue_at_the_border_is_not_taken_for_air(coils, snr, background):
    dark = 0.02 * snr * coils**0.5  # the floor's own height is 1.25 to 1.4 on this scale
    noisy = sum_of_squares(ringed(dark), coils, 0.02)[..., 0]
    noisy = noisy * (RADIUS < 36) if background == "masked" else noisy[15:65, 15:65]
    assert find_air(torch.from_numpy(noisy.astype(np.float32))) is None


@pytest.mark.parametrize("snr", [1.6, 2, 2.5])
def test_faint_textured_tissue_in_one_coil_is_not_the_air_of_a_few(snr):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(RADIUS.shape), 0.8)
    clean = np.where(RADIUS < 14, 8 + 12 * texture, snr + 2 * texture).clip(0) * 0.04
    air = find_air(torch.from_numpy(sum_of_squares(clean, 1, SIGMA * np.exp(0.1 * gentle_phase(clean.shape)))[..., 0]))
    assert air is None or air.coils() < 1.5


def test_without_air_only_the_rician_floor_goes_and_users_are_told():
    noisy = sum_of_squares(ringed(0.3), 8, 0.04) * (RADIUS < 36)[..., None]
    image, found = found_in(noisy.astype(np.float32))
    assert found.coils is None
    assert any("no air" in phrase for phrase in found.phrases())
    assert image[RADIUS < 9].mean() > 0.3


@pytest.mark.parametrize("sigma", [None, 0.04])
def test_coils_that_are_given_overrule(sigma):
    noisy = sum_of_squares(ringed(0.3), 8, 0.04) * (RADIUS < 36)[..., None]
    assert denoise(noisy, coils=8, sigma=sigma)[RADIUS < 9].mean() == pytest.approx(0.3, rel=0.04)


def test_one_coil_that_is_given_leaves_the_floor_of_many():
    assert denoise(sum_of_squares(CLEAN, 16, 0.04), coils=1)[AIR].mean() > 0.9 * 0.04 * air_mean(16)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", [np.abs, np.asarray])
def test_sigma_that_is_given_overrules(kind, count):
    noisy = kind(acquire(1000 * CLEAN[16:64, 16:64], count, 60))
    average, clean = np.abs(noisy.mean(-1)), 1000 * CLEAN[16:64, 16:64]
    estimated, right, low = (gain_db(average, denoise(noisy, sigma=sigma), clean) for sigma in (None, 60, 6))
    assert right > estimated - 0.3
    assert low < 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"coils": 0.5}, "from 1 to 64"),
        ({"coils": 4}, "complex or signed"),
        ({"sigma": -1}, "positive"),
        ({"sigma": 80}, "far above the image's values"),
        ({"sigma": np.ones((3, 3, 3))}, "24×24×16 voxels"),
        ({"sigma": np.zeros((24, 24, 16))}, "positive"),
    ],
)
def test_impossible_noise_is_refused(options, cause):
    with pytest.raises(Refusal, match=cause):
        denoise(acquire(knee((24, 24, 16))), **options)


def test_an_offset_is_no_floor_of_coils():
    assert find_air(torch.from_numpy(sum_of_squares(CLEAN, 1, 0.04)[..., 0] + 0.12)) is None


def test_a_sigma_map_may_be_masked():
    noisy = sum_of_squares(CLEAN, 1, 0.04)
    masked = denoise(noisy, sigma=np.where(CLEAN > 0.1, 0.04, np.nan))
    np.testing.assert_allclose(masked, denoise(noisy, sigma=0.04), atol=0.002)
