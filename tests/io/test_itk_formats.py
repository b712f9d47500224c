import importlib.util
import sys

import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import read_scan, write_image
from nexdenoise.options import Options

from .synthetic import affine, complex_values, levels, save_nifti

needs_itk = pytest.mark.skipif(not importlib.util.find_spec("itk"), reason="needs the itk extra")
STORED = levels(repeats=2)
AXES = "(0,2,0) (-1,0,0) (0,0,3)"
RAS = np.array([[0, 1, 0, -4], [-2, 0, 0, -5], [0, 0, 3, 6], [0, 0, 0, 1]])


def save_nrrd(path, data, sizes, directions, kinds, kind="ushort"):
    header = (
        f"NRRD0004\ntype: {kind}\ndimension: 4\nspace: left-posterior-superior\nsizes: {sizes}\nkinds: {kinds}\n"
        f"space directions: {directions}\nspace origin: (4,5,6)\nendian: little\nencoding: raw\n\n"
    )
    path.write_bytes(header.encode() + data.tobytes())
    return path


@needs_itk
def test_a_list_axis_is_the_repeats_wherever_it_stands(tmp_path):
    first = save_nrrd(tmp_path / "a.nrrd", STORED.T, "2 6 5 4", f"none {AXES}", "list space space space")
    last = save_nrrd(tmp_path / "b.nrrd", STORED.swapaxes(1, 3), "6 5 4 2", f"{AXES} none", "space space space list")
    for scan in map(read_scan, (first, last)):
        np.testing.assert_array_equal(scan.repeats, STORED)
        np.testing.assert_allclose(scan.affine, RAS)


@needs_itk
def test_complex_values_are_read_but_other_vectors_are_refused(tmp_path):
    values = complex_values(repeats=1)
    layout = (values.T, "2 6 5 4", f"none {AXES}")
    scan = read_scan(save_nrrd(tmp_path / "a.nrrd", *layout, "complex space space space", "float"))
    np.testing.assert_array_equal(scan.repeats, values)
    with pytest.raises(Refusal, match="vectors"):
        read_scan(save_nrrd(tmp_path / "b.nrrd", *layout, "vector space space space", "float"))


@needs_itk
def test_a_detached_metaimage_counts_its_data_as_a_source(tmp_path):
    (tmp_path / "voxels.raw").write_bytes(STORED[0].T.tobytes())
    (tmp_path / "a.mhd").write_text(
        "NDims = 3\nDimSize = 6 5 4\nElementSpacing = 2 1 3\nOffset = 4 5 6\nTransformMatrix = 0 1 0 -1 0 0 0 0 1\n"
        "BinaryData = True\nElementType = MET_USHORT\nElementDataFile = voxels.raw\n"
    )
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.repeats, STORED[:1])
    np.testing.assert_allclose(scan.affine, RAS)
    assert [path.name for path in scan.sources] == ["a.mhd", "voxels.raw"]


@needs_itk
@pytest.mark.parametrize("name", ["b.nrrd", "b.mha"])
@pytest.mark.parametrize("volumes", [0, slice(None)])
def test_a_result_reads_back_until_it_is_cut_short(tmp_path, capfd, name, volumes):
    scan = read_scan(save_nifti(tmp_path / "a.nii", STORED, affine(spacing=(1, 2, -3))))
    write_image(scan, scan.repeats[volumes], tmp_path / name, {})
    back = read_scan(tmp_path / name, Options(each=True))
    np.testing.assert_array_equal(back.repeats.squeeze(), STORED[volumes])
    np.testing.assert_allclose(back.affine, scan.affine, atol=1e-6)
    for length in (-9, 40):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
        with pytest.raises(Refusal, match=name):
            read_scan(tmp_path / name)
    assert capfd.readouterr().err == ""


def test_without_itk_the_refusal_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "itk", None)
    scan = read_scan(save_nifti(tmp_path / "a.nii", STORED))
    with pytest.raises(Refusal, match="pip install itk-io"):
        write_image(scan, scan.repeats[0], tmp_path / "b.mha", {})
    (tmp_path / "c.nrrd").write_text("NRRD0004")
    with pytest.raises(Refusal, match="pip install itk-io"):
        read_scan(tmp_path / "c.nrrd")


@needs_itk
@pytest.mark.parametrize("saved", ["b.nrrd", "b.mha"])
@pytest.mark.parametrize("name", ["c", "c.nii"])
def test_they_are_known_by_their_content(tmp_path, saved, name):
    scan = read_scan(save_nifti(tmp_path / "a.nii", STORED))
    write_image(scan, scan.repeats, tmp_path / saved, {})
    np.testing.assert_array_equal(read_scan((tmp_path / saved).rename(tmp_path / name)).repeats, STORED)


def test_the_gradients_of_a_diffusion_nrrd_are_read_in_its_measurement_frame(tmp_path):
    header = """NRRD0005
type: float
dimension: 4
space: left-posterior-superior
sizes: 3 2 2 2
kinds: list domain domain domain
space directions: none (1,0,0) (0,1,0) (0,0,1)
space origin: (0,0,0)
measurement frame: (0,1,0) (0,0,1) (1,0,0)
endian: little
encoding: raw
modality:=DWMRI
DWMRI_b-value:=1000
DWMRI_gradient_0000:=0 0 0
DWMRI_gradient_0001:=1 0 0
DWMRI_gradient_0002:=0 0.5 0

"""
    (tmp_path / "a.nrrd").write_bytes(header.encode() + np.ones(24, "<f4").tobytes())
    weightings = [(one.b_value, one.diffusion_direction) for one in read_scan(tmp_path).acquisitions]
    assert weightings == [(0, None), (1000, (0, -1, 0)), (250, (0, 0, 1))]
