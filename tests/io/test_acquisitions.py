import json
from dataclasses import asdict

import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options
from nexdenoise.scan import Acquisition

from .synthetic import affine, classic, levels, save_dicom, save_nifti, save_parrec

EACH = Options(each=True)


def test_dicom_says_how_it_was_acquired(tmp_path):
    tags = {"AcquisitionMatrix": [0, 5, 3, 0], "InversionTime": 2200, "DiffusionBValue": 800.0}
    tags["DiffusionGradientOrientation"] = [0.6, 0.0, 0.8]
    images = classic(levels(repeats=2), **tags)
    for image in images[4:]:
        image.AcquisitionTime = "101532.5"
    save_dicom(tmp_path, images)
    expected = Acquisition(0.03, 2.2, 800, (-0.6, 0, 0.8), 2.5, (3, 5, None), True, 2.5)
    assert read_scan(tmp_path).acquisitions == (expected,) * 2


def test_par_says_how_it_was_acquired(tmp_path):
    path = save_parrec(tmp_path / "a.PAR", [{"stored": levels()[0], "echo": 2}])
    lines = b". Scan mode : MS\r\n. Scan resolution  (x, y) : 5 3\r\n. Preparation direction : Right-Left\r\n"
    path.write_bytes(path.read_bytes().replace(b".  Patient", lines + b".  Patient"))
    expected = Acquisition(echo_time=0.02, acquired_matrix=(3, 5, None), is_2d=True, slice_thickness=2)
    assert read_scan(path).acquisitions == (expected,)


def test_a_sidecar_says_how_it_was_acquired_and_a_bare_image_does_not(tmp_path):
    fields = {"EchoTime": [0.01, 0.02], "RepetitionTime": 3, "MRAcquisitionType": "2D", "SliceThickness": 2}
    fields |= {"PhaseEncodingDirection": "j-", "AcquisitionMatrixPE": 3, "ReconMatrixPE": 5, "BaseResolution": 4}
    scan = read_scan(save_nifti(tmp_path / "a.nii", levels(repeats=2), **fields), EACH)
    assert scan.acquisitions == tuple(
        Acquisition(te, None, None, None, 3, (4, 3, None), True, 2) for te in (0.01, 0.02)
    )
    assert read_scan(save_nifti(tmp_path / "b.nii", levels(repeats=2))).acquisitions == (Acquisition(),) * 2


@pytest.mark.parametrize("x_step", [1, -1])
@pytest.mark.parametrize("bvec", ["0 0.6\n0 0.8\n0 0\n", "nan,nan,nan\r\n0.6,0.8,0\r\n"])
def test_fsl_directions_do_not_depend_on_the_order_of_the_voxels(tmp_path, x_step, bvec):
    path = save_nifti(tmp_path / "a.nii", levels(repeats=2), affine((0, 0, 0), (x_step, 2, 3)))
    (tmp_path / "a.bval").write_text("0 1000\n")
    (tmp_path / "a.bvec").write_text(bvec)
    weighting = [(one.b_value, one.diffusion_direction) for one in read_scan(path, EACH).acquisitions]
    assert weighting == [(0, None), (1000, pytest.approx((-0.6, 0.8, 0)))]


def test_real_scanner_files_agree_with_dcm2niix(shared_data):
    cases = [folder for folder in (shared_data / "vendor").glob("*/ref") if any(folder.glob("*.json"))]
    for case in (case for case in cases if "real_only" not in case.parent.name):
        ours, theirs = (find_scans([folder]).scans[0] for folder in (case.with_name("in"), case))
        assert json.loads(theirs.sidecars[0].read_text())["EchoTime"] == theirs.acquisitions[0].echo_time
        found, stated = (asdict(scan.acquisitions[0]) for scan in (ours, theirs))
        for values in (found, stated):
            values.update(zip("xyz", values.pop("acquired_matrix"), strict=True))
        stated = {name: value for name, value in stated.items() if value is not None}
        assert {name: found[name] for name in stated} == pytest.approx(stated, rel=0.01), case


def test_runs_before_and_after_a_contrast_agent_are_no_repeats(tmp_path):
    agents = [{}, {"ContrastBolusAgent": "NONE"}, *[{"ContrastBolusIngredient": "GADOLINIUM"}] * 2]
    paths = [save_nifti(tmp_path / f"sub-1_run-{n}_T1w.nii", levels(n), **agent) for n, agent in enumerate(agents, 1)]
    scans = {scan.name: scan.sources for scan in find_scans([tmp_path]).scans}
    assert scans == {"sub-1_run-1_T1w": tuple(paths[:2]), "sub-1_run-3_T1w": tuple(paths[2:])}
    for inputs, options in ((paths[1:3], Options()), (tmp_path, Options(as_repeats=True))):
        with pytest.raises(Refusal, match="differ in contrast agent"):
            read_scan(inputs, options)
    assert len(read_scan(paths, EACH).repeats) == 4


def test_series_before_and_after_a_contrast_agent_are_not_joined(tmp_path):
    for series, agent in enumerate(("", "Gadovist", "GADOVIST")):
        save_dicom(tmp_path / str(series), classic(levels(series), series=series, ContrastBolusAgent=agent))
    with pytest.raises(Refusal, match="differ in contrast agent"):
        read_scan(tmp_path, Options(as_repeats=True))
    after = read_scan([tmp_path / "1", tmp_path / "2"], Options(as_repeats=True))
    np.testing.assert_array_equal(after.repeats, [levels(1)[0], levels(2)[0]])


@pytest.mark.parametrize(
    ("vendor", "tags", "expected"),
    [
        ("philips", {"MRAcquisitionType": "2D", "SliceThickness": 4}, (8, 4, None)),
        ("ge", {"MRAcquisitionType": "3D", "SliceThickness": 4}, (8, 4, 3)),
    ],
)
def test_overlapping_slices_of_a_3d_scan_are_interpolated(tmp_path, vendor, tags, expected):
    stored, matrix = levels(shape=(8, 8, 6)), affine(spacing=(1, 1, 2))
    save_dicom(tmp_path, classic(stored, vendor=vendor, matrix=matrix, AcquisitionMatrix=[8, 0, 0, 4], **tags))
    assert read_scan(tmp_path).acquisition.acquired_matrix == expected


def test_siemens_states_partial_fourier_and_slice_resolution_in_its_protocol(tmp_path):
    images = classic(levels(), MRAcquisitionType="3D")
    lines = (
        b"sKSpace.ucPhasePartialFourier = 0x4\nsKSpace.ucSlicePartialFourier\t = \t8\nsKSpace.dSliceResolution = 0.5\n"
    )
    for image in images:
        image.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x20, "OB", lines)
    save_dicom(tmp_path, images)
    acquisition = read_scan(tmp_path).acquisition
    assert (acquisition.partial_fourier, acquisition.acquired_matrix[2]) == (6 / 8 * 7 / 8, 2)


def test_a_sidecar_s_matrix_follows_the_axes_that_dcm2niix_reordered(tmp_path):
    fields = {"MRAcquisitionType": "3D", "ImageOrientationPatientDICOM": [0, 1, 0, 0, 0, -1], "PartialFourier": 0.75}
    fields |= {"InPlanePhaseEncodingDirectionDICOM": "ROW", "AcquisitionMatrixPE": 4, "BaseResolution": 2}
    path = save_nifti(tmp_path / "a.nii", levels(), np.eye(4), SliceThickness=2, **fields)
    acquisition = read_scan(path).acquisition
    assert (acquisition.acquired_matrix, acquisition.partial_fourier) == ((3, 4, 2), 0.75)
