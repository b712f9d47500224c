"""Exports that are sound, though not in the usual shape."""

from copy import deepcopy

import nibabel as nib
import numpy as np
import pytest
from pydicom import uid

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan

from .synthetic import (
    AFFINE,
    TO_LPS,
    affine,
    assert_same_in_space,
    classic,
    grids,
    levels,
    mosaics,
    save_dicom,
    save_nifti,
)
from .test_dicom_reading import assert_reads, refusal_of
from .test_series_in_dcm2niix import GRADIENTS, PLANES, assert_kept, convert

A = levels(1, 2)


def unused(folder):
    return [reason for _, reason in find_scans([folder]).unused_images]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(("slices", "step"), [(2, 2.5), (5, -2.5), (9, 2.5), (11, 2.5)])
def test_uih_grids(tmp_path, slices, step, syntax):
    stored, matrix = levels(repeats=2, shape=(6, 5, slices)), affine(spacing=(0.8, 1.1, step))
    save_dicom(tmp_path, grids(stored, matrix), syntax)
    scan = read_scan(tmp_path)
    for volume, expected in zip(scan.repeats, stored, strict=True):
        assert_same_in_space(volume, scan.affine, expected, matrix, 0)


def test_a_grid_that_lacks_positions_is_refused(tmp_path):
    stripped, short = grids(A)
    stripped.remove_private_tags()
    short[0x00651051].value.pop()
    assert "private tags kept" in refusal_of(save_dicom(tmp_path / "a", [stripped])[0])
    assert "each of its 4 slices" in refusal_of(save_dicom(tmp_path / "b", [short])[0])


@pytest.mark.parametrize("plane", PLANES)
def test_uih_diffusion_is_what_dcm2niix_finds(tmp_path, plane):
    (row, column), matrix = PLANES[plane], np.eye(4)
    matrix[:3, :3] = affine((5, -8, 10), (2, 2, 2))[:3, :3] @ np.transpose([row, column, np.cross(row, column)])
    images = grids(levels(repeats=3, shape=(8, 8, 5)), TO_LPS @ matrix)
    for image, gradient in zip(images, GRADIENTS[:3], strict=True):
        image.ScanningSequence, image.PatientPosition = "EP", "HFS"
        image.add_new(0x00651009, "FD", 1000.0 * gradient.any() + 1)
        image.add_new(0x00651037, "FD", gradient.tolist())
    save_dicom(tmp_path / "in", images)
    assert_kept(tmp_path / "in", tmp_path, ["directions", "slice timing"])


@pytest.mark.parametrize("name", ["uih_grid", "dicom_named_img", "mp2rage_uni"])
def test_real_files_are_what_dcm2niix_finds(tmp_path, shared_data, name):
    scan = read_scan(source := shared_data / "faults" / name / "in")
    theirs = nib.load(convert(source, tmp_path / "out")[0])
    volumes = np.moveaxis(theirs.get_fdata().reshape(*theirs.shape[:3], -1), -1, 0)
    for volume, expected in zip(scan.repeats, volumes, strict=True):
        assert_same_in_space(volume, scan.affine, expected, theirs.affine, 0)


RESENT = {
    "as it was": {},
    "by another station": {"StationName": "PACS"},
    "with a new UID": {"SOPInstanceUID": uid.generate_uid()},
    "numbered anew": {"SOPInstanceUID": uid.generate_uid(), "InstanceNumber": 99},
}


@pytest.mark.parametrize("how", RESENT)
@pytest.mark.parametrize("vendor", ["siemens", "ge"])
def test_a_slice_sent_twice_is_used_once(tmp_path, vendor, how):
    images = classic(A, vendor=vendor)
    images.append(deepcopy(images[2]))
    images[-1].update(RESENT[how])
    save_dicom(tmp_path, images)
    assert_reads(tmp_path, A)
    assert unused(tmp_path) == ["a second copy of 1 slice(s)"]


def test_a_volume_sent_twice_is_no_further_time_point(tmp_path):
    images = mosaics(A)
    images.append(deepcopy(images[0]))
    for image in images:
        image.SeriesDescription = "bold"
    images[-1].compress(uid.RLELossless)
    save_dicom(tmp_path, images)
    assert_reads(tmp_path, A)
    assert unused(tmp_path) == ["a second copy of 4 slice(s)"]


@pytest.mark.parametrize("how", RESENT)
def test_two_differing_images_of_a_slice_are_both_named(tmp_path, how):
    images = classic(A[:1])
    images.append(deepcopy(images[2]))
    images[-1].update(RESENT[how] | {"PixelData": images[1].PixelData})
    paths = save_dicom(tmp_path, images)
    message = refusal_of(tmp_path)
    assert str(paths[2]) in message and str(paths[-1]) in message and "Remove the wrong one" in message


def test_blank_slices_of_time_points_are_no_copies(tmp_path):
    stored = A * (np.arange(4) > 0).astype(A.dtype)
    images = classic(stored, SeriesDescription="bold", AcquisitionNumber=1)
    for number, image in enumerate(images):
        image.InstanceNumber = number
    save_dicom(tmp_path, images)
    assert_reads(tmp_path, stored)


def planning(angles=(100, -20, 30), shape=(6, 5, 1), **attributes):
    return classic(levels(3, shape=shape), matrix=affine(angles), **attributes)


PLANNING = {
    "across the stack": planning,
    "oblique": lambda: planning((45, -20, 30)),
    "in two planes": lambda: planning(shape=(8, 8, 1)) + planning((10, 70, 30)),
    "parallel, of another size": lambda: planning((10, -20, 30), (8, 8, 1)),
    "parallel, of another sequence": lambda: planning((10, -20, 30), SequenceName="*fl2d1"),
    "three across the stack": lambda: planning(shape=(6, 5, 3)),
    "marked": lambda: planning(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
    "with no position": lambda: planning(ImageType=["DERIVED", "SECONDARY"], ImagePositionPatient=None),
    "a secondary capture": lambda: planning(SOPClassUID=uid.SecondaryCaptureImageStorage),
}


@pytest.mark.parametrize("case", PLANNING)
def test_a_planning_image_is_left_out_and_named(tmp_path, case):
    stored, strays = levels(shape=(6, 5, 12)), PLANNING[case]()
    paths = save_dicom(tmp_path, strays + classic(stored))
    assert_reads(tmp_path, stored)
    (told,) = find_scans([tmp_path]).unused_images
    assert told.path in paths[: len(strays)]


def test_a_tilted_slice_is_no_planning_image(tmp_path):
    save_dicom(tmp_path, classic(A[:1])[:3] + classic(A[:1], matrix=affine((13, -20, 30)))[3:])
    assert "tilted" in refusal_of(tmp_path)


def test_a_uniform_image_is_no_phase_where_it_is_marked(tmp_path):
    stored = levels(shape=(48, 48, 4))
    stored[:, 10:38, 10:38] = 2500
    save_dicom(tmp_path / "a", classic(stored, ImageType=["DERIVED", "PRIMARY", "M", "ND", "UNI"]))
    save_dicom(tmp_path / "b", classic(stored, SeriesDescription="t1_mp2rage_UNI_Images"))
    save_nifti(tmp_path / "c.nii", stored, ImageType=["DERIVED", "PRIMARY", "M", "UNI"])
    for name in ("sub-1_UNIT1.nii", "mp2rage_UNI-DEN.nii"):
        save_nifti(tmp_path / name, stored)
    np.testing.assert_array_equal([scan.load().repeats for scan in find_scans([tmp_path]).scans], [stored] * 5)
    with pytest.raises(Refusal, match=r"is a phase image.*_UNI"):
        read_scan(save_nifti(tmp_path / "unity.nii", stored))


@pytest.mark.parametrize("axes", [(1, 2), (2, 1), (1, 1, 2)])
def test_repeats_may_lie_along_any_one_axis(tmp_path, axes):
    image = nib.Nifti1Image(np.moveaxis(A, 0, -1).reshape(*A.shape[1:], *axes), AFFINE)
    nib.save(image, tmp_path / "a.nii")
    assert_reads(tmp_path / "a.nii", A)
    image.header.set_intent("vector")
    nib.save(image, tmp_path / "a.nii")
    with pytest.raises(Refusal, match="vectors"):
        read_scan(tmp_path / "a.nii")
