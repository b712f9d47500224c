"""What one repeat lacks, the others give; and no phase costs signal."""

import numpy as np
import pytest
from scans import acquire, acquire_each, gain_db, knee, rms
from scipy import ndimage

from nexdenoise import denoise

CLEAN = knee((40, 40, 32))
TISSUE = CLEAN > 0.15
X, Y, Z = np.indices(CLEAN.shape)
RANDOM = np.random.default_rng(0)
FAULTS = {
    "zeroed edge": (Z < 3, lambda values: 0 * values),
    "dropped slice": (Z == 16, lambda values: 0.3 * values),
    "stripes": (Z == 16, lambda values: values + 0.6 * np.exp(1.1j * X + 0.4j * Y)),
    "spike": ((X == 20) & (Y == 9) & (Z == 9), lambda values: values + 8),
}


@pytest.mark.parametrize(("part", "count", "which"), [(np.asarray, 2, 0), (np.abs, 2, 1), (np.asarray, 3, 0)])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_corrupted_part_gives_way_to_the_other_repeats(fault, part, count, which):
    repeats, (where, spoil) = acquire(CLEAN, count, 0.04), FAULTS[fault]
    repeats[..., which] = np.where(where, spoil(repeats[..., which]), repeats[..., which])
    assert rms((denoise(part(repeats)) - CLEAN)[where]) < 0.04


def test_a_repeat_that_is_striped_throughout_gets_little_weight():
    repeats = acquire(CLEAN + 0.2, 4, 0.04)
    without = denoise(repeats[..., :3])
    repeats[..., 3] += 0.2 * np.exp(1.1j * X + 0.4j * Y - 0.7j * Z)
    assert gain_db(without, denoise(repeats), CLEAN + 0.2) > -1


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_spot_in_one_of_two_repeats_is_averaged_whatever_their_order(order):
    spot = np.linalg.norm([X - 10, Y - 20, Z - 16], axis=0) < 3
    repeats = np.abs(acquire_each([CLEAN, CLEAN + 0.25 * spot], 0.03))
    assert (denoise(repeats[..., order]) - CLEAN)[spot].mean() == pytest.approx(0.125, rel=0.2)


@pytest.mark.parametrize(("count", "which"), [(3, 0), (4, 2)])
def test_a_majority_outvotes_local_motion(count, which):
    box, cleans = np.s_[12:28, 12:28, 12:26], [CLEAN.copy() for _ in range(count)]
    cleans[which][box] = np.roll(CLEAN, 3, 2)[box]
    ghost = (cleans[which] - CLEAN)[box]
    assert abs(((denoise(acquire_each(cleans, 0.04)) - CLEAN)[box] * ghost).sum() / (ghost**2).sum()) < 0.06


def test_pulsation_is_not_taken_for_noise():
    texture = CLEAN * (1 + 0.4 * ndimage.gaussian_filter(RANDOM.standard_normal(CLEAN.shape), 0.8))
    throbs = [ndimage.gaussian_filter(RANDOM.standard_normal(CLEAN.shape), 3) * 4 for _ in range(2)]
    repeats = np.abs(acquire_each([texture + throb * np.gradient(texture, axis=0) for throb in throbs], 0.002))
    assert gain_db(repeats.mean(-1)[TISSUE], denoise(repeats)[TISSUE], texture[TISSUE]) > -0.1


def test_dim_tissue_beside_a_throbbing_edge_keeps_most_of_its_signal():
    radius = np.linalg.norm([X - 20, Y - 20, Z - 16], axis=0)
    rim = (radius > 11) & (radius < 14)
    cleans = [1 / (1 + np.exp(4 * (radius - 9 - 0.4 * np.sin(X / 2 + turn)))) + 0.06 * (radius < 14) for turn in (0, 3)]
    assert denoise(np.abs(acquire_each(cleans, 0.003)))[rim].mean() > 0.035  # of 0.06; taken for a floor, 0.02 is left


def ramps_of_slices(count):
    offset, along_x, along_y = RANDOM.normal(0, [[[3]], [[0.4]], [[0.4]]], (3, 32, count))
    return offset + along_x * X[..., None] + along_y * Y[..., None]


@pytest.mark.parametrize("count", [1, 4])
def test_a_ramp_in_every_slice_of_every_repeat_costs_nothing(count):
    repeats, steady = acquire(CLEAN, count, 0.1, ramps_of_slices(count)), acquire(CLEAN, count, 0.1)
    for strength in (0, 1):
        result, expected = (denoise(scan, strength=strength) for scan in (repeats, steady))
        assert result[TISSUE].mean() == pytest.approx(expected[TISSUE].mean(), rel=0.015)
        assert gain_db(expected, result, CLEAN) > -0.7


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize(("width", "radians"), [(1, 0.5), (0, 5)])
def test_rough_phase_is_no_worse_than_none(count, width, radians):
    phase = ndimage.gaussian_filter(RANDOM.standard_normal((*CLEAN.shape, count)), (width, width, width, 0))
    repeats = acquire(CLEAN, count, 0.1, radians * phase / phase.std())
    assert gain_db(denoise(np.abs(repeats)), denoise(repeats), CLEAN) > -0.1


@pytest.mark.parametrize("which", [0, 1])
def test_a_vessel_whose_phase_flips_in_one_repeat_survives(which):
    vessel = (X == 7) & (Y == 20)
    clean, phase = np.where(vessel, 0.8, CLEAN), np.zeros((*CLEAN.shape, 2))
    steady = denoise(acquire(clean, 2, 0.08, phase))
    phase[vessel, which] = np.pi
    assert denoise(acquire(clean, 2, 0.08, phase))[vessel].mean() == pytest.approx(steady[vessel].mean(), rel=0.05)
