"""What dcm2niix finds in a series must be in our NIfTI result, and in what it makes of our DICOM result."""

import gzip
import json
import shutil
import struct
import subprocess
from io import BytesIO
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from stand_ins import Average

from nexdenoise.batch import denoise_files
from nexdenoise.io import read_scan

from .synthetic import TO_LPS, _csa_header, affine, assert_same_in_space, classic, levels, mosaics, save_dicom
from .test_other_programs import program

PLANES = {"axial": [[1, 0, 0], [0, 1, 0]], "coronal": [[1, 0, 0], [0, 0, -1]], "sagittal": [[0, 1, 0], [0, 0, -1]]}
GRADIENTS = np.array([[0, 0, 0], [0.267, 0.535, 0.802], [-0.802, 0.267, 0.535], [0.374, -0.561, 0.187]])
NIBABEL = Path(nib.__file__).parent


def convert(source, folder):
    folder.mkdir()
    command = [program("dcm2niix", "dcm2niix"), "-g", "i", "-f", "s%s", "-o", folder, source]
    subprocess.run(command, check=True, capture_output=True)
    return sorted(path for path in folder.glob("*.nii") if "ADC" not in path.name)


def in_space(path):
    """What the analysis needs, in terms that do not depend on the order of the voxels."""
    image, stem = nib.load(path), str(path).partition(".nii")[0]
    fields = json.loads(Path(f"{stem}.json").read_text())
    axes = image.affine[:3, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)
    facts = {name: fields[name] for name in ("EchoTime", "RepetitionTime", "TotalReadoutTime") if name in fields}
    facts["time step"] = image.header["pixdim"][4] * (image.header.get_xyzt_units()[1] == "sec")
    if word := fields.get("PhaseEncodingDirection"):
        facts["phase encoding"] = axes[:, "ijk".index(word[0])] * (-1 if "-" in word else 1)
    if times := fields.get("SliceTiming"):
        facts["slice timing"] = times[:: int(np.sign(axes[:, 2].sum()))]
    if Path(f"{stem}.bval").exists():
        axes[:, 0] *= -np.sign(np.linalg.det(axes))
        vectors = (axes @ np.loadtxt(f"{stem}.bvec")).T
        facts["b-values"] = np.loadtxt(f"{stem}.bval") / 1000
        facts["directions"] = vectors[:, :, None] * vectors[:, None]  # a direction and its opposite are the same
    return facts


def assert_kept(source, tmp_path, needed, lost_in_dicom=()):
    (reference,) = convert(source, tmp_path / "reference")
    expected = in_space(reference)
    assert set(needed) <= expected.keys()
    results = {"nifti": denoise_files([source], tmp_path / "nifti", Average(), format="nifti").results[0].path}
    if not any(source.glob("*.PAR")):
        denoise_files([source], tmp_path / "dicom", Average(), format="dicom").raise_if_refused()
        (results["dicom"],) = convert(tmp_path / "dicom", tmp_path / "back")
    for format, path in results.items():
        found = in_space(path)
        for name in expected.keys() - set(lost_in_dicom if format == "dicom" else ()):
            tolerance = {"slice timing": 0.005, "directions": 0.002, "b-values": 0.002}.get(name, 1e-4)
            if (name, format) == ("slice timing", "dicom"):
                tolerance = 1 / 64  # dcm2niix holds a time of day in 32 bits
            np.testing.assert_allclose(found[name], expected[name], atol=tolerance, err_msg=f"{name} in {format}")
        ours, theirs = nib.load(path), nib.load(reference)
        assert ours.shape == theirs.shape
        for volume in (1, -1):
            values = theirs.get_fdata()[..., volume]
            atol = 1e-3 * values.max()
            assert_same_in_space(ours.get_fdata()[..., volume], ours.affine, values, theirs.affine, atol, 0.2)


def diffusion(vendor, plane, encoded):
    row, column = PLANES[plane]
    matrix = np.eye(4)
    matrix[:3, :3] = affine((5, -8, 10), (2, 2, 2))[:3, :3] @ np.transpose([row, column, np.cross(row, column)])
    tags = {"InPlanePhaseEncodingDirection": encoded, "PatientPosition": "HFS", "ScanningSequence": ["EP", "SE"]}
    tags["AcquisitionMatrix"] = [8, 0, 0, 8] if encoded == "COL" else [0, 8, 8, 0]
    images = classic(levels(repeats=4, shape=(8, 8, 4)), vendor=vendor, matrix=TO_LPS @ matrix, **tags)
    for index, image in enumerate(images):
        image.InstanceNumber, image.ImageType = index + 1, image.get("ImageType", ["ORIGINAL", "PRIMARY", "OTHER"])
        image.pop("TemporalPositionIdentifier", None)
        gradient, b_value = GRADIENTS[index // 4], 1000 * (index > 3)
        unit = (gradient / (np.linalg.norm(gradient) or 1)).tolist()
        if vendor == "ge":
            image.RectilinearPhaseEncodeReordering = "LINEAR" if plane == "axial" else "REVERSE_LINEAR"
            for element, vr, value in ((0x39, "IS", [1000, 8, 0, 0]), (0x2C, "SS", 500), (0x83, "DS", [0.5, 1])):
                image.private_block(0x43, "GEMS_PARM_01").add_new(element, vr, value)
            for element, value in enumerate(gradient, 0xBB):
                image.private_block(0x19, "GEMS_ACQU_01", create=True).add_new(element, "DS", f"{value:.3f}")
        elif vendor == "canon":
            image.DiffusionBValue = float(b_value)
            image.ImageComments = "b={}({:.3f},{:.3f},{:.3f})".format(b_value, *gradient)
        elif vendor == "philips":
            image.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x03, "FL", b_value)
            for element, value in enumerate(unit, 0xB0):
                image.private_block(0x2005, "Philips MR Imaging DD 001").add_new(element, "FL", value)
        else:
            image.AcquisitionTime = f"{101530 + 0.9 * (index // 4) + (0, 0.4, 0.2, 0.6)[index % 4]:.4f}"
            header = {"PhaseEncodingDirectionPositive": [int(plane == "axial")], "BandwidthPerPixelPhaseEncode": [30.0]}
            header |= {"B_value": [b_value], "DiffusionGradientDirection": unit}
            image.SequenceName = f"*ep_b{b_value}"
            image.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", _csa_header(**header))
    return images


@pytest.mark.parametrize(("plane", "encoded"), [("axial", "COL"), ("coronal", "ROW"), ("sagittal", "COL")])
@pytest.mark.parametrize("vendor", ["siemens", "philips", "ge", "canon"])
def test_made_diffusion(tmp_path, vendor, plane, encoded):
    save_dicom(tmp_path / "in", diffusion(vendor, plane, encoded))
    encoding = ["phase encoding", "TotalReadoutTime"] * (vendor in ("siemens", "ge"))
    assert_kept(tmp_path / "in", tmp_path, ["directions", *encoding, *["slice timing"] * (vendor == "siemens")])
    for ours, source in zip(*(read_scan(tmp_path / name).acquisitions for name in ("dicom", "in")), strict=True):
        assert (ours.b_value, ours.diffusion_direction) == (source.b_value, pytest.approx(source.diffusion_direction))


@pytest.mark.parametrize(("flags", "view_order"), [(0, 1), (0, 2), (4, 1), (4, 2)])
def test_the_polarity_in_older_ge_files(tmp_path, flags, view_order):
    images, data = diffusion("ge", "axial", "COL"), bytearray(2000)
    for offset, kind, value in (
        (24, "H", 100),
        (100, "f", 26.0),
        (224, "H", flags),
        (234, "H", 0x800),
        (952, "H", view_order),
    ):
        struct.pack_into(f"<{kind}", data, offset, value)
    for image in images:
        del image.RectilinearPhaseEncodeReordering
        image.private_block(0x43, "GEMS_PARM_01").add_new(0x2A, "OB", bytes(data))
    save_dicom(tmp_path / "in", images)
    assert_kept(tmp_path / "in", tmp_path, ["phase encoding"])


@pytest.mark.parametrize("step", [2.5, -2.5])
def test_the_slice_timing_of_a_mosaic_follows_its_slices(tmp_path, step):
    matrix = affine((5, -8, 10), (2, 2, step))
    tags = {"MosaicRefAcqTimes": [0.0, 500.0, 100.0, 700.0], "PhaseEncodingDirectionPositive": [1]}
    images = mosaics(levels(repeats=3, shape=(6, 6, 4)), matrix, **tags)
    for number, image in enumerate(images):
        image.ScanningSequence, image.InPlanePhaseEncodingDirection, image.InstanceNumber = "EP", "COL", number + 1
        image.AcquisitionTime = f"{101530 + 0.9 * number:.4f}"
    save_dicom(tmp_path / "in", images)
    assert_kept(tmp_path / "in", tmp_path, ["slice timing", "phase encoding"])


def test_real_siemens_diffusion(tmp_path):
    files = [NIBABEL / f"nicom/tests/data/siemens_dwi_{b_value}.dcm.gz" for b_value in (0, 1000, 1000)]
    images = [pydicom.dcmread(BytesIO(gzip.decompress(file.read_bytes()))) for file in files]
    images[2].AcquisitionNumber = images[2].InstanceNumber = 3  # dcm2niix gives no gradients for two volumes
    images[2].AcquisitionTime = f"{float(images[1].AcquisitionTime) + 6.6:.6f}"
    save_dicom(tmp_path / "in", images)
    assert_kept(tmp_path / "in", tmp_path, ["directions", "phase encoding", "TotalReadoutTime", "slice timing"])


def test_real_par_diffusion_directions(tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(NIBABEL / "tests/data/DTI.PAR", tmp_path / "in")
    np.ones(80**3, "<u2").tofile(tmp_path / "in/DTI.REC")
    expected = in_space(
        *convert(tmp_path / "in", tmp_path / "reference")
    )  # it moves the unweighted volume to the front
    found = in_space(denoise_files([tmp_path / "in"], tmp_path / "out", Average()).results[0].path)
    for name in ("b-values", "directions"):
        np.testing.assert_allclose(np.roll(found[name], 1, axis=0), expected[name], atol=0.002)


@pytest.mark.parametrize(
    "case",
    [
        "faults/dce_averaged",
        "faults/fmri_averaged",
        "faults/siemens_pcasl_averaged",
        "faults/tr_lost",
        "vendor/ge_classic_repeats",
        "vendor/parrec_dynamics",
        "vendor/philips_classic_dynamics",
        "vendor/siemens_xa61_enhanced_repeats",
    ],
)
def test_real_time_series(shared_data, tmp_path, case):
    assert_kept(shared_data / case / "in", tmp_path, ["RepetitionTime"], ["slice timing"] * ("/ge_" in case))


def test_real_ge_volumes_of_opposite_polarity_are_upright_and_apart(shared_data, tmp_path):
    source = shared_data / "faults/ge_pepolar_flipped/in"
    results = denoise_files([source], tmp_path / "out", Average(), format="nifti").results
    for result, reference in zip(results, convert(source, tmp_path / "reference")[::-1], strict=True):
        ours, theirs = nib.load(result.path), nib.load(reference)
        assert_same_in_space(ours.get_fdata(), ours.affine, theirs.get_fdata(), theirs.affine, atol=0)
        np.testing.assert_allclose(in_space(result.path)["phase encoding"], in_space(reference)["phase encoding"])
