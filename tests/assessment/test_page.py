import json
import re

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nexdenoise.assessment.assess import Assessment
from nexdenoise.assessment.gain import Gain
from nexdenoise.assessment.report.orientation import orientation_of
from nexdenoise.assessment.report.page import render_report
from nexdenoise.assessment.report.planes import MOST_VOXELS, choose_blocks
from nexdenoise.assessment.report.volumes import choose_volumes
from nexdenoise.findings import RepeatChange
from nexdenoise.scan import Acquisition, Scan

from ..io.synthetic import affine
from .pages import PROVENANCE, RAS, findings_of, page_of

ONES = np.ones((4, 5, 6))


def data_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def part_of(page, name):
    return re.search(rf'<(\w+) id="{name}">(.*?)</\1>', page.decode(), re.DOTALL)[2]


def planes_of(page):
    return data_of(page)["planes"]


def labels_of(page):
    return [volume["label"] for volume in data_of(page)["volumes"]]


def test_the_findings_are_stated():
    changes = [RepeatChange(2, 0.31, 0.5, True, 12.34, 0.042), RepeatChange(3, 0, 0, False, None, 0)]
    page = page_of(ONES, findings=findings_of(*changes), gain=Gain(5.68, 7.4)).decode()
    for text in ("Equivalent to 7.4 repeats", "5.7 dB less", "at least 3 σ", "12.3°", "0.31 mm, 0.5°", "4.2%"):
        assert text in page
    for text in ("none detected", PROVENANCE["weights_sha256"], "strength 0.5", "For research only"):
        assert text in page
    assert "default-src 'none'" in page and "http:" not in page and "https:" not in page


def test_a_loss_is_not_called_a_gain_and_a_missing_gain_says_why():
    card = part_of(page_of(ONES, gain=Gain(-1.0, 1.6)), "gain")
    assert "Worse than averaging" in card and "1.0 dB MORE error" in card
    page = page_of(ONES, why_no_gain="Too dark.").decode()
    assert "Too dark." in page and "Equivalent" not in page


@pytest.mark.parametrize(("strength", "decibels", "headline"), [(0, 1.4, "not denoised"), (0.05, 0.4, "No clear gain")])
def test_the_estimate_s_own_error_is_not_called_a_gain(strength, decibels, headline):
    provenance = {**PROVENANCE, "options": {"strength": strength}}
    card = part_of(page_of(ONES, provenance=provenance, gain=Gain(decibels, 2.3)), "gain")
    assert headline in card and "Equivalent" not in card and "dB less" not in card


def test_large_motion_gets_the_banner_and_small_motion_or_a_slight_tilt_does_not():
    still, turned = RepeatChange(2, 0.3, 0.2, True, None, 0), RepeatChange(3, 27.64, 27.2, True, None, 0.19)
    page = page_of(ONES, affine=affine((7, 0, 0), (1, 1, 3)), findings=findings_of(still))
    assert part_of(page, "warnings") == "" and "oblique by up to 7°" in part_of(page, "notes")
    page = page_of(ONES, findings=findings_of(still, turned))
    assert "Large motion in repeat 3: up to 27.6 mm and 27.2°" in part_of(page, "warnings")
    assert re.findall(r'<tr class="warning"><td>(\d)', part_of(page, "changes")) == ["3"]
    assert "steeply oblique" in part_of(page_of(ONES, affine=affine((40, 0, 0), (1, 1, 3))), "warnings")


@pytest.mark.parametrize(
    "geometry", [{"affine": np.diag([-1.0, -1, 3, 1])}, {"affine": RAS, "scan": {"header": (nib.Nifti1Header(),)}}]
)
def test_no_orientation_is_invented(geometry):
    page = page_of(ONES, **geometry).decode()
    assert "no real orientation" in part_of(page.encode(), "warnings")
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


def test_the_noise_card_gives_the_sigma_of_one_repeat_and_says_how_the_map_differs():
    findings = findings_of(sigma=3718, phrases=["8 coils", "a floor < 3"])
    card = part_of(page_of(ONES, noise=2629, findings=findings), "sigma")
    assert re.findall(r"σ = (\d+)", card) == ["3720"] and "of one repeat" in card and "√2 = 1.4 times lower" in card
    assert "<li>8 coils</li><li>a floor &lt; 3</li>" in card
    card = part_of(page_of(np.stack([ONES] * 3), findings=findings), "sigma")  # a series, with nothing averaged
    assert "σ = 3720" in card and "lower" not in card


@pytest.mark.parametrize(
    ("shape", "spacing", "names"),
    [
        ((20, 24, 16), (1, 1, 1.02), ["Sagittal", "Coronal", "Axial"]),
        ((20, 20, 9), (1, 1, 1), ["Axial", "Sagittal", "Coronal"]),
        ((20, 20, 20), (3, 3, 4), ["Axial", "Sagittal", "Coronal"]),
        ((20, 20, 20), (1, 5, 2), ["Coronal", "Axial", "Sagittal"]),
        ((20, 3, 20), (1, 1, 1), ["Coronal", "Sagittal", "Axial"]),
        ((20, 20, 1), (1, 1, 1), ["Axial"]),
    ],
)
def test_a_scan_s_own_plane_comes_first(shape, spacing, names):
    page = page_of(np.ones(shape), affine=RAS @ np.diag([*spacing, 1])).decode()
    assert [plane["name"] for plane in planes_of(page)] == names


def test_a_long_series_is_bounded_and_keeps_the_volume_that_changed_most():
    after = np.ones((1000, 4, 4, 4))
    before = after + 0.1
    before[617] += 0.2
    page = page_of(before, after).decode()
    labels = labels_of(page)
    assert len(labels) == 12 and labels[0] == "0 of 0–999" and labels[-1] == "999 of 0–999"
    assert "617 of 0–999, most changed" in labels
    assert "A series of 1000 magnitude volumes" in page and "12 of the 1000 volumes" in page and "545, 617, 727" in page


@pytest.mark.parametrize("shape", [(100, 112, 112, 70), (5, 256, 256, 256), (2, 512, 512, 348), (1000, 64, 64, 30)])
def test_a_series_holds_no_more_voxels_than_one_large_scan(shape):
    series = np.broadcast_to(np.float32(1), shape)
    count = len(choose_volumes(series, series, series).indices)
    held = count * sum(block.cut(series[0]).size for block in choose_blocks(shape[1:], count))
    assert count >= 2 and held <= MOST_VOXELS


def test_volumes_are_named_by_what_differs_between_them():
    acquisitions = tuple(Acquisition(echo_time=time, b_value=0) for time in (0.01, 0.01, 0.0255, 0.0255))
    scan = Scan(np.ones((4, *ONES.shape)), RAS, acquisitions=acquisitions, contrasts=(0, 0, 1, 1))
    page = render_report(scan, Assessment(*np.ones((3, 2, *ONES.shape))), PROVENANCE).decode()
    assert labels_of(page) == ["0 of 0–1, TE 10 ms", "1 of 0–1, TE 25.5 ms"]
    assert "A series of 2 magnitude volumes, from 4 acquired" in page and "To limit its size" not in page
