"""Exports in which vendors mark their images in unusual ways, or not at all."""

import json

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import Dataset
from stand_ins import Average

from nexdenoise.batch import denoise_files
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options

from .synthetic import classic, complex_values, levels, save_dicom, save_nifti


def private(images, creator, **values):
    """`values` are such as x001910A9=("DS", 3). A callable value is given the image's index."""
    for index, image in enumerate(images):
        for name, (vr, value) in values.items():
            tag = int(name[1:], 16)
            image.add_new((tag >> 16, tag >> 8 & 0xFF), "LO", creator)
            image.add_new(tag, vr, value(index) if callable(value) else value)
    return images


def dixon(vendor, stored, word):
    if vendor == "philips":
        return classic(stored, word[0], "philips")
    if vendor == "xa":
        return private(classic(stored), "SIEMENS MR SDI 02", x00211175=("CS", ["ORIGINAL", "PRIMARY", "M", word]))
    return classic(stored, ImageType=["DERIVED", "PRIMARY", "DIXON", word])


@pytest.mark.parametrize("vendor", ["siemens", "xa", "philips"])
def test_water_and_fat_results_say_which_they_are(tmp_path, vendor):
    stored = {"WATER": levels(1), "FAT": levels(2)}
    save_dicom(tmp_path / "in", [image for word in stored for image in dixon(vendor, stored[word], word)])
    for format in ("dicom", "nifti"):
        denoise_files([tmp_path / "in"], tmp_path / format, Average(), format=format).raise_if_refused()
    headers = [pydicom.dcmread(path) for path in sorted(tmp_path.glob("dicom/*/000001.dcm"))]
    assert [header.SeriesNumber for header in headers] == [10003, 20003]
    sidecars = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("nifti/*.json"))]
    scans = find_scans([tmp_path / "in"]).scans
    for word, header, sidecar, scan in zip(sorted(stored), headers, sidecars, scans, strict=True):
        mark = word[0] if vendor == "philips" else word
        assert header.SeriesDescription.startswith(f"PD knee {mark} ") and f"marked {mark}" in scan.description
        assert mark in header.ImageType and mark in sidecar["ImageType"]
        assert np.corrcoef(header.pixel_array.T.ravel(), stored[word][0, :, :, 0].ravel())[0, 1] > 0.99


def test_every_result_of_a_series_has_its_own_number_and_description(tmp_path):
    images = [classic(levels(), letter, "philips", EchoTime=time) for letter in "MR" for time in (10, 20)]
    save_dicom(tmp_path / "in", [image for some in images for image in some])
    denoise_files([tmp_path / "in"], tmp_path / "out", Average()).raise_if_refused()
    headers = [pydicom.dcmread(path) for path in tmp_path.glob("out/*/000001.dcm")]
    assert len({one.SeriesNumber for one in headers}) == len({one.SeriesDescription for one in headers}) == 4


@pytest.mark.parametrize(
    ("words", "text", "is_map"),
    [
        (["T1", "T1", "MAP"], [], True),
        (["T1", "NONE"], ["T1 MAP", "DIS3D"], True),
        (["T2_STAR_MAP"], [], True),
        (["OTHER"], ["T2MAP"], True),
        (["DIXON", "FAT_FRACTION"], [], True),
        (["T1", "NONE"], ["M", "NORM", "DIS2D"], False),
    ],
)
def test_a_calculated_map_is_passed_over_wherever_its_type_stands(tmp_path, words, text, is_map):
    words, text = (["DERIVED", "PRIMARY", *some] for some in (words, text))
    save_dicom(tmp_path, private(classic(levels(), ImageType=words), "SIEMENS MR SDI 02", x00211175=("CS", text)))
    save_nifti(tmp_path / "a.nii", levels(), ImageType=words, ImageTypeText=text)
    survey = find_scans([tmp_path])
    assert (len(survey.scans), len(survey.unused_images)) == ((0, 2) if is_map else (2, 0))


@pytest.mark.parametrize(("name", "internal"), [("B0map", "B0map"), ("B0rf", "B0map"), ("3db0map", "EFGRE3D")])
def test_only_the_magnitude_of_ge_b0_mapping_is_denoised(tmp_path, name, internal):
    stored = levels(repeats=2)
    images = classic(stored, vendor="ge", TemporalPositionIdentifier=None)
    for number, image in enumerate(images, 1):
        image.InstanceNumber = number
    save_dicom(tmp_path, private(images, "GEMS_ACQU_01", x0019109C=("LO", name), x0019109E=("LO", internal)))
    save_nifti(tmp_path / "a.nii", stored, PulseSequenceName=name, InternalPulseSequenceName=internal)
    survey = find_scans([tmp_path])
    assert ["a field map" in reason for _, reason in survey.unused_images] == [True, True]
    np.testing.assert_array_equal([scan.load().repeats for scan in survey.scans], [stored[1:]] * 2)


def test_another_vendors_b0_mapping_keeps_both_of_its_echoes(tmp_path):
    path = save_nifti(tmp_path / "a.nii", levels(repeats=2), Manufacturer="Bruker", PulseSequenceName="B0Map")
    np.testing.assert_array_equal(read_scan(path).repeats, levels(repeats=2))


@pytest.mark.parametrize("has_time_points", [True, False])
def test_ge_echoes_that_are_all_marked_as_the_first_are_told_apart(tmp_path, caplog, has_time_points):
    stored = levels(repeats=6)  # two time points of three echoes
    images = classic(stored, vendor="ge", ScanningSequence=["EP", "GR"], EchoNumbers=1)
    for index, image in enumerate(images):
        image.InstanceNumber = index // 12 * 4 + index % 4 + 1
        image.TemporalPositionIdentifier = index // 12 + 1 if has_time_points else None
    order = ("SL", lambda index: index // 12 * 12 + index % 4 * 3 + index // 4 % 3 + 1)
    save_dicom(tmp_path / "in", private(images, "GEMS_ACQU_01", x001910A9=("DS", 3), x001910A2=order))
    (finished,) = denoise_files([tmp_path / "in"], tmp_path / "out", Average()).results
    for echo, path in enumerate(finished.results):
        np.testing.assert_array_equal(np.moveaxis(nib.load(path).get_fdata(), -1, 0), stored[echo::3])
    times = [json.loads(path.read_text()).get("EchoTime") for path in sorted(tmp_path.glob("out/*.json"))]
    assert times == [0.03, None, None] and "only the first echo's time" in caplog.text


@pytest.mark.parametrize("place", ["standard", "standard with no b-value", "siemens"])
def test_directions_come_from_b_matrices(tmp_path, caplog, place):
    directions, images = np.array([[0, 0, 0], [0.6, -0.8, 0], [0, 0.8, 0.6], [1, 0, 0]]), []
    matrices = [1000 * np.outer(one, one) + 2 * np.eye(3) * one.any() for one in directions] + [333 * np.eye(3)]
    for number, matrix in enumerate(matrices):
        volume, six = classic(levels(number), AcquisitionNumber=number + 1), matrix[np.triu_indices(3)].tolist()
        item = Dataset()
        item.update({f"DiffusionBValue{axes}": six[n] for n, axes in enumerate(("XX", "XY", "XZ", "YY", "YZ", "ZZ"))})
        for image in volume:
            if place != "siemens":
                image.DiffusionBMatrixSequence = [item]
            if "b-value" not in place:
                image.DiffusionBValue = np.trace(matrix)
        images += private(volume, "SIEMENS MR HEADER", x00191027=("FD", six)) if place == "siemens" else volume
    save_dicom(tmp_path / "in", images)
    denoise_files([tmp_path / "in"], tmp_path / "a.nii", Average())
    found = read_scan(tmp_path / "a.nii").acquisitions  # without the trace image
    assert [one.b_value for one in found] == [0, 1006, 1006, 1006] and "signs are unknown" in caplog.text
    np.testing.assert_allclose([one.diffusion_direction for one in found[1:]], directions[1:] * (-1, -1, 1), atol=1e-6)


@pytest.mark.parametrize("order", ["MRI", "MPRI", "MRIP", "RIM"])
@pytest.mark.parametrize(("echoes", "take_turns"), [(1, True), (3, True), (4, False), (30, True)])
def test_components_on_the_fourth_axis_are_one_complex_image(tmp_path, order, echoes, take_turns):
    values = complex_values(repeats=echoes)
    parts = {"M": np.abs(values), "P": 1000 * np.angle(values), "R": values.real, "I": values.imag}
    stacked = np.stack([parts[letter] for letter in order], int(take_turns)).reshape(-1, *values.shape[1:])
    path = save_nifti(tmp_path / "a_ph.nii.gz", np.rint(stacked).astype(np.int16), Manufacturer="GE")
    np.testing.assert_allclose(read_scan(path).repeats, values, atol=0.71)
    np.testing.assert_allclose(read_scan(tmp_path, Options(ignore_phase=True)).repeats, np.abs(values), atol=0.5)


def test_signed_volumes_that_are_no_components_stay_as_they_are(tmp_path):
    values = complex_values(repeats=1)
    stacked = np.concatenate([1.2 * np.abs(values), values.real, values.imag])
    np.testing.assert_array_equal(read_scan(save_nifti(tmp_path / "a.nii", stacked)).repeats, stacked)
