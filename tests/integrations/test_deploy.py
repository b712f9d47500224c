import numpy as np
import pydicom
import pytest

from nexdenoise.io import read_scan

from ..io.synthetic import classic, save_dicom
from .routes import SAME_THREADS, SCRIPTS, assert_same_values, by_command, complex_repeats, run

pytestmark = pytest.mark.integration


@pytest.fixture
def deploy(python_of):
    command = ["sh", "-c", 'ulimit -s 32768 && exec "$@"', "sh", python_of("deploy"), SCRIPTS / "deploy_app.py"]

    def deploy(study, output, *options, status=0):
        return run(*command, "-i", study, "-o", output, *options, status=status, **SAME_THREADS)

    return deploy


def magnitude(repeats):
    return np.abs(repeats).astype(np.uint16)


def test_each_scan_of_a_study_becomes_the_command_lines_series(deploy, tmp_path):
    study, repeats = tmp_path / "study", complex_repeats()
    phase = (np.angle(repeats) / np.pi * 2048 + 2048).clip(0, 4095).astype(np.uint16)
    save_dicom(study, classic(magnitude(repeats), series=3) + classic(phase, "P", series=4))
    save_dicom(study, classic(magnitude(complex_repeats(seed=1)[:1]), series=7, EchoTime=80, AcquisitionTime="103000"))
    log = deploy(study, tmp_path / "got")
    assert "2 complex repeats" in log
    assert "Müller" not in log

    expected = sorted(by_command([study], tmp_path / "want").glob("*_denoised"))
    assert len(expected) == 2
    for series in expected:
        got, want = read_scan(tmp_path / "got" / series.name), read_scan(series)
        np.testing.assert_array_equal(got.affine, want.affine)
        assert_same_values(got.repeats, want.repeats)
    source, result = (pydicom.dcmread(next(folder.iterdir())) for folder in (study, tmp_path / "got" / series.name))
    assert result.StudyInstanceUID == source.StudyInstanceUID


@pytest.mark.parametrize("options", ["--model large", "--sigma 40 --coils 4", "--noise-scan noise"])
def test_the_model_and_the_noise_options_act_as_the_commands_do(deploy, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    repeats = complex_repeats()
    save_dicom(tmp_path / "study", classic(magnitude(repeats[:1]), series=3))
    noise = 40 * np.sqrt(np.random.default_rng(0).chisquare(8, repeats[:1].shape))
    save_dicom(tmp_path / "noise", classic(magnitude(noise), series=4))
    deploy("study", "got", *options.split())
    by_command(["study"], "want", *options.split())
    by_command(["study"], "plain")
    got, want, plain = (read_scan(*tmp_path.glob(f"{name}/*_denoised")).repeats for name in ("got", "want", "plain"))
    assert_same_values(got, want)
    assert np.abs(got - plain).max() > 0.01 * plain.max()


def test_a_refused_scan_fails_the_run_and_the_others_are_written(deploy, tmp_path):
    repeats = magnitude(complex_repeats())
    save_dicom(tmp_path / "study", classic(repeats, series=3) + classic(repeats[[0, 0]], series=7, EchoTime=80))
    log = deploy(tmp_path / "study", tmp_path / "got", status=1)
    assert "the same image twice" in log
    assert "Traceback" not in log
    assert [series.name[:3] for series in (tmp_path / "got").glob("*_denoised")] == ["s3_"]


def test_a_folder_without_scans_is_refused(deploy, tmp_path):
    log = deploy(tmp_path, tmp_path / "got", status=1)
    assert "no MR scan to denoise" in log
    assert "Traceback" not in log
