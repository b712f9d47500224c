import json
import re

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nexdenoise.assessment.assess import Gain
from nexdenoise.assessment.report.orientation import orientation_of
from nexdenoise.assessment.report.planes import MOST_VOXELS, choose_blocks
from nexdenoise.findings import Findings, RepeatChange
from nexdenoise.scan import Scan

from .pages import PROVENANCE, RAS, page_of

ONES = np.ones((4, 5, 6))


def planes_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["planes"]


def test_the_findings_are_stated():
    changes = [RepeatChange(2, 0.31, 0.5, True, 12.34, 0.042), RepeatChange(3, 0, 0, False, None, 0)]
    page = page_of(ONES, findings=Findings(changes), gain=Gain(5.68, 7.4)).decode()
    for text in ("Equivalent to 7.4 repeats", "5.7 dB less", "at least 3 σ", "12.3°", "0.31 mm, 0.5°", "4.2%"):
        assert text in page
    for text in ("none detected", PROVENANCE["weights_sha256"], "strength 0.5", "For research only"):
        assert text in page
    assert "default-src 'none'" in page and "http:" not in page and "https:" not in page


def test_a_loss_is_not_called_a_gain_and_a_missing_gain_says_why():
    assert "1.0 dB MORE error" in page_of(ONES, gain=Gain(-1.0, 1.6)).decode()
    page = page_of(ONES, why_no_gain="Too dark.").decode()
    assert "Too dark." in page and "Equivalent" not in page


@pytest.mark.parametrize(
    "geometry", [{"affine": np.diag([-1.0, -1, 3, 1])}, {"affine": RAS, "header": (nib.Nifti1Header(),)}]
)
def test_no_orientation_is_invented(geometry):
    page = page_of(ONES, **geometry).decode()
    assert "no real orientation" in page
    assert {letter[-1] for plane in planes_of(page) for letter in plane["letters"].values()} == set("ijk")
    assert not any(name in page for name in ("Axial", "Coronal", "Sagittal"))


def test_shear_is_stated():
    matrix = RAS.copy()
    matrix[1, 2] = np.tan(np.radians(20))
    assert "sheared by 20°" in page_of(ONES, affine=matrix).decode()


def test_no_rotation_gives_a_mirrored_view():
    for index, rotation in enumerate(Rotation.random(500, 0).as_matrix()):
        matrix = nib.affines.from_matvec(rotation * [1, 2, 5 * (-1) ** index], [1, 2, 3])
        orientation = orientation_of(Scan(ONES[None], matrix))
        shown = -matrix[:3, orientation.axes] * np.where(orientation.flipped, -1, 1)  # in left, posterior, inferior
        assert np.linalg.det(shown) > 0 and (shown.diagonal() > 0).all()


@pytest.mark.parametrize("shape", [(512, 512, 348), (257, 256, 256), (5000, 5000, 1), (2, 3, 10**7)])
def test_a_large_scan_is_bounded(shape):
    volume = np.broadcast_to(0, shape)
    parts = [block.cut(volume) for block in choose_blocks(shape)]
    assert min(part.size for part in parts) > 0 and sum(part.size for part in parts) <= MOST_VOXELS
    if max(shape) <= 512:
        assert [part.shape[1:] for part in parts] == [shape[:0:-1], shape[::-2], shape[1::-1]]
        assert min(map(len, parts)) >= 20


@pytest.mark.parametrize("sigma", [0.1, 0.001])
def test_168_cubed_is_under_15_megabytes_even_if_all_texture(sigma):
    rng, shape = np.random.default_rng(0), (168, 168, 21)  # an eighth
    after = rng.uniform(0, 1, shape)
    noise = sigma * (1 + 0.3 * np.sin(np.arange(168) / 10))[:, None, None]
    assert 8 * len(page_of(after + noise * rng.normal(size=shape), after, noise)) < 15e6


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_scan_with_nothing_to_scale_by_still_has_a_page(value):
    volume = np.full((3, 3, 3), value)
    assert len(planes_of(page_of(volume, noise=value).decode())) == 3
