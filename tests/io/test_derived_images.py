"""Masks, labels and fitted maps are not denoised."""

import nibabel as nib
import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan

from .synthetic import AFFINE, classic, levels, save_dicom, save_nifti

SHAPE = (48, 48, 6)
ATLAS = np.kron(np.arange(72).reshape(1, 6, 6, 2) * 30, np.ones((8, 8, 3))).astype(np.uint16)
NOISE = np.random.default_rng(0).normal(0, 1, (1, *SHAPE))


def unused(folder):
    return {path.name: reason for path, reason in find_scans([folder]).unused_images}


@pytest.mark.parametrize(
    "name", ["brain_mask", "sub-1_label-GM_probseg", "t1_pve_0", "sub-1_MTsat", "dti_FA", "T1_map"]
)
def test_a_name_counts_in_a_folder_but_not_for_a_named_file(tmp_path, name):
    path = save_nifti(tmp_path / f"{name}.nii", levels())
    assert list(unused(tmp_path)) == [path.name]
    np.testing.assert_array_equal(read_scan(path).repeats, levels())


def test_names_that_only_resemble_those_are_read(tmp_path):
    for name in ("t1_masked", "gre_FA15", "patient_AD", "pcasl_label", "gre_field_map", "T1map_e1", "dti_FA", "dti_RD"):
        save_nifti(tmp_path / f"{name}.nii", levels())
    assert list(unused(tmp_path)) == ["dti_FA.nii", "dti_RD.nii"]


def test_a_header_counts_in_a_folder(tmp_path):
    for intent in ("label", "z score"):
        image = nib.Nifti1Image(levels()[0], AFFINE)
        image.header.set_intent(intent)
        nib.save(image, tmp_path / f"{intent[0]}.nii")
    save_nifti(tmp_path / "m.nii", levels(), Type="Brain")
    save_nifti(tmp_path / "t.nii", levels(), Units="ms")
    assert list(unused(tmp_path)) == ["l.nii", "m.nii", "t.nii", "z.nii"]
    np.testing.assert_array_equal(read_scan(tmp_path / "l.nii").repeats, levels())


@pytest.mark.parametrize("values", [ATLAS, (ATLAS > 1500) * 255.0, levels(shape=SHAPE) % 4])
def test_labels_are_known_by_their_values(tmp_path, values):
    path = save_nifti(tmp_path / "a.nii.gz", values)
    save_dicom(tmp_path, classic(values.astype(np.uint16), ImageType=["DERIVED", "SECONDARY"]))
    assert list(unused(tmp_path).values()) == ["a mask or label image"] * 2
    with pytest.raises(Refusal, match=r"a\.nii\.gz: a mask or label image"):
        read_scan(path)


@pytest.mark.parametrize(
    "values",
    [
        np.rint(ATLAS / 100 + NOISE).clip(0),
        np.where(ATLAS > 1800, levels(shape=SHAPE) // 8, ATLAS > 0),
        levels(shape=(24, 24, 6)).repeat(2, 1).repeat(2, 2) // 64,
        np.full((1, *SHAPE), 20.0),
    ],
    ids=["coarse", "padded", "enlarged", "constant"],
)
def test_other_whole_numbers_are_no_labels(tmp_path, values):
    save_nifti(tmp_path / "a.nii", values)
    np.testing.assert_array_equal(read_scan(tmp_path).repeats, values)
