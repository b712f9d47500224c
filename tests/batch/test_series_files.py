"""The files of a series' result: their names, their companions, and what a second run does with them."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from stand_ins import Average

from nexdenoise.assessment.assess import Assessment
from nexdenoise.batch import denoise_files
from nexdenoise.errors import Refusal
from nexdenoise.io import read_scan
from nexdenoise.io.writing import results
from nexdenoise.options import Options

from ..io.synthetic import affine, classic, levels, save_dicom, save_nifti
from ..io.test_series_in_dcm2niix import diffusion

BVAL, BVEC = "0 0.001 1000\n", "0 0.6 0\n0 -0.8 0.3\n0 0 0.4\n"
FOUR = levels(repeats=4)
ECHOES = FOUR.reshape(2, 2, *FOUR.shape[1:]).mean(axis=1)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_dicom(Path("echoes"), classic(FOUR[:2]) + classic(FOUR[2:], EchoTime=60))
    save_nifti(Path("in/dwi.nii"), levels(repeats=3), RepetitionTime=2.5, PhaseEncodingDirection="j-")
    Path("in/dwi.bval").write_text(BVAL)
    Path("in/dwi.bvec").write_text(BVEC)


def listed(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def volumes(path):
    return np.moveaxis(nib.load(path).get_fdata(), -1, 0)


@pytest.mark.parametrize("options", [{}, {"each": True}])
@pytest.mark.parametrize("x_step", [1, -1])
def test_a_diffusion_result_has_its_gradients_time_step_and_fields(x_step, options):
    save_nifti(Path("in/dwi.nii"), levels(repeats=3), affine(spacing=(x_step, 2, 3)))
    denoise_files(["in"], "out", Average(**options))
    assert [Path(f"out/dwi_denoised.{suffix}").read_text() for suffix in ("bval", "bvec")] == [BVAL, BVEC]
    header = nib.load("out/dwi_denoised.nii.gz").header
    assert (header["dim"][4], header["pixdim"][4], header.get_xyzt_units()[1]) == (3, 2.5, "sec")
    assert json.loads(Path("out/dwi_denoised.json").read_text())["PhaseEncodingDirection"] == "j-"


def test_a_sidecar_keeps_only_the_acquisition():
    private = ("PatientName", "InstitutionName", "SeriesDescription", "ImageComments", "AcquisitionTime", "IntendedFor")
    fields = dict.fromkeys(private, "Müller") | {"SliceTiming": [0, 1, 2, 3], "M0Type": {"of": "Müller"}}
    denoise_files([save_nifti(Path("a_bold.nii"), FOUR, **fields)], "b.nii", Average())
    text = Path("b.json").read_text()
    assert "ller" not in text and json.loads(text)["SliceTiming"] == [0, 1, 2, 3]


def test_series_joined_end_to_end_keep_no_field_that_is_wrong_for_some_volumes():
    paths = [save_nifti(Path(f"{n}.nii"), FOUR, PhaseEncodingDirection=n, EchoTime=0.1) for n in ("j", "j-")]
    denoise_files(paths, "b.nii", Average(series=True))
    record = json.loads(Path("b.json").read_text())
    assert record["EchoTime"] == 0.1 and "PhaseEncodingDirection" not in record


@pytest.mark.parametrize("output", ["out", "in"])
def test_a_rerun_keeps_gradients_only_if_they_are_whole(output):
    assert [denoise_files(["in"], output, Average()).results[0].is_new for _ in range(2)] == [True, False]
    Path(output, "dwi_denoised.bvec").write_text("0")
    assert "changed or cut short" in str(denoise_files(["in"], output, Average()).refused[0].refusal)
    denoise_files(["in"], output, Average(), overwrite=True).raise_if_refused()
    assert Path(output, "dwi_denoised.bvec").read_text() == BVEC


def test_gradient_files_of_others_are_protected_and_our_stale_ones_removed():
    Path("b.bval").write_text("mine")
    with pytest.raises(Refusal, match=r"b\.bval: already exists"):
        denoise_files(["in"], "b.nii", Average())
    Path("in/dwi.json").unlink()
    with pytest.raises(Refusal, match=r"dwi\.bval: this is an input"):
        denoise_files(["in"], "in/dwi.nii.gz", Average(), overwrite=True)
    denoise_files(["in"], "out/b.nii", Average())
    denoise_files([save_nifti(Path("a.nii"), FOUR)], "out/b.nii", Average(), overwrite=True)
    assert listed("out") == ["b.json", "b.nii"]


@pytest.mark.parametrize(("source", "failing"), [("in", 1), ("echoes", 2)])
def test_a_full_disk_leaves_none_of_the_files(monkeypatch, source, failing):
    calls, make_record = [], results.make_record

    def fail(*arguments):
        calls.append(arguments)
        if len(calls) == failing:
            raise OSError(28, "No space left on device")
        return make_record(*arguments)

    monkeypatch.setattr(results, "make_record", fail)
    assert "No space" in str(denoise_files([source], "out", Average()).refused[0].refusal)
    assert not Path("out").exists()


def test_echoes_are_denoised_together_and_have_a_result_each():
    denoiser = Average()
    (finished,) = denoise_files(["echoes"], "out", denoiser).results
    assert denoiser.calls == 1 and [path.name[-12:] for path in finished.results] == ["_e1_denoised", "_e2_denoised"]
    for path, expected, echo_time in zip(finished.results, ECHOES, (0.03, 0.06), strict=True):
        scan = read_scan(path)
        np.testing.assert_allclose(scan.repeats, [expected], atol=0.5)
        assert scan.acquisition.echo_time == echo_time


def test_echoes_in_one_file_are_its_volumes():
    denoise_files(["echoes"], "b.nii", Average())
    np.testing.assert_allclose(volumes("b.nii"), ECHOES)
    assert json.loads(Path("b.json").read_text())["EchoTime"] == [0.03, 0.06]
    assert read_scan(Path("b.nii")).contrasts == (0, 1)


def test_a_rerun_makes_only_the_missing_echo_and_one_in_the_way_stops_all():
    first, second = denoise_files(["echoes"], "out", Average(), format="nifti").results[0].results
    second.unlink()
    (again,) = denoise_files(["echoes"], "out", Average(), format="nifti").results
    assert (again.kept, again.written) == ((first,), (second,))
    np.testing.assert_allclose(nib.load(second).get_fdata(), ECHOES[1])
    first.unlink()
    second.write_bytes(b"mine")
    assert denoise_files(["echoes"], "out", Average(), format="nifti").refused
    assert not first.exists() and second.read_bytes() == b"mine"


def test_noise_maps_follow_the_results_and_have_no_gradients(monkeypatch):
    def assess(pipeline, scan, *_):
        image, _ = pipeline.denoise(scan)
        return Assessment(image, image, image / 10)

    monkeypatch.setattr("nexdenoise.assessment.assess.assess", assess)
    denoise_files(["echoes", "in"], "out", Average(), noise_map="maps").raise_if_refused()
    assert {name.partition(".")[2] for name in listed("maps")} == {"json", "nii.gz"}
    np.testing.assert_allclose(
        nib.load(*Path("maps").glob("*_e2_noise_map.nii.gz")).get_fdata(), ECHOES[1] / 10, rtol=1e-6
    )
    np.testing.assert_allclose(volumes("maps/in_dwi_noise_map.nii.gz"), levels(repeats=3) / 10, rtol=1e-6)


def test_diffusion_in_dicom_becomes_nifti_unless_dicom_is_asked_for(caplog):
    images = diffusion("canon", "axial", "COL")
    for image in images:
        image.ImageComments += " Müller"
    save_dicom(Path("dwi"), images)
    assert denoise_files(["dwi"], "dicom", Average(), format="dicom").results[0].path.is_dir() and not caplog.text
    assert "ller" not in pydicom.dcmread(next(Path("dicom").glob("*/000016.dcm"))).get("ImageComments", "")
    assert denoise_files(["dwi"], "out", Average()).results[0].path.name.endswith(".nii.gz")
    assert "written as NIfTI" in caplog.text


def test_directions_that_cannot_be_placed_are_not_guessed(caplog):
    images = diffusion("ge", "axial", "COL")
    for image in images:
        image.PatientPosition = "FFS"
    save_dicom(Path("dwi"), images)
    denoise_files(["dwi"], "out/b.nii", Average())
    assert listed("out") == ["b.bval", "b.json", "b.nii"] and "no diffusion directions" in caplog.text


@pytest.mark.parametrize("format", ["dicom", "nifti"])
def test_a_real_image_keeps_its_sign_through_the_real_pipeline(format):
    clean = np.zeros((1, 24, 24, 8))
    clean[:, 4:12, 4:20], clean[:, 12:20, 4:20] = -600, 900
    stored = np.rint(clean + np.random.default_rng(0).normal(2047.5, 60, clean.shape)).astype(np.uint16)
    save_dicom(Path("psir"), classic(stored, "R", "philips"))
    result = read_scan(denoise_files(["psir"], "out", Options(), format=format).results[0].path).repeats
    assert result[:, 5:11, 5:19].mean() == pytest.approx(-600, abs=15) and np.std(result - clean) < 40
