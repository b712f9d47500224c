import json

import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan
from nexdenoise.options import Options

from .synthetic import affine, complex_values, levels, save_nifti

VALUES = complex_values()
ONE = VALUES[:1]


def names(folder, **options):
    survey = find_scans([folder], Options(**options))
    assert survey.refused == []
    return {scan.name: scan.repeat_count for scan in survey.scans}


@pytest.mark.parametrize(
    "files",
    [
        {"sub-1_part-mag_T1w": np.abs, "sub-1_part-phase_T1w": np.angle},
        {"sub-1_part-real_T1w": np.real, "sub-1_part-imag_T1w": np.imag},
        {"s5_e2": np.abs, "s5_e2_ph": np.angle},
        {"s5": np.abs, "s5_real": np.real, "s5_imaginary": np.imag},
        {"sub-1_magnitude1": np.abs, "sub-1_phase1": np.angle},
        {"mag": np.abs, "phase": np.angle},
    ],
)
def test_parts_are_paired_by_name(tmp_path, files):
    paths = [save_nifti(tmp_path / f"{name}.nii", part(VALUES)) for name, part in files.items()]
    for inputs in (tmp_path, paths[::-1]):
        np.testing.assert_allclose(read_scan(inputs).repeats, VALUES, rtol=1e-5)


def test_runs_are_repeats_in_the_order_of_their_numbers(tmp_path):
    paths = [
        save_nifti(tmp_path / f"sub-1/anat/sub-1_run-{run}_part-{word}_T1w.nii", part(VALUES[[index]]))
        for index, run in enumerate((2, 10))
        for word, part in (("real", np.real), ("imag", np.imag))
    ]
    assert names(tmp_path) == {"sub-1_T1w": 2}
    assert names(tmp_path, each=True) == {"sub-1_run-10_T1w": 1, "sub-1_run-2_T1w": 1}
    for inputs in (tmp_path, [paths[0], paths[2], paths[3], paths[1]]):
        np.testing.assert_array_equal(read_scan(inputs).repeats, VALUES)
    with pytest.raises(Refusal, match="repeat number"):
        read_scan([paths[0], paths[3]])
    paths[3].unlink()
    with pytest.raises(Refusal, match=r"1 imaginary volume\(s\) for 2 real"):
        read_scan(tmp_path)


def test_unrelated_files_are_repeats_only_when_the_user_says_so(tmp_path):
    paths = [save_nifti(tmp_path / f"knee_{number}.nii", VALUES[[number]]) for number in (0, 1)]
    assert names(tmp_path) == {"knee_0": 1, "knee_1": 1}
    np.testing.assert_array_equal(read_scan(paths).repeats, VALUES)
    np.testing.assert_array_equal(read_scan(tmp_path, Options(as_repeats=True)).repeats, VALUES)


def test_parts_can_be_given_by_option(tmp_path):
    real, imaginary, magnitude, phase = (
        save_nifti(tmp_path / f"{name}.nii", part(VALUES))
        for name, part in zip("abcd", (np.real, np.imag, np.abs, np.angle), strict=True)
    )
    np.testing.assert_array_equal(read_scan(real, Options(imaginary=(imaginary,))).repeats, VALUES)
    np.testing.assert_allclose(read_scan(magnitude, Options(phase=(phase,))).repeats, VALUES, rtol=1e-5)
    with pytest.raises(Refusal, match="named one by one"):
        read_scan(tmp_path, Options(phase=(phase,)))
    with pytest.raises(Refusal, match="disagree"):
        read_scan(phase.rename(tmp_path / "d_ph.nii"), Options(phase=(magnitude,)))


UNITS = {
    "milliradians": lambda phase: phase * 1000,
    "degrees": np.degrees,
    "signed-4096": lambda phase: phase / np.pi * 4096,
    "unsigned-4096": lambda phase: phase / np.pi * 2048 + 2048,
}


@pytest.mark.parametrize("units", UNITS)
def test_unknown_phase_units_are_asked_for(tmp_path, units):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    save_nifti(tmp_path / "a_ph.nii", UNITS[units](np.angle(VALUES)))
    with pytest.raises(Refusal, match=r"a_ph\.nii.*--phase-units"):
        read_scan(tmp_path)
    np.testing.assert_allclose(read_scan(tmp_path, Options(phase_units=units)).repeats, VALUES, rtol=1e-5)


@pytest.mark.parametrize(
    ("units", "sidecar"),
    [
        ("degrees", {"Units": "deg"}),
        ("milliradians", {"Manufacturer": "GE"}),
        ("signed-4096", {"Manufacturer": "Siemens", "Units": "arbitrary"}),
        ("signed-4096", {"Manufacturer": "Siemens", "Units": "rad"}),
        ("unsigned-4096", {"Manufacturer": "Siemens"}),
    ],
)
def test_phase_units_come_from_the_sidecar(tmp_path, units, sidecar):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    save_nifti(tmp_path / "a_ph.nii", UNITS[units](np.angle(VALUES)), **sidecar)
    np.testing.assert_allclose(read_scan(tmp_path).repeats, VALUES, rtol=1e-5)


@pytest.mark.parametrize(("factor", "units"), [(1, "milliradians"), (1, "signed-4096"), (1000, "radians")])
def test_units_that_the_values_contradict_are_refused(tmp_path, factor, units):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    save_nifti(tmp_path / "a_ph.nii", factor * np.angle(VALUES))
    with pytest.raises(Refusal, match="does not fit"):
        read_scan(tmp_path, Options(phase_units=units))


@pytest.mark.parametrize(
    ("name", "sidecar"),
    [
        ("a_ph", {"EchoTime1": 0.005, "EchoTime2": 0.007}),
        ("a_ph", {"PhilipsRescaleIntercept": -500}),
        ("a_ph", {"Units": "cm/s"}),
        ("a_real", {"Units": "Hz"}),
        ("a_phasediff", {}),
        ("a_fieldmaphz", {}),
    ],
)
def test_maps_are_not_taken_for_phase_and_are_reported(tmp_path, name, sidecar):
    magnitude = save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    other = save_nifti(tmp_path / f"{name}.nii", np.angle(VALUES), **sidecar)
    survey = find_scans([tmp_path])
    assert [scan.is_complex for scan in survey.scans] == [False]
    assert [unused.path for unused in survey.unused_images] == [other]
    with pytest.raises(Refusal, match="not the phase part"):
        read_scan(magnitude, Options(phase=(other,)))


def test_a_later_series_of_phase_finds_its_magnitude_by_the_sidecars(tmp_path):
    for series, time, values in ((2, "10:00:00.1", VALUES), (4, "10:09:00.1", VALUES[::-1])):
        save_nifti(tmp_path / f"s{series}.nii", np.abs(values), SeriesNumber=series, AcquisitionTime=time)
        save_nifti(tmp_path / f"s{series + 1}_ph.nii", np.angle(values), SeriesNumber=series + 1, AcquisitionTime=time)
    first, second = find_scans([tmp_path]).scans
    np.testing.assert_allclose(first.load().repeats, VALUES, rtol=1e-5)
    np.testing.assert_allclose(second.load().repeats, VALUES[::-1], rtol=1e-5)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a_ph": {}}, "magnitude is missing"),
        ({"a": {"ImageType": ["ORIGINAL", "PRIMARY", "P", "ND", "PHASE"]}}, "magnitude is missing"),
        ({"a": {}, "a_imag": {}}, "real part is missing.*--ignore-phase"),
        ({"a": {"EchoTime": 0.01, "RepetitionTime": 1}, "b": {"EchoTime": 0.1, "RepetitionTime": 4}}, "repetition"),
        ({"a": {"Modality": "CT"}}, "marks it as CT"),
        ({"a": {}, "b": {"FlipAngle": 5}, "c": {"FlipAngle": 20}}, "flip angle.*--series.*--each"),
        ({"a": {"EchoTime": 0.01}, "a_ph": {"EchoTime": 0.03}}, "not the phase part"),
        ({"sub-1_T1w": {}, "sub-2_T1w": {}}, "another patient"),
        ({"a": {"EchoTime": "thirty"}}, r"a\.json.*EchoTime"),
    ],
)
def test_files_that_do_not_make_one_scan_are_refused(tmp_path, files, cause):
    paths = [save_nifti(tmp_path / f"{name}.nii", np.abs(ONE), **sidecar) for name, sidecar in files.items()]
    with pytest.raises(Refusal, match=cause):
        read_scan(paths)


def test_ignore_phase_reads_the_magnitude_alone(tmp_path):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    save_nifti(tmp_path / "a_real.nii", VALUES.real)
    np.testing.assert_array_equal(read_scan(tmp_path, Options(ignore_phase=True)).repeats, np.abs(VALUES))


@pytest.mark.parametrize(
    ("values", "matrix", "cause"),
    [(ONE[..., :3], affine(), "6×5×4 voxels against 6×5×3"), (ONE, affine(origin=(-31, 12, 8)), "1 mm apart")],
)
def test_repeats_on_different_grids_are_refused(tmp_path, values, matrix, cause):
    with pytest.raises(Refusal, match=cause):
        read_scan([save_nifti(tmp_path / "a.nii", ONE), save_nifti(tmp_path / "b.nii", values, matrix)])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_sidecars_saved_on_windows_are_read(tmp_path, encoding):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    save_nifti(tmp_path / "a_ph.nii", np.angle(VALUES, deg=True))
    (tmp_path / "a_ph.json").write_text(json.dumps({"Units": "degrees"}, indent=1), encoding, newline="\r\n")
    np.testing.assert_allclose(read_scan(tmp_path).repeats, VALUES, rtol=1e-5)


def test_a_broken_sidecar_refuses_the_whole_scan(tmp_path):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    save_nifti(tmp_path / "a_ph.nii", np.angle(VALUES))
    (tmp_path / "a_ph.json").write_text('{\n"Units": "Hz",,\n}')
    survey = find_scans([tmp_path])
    assert survey.scans == []
    assert "a_ph.json: not valid JSON at line 2" in str(survey.refused[0].refusal)


@pytest.mark.parametrize("pattern", ["{}.nii", "{}/image.nii.gz", "{}/converted/image.nii"])
def test_the_nex_layout_is_one_scan_for_each_subject(tmp_path, pattern):
    for subject in ("knee1", "knee2"):
        save_nifti(tmp_path / subject / pattern.format("M"), np.abs(ONE))
        for repeat in (0, 1):
            save_nifti(tmp_path / subject / f"NEX{repeat + 1}" / pattern.format("R"), VALUES[[repeat]].real)
            save_nifti(tmp_path / subject / f"NEX{repeat + 1}" / pattern.format("I"), VALUES[[repeat]].imag)
    assert names(tmp_path) == {"knee1": 2, "knee2": 2}
    np.testing.assert_array_equal(read_scan(tmp_path / "knee1").repeats, VALUES)


@pytest.mark.parametrize("damage", ["empty", "dangling"])
def test_a_lost_phase_file_refuses_its_magnitude_too(tmp_path, damage):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    phase = tmp_path / "a_ph.nii.gz"
    phase.touch() if damage == "empty" else phase.symlink_to("nowhere")
    survey = find_scans([tmp_path])
    assert survey.scans == []
    assert ("is empty" if damage == "empty" else "No such file") in str(survey.refused[0].refusal)


def test_an_option_does_not_overrule_units_that_the_header_states_and_the_values_fit(tmp_path):
    save_nifti(tmp_path / "a.nii", np.abs(VALUES))
    save_nifti(tmp_path / "a_ph.nii", np.angle(VALUES, deg=True), Units="deg")
    with pytest.raises(Refusal, match="in degrees as its header says"):
        read_scan(tmp_path, Options(phase_units="milliradians"))


def test_an_unsigned_image_in_a_phase_folder_is_no_magnitude(tmp_path):
    save_nifti(tmp_path / "Phase/a.nii", levels())
    with pytest.raises(Refusal, match="magnitude is missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("pattern", ["knee_{}_rep1", "{}_1", "knee-{}2-left"])
def test_a_component_word_inside_a_name_counts_beside_its_partner(tmp_path, pattern):
    save_nifti(tmp_path / f"{pattern.format('phase')}.nii", np.abs(VALUES))
    assert not read_scan(tmp_path).is_complex
    save_nifti(tmp_path / f"{pattern.format('mag')}.nii", np.abs(VALUES))
    save_nifti(tmp_path / f"{pattern.format('phase')}.nii", np.angle(VALUES) % (2 * np.pi))
    np.testing.assert_allclose(read_scan(tmp_path).repeats, VALUES, rtol=1e-5)


def test_dixon_echoes_are_not_phase(tmp_path):
    stems = ("t1_in_phase", "t1_opp_phase", "t1_out-of-phase")
    for stem in stems:
        save_nifti(tmp_path / f"{stem}.nii", levels())
    assert names(tmp_path) == dict.fromkeys(stems, 1)


@pytest.mark.parametrize("prefix", ["sub-1", "sub-1_run-1"])
def test_the_echo_of_a_bids_field_map_is_no_part_of_its_subject_or_run(tmp_path, prefix):
    paths = [save_nifti(tmp_path / f"{prefix}_magnitude{echo}.nii", levels(echo)) for echo in (1, 2)]
    assert names(tmp_path) == {f"{prefix}_1": 1, f"{prefix}_2": 1}
    assert read_scan(paths).contrasts == (0, 1)


def test_named_images_in_a_phase_folder_are_not_averaged_with_their_magnitudes(tmp_path):
    magnitude = save_nifti(tmp_path / "mag/a.nii", np.abs(VALUES))
    phase = save_nifti(tmp_path / "phase/a.nii", np.angle(VALUES) % (2 * np.pi))
    np.testing.assert_allclose(read_scan([magnitude, phase]).repeats, VALUES, rtol=1e-5)


def test_phase_can_be_named_by_its_data_file(tmp_path):
    magnitude = save_nifti(tmp_path / "a.img", np.abs(VALUES))
    phase = save_nifti(tmp_path / "b.img", np.angle(VALUES) % (2 * np.pi))
    np.testing.assert_allclose(read_scan(magnitude, Options(phase=(phase,))).repeats, VALUES, rtol=1e-5)


@pytest.mark.parametrize("name", ["b.json", "b.raw", "b.raw.gz", "folder"])
@pytest.mark.parametrize("option", ["phase", "imaginary"])
def test_a_part_that_is_no_image_is_not_ignored(tmp_path, name, option):
    part = tmp_path / name
    part.write_text("{}") if part.suffix else part.mkdir()
    with pytest.raises(Refusal, match=f"{name}: "):
        find_scans([save_nifti(tmp_path / "a.nii", levels())], Options(**{option: (part,)}))


@pytest.mark.parametrize(
    ("units", "sidecar"),
    [
        ("unsigned-4096", {"Manufacturer": "Philips"}),
        ("unsigned-4096", {"Manufacturer": "GE"}),
        ("unsigned-4096", {"Units": "mrad"}),
        ("milliradians", {"Manufacturer": "Siemens"}),
    ],
)
def test_phase_is_not_read_in_units_that_merely_contain_its_range(tmp_path, units, sidecar):
    phase = np.linspace(-np.pi, np.pi, ONE.size).reshape(ONE.shape)
    save_nifti(tmp_path / "a.nii", np.abs(ONE))
    save_nifti(tmp_path / "a_ph.nii", UNITS[units](phase), **sidecar)
    with pytest.raises(Refusal, match="Give --phase-units"):
        read_scan(tmp_path)
    with pytest.raises(Refusal, match=f"one turn in {units}"):
        read_scan(tmp_path, Options(phase_units="signed-4096"))
    scan = read_scan(tmp_path, Options(phase_units=units))
    np.testing.assert_allclose(scan.repeats, np.abs(ONE) * np.exp(1j * phase), rtol=1e-5)


def noisy_ball():
    x, y, z = np.mgrid[-1:1:40j, -1:1:40j, -1:1:8j]
    return (x**2 + y**2 + z**2 < 0.8) * 2000 * (1.5 + y) * np.exp(2j * x) + complex_values(1, 1, x.shape)


@pytest.mark.parametrize("turn", [4095, 360, 2 * np.pi])
def test_an_unmarked_unsigned_phase_is_not_taken_for_a_magnitude(tmp_path, turn):
    values = noisy_ball()
    magnitude = save_nifti(tmp_path / "a.nii", np.abs(values))
    phase = save_nifti(tmp_path / "b.nii", (np.angle(values) / (2 * np.pi) + 0.5) * turn)
    for inputs in (phase, [magnitude, phase]):
        with pytest.raises(Refusal, match=r"b\.nii: .* is a phase image"):
            read_scan(inputs)


@pytest.mark.parametrize("percentile", [100, 90])
def test_a_magnitude_that_fills_12_bits_is_not_taken_for_a_phase(tmp_path, percentile):
    magnitude = np.abs(noisy_ball())
    magnitude = np.rint(4095 * np.minimum(magnitude / np.percentile(magnitude, percentile), 1))
    np.testing.assert_array_equal(read_scan(save_nifti(tmp_path / "a.nii", magnitude)).repeats, magnitude)


@pytest.mark.parametrize("raised", ["real", "imaginary"])
def test_a_part_that_has_lost_its_zero_is_refused(tmp_path, raised):
    for word, values in (("real", VALUES.real), ("imaginary", VALUES.imag)):
        save_nifti(tmp_path / f"a_{word}.nii", values + 2048 * (word == raised))
    with pytest.raises(Refusal, match=f"a_{raised}.nii: no value is negative"):
        read_scan(tmp_path)
