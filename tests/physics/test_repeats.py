"""What counts as a fault of one repeat, and how two repeats differ."""

import pytest
import torch
from scans import knee
from torch.nn import functional

from nexdenoise.physics.repeats import faults
from nexdenoise.physics.repeats.comparison import Comparison, mirror_fit

ANATOMY = torch.from_numpy(knee((40, 40, 24)))
EVERYWHERE = torch.ones(ANATOMY.shape, dtype=torch.bool)


def scanned(clean, sigma=0.03):
    return torch.hypot(clean + sigma * torch.randn(clean.shape), sigma * torch.randn(clean.shape))


def compared(first, second, sigmas=(0.03, 0.03)):
    first, second = map(scanned, (first, second), sigmas)
    return Comparison(first, second, torch.ones_like(first).bool(), (1, 1, 1), within_slices=False)


def test_a_region_of_zeros_in_one_repeat_was_not_measured_but_a_lone_zero_was():
    repeats = torch.ones(2, 16, 16, 16)
    repeats[0, :4] = repeats[1, 10, 10, 10] = 0
    measured = faults.measured_voxels(repeats)
    assert not measured[0, :4].any() and measured[0, 4:].all() and measured[1].all()


@pytest.mark.parametrize(("side", "repeats_with_it", "count"), [(1, 1, 1), (2, 1, 8), (4, 1, 0), (1, 2, 0)])
def test_a_spike_is_small_and_in_one_repeat_only(side, repeats_with_it, count):
    repeats = torch.stack([scanned(ANATOMY), scanned(ANATOMY)])
    repeats[:repeats_with_it, :side, :side, :side] = 10
    found = faults.spikes(repeats)
    assert (0 if found is None else found[0].sum()) == count


@pytest.mark.parametrize("dropped", [0, 1])
def test_a_dropped_slice_is_found_in_either_repeat_and_a_lesion_in_one_slice_is_not(dropped):
    pair = [ANATOMY.clone(), ANATOMY.clone()]
    pair[dropped][..., 12] *= 0.4
    pair[dropped][16:24, 16:24, 6] += 1.5
    assert faults.corrupted_slices(*map(scanned, pair), EVERYWHERE, [2]) == [(dropped, 2, 12)]


@pytest.mark.parametrize("sigmas", [(0.03, 0.03), (0.03, 0.08), (0.15, 0.15)])
def test_true_repeats_differ_in_nothing_whatever_their_noise(sigmas):
    comparison = compared(ANATOMY, ANATOMY, sigmas)
    assert comparison.brightness_change() < 0.02 and comparison.anatomy_change() < 0.05
    assert comparison.enhancing_voxels() == 0 and comparison.outliers().float().mean() < 0.01


@pytest.mark.parametrize("air", [0, 20])
def test_a_gain_is_a_change_of_brightness_however_much_air_there_is(air):
    anatomy = functional.pad(ANATOMY, (0, 0, air, air, air, air))
    comparison = compared(anatomy, 1.2 * anatomy)
    assert comparison.brightness_change() == pytest.approx(0.18, abs=0.03)
    assert comparison.anatomy_change() < 0.1


def test_other_anatomy_shares_little_detail():
    assert compared(ANATOMY, ANATOMY.roll((13, 9, 7), (0, 1, 2))).anatomy_change() > 0.4


@pytest.mark.parametrize("order", [1, -1])
def test_an_enhancing_spot_is_new_in_either_order(order):
    enhanced = ANATOMY.clone()
    enhanced[16:23, 16:23, 8:15] = 2
    comparison = compared(*[ANATOMY, enhanced][::order])
    assert comparison.enhancing_voxels() == pytest.approx(7**3, rel=0.6)
    assert comparison.outliers()[16:23, 16:23, 8:15].all() and not comparison.outliers()[:5].any()


def test_a_mirror_image_fits_better_once_it_is_mirrored_back():
    first, second = scanned(ANATOMY), scanned(ANATOMY)
    assert mirror_fit(first, second.flip(0), second.flip(0), EVERYWHERE) < 0.3
    assert mirror_fit(first, second, second, EVERYWHERE) > 3
