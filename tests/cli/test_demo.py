"""The commands from end to end, with the real pipeline on small volumes."""

import re

import nibabel as nib
import numpy as np
import pytest
from scans import acquire, knee

from nexdenoise.cli import main

from ..io.synthetic import AFFINE


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def voxels(name):
    return np.asarray(nib.load(name).dataobj)


def test_the_demo_ends_with_its_report_and_replaces_nothing_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("nexdenoise.cli.demo._SIDE", 40)
    assert main(["demo", "--output", "d"]) == 0
    out = capsys.readouterr().out
    before, after = map(float, re.findall(r"([\d.]+) dB", out))
    assert after > before and out.endswith("d/report.html\n")
    page = (tmp_path / "d/report.html").read_text()
    assert "40×40×40" in page and "Axial" in page and "no real orientation" not in page
    truth, average = voxels("d/truth.nii.gz"), np.abs(voxels("d/repeats.nii.gz").mean(-1))
    gain = 20 * np.log10(np.linalg.norm(average - truth) / np.linalg.norm(voxels("d/denoised.nii.gz") - truth))
    assert after - before == pytest.approx(gain, abs=0.2)
    for path in (tmp_path / "d").glob("*.[gp]*"):
        path.unlink()
    assert main(["demo", "--output", "d"]) == 1
    assert "report.html: already exists" in capsys.readouterr().err and len(list((tmp_path / "d").iterdir())) == 1


@pytest.mark.parametrize(("options", "sigma"), [("--complex --report b.html", 80 / 2**0.5), ("--each", None)])
def test_asking_for_a_noise_map_or_report_leaves_the_result_as_it_is(tmp_path, options, sigma):
    repeats = 1000 * acquire(knee((40, 36, 24)), sigma=0.08)
    repeats[3, 4, 5] = np.nan
    nib.save(nib.Nifti1Image(repeats, AFFINE), "a.nii")
    assert main(f"denoise a.nii --output plain.nii {options.split()[0]}".split()) == 0
    assert main(f"denoise a.nii --output b.nii --noise-map sigma.nii {options}".split()) == 0
    np.testing.assert_array_equal(voxels("b.nii"), voxels("plain.nii"))
    noise_map = voxels("sigma.nii")
    np.testing.assert_array_equal(np.isnan(noise_map), np.isnan(voxels("b.nii")))
    np.testing.assert_array_equal(nib.load("sigma.nii").affine, nib.load("a.nii").affine)
    if sigma:
        assert np.nanmedian(noise_map) == pytest.approx(sigma, rel=0.1)
        stated = re.search(r"σ = ([\d.]+)", (tmp_path / "b.html").read_text())[1]
        assert float(stated) == pytest.approx(np.nanmedian(noise_map) * 2**0.5, rel=0.01)
