"""Our DICOM as independent programs see it. Debian packages: dcm2niix, dicom3tools, orthanc."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest

from nexdenoise.io import find_scans, write_image
from nexdenoise.options import Options

from .synthetic import assert_same_in_space, classic, enhanced, levels, mosaics, save_dicom

MADE = {
    "classic": lambda: classic(levels(repeats=2), vendor="philips", scale=0.003),
    "enhanced": lambda: [enhanced({"R": levels(1), "I": levels(2)}, {"R": 7.0, "I": 7.0})],
    "mosaic": lambda: mosaics(levels(shape=(6, 6, 7))),
}
REAL = [
    "compressed_jpegls",
    "ge_classic_repeats",
    "philips_classic_dynamics",
    "philips_classic_magphase_phantom",
    "philips_enhanced_b0map_not_complex",
    "philips_enhanced_magphase_phantom",
    "siemens_classic_phasediff",
    "siemens_xa61_enhanced_repeats",
]


def program(name, package):
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or pytest.skip(f"{name} is not installed (Debian package {package})")


@pytest.fixture(scope="module", params=[*MADE, *REAL])
def written(request, tmp_path_factory):
    """A scan, the image that was written for it, and the folder of that series."""
    folder = tmp_path_factory.mktemp("written")
    if request.param in MADE:
        save_dicom(source := folder / "in", MADE[request.param]())
    else:
        source = request.getfixturevalue("shared_data") / "vendor" / request.param / "in"
    scan = find_scans([source]).scans[0].results[0].load()
    image = np.abs(scan.repeats.mean(axis=0))
    write_image(scan, image, folder / "out", {"version": "1"})
    return scan, image, folder / "out"


def convert(series, folder):
    subprocess.run([program("dcm2niix", "dcm2niix"), "-g", "i", "-o", folder, series], check=True, capture_output=True)
    (path,) = folder.glob("*.nii")
    return nib.load(path)


def test_dcm2niix_reads_the_same_values_and_geometry(written, tmp_path):
    scan, image, series = written
    back = convert(series, tmp_path)
    step = max(frame.scaling.slope for frame in scan.header[0])  # of the source
    assert_same_in_space(image, scan.affine, back.get_fdata(), back.affine, atol=0.501 * step)


def test_dcm2niix_reads_a_series_of_volumes_in_order(tmp_path):
    save_dicom(tmp_path / "in", classic(levels(repeats=3)))
    scan = find_scans([tmp_path / "in"], Options(each=True)).scans[0].load()
    write_image(scan, scan.repeats, tmp_path / "out", {})
    back = convert(tmp_path / "out", tmp_path)
    for volume, expected in zip(scan.repeats, np.moveaxis(back.get_fdata(), -1, 0), strict=True):
        assert_same_in_space(volume, scan.affine, expected, back.affine, atol=0.04)


def test_dciodvfy_finds_no_error_that_the_source_lacked(written):
    def errors(path):
        report = subprocess.run([program("dciodvfy", "dicom3tools"), path], capture_output=True).stderr.splitlines()
        assert any(b"MRImage" in line for line in report)
        return {line for line in report if line.startswith(b"Error")}

    scan, _, series = written
    assert errors(min(series.iterdir())) <= errors(scan.sources[0])


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    """Sends requests to an Orthanc of this test's own.

    Debian's Orthanc cannot be told to listen on loopback only, so it gets a network with nothing else in it.
    """
    executable, ip = program("Orthanc", "orthanc"), program("ip", "iproute2")
    isolated = [program("unshare", "util-linux"), "--map-root-user", "--net"]
    if subprocess.run([*isolated, ip, "link", "set", "lo", "up"], capture_output=True).returncode:
        pytest.skip("Orthanc would listen on every interface, and a network namespace is not permitted here")
    relay = [sys.executable, Path(__file__).with_name("orthanc_relay.py"), ip, executable]
    command = [*isolated, *relay, tmp_path_factory.mktemp("orthanc")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def request(address, file=None):
            print(json.dumps([address, file and str(file)]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield request


def test_orthanc_files_the_result_under_the_same_study(written, orthanc):
    scan, image, series = written
    source = orthanc("/instances", scan.sources[0])
    results = [orthanc("/instances", path) for path in series.iterdir()]
    assert {(result["Status"], result["ParentStudy"]) for result in results} == {("Success", source["ParentStudy"])}
    filed = orthanc(f"/series/{results[0]['ParentSeries']}")
    assert filed["ID"] != source["ParentSeries"] and len(filed["Instances"]) == image.shape[2]
    assert filed["MainDicomTags"]["SeriesInstanceUID"] == pydicom.dcmread(min(series.iterdir())).SeriesInstanceUID
