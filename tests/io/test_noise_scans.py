"""Noise scans go with their images, and are never denoised or overwritten."""

import numpy as np
import pytest
from stand_ins import Average

from nexdenoise.batch import denoise_files
from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_noise_scan, read_scan
from nexdenoise.options import Options

from .synthetic import affine, classic, complex_values, levels, save_dicom, save_nifti

RUN, NOISE = levels(1, 3), levels(2, 2) % 4  # so few values would otherwise pass for labels
COMPLEX = complex_values()


def marked(stored, letter="M", **tags):
    return classic(stored, letter, ImageType=["ORIGINAL", "PRIMARY", letter, "NOISE", "ND"], **tags)


def test_a_norf_file_goes_with_its_run_however_that_is_given(tmp_path):
    run = save_nifti(tmp_path / "sub-1_task-a_bold.nii", RUN)
    noise = save_nifti(tmp_path / "sub-1_task-a_noRF.nii.gz", NOISE)
    for inputs in ([tmp_path], [run], [noise, run]):
        survey = find_scans(inputs)
        (found,) = survey.scans
        scan = found.load()
        np.testing.assert_array_equal(scan.noise_volumes, NOISE)
        np.testing.assert_array_equal(scan.repeats, RUN)
        assert scan.is_time_series and found.description.endswith("with a noise scan of 2 volumes")
        assert not survey.unused_images


@pytest.mark.parametrize(
    ("images", "noise", "owners"),
    [
        (["task-a_bold", "task-a_sbref", "task-b_bold"], "task-a_noRF", ["task-a_bold"]),
        (["task-a_bold", "task-a_cbv"], "task-a_mod-cbv_noRF", ["task-a_cbv"]),
        (["task-a_bold", "task-a_cbv"], "task-a_noRF", []),
        (["task-a_run-1_bold", "task-a_run-2_bold"], "task-a_run-2_noRF", ["task-a_run-2_bold"]),
        (["echo-1_bold", "echo-2_bold"], "echo-2_noRF", ["echo-2_bold"]),
        (["echo-1_bold", "echo-2_bold"], "noRF", ["echo-1_bold", "echo-2_bold"]),
        (["knee", "knee_fast"], "knee_noRF", ["knee"]),
        (["task-a_bold"], "task-b_noRF", []),
    ],
)
def test_a_norf_file_is_matched_by_its_name_or_listed_as_not_used(tmp_path, images, noise, owners):
    for name in (*images, noise):
        save_nifti(tmp_path / f"sub-1_{name}.nii", RUN)
    survey = find_scans([tmp_path])
    results = [result for scan in survey.scans for result in scan.results]
    assert len(results) == len(images) and len(survey.unused_images) == (not owners)
    assert [result.name.removeprefix("sub-1_") for result in results if result.noise] == owners
    assert all(len(scan.load().noise_volumes) == 3 for scan in survey.scans if scan.noise)


def test_a_norf_file_has_its_phase_and_is_an_input(tmp_path):
    for name, values in (("bold", complex_values(1)), ("noRF", COMPLEX)):
        save_nifti(tmp_path / f"in/sub-1_part-phase_{name}.nii", np.angle(values))
        noise = save_nifti(tmp_path / f"in/sub-1_part-mag_{name}.nii", np.abs(values))
    np.testing.assert_allclose(read_scan(tmp_path / "in").noise_volumes, COMPLEX, rtol=1e-5)
    with pytest.raises(Refusal, match="never overwritten"):
        denoise_files([tmp_path / "in/sub-1_part-mag_bold.nii"], noise, Average(), overwrite=True)
    denoise_files([tmp_path / "in"], tmp_path / "out", Average()).raise_if_refused()
    save_nifti(noise, 2 * np.abs(COMPLEX))
    assert "other input" in str(denoise_files([tmp_path / "in"], tmp_path / "out", Average()).refused[0].refusal)


def test_a_noise_scan_on_another_grid_is_refused_and_both_remedies_work(tmp_path):
    run = save_nifti(tmp_path / "in/sub-1_bold.nii", RUN)
    wrong = save_nifti(tmp_path / "in/sub-1_noRF.nii", NOISE, affine(origin=(0, 0, 0)))
    with pytest.raises(Refusal, match=r"noRF\.nii: this noise scan is not on the grid.*Move it.*--noise-scan"):
        read_scan(run)
    survey = find_scans([run], Options(noise_scan=save_nifti(tmp_path / "right.nii", NOISE)))
    assert survey.scans[0].load().noise_volumes is None and survey.unused_images[0].path == wrong
    wrong.rename(tmp_path / wrong.name)
    assert read_scan(run).noise_volumes is None


@pytest.mark.parametrize("option", ["noise_scan", "noise_mask", "sigma"])
def test_a_file_that_an_option_names_is_no_scan_and_is_never_overwritten(tmp_path, option):
    image, given = (save_nifti(tmp_path / f"{name}.nii", RUN[:1]) for name in "ab")
    value = (given,) if option == "noise_scan" else str(given)
    assert [scan.name for scan in find_scans([tmp_path], Options(**{option: value})).scans] == ["a"]
    with pytest.raises(Refusal, match="never overwritten"):
        denoise_files([image], given, Average(**{option: value}), overwrite=True)


def test_dicom_volumes_marked_as_noise_go_with_their_echo_and_phase(tmp_path):
    images = []
    for echo, time in enumerate((10, 30)):
        for series, letter in enumerate("MP"):
            tags = {"series": series, "EchoTime": time, "ScanningSequence": "EP"}
            images += classic(RUN, letter, **tags) + marked(levels(echo, 2), letter, **tags)
    save_dicom(tmp_path, images)
    (found,) = find_scans([tmp_path]).scans
    assert [(result.name[-3:], result.repeat_count) for result in found.results] == [("_e1", 3), ("_e2", 3)]
    noise = found.load().noise_volumes
    assert np.iscomplexobj(noise)
    np.testing.assert_allclose(np.abs(noise), np.concatenate([levels(0, 2), levels(1, 2)]), rtol=1e-5)
    np.testing.assert_array_equal(read_noise_scan([tmp_path]).repeats, noise)


def test_a_dicom_noise_series_goes_only_with_the_one_scan_that_matches(tmp_path):
    save_dicom(tmp_path, classic(RUN) + classic(RUN, series=4, EchoTime=90) + marked(NOISE, series=5))
    assert [bool(scan.noise) for scan in find_scans([tmp_path]).scans] == [True, False]
    save_dicom(tmp_path, classic(RUN, series=6))
    survey = find_scans([tmp_path])
    assert not any(scan.noise for scan in survey.scans) and "--noise-scan" in survey.unused_images[0].reason


@pytest.mark.parametrize("setting", ["PixelBandwidth", "NumberOfAverages"])
def test_a_dicom_noise_series_does_not_go_with_a_scan_of_another_noise_level(tmp_path, setting):
    save_dicom(tmp_path, classic(RUN, **{setting: 4}) + marked(NOISE, series=5, **{setting: 1}))
    assert not find_scans([tmp_path]).scans[0].noise
    save_dicom(tmp_path, classic(RUN, series=4, **{setting: 1}))
    assert [bool(scan.noise) for scan in find_scans([tmp_path]).scans] == [False, True]


@pytest.mark.parametrize("bandwidth", [200, 2000])
def test_a_norf_file_goes_only_with_an_image_of_its_bandwidth(tmp_path, bandwidth):
    save_nifti(tmp_path / "a_T2.nii", RUN, PixelBandwidth=200)
    save_nifti(tmp_path / "a_noRF.nii", NOISE, PixelBandwidth=bandwidth)
    survey = find_scans([tmp_path])
    assert len(survey.scans[0].noise) == 1 - len(survey.unused_images) == (bandwidth == 200)


def test_named_noise_volumes_are_read_in_every_form(tmp_path):
    def read(*paths):
        return read_noise_scan(paths).repeats

    many = levels(repeats=20) % 3
    np.testing.assert_array_equal(read(save_nifti(tmp_path / "noise_map.nii", many)), many)
    apart = [save_nifti(tmp_path / f"{n}_noRF.nii", NOISE[[n]], EchoTime=n + 1) for n in (0, 1)]
    np.testing.assert_array_equal(read(*apart), NOISE)
    np.testing.assert_array_equal(read(save_nifti(tmp_path / "c.nii", COMPLEX)), COMPLEX)
    parts = [save_nifti(tmp_path / f"n_{word}.nii", f(COMPLEX)) for word, f in (("ph", np.angle), ("mag", np.abs))]
    np.testing.assert_allclose(read(*parts), COMPLEX, rtol=1e-5)
    save_dicom(tmp_path / "dicom", classic(NOISE, AcquisitionNumber=1, ImageType=["DERIVED", "SECONDARY"]))
    np.testing.assert_array_equal(read(tmp_path / "dicom").sum(axis=0), NOISE.sum(axis=0))  # in no stated order
    (tmp_path / "empty").mkdir()
    with pytest.raises(Refusal, match="no MR image"):
        read(tmp_path / "empty")
