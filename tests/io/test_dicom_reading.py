import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import gdcm
import numpy as np
import pydicom
import pytest
from pydicom import uid

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options

from .synthetic import AFFINE, affine, assert_same_in_space, classic, enhanced, levels, mosaics, save_dicom

A, B = levels(1, 2), levels(2, 2)
TURN = 4095 / (2 * np.pi)  # Philips's scale slope for phase


def assert_reads(folder, expected, **options):
    scan = read_scan(folder, Options(**options))
    np.testing.assert_allclose(scan.repeats, expected, rtol=1e-5)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-5)


def refusal_of(folder):
    """The message, where nothing else in the folder passes for a scan."""
    survey = find_scans([folder])
    assert survey.scans == []
    return str(survey.refused[0].refusal)


@pytest.mark.parametrize("vendor", ["philips", "siemens", "ge"])
def test_repeats_and_slices_are_sorted_by_the_headers(tmp_path, vendor):
    images = classic(A, vendor=vendor)
    save_dicom(tmp_path / "x", images[::2])
    save_dicom(tmp_path / "y/z", images[1::2])
    assert_reads(tmp_path, A)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("creators", ["kept", "removed", "moved"])
def test_philips_real_and_imaginary_are_scaled_slice_by_slice(tmp_path, syntax, creators):
    scale = np.array([0.5, 0.25, 2, 4])
    images = classic(A, "R", "philips", scale=scale) + classic(B, "I", "philips", scale=0.125)
    for image in images if creators != "kept" else ():
        for element in list(image.group_dataset(0x2005)):
            del image[element.tag]
            if creators == "moved":
                image.add_new(element.tag + (2 if element.tag.is_private_creator else 0x200), element.VR, element.value)
            elif not element.tag.is_private_creator:
                image.add(element)
    save_dicom(tmp_path, images, syntax)
    assert_reads(tmp_path, (A - 2047.5) / scale + 1j * (B - 2047.5) / 0.125)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_enhanced_frames_are_read_one_by_one(tmp_path, syntax):
    save_dicom(tmp_path / "parts", [enhanced({"R": A, "I": B, "M": A}, {"R": 0.5, "I": 0.25, "M": 1.0})], syntax)
    assert_reads(tmp_path / "parts", (A - 2047.5) * 2 + 1j * (B - 2047.5) * 4)
    save_dicom(tmp_path / "polar", [enhanced({"M": A, "P": B}, {"M": 0.5, "P": TURN})], syntax)
    assert_reads(tmp_path / "polar", 2 * A * np.exp(1j * (B - 2047.5) / TURN))


@pytest.mark.parametrize("rescale", [{}, {"RescaleSlope": 2, "RescaleIntercept": -4096}])
def test_siemens_phase_series_pair_with_their_own_magnitudes(tmp_path, rescale):
    for series, magnitude, phase in ((3, A, B), (5, B, A)):
        save_dicom(tmp_path, classic(magnitude, series=series) + classic(phase, "P", series=series + 1, **rescale))
    first, second = (scan.load().repeats for scan in find_scans([tmp_path]).scans)
    np.testing.assert_allclose(first, A * np.exp(1j * np.pi * (B / 2048 - 1)), rtol=1e-5)
    np.testing.assert_allclose(second, B * np.exp(1j * np.pi * (A / 2048 - 1)), rtol=1e-5)


@pytest.mark.parametrize("other", [{"patient": "Bob"}, {"AcquisitionTime": "104000"}, {"EchoTime": 60}])
def test_phase_of_another_acquisition_is_not_paired(tmp_path, other):
    save_dicom(tmp_path, classic(A) + classic(B, "P", series=4, **other))
    survey = find_scans([tmp_path])
    assert [scan.is_complex for scan in survey.scans] == [False]
    assert "magnitude is missing" in str(survey.refused[0].refusal)


def test_ge_parts_are_signed_and_its_phase_is_in_milliradians(tmp_path):
    real, imaginary = A.astype(np.int16) - 2000, B.astype(np.int16) - 2000
    save_dicom(tmp_path / "parts", classic(real, "R", "ge") + classic(imaginary, "I", "ge", series=4))
    assert_reads(tmp_path / "parts", real + 1j * imaginary)
    phase = np.rint(B * 1.53 - 3140).astype(np.int16)
    save_dicom(tmp_path / "polar", classic(A, "M", "ge") + classic(phase, "P", "ge"))
    assert_reads(tmp_path / "polar", A * np.exp(1j * phase / 1000))


def test_phase_of_an_unknown_vendor_needs_its_units(tmp_path):
    save_dicom(tmp_path, classic(A, Manufacturer="Other") + classic(B, "P", Manufacturer="Other"))
    with pytest.raises(Refusal, match="--phase-units"):
        read_scan(tmp_path)
    assert_reads(tmp_path, A * np.exp(1j * np.pi * (B / 2048 - 1)), phase_units="unsigned-4096")


@pytest.mark.parametrize(
    ("other", "kind"),
    [
        ({"letter": "P", "SequenceName": "*fm2d2r"}, "phase difference"),
        ({"letter": "P", "SequenceName": "*fl2d1_v150in"}, "velocity"),
        ({"letter": "P", "vendor": "philips", "scale": 4.095}, "±500"),
        ({"letter": "B0", "vendor": "philips"}, "field map"),
        ({"letter": "R", "RescaleType": "Hz"}, "field map"),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "calculated"),
    ],
)
def test_maps_are_never_taken_for_parts(tmp_path, other, kind):
    save_dicom(tmp_path, classic(A) + classic(B, **other))
    assert_reads(tmp_path, A)
    assert kind in find_scans([tmp_path]).unused_images[0].reason


@pytest.mark.parametrize("direction", [1, -1])
def test_a_mosaic_is_cut_into_slices_in_either_direction(tmp_path, direction):
    stored, matrix = levels(repeats=2, shape=(6, 4, 7)), affine(spacing=(1, 1.5, 3 * direction))
    images = mosaics(stored, matrix)
    save_dicom(tmp_path / "whole", images)
    scan = read_scan(tmp_path / "whole")
    for volume, expected in zip(scan.repeats, stored, strict=True):
        assert_same_in_space(volume, scan.affine, expected, matrix, atol=0)
    images[0].remove_private_tags()
    save_dicom(tmp_path / "stripped", images)
    assert "mosaic without the private header" in refusal_of(tmp_path / "stripped")


@pytest.mark.parametrize(
    "other",
    [
        {"EchoTime": 60},
        {"InversionTime": 700},
        {"ImageType": ["ORIGINAL", "PRIMARY", "M", "WATER"]},
    ],
)
def test_other_contrasts_have_a_result_each_or_are_one_series_with_each(tmp_path, other):
    save_dicom(tmp_path, classic(A[:1]) + classic(B[:1], AcquisitionNumber=2, **other))
    scans = find_scans([tmp_path]).scans
    assert len(scans) == 1 + ("ImageType" in other)  # Dixon's images share their noise, so they are not joined
    first, second = (result for scan in scans for result in scan.results)
    assert first.name != second.name
    np.testing.assert_array_equal([first.load().repeats, second.load().repeats], [A[:1], B[:1]])
    assert_reads(tmp_path, [A[0], B[0]], each=True)


def test_diffusion_directions_are_not_repeats(tmp_path):
    for number, direction in enumerate(np.eye(3).tolist()):
        weighting = {"DiffusionBValue": 800.0, "DiffusionGradientOrientation": direction}
        save_dicom(tmp_path, classic(levels(number), AcquisitionNumber=number, **weighting))
    assert read_scan(tmp_path).contrasts == (0, 1, 2)
    assert_reads(tmp_path, [levels(number)[0] for number in range(3)], each=True)


def test_settings_that_change_from_slice_to_slice_split_nothing(tmp_path):
    images = classic(A[:1])
    for z, image in enumerate(images):
        image.AcquisitionNumber, image.RepetitionTime = z % 2 + 1, 900 + 50 * z
    save_dicom(tmp_path, images)
    assert_reads(tmp_path, A[:1])


def test_volumes_that_the_headers_do_not_call_repeats_are_not_averaged(tmp_path):
    save_dicom(tmp_path / "unknown", classic(A[:1]) + classic(A[1:], InstanceNumber=2))
    assert "--as-repeats" in refusal_of(tmp_path / "unknown")
    assert_reads(tmp_path / "unknown", A, as_repeats=True)
    assert read_scan(tmp_path / "unknown", Options(series=True)).contrasts == (0, 1)


def test_series_are_repeats_only_on_request_and_never_across_patients(tmp_path):
    save_dicom(tmp_path, classic(A[:1], series=9) + classic(A[1:], series=10))
    assert len(find_scans([tmp_path]).scans) == 2
    assert_reads(tmp_path, A, as_repeats=True)
    save_dicom(tmp_path, classic(B, patient="Bob", SeriesInstanceUID=classic(A, series=9)[0].SeriesInstanceUID))
    scans = find_scans([tmp_path]).scans
    assert len({scan.name for scan in scans}) == 3
    assert not any(detail in scan.name + scan.subject for scan in scans for detail in ("Ann", "Bob", "ID-", "ller"))
    with pytest.raises(Refusal, match="another patient"):
        read_scan(tmp_path, Options(as_repeats=True))


def test_named_files_of_several_series_are_not_joined(tmp_path):
    paths = save_dicom(tmp_path, classic(A) + classic(B, series=4))
    assert [scan.repeat_count for scan in find_scans(paths).scans] == [2, 2]


def test_the_nex_layout_joins_series_and_passes_over_the_average(tmp_path):
    for repeat in (0, 1):
        for letter, stored in (("R", A), ("I", B)):
            images = classic(stored[[repeat]], letter, "philips", series=101 + 100 * repeat)
            save_dicom(tmp_path / f"NEX{repeat + 1}" / letter, images)
    for letter in "RIM":
        save_dicom(tmp_path / letter, classic(A[:1], letter, "philips", series=901))
    assert_reads(tmp_path, A - 2047.5 + 1j * (B - 2047.5))
    shutil.rmtree(tmp_path / "NEX2/I")
    assert "1 imaginary volume(s) for 2 real" in refusal_of(tmp_path)


def test_reports_localizers_copies_and_strays_are_passed_over(tmp_path):
    save_dicom(tmp_path / "a", classic(A))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    planes = [classic(A[:1], series=1, matrix=affine(angles)) for angles in ((0, 0, 0), (90, 0, 0), (0, 90, 0))]
    report = classic(A[:1], series=99, SOPClassUID=uid.BasicTextSRStorage, Modality="SR")
    save_dicom(tmp_path / "a", [image for images in (*planes, report) for image in images])
    (tmp_path / "a/README").write_text("text")
    directory = pydicom.Dataset()
    directory.FileSetID, directory.file_meta = "EXPORT", report[0].file_meta
    directory.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    directory.file_meta.MediaStorageSOPClassUID = uid.MediaStorageDirectoryStorage
    directory.save_as(tmp_path / "DICOMDIR", enforce_file_format=True)
    assert_reads(tmp_path / "DICOMDIR", A)
    reasons = " ".join(reason for _, reason in find_scans([tmp_path]).passed_over)
    assert all(word in reasons for word in ("copy", "localizer", "SR Storage", "Directory", "not an image"))


def test_stacks_planned_side_by_side_are_separate_scans(tmp_path):
    save_dicom(tmp_path, classic(A) + classic(B, matrix=affine((20, -20, 30), origin=(-31, 12, 60))))
    assert [scan.repeat_count for scan in find_scans([tmp_path]).scans] == [2, 2]


def test_files_without_a_preamble_are_read(tmp_path):
    for number, image in enumerate(classic(A)):
        del image.file_meta
        image.save_as(tmp_path / str(number), implicit_vr=True)
    assert_reads(tmp_path, A)


def _without(images, *indices):
    return [image for index, image in enumerate(images) if index not in indices]


def _with_slice_count(images):
    for image in images:
        image.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x18, "SL", 4)
    return images


def _second_repeat(vendor, **changes):
    return classic(A, vendor=vendor)[:4] + classic(A, vendor=vendor, **changes)[4:]


BROKEN = {
    "middle slice": (lambda: _without(classic(A[:1]), 1), "slice is missing"),
    "every other slice": (lambda: _without(classic(A[:1]), 1, 3), "slice is missing"),
    "end slice": (lambda: _with_slice_count(classic(A[:1], vendor="philips"))[1:], "3 of the 4 slices"),
    "end slice of a repeat": (lambda: classic(A)[:-1], "slice is missing"),
    "end slice of a dynamic": (lambda: classic(A, vendor="ge")[:-1], "missing slices"),
    "end slice of the phase": (lambda: classic(A[:1]) + classic(B[:1], "P", series=4)[1:], "missing slices"),
    "real part": (lambda: classic(A, "I"), "real part is missing"),
    "repeat of the phase": (lambda: classic(A) + classic(B[:1], "P", series=4), "1 phase volume(s) for 2"),
    "shifted repeat": (lambda: _second_repeat("ge", matrix=affine(origin=(-29, 12, 7))), "2 mm apart"),
    "tilted dynamic": (lambda: _second_repeat("ge", matrix=affine((14, -20, 30))), "different grids"),
    "tilted repeat": (lambda: _second_repeat("siemens", matrix=affine((14, -20, 30))), "different grids"),
    "pixel size": (lambda: classic(A[:1])[:3] + classic(A[:1], PixelSpacing=[2, 2])[3:], "not on the grid"),
    "CT": (lambda: classic(A, Modality="CT", SOPClassUID=uid.CTImageStorage), "modality is CT"),
    "huge": (lambda: classic(A, Rows=60000, Columns=60000), "limit"),
    "too many rows": (lambda: classic(A, Rows=500), "fewer pixels"),
    "too few rows": (lambda: classic(A, Rows=2), "more pixels"),
    "no position": (lambda: classic(A, ImagePositionPatient=None), "no valid position"),
    "no series": (lambda: classic(A, SeriesInstanceUID=None), "no series UID"),
    "skewed": (lambda: classic(A, ImageOrientationPatient=[1, 0, 0, 0.6, 0.8, 0]), "not perpendicular"),
    "lost scaling": (lambda: classic(A[:1], vendor="philips")[:3] + classic(A[:1], vendor="ge")[3:], "scaling tags"),
    "two components": (lambda: classic(A, "P", ComplexImageComponent="REAL"), "both phase and real"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_series_are_refused(tmp_path, case):
    make_images, cause = BROKEN[case]
    save_dicom(tmp_path, make_images())
    message = refusal_of(tmp_path)
    assert cause in message and message.startswith(str(tmp_path / "IM"))


def test_a_file_cut_anywhere_refuses_its_series(tmp_path):
    last = save_dicom(tmp_path, classic(A[:1]))[-1].rename(tmp_path / "last.dcm")
    whole = last.read_bytes()
    for length in [*range(0, len(whole), 29), len(whole) - 1]:
        last.write_bytes(whole[:length])
        assert refusal_of(tmp_path).startswith(str(last)), length


def test_a_broken_phase_series_refuses_its_magnitude_too(tmp_path):
    save_dicom(tmp_path / "magnitude", classic(A))
    path = save_dicom(tmp_path / "phase", classic(B, "P", series=4))[0]
    path.write_bytes(path.read_bytes()[:-9])
    assert "truncated" in refusal_of(tmp_path)


def _compress(path, syntax):
    if syntax != uid.JPEGLosslessSV1:
        image = pydicom.dcmread(path)
        image.compress(syntax)
        return image.save_as(path)
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_compressed_pixels_are_exact_or_refused(tmp_path, capfd, syntax):
    if syntax == uid.JPEGLSLossless:
        pytest.importorskip("jpeg_ls")
    stored = levels(shape=(40, 36, 1))
    (path,) = save_dicom(tmp_path, classic(stored))
    _compress(path, syntax)
    np.testing.assert_array_equal(read_scan(tmp_path).repeats, stored)
    whole = path.read_bytes()
    stream = whole.rindex(b"\xfe\xff\x00\xe0") + 8
    blank = whole[:stream] + bytes(len(whole) - stream - 8) + whole[-8:]
    stray_bytes = whole[:stream] + whole[stream:].replace(b"\xff\xc4", b"\x00\xc4", 1)  # GDCM would abort on it
    for damaged in (whole[:-300], blank, *[stray_bytes] * (syntax == uid.JPEGLosslessSV1)):
        path.write_bytes(damaged)
        with pytest.raises(Refusal, match="truncated"):
            read_scan(tmp_path)
    assert capfd.readouterr().err == ""


def test_jpeg_ls_is_refused_without_pyjpegls(tmp_path, monkeypatch):
    monkeypatch.delitem(pydicom.pixels.get_decoder(uid.JPEGLSLossless)._available, "pyjpegls", raising=False)
    (image,) = classic(levels(shape=(6, 5, 1)))
    image.PixelData = pydicom.encaps.encapsulate([b"\xff\xd8\xff\xf7"])
    save_dicom(tmp_path, [image], uid.JPEGLSLossless)
    assert "cannot be read. Export it uncompressed" in refusal_of(tmp_path)


def save_nex_layout(folder, images_of):
    for repeat in (0, 1):
        for letter, stored in (("R", A), ("I", B)):
            save_dicom(folder / f"NEX{repeat + 1}" / letter / "DICOM", images_of(stored[[repeat]]))


def test_nex_folders_name_the_parts_of_images_with_a_borrowed_header(tmp_path):
    save_nex_layout(tmp_path / "parts", lambda stored: classic(stored, RescaleSlope=1, RescaleIntercept=-2048))
    assert_reads(tmp_path / "parts", A - 2048.0 + 1j * (B - 2048.0))
    save_nex_layout(tmp_path / "magnitudes", classic)
    with pytest.raises(Refusal, match="no value is negative"):
        read_scan(tmp_path / "magnitudes")


def test_another_patient_s_slice_in_a_nex_folder_is_refused(tmp_path):
    save_nex_layout(tmp_path, lambda stored: classic(stored)[:3] + classic(stored, patient="Bob")[3:])
    assert "another patient" in refusal_of(tmp_path)


def test_a_series_with_all_its_slices_outlives_a_foreign_file_beside_it(tmp_path):
    save_dicom(tmp_path, _with_slice_count(classic(A[:1], vendor="philips")))
    (tmp_path / "notes.dcm").write_text("text")
    survey = find_scans([tmp_path])
    assert (len(survey.scans), [path.name for path, _ in survey.refused]) == (1, ["notes.dcm"])


def test_a_screenshot_without_a_modality_is_passed_over(tmp_path):
    save_dicom(tmp_path, classic(A) + classic(B, series=9, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality=None))
    assert_reads(tmp_path, A)


def test_users_are_told_when_a_series_is_a_few_of_its_slices(tmp_path):
    save_dicom(tmp_path, _with_slice_count(classic(A[:1], vendor="philips"))[:2])
    survey = find_scans([tmp_path])
    assert survey.scans[0].shape[2] == 2
    assert "2 of the 4 slices" in survey.unused_images[0].reason


def test_what_other_threads_print_is_neither_damage_nor_lost(tmp_path, capfd):
    stored = levels(shape=(200, 200, 1))
    _compress(save_dicom(tmp_path, classic(stored))[0], uid.JPEGLosslessSV1)
    done, ticks = threading.Event(), []

    def tick():
        while not done.wait(1e-4):
            ticks.append(os.write(2, b"."))

    with ThreadPoolExecutor() as pool:
        pool.submit(tick)
        try:
            scans = [read_scan(tmp_path) for _ in range(5)]
        finally:
            done.set()
    assert all((scan.repeats == stored).all() for scan in scans)
    assert ticks and capfd.readouterr().err == "." * len(ticks)


def test_a_stream_that_the_decoder_only_complains_about_is_refused(tmp_path):
    (path,) = save_dicom(tmp_path, classic(levels(shape=(40, 36, 1))))
    _compress(path, uid.JPEGLosslessSV1)
    whole = path.read_bytes()
    path.write_bytes(whole[:-500] + b"\xff\xd9" + whole[-498:])  # the image ends early
    with pytest.raises(Refusal, match="damaged"):
        read_scan(tmp_path)
