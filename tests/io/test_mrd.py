"""MRD files that ISMRMRD's generator writes, and simulated ones for what it cannot make."""

import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan, write_image
from nexdenoise.options import Options
from nexdenoise.resources import BUNDLE_ROOT

ismrmrd = pytest.importorskip("ismrmrd")
xsd = ismrmrd.xsd
raw = SimpleNamespace(**runpy.run_path(str(BUNDLE_ROOT / "scripts/raw_benchmark.py")))
needs_tools = pytest.mark.skipif(not shutil.which("ismrmrd_recon_cartesian_2d"), reason="needs ismrmrd-tools")

SLICE, SLAB = (40, 48, 1), (12, 30, 24)
NOISE, CALIBRATION = raw.flag("IS_NOISE_MEASUREMENT"), raw.flag("IS_PARALLEL_CALIBRATION")
AXES = Rotation.from_euler("xyz", (20, -35, 100), degrees=True).as_matrix()  # columns: read, phase and slice, in LPS
CENTRE = np.array([12.0, -30.0, 45.0])


def anatomy(shape):
    """An ellipsoid with a bright spot to one side along every axis."""
    x, y, z = np.meshgrid(*((np.arange(n) - n // 2) / n * 2 for n in shape), indexing="ij")
    spot = np.exp(-((x - 0.3) ** 2 + (y + 0.25) ** 2 + (z - 0.3 * (shape[2] > 1)) ** 2) / 0.05)
    return (0.5 + spot) * (1 - np.tanh(8 * (x**2 + y**2 + z**2 - 0.55)))


def kspace_of(image, coils=4):
    return raw.centred_fft(raw.coil_maps(image.shape, coils) * image)


TRUTH = anatomy(SLICE)
KSPACE = kspace_of(TRUTH)


def placed(records, position=CENTRE, axes=AXES):
    for name, vector in zip(("read_dir", "phase_dir", "slice_dir", "position"), (*axes.T, position), strict=True):
        records["head"][name] = vector
    return records


@pytest.fixture
def save(tmp_path):
    return lambda pieces, header=None, name="meas.h5": raw.write_mrd(
        tmp_path / name, header or raw.xml_header(SLICE), pieces
    )


def error(scan, truth, volume=0):
    return raw.error(abs(scan.repeats[volume]), truth)


def refusal(path):
    with pytest.raises(Refusal) as caught:
        read_scan(path)
    assert str(caught.value).startswith(str(path)) and "\n" not in str(caught.value)
    return str(caught.value)


def brightest(scan):
    """In LPS."""
    index = np.unravel_index(abs(scan.repeats[0]).argmax(), scan.repeats.shape[1:])
    return (scan.affine @ (*index, 1))[:3] * (-1, -1, 1)


@needs_tools
@pytest.mark.parametrize(
    ("options", "repeats"),
    [("-r 2 -k", 2), ("-a 2 -w 24 -C", 2), ("-a 3 -w 24 -m 66", 3), ("-a 2 -r 2", 4), ("-c 1", 1)],
)
def test_the_generators_files_give_its_phantom(tmp_path, options, repeats):
    truth = raw.generate(path := tmp_path / "phantom.mrd", f"-n 0.0001 {options}" + " -m 64" * ("-m" not in options))
    scan = read_scan(path)
    assert scan.repeats.shape == (repeats, *truth.shape, 1) and not scan.is_series
    assert scan.spacing == pytest.approx((300 / len(truth), 300 / len(truth), 6)) and (scan.sigma is None) == (
        "-C" not in options
    )
    assert max(error(scan, truth[..., None], repeat) for repeat in range(repeats)) < 0.03


@needs_tools
def test_ismrmrds_reconstruction_agrees_and_its_image_is_read(tmp_path):
    raw.generate(path := tmp_path / "phantom.h5", "-m 64 -n 0.0001")
    reference = raw.ismrmrd_reference(path)[..., None]
    scan = read_scan(path)  # the raw data, though the file now has an image too
    assert scan.is_complex and error(scan, reference / np.sqrt(128 * 64)) < 0.003
    with raw.h5py.File(path, "a") as file:
        del file["dataset/data"]
    image = read_scan(path)
    np.testing.assert_array_equal(image.repeats[0], reference)
    np.testing.assert_allclose(image.affine, scan.affine)
    write_image(image, image.repeats[0], tmp_path / "result.nii", {})
    assert nib.load(tmp_path / "result.nii").header["sform_code"] == 0


@needs_tools
@pytest.mark.skipif(not shutil.which("bart"), reason="needs bart")
def test_barts_unfolding_agrees(tmp_path):
    inside = raw.generate(path := tmp_path / "phantom.h5", "-m 64 -n 0.0001 -a 2 -w 24") > 0.01
    assert raw.error(abs(read_scan(path).repeats[0, inside, 0]), raw.bart_reference(path)[inside]) < 0.02


@needs_tools
def test_denoising_removes_much_of_the_phantoms_error(tmp_path):
    truth = raw.generate(path := tmp_path / "phantom.h5", "-m 96 -C")
    assert raw.error(raw.denoised(path), truth) < 0.6 * raw.error(raw.denoised(path, strength=0), truth)


@pytest.mark.parametrize(("vendor", "sign"), [("other", -1), ("SIEMENS", 1)])
def test_a_point_in_an_oblique_slab_is_found_where_it_is(save, vendor, sign):
    shape, offset = (16, 15, 10), np.array([3, -2, 1])
    frequencies = np.meshgrid(*((np.arange(n) - n // 2) / n for n in shape), indexing="ij")
    kspace = np.exp(sign * 2j * np.pi * np.tensordot(offset, frequencies, 1))[None]
    header = raw.xml_header(shape, (8, 11, 7))  # oversampled along every axis
    header.acquisitionSystemInformation = xsd.acquisitionSystemInformationType(systemVendor=vendor)
    scan = read_scan(save([placed(raw.acquisitions(kspace))], header))
    assert scan.repeats.shape == (1, 8, 11, 7) and scan.acquisition.is_2d is False
    np.testing.assert_allclose(brightest(scan), CENTRE + AXES @ offset, atol=1e-3)


def test_interleaved_slices_are_sorted_by_position(save):
    heights = (2, 0, 3, 1)
    pieces = [
        placed(raw.acquisitions(KSPACE * (1 + height), slice=number), CENTRE - 2.5 * height * AXES[:, 2])
        for number, height in enumerate(heights)
    ]
    scan = read_scan(save(pieces))
    assert error(scan, TRUTH * (4, 3, 2, 1)) < 0.005
    assert scan.spacing == pytest.approx((1, 1, 2.5), abs=1e-4) and scan.acquisition.slice_thickness == 1
    offset = np.unravel_index(TRUTH.argmax(), SLICE) - np.array(SLICE) // 2
    np.testing.assert_allclose(brightest(scan), CENTRE + AXES @ (offset - (0, 0, 7.5)), atol=1e-3)
    assert "evenly spaced" in refusal(save(pieces[:3]))
    assert "parallel" in refusal(save([pieces[0], placed(pieces[1], axes=np.eye(3))]))


def test_a_lower_phase_resolution_is_interpolated_to_the_scanners_grid(save):
    header = raw.xml_header((40, 36, 1), SLICE)
    header.encoding[0].encodedSpace.fieldOfView_mm.y = 48
    scan = read_scan(save([raw.acquisitions(KSPACE[:, :, 6:-6])], header))
    assert error(scan, TRUTH) < 0.01 and scan.acquisition.acquired_matrix == (40, 36, None)


def test_partial_fourier_asymmetric_echoes_and_reversed_lines_land_in_their_places(save):
    kept = np.zeros_like(KSPACE)
    kept[:, 8:, 12:] = KSPACE[:, 8:, 12:]
    expected = read_scan(save([raw.acquisitions(kept + 1e-9)], name="zero-filled.h5"))
    header = raw.xml_header(SLICE)
    header.encoding[0].encodingLimits.kspace_encoding_step_1 = xsd.limitType(minimum=0, maximum=35, center=12)
    samples = KSPACE[:, 6:, 12:].copy()
    samples[:, :2] = 99
    forward, backward = raw.acquisitions(samples), raw.acquisitions(samples[:, ::-1], flags=raw.flag("IS_REVERSE"))
    forward["head"]["center_sample"] = backward["head"]["center_sample"] = 14
    forward["head"]["discard_pre"] = backward["head"]["discard_post"] = 2
    scan = read_scan(save([forward[::2], backward[1::2]], header))
    assert error(scan, abs(expected.repeats[0])) < 0.002 and error(scan, TRUTH) < 0.01


def test_a_measurement_that_marks_its_end_may_stop_short_of_the_headers_limits(save):
    lines = raw.acquisitions(KSPACE)[:36]
    lines["head"]["flags"][-1] = raw.flag("LAST_IN_MEASUREMENT")
    assert error(read_scan(save([lines])), TRUTH) < 0.01


def test_lines_that_are_not_imaging_are_passed_over(save):
    names = ("NAVIGATION_DATA", "PHASECORR_DATA", "DUMMYSCAN_DATA", "RTFEEDBACK_DATA", "PHASE_STABILIZATION")
    others = [raw.acquisitions(np.ones((2, 7, 30, 1)), flags=raw.flag(f"IS_{name}")) for name in names]
    assert error(read_scan(save([*others, raw.acquisitions(KSPACE), *others])), TRUTH) < 0.005


def test_repeats_keep_their_gain_and_phase(save):
    gains = {(0, 0): 1, (0, 1): -1, (1, 0): 1.2j, (1, 1): -1.2j}  # their mean is zero
    scan = read_scan(save([raw.acquisitions(KSPACE * g, repetition=r, average=a) for (r, a), g in gains.items()]))
    assert not scan.is_series and error(scan, TRUTH) < 0.005
    np.testing.assert_allclose(scan.repeats, np.multiply.outer(list(gains.values()), scan.repeats[0]), atol=1e-4)


def test_echoes_and_cardiac_phases_are_series(save):
    header = raw.xml_header(SLICE)
    header.sequenceParameters = xsd.sequenceParametersType(TE=[5, 12])
    counters = [(number, average) for average in range(2) for number in range(2)]
    echoes = read_scan(save([raw.acquisitions(KSPACE / (1 + n), contrast=n, average=a) for n, a in counters], header))
    assert echoes.contrasts == (0, 0, 1, 1) and error(echoes, TRUTH / 2, 2) < 0.005
    assert [one.echo_time for one in echoes.acquisitions] == [0.005, 0.005, 0.012, 0.012]
    cine = read_scan(save([raw.acquisitions(KSPACE * (n + a + 1), phase=n, average=a) for n, a in counters]))
    assert cine.contrasts == (0, 1) and error(cine, 2.5 * TRUTH, 1) < 0.005


def test_repetitions_of_a_dynamic_protocol_are_not_averaged(save):
    header = raw.xml_header(SLICE)
    position = xsd.patientPositionType.HFS
    header.measurementInformation = xsd.measurementInformationType(patientPosition=position, protocolName="t1_dce")
    assert read_scan(save([raw.acquisitions(KSPACE, repetition=n) for n in range(2)], header)).contrasts == (0, 1)


@pytest.mark.parametrize(("shift", "is_separate"), [(0, False), (1, True)])
def test_a_slab_with_2x2_acceleration_is_unfolded(save, shift, is_separate):
    truth = anatomy(SLAB)
    ky, kz = np.indices(SLAB[1:])
    lattice, centre = (ky % 2 == 1) & ((kz + shift * (ky // 2)) % 2 == 0), (abs(ky - 15) < 9) & (abs(kz - 12) < 9)
    kspace = kspace_of(truth, 8)
    if is_separate:  # with a contrast of its own, and lines counted from 0
        calibration = raw.acquisitions(kspace_of(3j * np.sqrt(truth), 8)[:, :, 7:24, 4:21], flags=CALIBRATION)
    else:
        calibration = raw.acquisitions(kspace, centre & ~lattice, CALIBRATION)
    path = save([calibration, raw.acquisitions(kspace, lattice)], raw.xml_header(SLAB, acceleration=(2, 2)))
    assert error(read_scan(path), truth) < 0.02


@pytest.mark.parametrize("acceleration", [1, 2])
def test_the_sigma_map_is_the_scatter_of_repeats(save, acceleration):
    mixing = np.array([[1, 0, 0, 0], [0.5j, 1, 0, 0], [0, 0, 3, 0], [0, 0.4, 0, 0.7]]) * 0.01
    header = raw.xml_header(SLICE, acceleration=(acceleration, 1))
    header.acquisitionSystemInformation = xsd.acquisitionSystemInformationType(relativeReceiverNoiseBandwidth=0.8)
    scan = np.tensordot(mixing, raw.noise((4, 256, 16, 1), np.sqrt(0.8 * 5 / 20), 99), 1)
    pieces = [raw.acquisitions(scan, flags=NOISE)]
    pieces[0]["head"]["sample_time_us"] = 20
    lines = np.arange(48)[:, None]
    for average in range(12):  # the calibration lines are not flagged
        kspace = KSPACE + np.tensordot(mixing, raw.noise(KSPACE.shape, 1, average), 1)
        pieces.append(raw.acquisitions(kspace, (lines % acceleration == 0) | (abs(lines - 24) < 9), average=average))
    scan = read_scan(save(pieces, header))
    scatter = scan.repeats.var(0, ddof=1) / 2 / scan.sigma**2
    for region in (scan.sigma < np.quantile(scan.sigma, 0.25), scan.sigma > np.quantile(scan.sigma, 0.75)):
        assert np.sqrt(scatter[region].mean()) == pytest.approx(1, abs=0.04)
    if acceleration == 1:  # whitening gives the least noise that these coils allow
        best = 1 / np.linalg.norm(np.tensordot(np.linalg.inv(mixing), raw.coil_maps(SLICE, 4), 1), axis=0)
        assert np.median((scan.sigma / best)[TRUTH > 0.5]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("coils", [8, 32])
def test_noisy_calibration_lines_lose_little_signal(save, coils):
    truth, lines = anatomy((128, 128, 1)), np.arange(128)[:, None]  # 128 is no multiple of the acceleration
    kspace = kspace_of(truth, coils)
    noisy = raw.acquisitions(kspace + raw.noise(kspace.shape, 0.1, 0), abs(lines - 63.5) < 12, CALIBRATION)
    header = raw.xml_header(truth.shape, acceleration=(3, 1))
    image = abs(read_scan(save([noisy, raw.acquisitions(kspace, lines % 3 == 0)], header)).repeats[0])
    assert image[truth > 0.5].mean() == pytest.approx(truth[truth > 0.5].mean(), rel=0.03)


def test_tissue_that_fills_the_field_of_view_keeps_its_signal_at_the_edges(save):
    scan = read_scan(save([raw.acquisitions(kspace_of(np.ones(SLICE), 8))]))
    np.testing.assert_allclose(abs(scan.repeats), 1, atol=0.03)


LINES = raw.acquisitions(KSPACE)
SIEMENS_EPI = "<trajectoryDescription><identifier>ConventionalEPI</identifier></trajectoryDescription>"
MULTIBAND = "<multiband><multiband_factor>2</multiband_factor></multiband>"
EVEN, MIDDLE = np.arange(48) % 2 == 0, abs(np.arange(48) - 24) < 2


@pytest.mark.parametrize(
    ("old", "new", "pieces", "cause"),
    [
        ("cartesian", "radial", [LINES], "non-Cartesian"),
        ("cartesian", "epi", [LINES], "EPI"),
        ("</encoding>", f"{SIEMENS_EPI}</encoding>", [LINES], "EPI"),
        ("</parallelImaging>", f"{MULTIBAND}</parallelImaging>", [LINES], "multiband"),
        ("</encodingLimits>", "<slice><maximum>1</maximum></slice></encodingLimits>", [LINES], "1 of the header's 2"),
        ("</encodingLimits>", "<average><maximum>1</maximum></average></encodingLimits>", [LINES], "`average`"),
        ("", "", [LINES[:36]], "incomplete"),
        ("<maximum>47</maximum>", "", [LINES[:20]], "incomplete"),
        ("", "", [LINES, raw.acquisitions(KSPACE, average=1)[:47]], "same k-space lines"),
        ("", "", [LINES[:20], LINES[21:]], "irregular sampling"),
        ("", "", [LINES, LINES[24:25]], "acquired twice"),
        ("step_1>1<", "step_1>2<", [LINES[EVEN]], "no calibration lines"),
        ("step_1>1<", "step_1>2<", [LINES[EVEN | MIDDLE]], "too few calibration lines"),
        ("<x>40</x>", "<x>20</x>", [LINES], "do not fit"),
        ("<x>40</x>", "<x>80</x>", [LINES], "do not fit"),
        ("<x>40</x>", "<x>0</x>", [LINES], "no valid matrix"),
        ("<y>48</y>", "<y>48000000</y>", [LINES], "the limit is"),
        ("</encoding>", "", [LINES], "damaged"),
        ("", "", [raw.acquisitions(KSPACE * np.nan)], "not numbers"),
        ("", "", [raw.acquisitions(KSPACE * EVEN[:, None])], "empty"),
        ("", "", [raw.acquisitions(KSPACE, flags=NOISE)], "no MRD imaging data"),
    ],
)
def test_what_cannot_be_reconstructed_is_refused_by_name(save, old, new, pieces, cause):
    path = save(pieces)
    with raw.h5py.File(path, "a") as file:
        file["dataset/xml"][0] = file["dataset/xml"][0].decode().replace(old, new)
    assert cause in refusal(path)


def test_spokes_are_refused_though_the_header_says_cartesian(save):
    spokes = LINES.copy()
    for spoke, angle in zip(spokes, np.linspace(0, np.pi, 48), strict=True):
        spoke["traj"] = np.outer(np.arange(-20, 20), (np.cos(angle), np.sin(angle))).astype(np.float32).ravel()
    spokes["head"]["trajectory_dimensions"] = 2
    assert "non-Cartesian" in refusal(save([spokes]))


def test_files_are_known_by_content_and_damaged_ones_refused(save, tmp_path):
    for name in ("1_T101.h5", "knee.mrd", "bare"):
        save([LINES], name=name)
    broken = save([LINES], name="broken.h5")
    broken.write_bytes(broken.read_bytes()[:20_000])
    survey = find_scans([tmp_path])
    assert [(scan.name, scan.format) for scan in survey.scans] == [(name, "mrd") for name in ("1_T101", "bare", "knee")]
    assert [path for path, _ in survey.refused] == [broken] and "truncated" in refusal(broken)


def test_patients_are_told_apart_and_never_named(save, tmp_path):
    header = raw.xml_header(SLICE)
    for name, patient in (("a.h5", "Doe^Jane"), ("b.h5", "Doe^Jane"), ("c.h5", "Doe^John")):
        header.subjectInformation = xsd.subjectInformationType(patientName=patient)
        save([LINES], header, name)
    a, b, c = find_scans([tmp_path]).scans
    assert a.subject == b.subject != c.subject and "Doe" not in repr((a, a.parts[0].patient, a.load()))
    assert len(read_scan(a.sources + b.sources).repeats) == 2
    with pytest.raises(Refusal, match="another patient"):
        read_scan(a.sources + c.sources)


def test_a_missing_package_is_named(save, monkeypatch):
    path = save([LINES])
    monkeypatch.setitem(sys.modules, "ismrmrd", None)
    assert "pip install ismrmrd" in refusal(path)


def test_importing_the_readers_loads_no_heavy_package():
    code = "import sys, nexdenoise.io; print(*{'torch', 'h5py', 'ismrmrd'} & set(sys.modules))"
    assert not subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout.strip()


def add_images(path, series, image_type, volumes, **attributes):
    """`volumes` is (repetition, x, y, slice). Slices are stored in reverse, 3 mm apart."""
    with ismrmrd.Dataset(path, "2026-01-31 12:00:00") as dataset:
        for repetition, z in np.ndindex(len(volumes), volumes.shape[3]):
            image = ismrmrd.Image.from_array(volumes[repetition, :, :, -1 - z].T.copy(), transpose=False)
            image.image_type, image.image_series_index, image.repetition, image.slice = (
                image_type,
                series,
                repetition,
                z,
            )
            image.field_of_view, image.position = (80, 96, 2), tuple(CENTRE - 3 * z * AXES[:, 2])
            image.read_dir, image.phase_dir, image.slice_dir = map(tuple, AXES.T)
            image.attribute_string = ismrmrd.Meta(attributes).serialize()
            dataset.append_image(f"image_{series}", image)


IMAGES = (TRUTH * (1, 2, 3) + raw.noise((2, *SLICE[:2], 3), 0.01, 0)).astype(np.complex64)


def test_complex_images_keep_their_values_and_their_stated_directions(tmp_path):
    add_images(path := tmp_path / "images.h5", 1, ismrmrd.IMTYPE_MAGNITUDE, IMAGES, ImageRowDir=list(-AXES[:, 0]))
    add_images(path, 20, ismrmrd.IMTYPE_MAGNITUDE, abs(IMAGES), GADGETRON_DataRole="Gfactor")
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.repeats, IMAGES)
    offset = (np.unravel_index(abs(IMAGES[0]).argmax(), IMAGES.shape[1:]) - np.array((20, 24, 2))) * (-2, 2, 3)
    np.testing.assert_allclose(brightest(scan), CENTRE + AXES @ offset, atol=1e-3)
    assert scan.name == "images"


def test_magnitude_and_phase_series_are_paired_and_others_kept_apart(tmp_path):
    path = tmp_path / "images.h5"
    add_images(path, 1, ismrmrd.IMTYPE_MAGNITUDE, (abs(IMAGES) * 1000).round().astype(np.uint16), RescaleSlope=0.001)
    add_images(path, 3001, ismrmrd.IMTYPE_PHASE, (np.angle(IMAGES) * 2048 / np.pi + 2048).round().astype(np.uint16))
    np.testing.assert_allclose(read_scan(path).repeats, IMAGES, atol=0.01)
    assert not read_scan(path, Options(ignore_phase=True)).is_complex
    add_images(path, 2, ismrmrd.IMTYPE_MAGNITUDE, abs(IMAGES))
    assert [scan.name for scan in find_scans([path]).scans] == ["images_1", "images_2"]
    add_images(path, 2, ismrmrd.IMTYPE_MAGNITUDE, abs(IMAGES[:1, ..., :1]))
    assert "same slice and counters" in refusal(path)
