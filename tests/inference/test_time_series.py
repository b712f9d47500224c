"""Volumes of one contrast bear a t-test once they are denoised, whether or not their files say what they are."""

import nibabel as nib
import numpy as np
import pytest
from scans import knee, rms, sum_of_squares
from scipy import stats
from series_phantoms import spin_labelling

from nexdenoise import denoise


def false_alarms(voxels):
    """The share of t-tests between random halves of (voxel, volume) that give p < 0.1%."""
    orders = (np.random.default_rng(seed).permutation(voxels.shape[1]) for seed in range(20))
    tests = (stats.ttest_ind(voxels[:, order[::2]], voxels[:, order[1::2]], axis=1) for order in orders)
    return np.mean([test.pvalue < 0.001 for test in tests])


@pytest.mark.parametrize(("suppression", "fluctuation"), [(1, 0.01), (0.1, 0.05)])
def test_unmarked_asl_keeps_its_perfusion_and_raises_no_false_alarms(suppression, fluctuation):
    anatomy = 0.3 + 0.7 * knee((32, 32, 8))
    noisy = sum_of_squares(spin_labelling(anatomy, suppression, fluctuation), 1, 0.01)[..., 0]
    result = denoise(noisy, series=True, full_result=True)
    before, after = ((one[..., 1::2] - one[..., 2::2]).reshape(anatomy.size, -1) for one in (noisy, result.image))
    assert result.findings.noise.noise_left > 0
    assert false_alarms(after) < 0.005
    assert after.mean() == pytest.approx(0.01 * anatomy.mean(), rel=0.05)
    assert rms(after.mean(1) - 0.01 * anatomy.ravel()) < rms(before.mean(1) - 0.01 * anatomy.ravel())


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("name", ["siemens_pasl2d_head_drift", "siemens_skyra_bold_grappa2"])
def test_real_time_series_raise_no_false_alarms(shared_data, name):
    image = nib.load(shared_data / "repeats" / name / "magnitude.nii.gz").slicer[16:48, 16:48, 8:14]
    before, after = (one.get_fdata().reshape(-1, image.shape[-1]) for one in (image, denoise(image, series=True)))
    assert false_alarms(after) < min(0.005, false_alarms(before) + 0.001)
