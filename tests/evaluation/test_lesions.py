from statistics import fmean

import numpy as np
import pytest
from scipy import ndimage

from nexdenoise import denoise
from nexdenoise.evaluation.lesions import SHAPES, LesionTrial, template


def average(repeats, _):
    return np.abs(repeats.mean(-1))


@pytest.fixture(scope="module")
def tallies():
    methods = {
        "average": average,
        "blurred and dimmed": lambda *scan: 0.9 * ndimage.gaussian_filter(average(*scan), 2),
        "default": lambda repeats, _: denoise(repeats),
    }
    trial, clean = LesionTrial(methods), np.full((54, 54, 54), 0.7)
    assert trial.add(clean, np.ones(clean.shape), 1) == 216
    return trial.tallies


def test_lesions_have_their_widths():
    assert [int(template(shape).any((1, 2)).sum()) for shape in SHAPES] == [1, 2, 3, 5, 1]


def test_the_benchmark_sees_what_a_blur_loses(tallies):
    plain, blurred = tallies["average"], tallies["blurred and dimmed"]
    assert fmean(plain.kept["1 voxel", 5]) == pytest.approx(1, abs=0.03)
    assert fmean(blurred.kept["1 voxel", 5]) < 0.05
    assert fmean(plain.detected["1 voxel", 5]) > 0.85 > 0.5 > fmean(blurred.detected["1 voxel", 5])
    assert fmean(blurred.regional_bias) == pytest.approx(-0.1, abs=0.01)


def test_the_default_model_keeps_clear_lesions_and_regional_means(tallies):
    ours = tallies["default"]
    for shape in ("3 voxels", "5 voxels", "sheet"):
        assert fmean(ours.kept[shape, 5]) > 0.7
        assert all(ours.detected[shape, 3])
    assert np.abs(ours.regional_bias).max() < 0.02
