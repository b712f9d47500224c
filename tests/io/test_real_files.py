"""Real scanner files, against conversions by dcm2niix and nibabel."""

import gzip
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan

from .synthetic import assert_same_in_space, save_nifti

# For each scan of a case, the reference's magnitude and phase.
REFERENCES = {
    **{f"compressed_{codec}": [("s4",)] for codec in ("rle", "jpeg", "jpegls", "j2k")},
    "ge_classic_repeats": [("s2",)],
    "parrec_dynamics": [("phantom_EPI_asc_CLEAR_2_1",)],
    "parrec_magphase_dynamics_xtc": [("nibabel_mag", "nibabel_ph")],
    "parrec_magphase_phantom": [("fieldmap",)],
    "philips_classic_dynamics": [("s201",)],
    "philips_classic_magphase_phantom": [("s1301_e1", "s1301_e1_ph"), ("s1301_e2", "s1301_e2_ph")],
    "philips_classic_real_only": [("s1501_real",)],
    "philips_enhanced_b0map_not_complex": [("s801_e1",)],
    "philips_enhanced_magphase_phantom": [("s1101",)],
    "siemens_classic_phasediff": [("s2_e2",)],
    "siemens_xa61_enhanced_repeats": [("s2",)],
}
WITH_A_MAP = ("parrec_magphase_phantom", "philips_enhanced", "siemens_classic_phasediff")


@pytest.mark.parametrize("folder", ["in", "ref"])
@pytest.mark.parametrize("case", REFERENCES)
def test_values_and_world_coordinates_match_the_reference(shared_data, case, folder):
    survey = find_scans([shared_data / "vendor" / case / folder])
    assert survey.refused == []
    assert len(survey.unused_images) == case.startswith(WITH_A_MAP)
    for found, names in zip(survey.scans[0].results, REFERENCES[case], strict=True):
        magnitude, *phase = (nib.load(shared_data / "vendor" / case / "ref" / f"{name}.nii.gz") for name in names)
        expected = magnitude.get_fdata() * (np.exp(1j * phase[0].get_fdata()) if phase else 1)
        expected = np.moveaxis(expected.reshape(*expected.shape[:3], -1), -1, 0)
        scan = found.load()
        assert (scan.is_complex, len(scan.repeats)) == (bool(phase), len(expected))
        # dcm2niix takes the zero of a phase or real image from a rounded tag, and PAR headers round positions.
        tolerance = (1e-3 if phase or "real" in case else 1e-6) * np.abs(expected).max()
        for index in (0, -1):
            assert_same_in_space(scan.repeats[index], scan.affine, expected[index], magnitude.affine, tolerance, 0.05)


def test_a_header_without_its_data_is_refused(shared_data):
    with pytest.raises(Refusal, match="data file"):
        read_scan(shared_data / "vendor/parrec_real_imag_header_only/in")


def test_a_real_par_header_with_four_components_gives_three_complex_echoes(shared_data, tmp_path):
    (source,) = (shared_data / "vendor/parrec_real_imag_header_only/in").iterdir()
    path = Path(shutil.copy(source, tmp_path / "a.PAR"))
    np.random.default_rng(0).integers(0, 4096, 80 * 80 * 30 * 12, np.uint16).tofile(path.with_suffix(".REC"))
    with path.open() as par, path.with_suffix(".REC").open("rb") as rec:
        header = nib.parrec.PARRECHeader.from_fileobj(par, strict_sort=True)
        labels, values = header.get_volume_labels(), np.asarray(nib.parrec.PARRECArrayProxy(rec, header, scaling="fp"))
    real, imaginary = (np.moveaxis(values[..., labels["image_type_mr"] == code], -1, 0) for code in (1, 2))
    scans = [found.load().repeats[0] for found in find_scans([path]).scans[0].results]
    np.testing.assert_allclose(scans, real + 1j * imaginary, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The DICOM readers are highly experimental")
def test_the_siemens_mosaics_that_nibabel_ships_match_its_reader(tmp_path):
    from nibabel.nicom import dicomwrappers

    for name in ("siemens_dwi_0", "siemens_dwi_1000"):
        source = Path(dicomwrappers.__file__).parent / "tests/data" / f"{name}.dcm.gz"
        if not source.exists():
            pytest.skip("this nibabel was packaged without its test data")
        (tmp_path / name).write_bytes(gzip.decompress(source.read_bytes()))
    scan, reference = read_scan(tmp_path), dicomwrappers.wrapper_from_file(tmp_path / name)
    to_ras = np.diag([-1, -1, 1, 1]) @ reference.affine
    assert_same_in_space(scan.repeats[1], scan.affine, reference.get_data(), to_ras, atol=0, millimetres=0.01)


@pytest.mark.parametrize("lost", ["SequenceName", "private tags"])
def test_a_phase_difference_is_still_known_after_anonymisation(shared_data, tmp_path, lost):
    for path in (shared_data / "vendor/siemens_classic_phasediff/in").glob("e2_01*"):
        image = pydicom.dcmread(path)
        image.remove_private_tags() if lost == "private tags" else delattr(image, lost)
        image.save_as(tmp_path / path.name)
    survey = find_scans([tmp_path])
    assert [scan.is_complex for scan in survey.scans] == [False]
    assert "phase difference" in survey.unused_images[0].reason


@pytest.mark.parametrize(
    "case", ["philips_classic_magphase_phantom", "siemens_classic_phasediff", "ge_classic_repeats"]
)
def test_a_real_series_without_its_last_slice_is_refused(shared_data, tmp_path, case):
    heights = {
        path: float(pydicom.dcmread(path, specific_tags=["ImagePositionPatient"]).ImagePositionPatient[2])
        for path in (shared_data / "vendor" / case / "in").iterdir()
    }
    with pytest.raises(Refusal, match="missing at one end"):
        read_scan([path for path, height in heights.items() if height < max(heights.values())])


def test_philips_real_and_imaginary_with_a_real_scan_s_tags(shared_data, tmp_path):
    source = shared_data / "vendor/philips_classic_magphase_phantom/in"
    expected = find_scans([source]).scans[0].results[0].load()
    step = float(np.abs(expected.repeats).max()) / 2047
    for z, frame in enumerate(expected.header[0]):
        for letter, part in (("R", np.real), ("I", np.imag)):
            image = pydicom.dcmread(frame.path)
            image.SOPInstanceUID = pydicom.uid.generate_uid()
            image.ImageType = ["ORIGINAL", "PRIMARY", f"{letter}_FFE", letter, "FFE"]
            image[0x20051011].value, image[0x2005100D].value, image[0x2005100E].value = letter, 2047.5, 1 / step
            image.PixelData = np.rint(part(expected.repeats[0, :, :, z]).T / step + 2047.5).astype("<u2").tobytes()
            image.save_as(tmp_path / f"{letter}{z}")
    np.testing.assert_allclose(read_scan(tmp_path).repeats, expected.repeats, atol=0.71 * step)


@pytest.mark.parametrize("case", ["philips_epi_brain", "single_ulf_3dfse_sagittal"])
def test_a_real_phase_is_known_without_a_label_and_its_magnitude_is_not_mistaken(shared_data, tmp_path, case):
    values = read_scan(shared_data / "repeats" / case).repeats
    magnitude = np.rint(np.abs(values) / np.abs(values).max() * 4095)
    np.testing.assert_array_equal(read_scan(save_nifti(tmp_path / "a.nii", magnitude)).repeats, magnitude)
    with pytest.raises(Refusal, match="is a phase image"):
        read_scan(save_nifti(tmp_path / "b.nii", np.rint((np.angle(values) / np.pi + 1) * 2047.5)))
