import nibabel as nib
import numpy as np
import pytest

from nexdenoise import Refusal
from nexdenoise.integrations.label.request import answer
from nexdenoise.networks.weights import find_weights
from nexdenoise.resources import BUNDLE_ROOT

from ..io.synthetic import classic, levels, save_dicom, save_nifti
from .routes import assert_same_image, by_command, complex_repeats, complex_scan


def ask(image, folder, **params):
    return answer({"model": "denoise", "image": str(image), **params}, find_weights(None), None, folder)


def test_parameters_mean_what_the_commands_options_do(tmp_path):
    scan = complex_scan(tmp_path)
    image, record = ask(scan, tmp_path / "out", strength=0.5, complex=True, result_extension=".nii")
    assert_same_image(image, by_command([scan], tmp_path / "expected.nii", "--strength", "0.5", "--complex"))
    assert record["read"].startswith("2 complex repeats")
    assert list((tmp_path / "out").iterdir()) == [image]


def test_label_computes_with_the_commands_numpy_and_torch():
    def pins(file):
        return {line for line in (BUNDLE_ROOT / file).read_text().split() if line.startswith(("numpy==", "torch=="))}

    assert pins("requirements/label.txt") == pins("constraints.txt") != set()


def test_the_files_of_a_session_are_one_scan(tmp_path):
    repeats = np.abs(complex_repeats())
    files = [save_nifti(tmp_path / f"session/{name}.nii", repeats[[n]], EchoTime=0.03) for n, name in enumerate("ab")]
    image, record = ask(tmp_path / "session", tmp_path)
    assert record["read"].startswith("2 magnitude repeats")
    assert_same_image(image, by_command(files, tmp_path / "expected.nii"))


def test_a_diffusion_series_comes_back_whole_with_its_gradients(tmp_path):
    save_nifti(tmp_path / "session/dwi.nii", np.abs(complex_repeats()))
    (tmp_path / "session/dwi.bval").write_text("0 1000\n")
    image, record = ask(tmp_path / "session", tmp_path / "out")
    assert record["read"].startswith("diffusion series of 2") and record["bval"] == "0 1000\n"
    assert nib.load(image).shape[3] == 2 and list((tmp_path / "out").iterdir()) == [image]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"strenght": 0.5}, "no parameter 'strenght'"),
        ({"result_dtype": "uint8"}, "no parameter 'result_dtype'"),
        ({"each": "false"}, "each is 'false'"),
        ({"strength": 2}, "from 0"),
        ({"result_extension": ".png"}, "Choose from: .nii.gz"),
        ({"save_label": True}, "not a label"),
    ],
)
def test_bad_parameters_are_refused(tmp_path, params, message):
    with pytest.raises(Refusal, match=message):
        ask(complex_scan(tmp_path), tmp_path / "out", **params)
    assert not list(tmp_path.glob("out/*"))


def test_an_unknown_image_is_not_taken_for_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(complex_scan(tmp_path).parent)
    with pytest.raises(Refusal, match="no such image or session"):
        ask("", tmp_path / "out")


def test_dicom_is_refused_with_the_routes_that_read_it(tmp_path):
    save_dicom(tmp_path / "session", classic(levels()))
    with pytest.raises(Refusal, match="MONAI Deploy"):
        ask(tmp_path / "session", tmp_path / "out")
