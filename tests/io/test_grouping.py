"""Relaxometry that was saved as separate scans, and the remedies of refusals about what belongs together."""

import re
from pathlib import Path

import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options

from .synthetic import affine, classic, levels, save_dicom, save_nifti, save_parrec

THREE, TIMES = levels(repeats=3), (50, 400, 1100)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dicom_folders(*tags, repeats=1):
    """A series in a folder for each set of tags. Later ones have lower numbers."""
    for index, own in enumerate(tags):
        save_dicom(Path(f"in/{index}"), classic(np.roll(THREE, -index, 0)[:repeats], series=9 - index, **own))
    return sorted(Path("in").iterdir())


def nifti_files(*sidecars, pattern="in/{}.nii", volumes=1):
    return [save_nifti(Path(pattern.format(n)), THREE[[n] * volumes], **own) for n, own in enumerate(sidecars)]


@pytest.mark.parametrize("options", [Options(), Options(series=True)])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: dicom_folders(*({"InversionTime": time} for time in TIMES)), "inversion-recovery"),
        (lambda: dicom_folders(*({"EchoTime": time} for time in TIMES)), "multi-echo"),
        (lambda: dicom_folders(*({"SeriesDescription": f"T1rho TSL{time}ms"} for time in TIMES)), "spin-lock"),
        (lambda: nifti_files(*({"InversionTime": time, "EchoTime": 1} for time in TIMES)), "inversion-recovery"),
        (lambda: nifti_files(*({"SpinLockTime": time} for time in TIMES)), "spin-lock"),
    ],
)
def test_scans_that_differ_only_in_a_timing_are_one_series_with_a_result_each(make, kind, options):
    paths = make()
    for inputs in (paths, [Path("in")]):
        found = find_scans(inputs, options).only_scan("")
        assert found.kind == kind and found.contrasts == (0, 1, 2)
        np.testing.assert_array_equal(found.load().repeats, THREE)
    assert len(found.results) == 3


def test_the_repeats_of_each_inversion_time_are_combined():
    dicom_folders(*({"InversionTime": time} for time in TIMES), repeats=2)
    assert read_scan(Path("in")).contrasts == (0, 0, 1, 1, 2, 2)


@pytest.mark.parametrize("odd", [{"RepetitionTime": 5}, {"patient": "Bob"}, {"matrix": affine(origin=(0, 0, 0))}])
def test_scans_that_also_differ_otherwise_stay_apart(odd):
    dicom_folders({"InversionTime": 1}, {"InversionTime": 2}, {"InversionTime": 3, **odd})
    assert len(find_scans([Path("in")]).scans) == 3


@pytest.mark.parametrize("times", [(2.96, 2.98, 3.02), (10, 80, None)])
def test_a_cohort_on_one_grid_is_no_series_though_its_echo_times_vary(times):
    nifti_files(*({"EchoTime": time} for time in times))
    assert len(find_scans([Path("in")]).scans) == 3


@pytest.mark.parametrize("field", ["ManufacturersModelName", "ImageOrientationPatientDICOM"])
def test_a_registered_cohort_from_several_sites_is_no_series(field):
    values = ("a", "b", "c") if "Name" in field else [[1, tilt, 0, -tilt, 1, 0] for tilt in (0, 0.01, 0.02)]
    nifti_files(*({"EchoTime": time, field: value} for time, value in zip(TIMES, values, strict=True)))
    assert len(find_scans([Path("in")]).scans) == 3


def test_a_scan_without_an_inversion_stays_out_of_the_series_beside_it():
    nifti_files(*({"EchoTime": 1, "InversionTime": time} for time in TIMES))
    save_nifti(Path("in/other.nii"), THREE[:1], EchoTime=1)
    assert [len(scan.results) for scan in find_scans([Path("in")]).scans] == [3, 1]


def test_par_files_of_no_named_patient_are_not_joined_across_folders():
    for echo in (1, 2, 3):
        save_parrec(Path(f"in/{echo}/a.par"), [{"stored": THREE[echo - 1], "echo": echo}], patient="")
    assert len(find_scans([Path("in")]).scans) == 3


def test_series_joins_unmarked_images_in_the_order_given_but_no_4d_files_or_subjects():
    np.testing.assert_array_equal(read_scan(dicom_folders({}, {}, {}), Options(series=True)).repeats, THREE)
    nifti_files({}, {}, pattern="cohort/{}.nii", volumes=2)
    for subject in "ab":
        nifti_files({}, {}, pattern=f"cohort/{subject}/{{}}.nii")
    assert [len(scan.results) for scan in find_scans([Path("cohort")], Options(series=True)).scans] == [1, 1, 2, 2]


FLIPS = [{"FlipAngle": angle} for angle in (5, 10, 20)]
CASES = {
    "unmarked series": (lambda: dicom_folders({}, {}, {}), {}, ["--as-repeats", "--series"]),
    "flip angles": (lambda: dicom_folders(*FLIPS), {}, ["--series"]),
    "repeated flip angles": (lambda: dicom_folders(*FLIPS, repeats=2), {"as_repeats": True}, ["--series"]),
    "inversion times": (
        lambda: dicom_folders(*({"InversionTime": time, "RepetitionTime": 900 + time} for time in TIMES)),
        {"as_repeats": True},
        ["--series"],
    ),
    "a file in each folder": (
        lambda: [path.parent for path in nifti_files(*FLIPS, pattern="in/{}/a.nii")],
        {"as_repeats": True},
        ["--series"],
    ),
    "named files": (lambda: nifti_files(*FLIPS), {}, ["--series", "--each"]),
    "named runs": (lambda: nifti_files({}, {}, pattern="in/{}_bold.nii", volumes=2), {}, ["--series"]),
    "runs in folders": (lambda: dicom_folders(*[{"ScanningSequence": "EP"}] * 2, repeats=2), {}, []),
    "two images a slice": (
        lambda: dicom_folders({"AcquisitionNumber": 1}, repeats=2),
        {},
        ["--as-repeats", "--series"],
    ),
    "two grids": (lambda: dicom_folders({}, {"matrix": affine(origin=(0, 0, 0))}), {"series": True}, []),
    "no imaginary part": (
        lambda: [save_nifti(Path(f"a{end}.nii"), THREE) for end in ("", "_imag")],
        {},
        ["--ignore-phase"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_option_that_a_refusal_names_gives_one_scan(case):
    make, given, expected = CASES[case]
    inputs = make()
    with pytest.raises(Refusal) as refusal:
        read_scan(inputs, Options(**given))
    named = re.findall(r"(?<!instead of )--(?!output)[a-z-]+", str(refusal.value))
    assert named == expected
    for option in named:
        assert len(read_scan(inputs, Options(**{option[2:].replace("-", "_"): True})).repeats) > 1


@pytest.mark.parametrize(
    ("make", "given"),
    [
        (lambda: nifti_files({"PatientID": "a"}, {"PatientID": "b"}), {}),
        (lambda: dicom_folders({}, {"patient": "Bob"}), {"as_repeats": True}),
        (lambda: nifti_files({}, {}, pattern="in/{}_bold.nii", volumes=2), {}),
    ],
)
def test_the_folder_that_a_refusal_names_gives_a_scan_for_each(make, given):
    with pytest.raises(Refusal, match="their folder"):
        read_scan(make(), Options(**given))
    assert len([scan.load() for scan in find_scans([Path("in")]).scans]) == 2
