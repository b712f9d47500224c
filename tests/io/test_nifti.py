import gzip
import hashlib
import json
import tracemalloc

import nibabel as nib
import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan, write_image

from .synthetic import AFFINE, SHAPE, affine, complex_values, levels, save_nifti


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII", "a.hdr"])
def test_the_last_axis_is_the_repeats(tmp_path, name):
    values = complex_values(shape=(6, 5, 35))
    scan = read_scan(save_nifti(tmp_path / name, values))
    assert scan.repeats.dtype == np.complex64
    np.testing.assert_array_equal(scan.repeats, values)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 1), (6, 5, 1, 1, 1)])
def test_a_scaled_big_endian_slice_is_one_volume(tmp_path, shape):
    stored = np.arange(30, dtype=">i2").reshape(shape)
    image = nib.Nifti1Image(stored, AFFINE, nib.Nifti1Header(endianness=">"), dtype=">i2")
    image.header.set_slope_inter(0.5, 3)
    nib.save(image, tmp_path / "a.nii")
    np.testing.assert_array_equal(read_scan(tmp_path / "a.nii").repeats, stored.reshape(1, 6, 5, 1) * 0.5 + 3)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("codes", [(1, 4), (1, 0), (0, 2), (0, 0)])
def test_a_result_keeps_qform_sform_and_units_but_no_text(tmp_path, kind, codes):
    source = kind(levels()[0], None)
    source.header.set_qform(affine((1, 2, 3), (1e-3, 2e-3, 3e-3)), codes[0])
    source.header.set_sform(affine((40, 0, 5), (1e-3, 2e-3, 3e-3)), codes[1])
    source.header.set_xyzt_units("meter", "msec")
    source.header["descrip"] = source.header["aux_file"] = "Ann Miller"
    source.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Ann Miller"))
    nib.save(source, tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    assert scan.spacing == pytest.approx((1, 2, 3))
    write_image(scan, scan.repeats[0] / 3, tmp_path / "b.nii", {"version": "1"})
    before, after = nib.load(tmp_path / "a.nii").header, nib.load(tmp_path / "b.nii").header
    assert (after["qform_code"], after["sform_code"], after.get_xyzt_units()) == (*codes, ("meter", "msec"))
    np.testing.assert_array_equal(after.get_qform(), before.get_qform())
    np.testing.assert_array_equal(after.get_sform(), before.get_sform())
    np.testing.assert_array_equal(read_scan(tmp_path / "b.nii").repeats, scan.repeats / 3)
    assert (after.get_data_dtype(), after["descrip"].item()) == (np.float32, b"nexdenoise")
    assert b"Miller" not in (tmp_path / "b.nii").read_bytes()


def test_complex_series_and_nans_survive_with_a_sidecar(tmp_path):
    values = complex_values(repeats=3)
    values[1, 2, 3, 1] = np.nan
    scan = read_scan(save_nifti(tmp_path / "a.nii", values))
    write_image(scan, scan.repeats, tmp_path / "b.nii.gz", {"version": "1"})
    np.testing.assert_array_equal(read_scan(tmp_path / "b.nii.gz").repeats, values)
    record = json.loads((tmp_path / "b.json").read_text())
    assert record["version"] == "1"
    assert record["result_sha256"] == hashlib.sha256((tmp_path / "b.nii.gz").read_bytes()).hexdigest()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.2, 0.9, 0.999])
def test_a_truncated_file_is_refused(tmp_path, capfd, name, kept):
    path = save_nifti(tmp_path / name, complex_values())
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(Refusal, match=r"a\.nii.*(truncated|empty)"):
        read_scan(path)
    assert capfd.readouterr().err == ""


def test_a_changed_byte_in_a_compressed_file_is_refused(tmp_path):
    data = bytearray(gzip.compress(save_nifti(tmp_path / "a.nii", levels()).read_bytes(), compresslevel=0))
    data[-20] ^= 1
    (tmp_path / "b.nii.gz").write_bytes(data)
    with pytest.raises(Refusal, match="damaged"):
        read_scan(tmp_path / "b.nii.gz")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((3000, 3000, 3000), "limit"), ((256, 256, 256, 999), "truncated"), ((400, 400, 400), "truncated")],
)
def test_a_header_that_claims_too_much_is_refused_unread(tmp_path, shape, cause):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    assert cause in str(find_scans([tmp_path / "a.nii.gz"]).refused[0].refusal)


@pytest.mark.parametrize(
    ("image", "name", "cause"),
    [
        (nib.Nifti1Image(np.ones((*SHAPE, 2, 3), np.float32), AFFINE), "a.nii", "several axes"),
        (nib.Nifti1Image(np.ones(SHAPE, [("R", "u1"), ("G", "u1"), ("B", "u1")]), AFFINE), "a.nii", "colours"),
        (nib.AnalyzeImage(np.ones(SHAPE, np.float32), AFFINE), "a.hdr", "left from right"),
    ],
)
def test_other_kinds_of_image_are_refused(tmp_path, image, name, cause):
    nib.save(image, tmp_path / name)
    with pytest.raises(Refusal, match=cause):
        read_scan(tmp_path / name)


def test_signed_images_are_read_but_not_ct_or_phase(tmp_path):
    magnitude = np.zeros((1, 32, 32, 4), np.float32)
    magnitude[:, 8:24, 8:24] = 100
    ringing = magnitude + np.random.default_rng(0).normal(0, 2, magnitude.shape).astype(np.float32)
    inverted_fluid = ringing.copy()
    inverted_fluid[:, 12:18, 12:18] -= 160
    for signed in (ringing, inverted_fluid, (ringing - ringing.mean()) / ringing.std()):
        for name in ("a.nii", "sub-1_part-real_T1w.nii"):
            np.testing.assert_array_equal(read_scan(save_nifti(tmp_path / name, signed)).repeats, signed)
    phase = np.angle(complex_values(repeats=1, shape=(32, 32, 4)))
    for other, cause in ((magnitude * 10 - 1000, "as in CT"), (phase, "is a phase image")):
        with pytest.raises(Refusal, match=cause):
            read_scan(save_nifti(tmp_path / "b.nii", other))
    with pytest.raises(Refusal, match="regions are negative"):
        read_scan([save_nifti(tmp_path / "c.nii", inverted_fluid), save_nifti(tmp_path / "c_ph.nii", phase)])


def test_loading_makes_no_second_copy(tmp_path):
    values = complex_values(shape=(32, 32, 160))
    save_nifti(tmp_path / "a.nii.gz", np.abs(values))
    save_nifti(tmp_path / "a_ph.nii.gz", np.angle(values))
    (found,) = find_scans([tmp_path]).scans
    tracemalloc.start()
    found.load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * values.nbytes
