"""The defaults neither erase nor invent signal, on scans that break the usual assumptions."""

import itertools

import numpy as np
import pytest
from scans import acquire, knee, rms, sum_of_squares
from scipy import ndimage, stats
from series_phantoms import diffusion

from nexdenoise import denoise

KNEE = knee((48, 48, 12))
IN_AIR = np.pad(knee((32, 32, 8)), ((4, 4), (4, 4), (0, 0)))


def scanned(clean, sigma, coils=1, seed=0):
    return sum_of_squares(clean, coils, sigma, seed=seed)[..., 0]


def ball(shape, centre, radius):
    return np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1) <= radius


def overshoot(measure, noisy, clean, **options):
    """How far the result's `measure` lies outside the range from the measurement's to the truth's."""
    result, ends = measure(denoise(noisy, **options)), (measure(noisy), measure(clean))
    return max(0, min(ends) - result, result - max(ends))


def with_dark_marrow():
    """Muscle around a fat-suppressed marrow that is as even as air, and that marrow."""
    marrow = ball((48, 48, 1), (24, 24, 0), 15).repeat(8, 2)
    return np.where(marrow, 0.1, 0.5 + 0.3 * KNEE[..., :8]) * ball((48, 48, 1), (24, 24, 0), 22), marrow


def test_cropping_away_the_air_leaves_dark_marrow_as_it_was():
    (clean, marrow), box = with_dark_marrow(), np.s_[10:38, 10:38]
    noisy = scanned(clean, 0.025, 4)
    whole, crop, given = (one[marrow[box]].mean() for one in (denoise(noisy)[box], denoise(noisy[box]), noisy[box]))
    assert crop == pytest.approx(whole, rel=0.03)
    assert min(crop, whole) > 0.9 * given


@pytest.mark.parametrize("box", [np.s_[:], np.s_[10:38, 10:38]], ids=["whole", "cropped"])
def test_dim_tissue_under_many_coils_lies_between_the_measurement_and_the_truth(box):
    clean, marrow = (one[box] for one in with_dark_marrow())
    assert overshoot(lambda image: image[marrow].mean(), scanned(clean, 0.02, 16), clean) < 0.2 * 0.02


def test_an_offset_is_no_floor():
    clean, marrow = with_dark_marrow()
    noisy = scanned(clean, 0.04, 8) + 0.3
    assert overshoot(lambda image: image[clean > 0.5].mean() - image[marrow].mean(), noisy, clean) < 0.2 * 0.04


@pytest.mark.parametrize("kind", ["masked", "a shell with half the noise", "b0 and the mean of six"])
def test_unlike_volumes_of_many_coils_keep_their_signal(kind):
    b_values = np.array([0, 1000] if kind.startswith("b0") else [0] * 2 + [1000] * 12 + [2000] * 4)
    clean, tissue, shell = diffusion(IN_AIR, b_values), IN_AIR > 0.25, b_values == 1000
    if kind == "masked":
        noisy = scanned(clean, 0.02, 8) * tissue[..., None]
    elif kind.startswith("b0"):
        averaged = np.mean([scanned(clean[..., 1], 0.04, 8, seed) for seed in range(1, 7)], 0)
        noisy = np.stack([scanned(clean[..., 0], 0.04, 8), averaged], -1)
    else:
        noisy, shell = scanned(clean, np.where(b_values == 2000, 0.02, 0.04), 8), b_values == 2000
    signal = clean[tissue][:, shell].mean()
    assert overshoot(lambda volumes: volumes[tissue][:, shell].mean(), noisy, clean, series=True) < 0.02 * signal


def test_a_spot_in_one_volume_of_a_series_stays():
    clean = KNEE[4:44, 4:44, 2:10, None].repeat(18, -1)
    large, small = np.zeros((2, *clean.shape), bool)
    for index, (x, y) in enumerate(itertools.product((12, 20, 28), repeat=2)):
        large[..., 2 * index] = ball(clean.shape[:3], (x, y, 2), 1)
        small[x - 4, y - 4, 6, 2 * index + 1] = True
    noise = acquire(0 * clean[..., 0], 18, 0.03)
    with_spots, without = (
        denoise(abs(one + noise), series=True) for one in (clean + 0.15 * large + 0.3 * small, clean)
    )
    assert (with_spots - without)[large].mean() > 0.6 * 0.15
    assert (with_spots - without)[small].mean() > 0.85 * 0.3


@pytest.mark.parametrize("order", [1, -1])
def test_a_spot_in_one_of_two_repeats_is_averaged(order):
    spot = ball(KNEE.shape, (20, 24, 6), 2.5)
    noisy = np.stack([scanned(KNEE, 0.03), scanned(KNEE + 0.3 * spot, 0.03, seed=1)][::order], -1)
    assert (denoise(noisy) - KNEE)[spot].mean() == pytest.approx(0.15, rel=0.3)


def test_repeats_that_bend_keep_their_dim_tissue():
    clean, marrow = with_dark_marrow()
    clean, grid = np.where(marrow, 0.16, clean), np.indices(clean.shape).astype(float)
    grid[1] += np.sin(grid[0] / 48 * 2 * np.pi)
    bent = ndimage.map_coordinates(clean, grid, order=1, mode="nearest")
    noisy, dim = np.stack([scanned(clean, 0.03), scanned(bent, 0.03, seed=1)], -1), marrow & (bent < 0.24)
    assert denoise(noisy)[dim].mean() == pytest.approx(noisy[dim].mean(), rel=0.08)


@pytest.mark.parametrize("seed", range(4))
def test_true_repeats_that_are_mostly_air_are_accepted(seed):
    clean = knee((24, 24, 24)) * ball((24, 24, 24), (26, 26, 12), 14)
    noisy = acquire(clean, 2, 0.1, seed=seed)
    assert rms(denoise(noisy) - clean) < 0.5 * rms(abs(noisy.mean(-1)) - clean)


def test_one_negative_voxel_does_not_make_a_series_signed():
    noisy = scanned(diffusion(IN_AIR, np.array([0] + [1000] * 9)), 0.03)
    spiked = noisy.copy()
    spiked[1, 1, 1, 3] = -1
    change = denoise(spiked, series=True) - denoise(noisy, series=True)
    assert abs(change[IN_AIR > 0.25].mean()) < 0.02 * 0.03


def test_a_negative_spot_in_a_masked_image_stays():
    spot = ball(KNEE.shape, (20, 24, 6), 2)
    clean = np.where(spot, -0.1, KNEE * (KNEE > 0.2))
    noisy = (clean + acquire(0 * KNEE, 1, 0.03)[..., 0].real) * (clean != 0)
    assert denoise(noisy)[spot].mean() < 0.7 * -0.1


def test_saturated_voxels_are_no_background():
    clean = np.where(ball(KNEE.shape, (24, 24, 6), 9), 1.3, 0.6 * KNEE)
    clean = ndimage.gaussian_filter(clean, 1.0)
    noisy = np.minimum(scanned(clean, 0.04), np.float32(0.9))
    saturated = noisy == noisy.max()
    beside = ndimage.binary_dilation(ndimage.binary_erosion(saturated), iterations=3) & ~saturated
    result = denoise(noisy, full_result=True)
    assert result.findings.noise.background is None
    assert rms((result.image - np.minimum(clean, 0.9))[beside]) < 0.85 * 0.04


def test_fmri_bears_a_t_test_and_keeps_its_activation():
    anatomy, is_on = 0.3 + 0.7 * KNEE[4:44, 4:44], np.arange(40) // 5 % 2 == 1
    active = np.zeros(anatomy.shape, bool)
    for x, y in itertools.product((8, 26), repeat=2):
        active[x : x + 4, y : y + 4, 4:7] = True
    clean = anatomy[..., None] + 0.05 * active[..., None] * is_on
    result = denoise(scanned(clean, 0.03), series=True)
    alarms = stats.ttest_ind(result[..., is_on], result[..., ~is_on], axis=-1).pvalue < 0.001
    assert alarms[~ndimage.binary_dilation(active, iterations=3)].mean() < 0.002
    assert alarms[ndimage.binary_dilation(active, iterations=2) & ~active].mean() < 0.015
    assert result[active][:, is_on].mean() - result[active][:, ~is_on].mean() > 0.9 * 0.05
    assert rms(result - clean) < 0.45 * 0.03
