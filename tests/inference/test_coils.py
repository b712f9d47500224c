import numpy as np
import pytest
import torch
from scans import acquire, found_in, gain_db, gentle_phase, knee, sum_of_squares, zero_filled

from nexdenoise import denoise
from nexdenoise.errors import Refusal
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
def test_a_noise_scan_gives_the_coils_and_their_floor_goes(coils, count):
    noisy = sum_of_squares(CLEAN, coils, SIGMA, count)
    image, found = found_in(noisy, noise_scan=sum_of_squares(0 * CLEAN, coils, SIGMA, seed=1))
    assert found.coils == pytest.approx(coils, rel=0.15)
    assert image[AIR].mean() < 0.1 * noisy[AIR].mean()
    assert image[CLEAN > 0.2].mean() == pytest.approx(CLEAN[CLEAN > 0.2].mean(), rel=0.01 + coils / 800)


def test_zero_filled_coils_lose_their_floor_too():
    def scanned(clean, seeds):
        coils = np.stack([zero_filled(acquire(clean / 6**0.5, 1, 0.04, seed=seed), (128, 128, 16)) for seed in seeds])
        return np.linalg.norm(coils, axis=0).astype(np.float32)

    noisy = scanned(CLEAN, range(6))
    image, found = found_in(noisy, noise_scan=scanned(0 * CLEAN, range(6, 12)))
    assert (found.acquired_matrix, found.coils) == (pytest.approx((80, 80, 16), rel=0.2), pytest.approx(6, rel=0.25))
    assert image[:12].mean() < 0.2 * noisy[:12].mean()


def test_by_default_only_the_rician_bias_goes_and_users_are_told():
    image, found = found_in(sum_of_squares(ringed(0.3), 8, 0.04))
    assert (found.coils, found.phrases()) == (1, ["Rician bias removed"])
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


def test_a_sigma_map_may_be_masked():
    noisy = sum_of_squares(CLEAN, 1, 0.04)
    masked = denoise(noisy, sigma=np.where(CLEAN > 0.1, 0.04, np.nan))
    np.testing.assert_allclose(masked, denoise(noisy, sigma=0.04), atol=0.002)


@pytest.mark.parametrize(("true", "given"), [(8, 8), (32, 32), (1, 8), (8, 16), (8, 64)])
@pytest.mark.parametrize("box", [np.s_[8:72:2, 8:72:2], np.s_[24:56, 24:56]], ids=["with air", "cropped"])
def test_coils_alone_never_erase_dim_tissue(true, given, box):
    # Fine texture passes for noise, so that the estimate of σ, and with it the floor, is too high.
    clean = (CLEAN * np.random.default_rng(3).uniform(0.85, 1.15, CLEAN.shape))[box][..., 4:12]
    dim = (clean > 0.1) & (clean < 0.3)
    assert denoise(sum_of_squares(clean, true, 0.04), coils=given)[dim].mean() > 0.8 * clean[dim].mean()


def test_coils_alone_remove_most_of_a_floor_that_the_air_bears_out():
    noisy, dim = sum_of_squares(CLEAN, 8, 0.04), (CLEAN > 0.1) & (CLEAN < 0.3)
    image, found = found_in(noisy, coils=8)
    assert found.coils == 8
    assert image[AIR].mean() < 0.5 * noisy[AIR].mean()
    assert image[dim].mean() == pytest.approx(CLEAN[dim].mean(), rel=0.1)


def test_each_volume_takes_its_own_map_of_a_4d_sigma():
    clean, levels = ringed(0.2)[..., :6], np.array([0.02, 0.12, 0.12])
    noisy = np.concatenate([sum_of_squares(clean, 1, level, seed=seed) for seed, level in enumerate(levels)], -1)
    image = denoise(noisy, each=True, sigma=np.broadcast_to(levels, noisy.shape))
    assert image[RADIUS[..., :6] < 9].mean(0) == pytest.approx([0.2] * 3, rel=0.1)
    with pytest.raises(Refusal, match="--noise-scan"):
        denoise(noisy[..., 0], sigma=np.broadcast_to(levels, noisy.shape))


def test_a_noise_scan_that_is_a_little_too_bright_erases_no_tissue():
    noise = 1.25 * sum_of_squares(0 * RADIUS, 8, 0.04, seed=1)
    image = denoise(sum_of_squares(ringed(0.16), 8, 0.04), noise_scan=noise)
    assert image[RADIUS < 9].mean() == pytest.approx(0.16, rel=0.06)


def test_a_mask_of_exactly_the_air_is_accepted():
    clean = (RADIUS < 20)[16:64, 16:64].astype(np.float32)
    assert found_in(sum_of_squares(clean, 8, 0.05), noise_mask=clean == 0)[1].coils == pytest.approx(8, rel=0.15)
