import sys

import nibabel as nib
import numpy as np
import pytest

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans, read_scan, write_image
from nexdenoise.io.base import guards
from nexdenoise.scan import Acquisition
from nexdenoise.training.splits import SPLITS, list_scans

h5py = pytest.importorskip("h5py")

ROWS, COLUMNS, SLICES = 144, 128, 2
Y, X = np.meshgrid(np.linspace(-1, 1, ROWS), np.linspace(-1, 1, COLUMNS), indexing="ij")
HEAD = (X / 0.7) ** 2 + (Y / 0.8) ** 2 < 1
AIR = (X / 0.9) ** 2 + (Y / 1.0) ** 2 > 1
MAGNITUDE = HEAD * (1 - 0.5 * (np.hypot(X - 0.2, Y + 0.3) < 0.2)) * np.array([10, 8])[:, None, None]
SIGNAL = MAGNITUDE * np.exp(1j * (8 * np.pi * Y + X**2))  # the echo is 8 samples off centre, as in M4Raw's T1
COILS = np.array(
    [np.exp(-((X - c.real) ** 2 + (Y - c.imag) ** 2) / 2 + 1j * (np.angle(c) + X * c.imag)) for c in (1, 1j, -1, -1j)]
)
COILS /= np.linalg.norm(COILS, axis=0)
HEADER = """<?xml version="1.0" encoding="utf-8"?>
<n:ismrmrdHeader xmlns:n="http://www.ismrm.org/ISMRMRD"><n:encoding><n:reconSpace>
<n:matrixSize><n:x>{rows}</n:x><n:y>128</n:y><n:z>1</n:z></n:matrixSize>
<n:fieldOfView_mm><n:x>{height}</n:x><n:y>240</n:y><n:z>5</n:z></n:fieldOfView_mm></n:reconSpace>
<n:encodedSpace><n:matrixSize><n:x>{rows}</n:x></n:matrixSize></n:encodedSpace><n:encodingLimits>
<n:kspace_encoding_step_1><n:minimum>0</n:minimum><n:maximum>127</n:maximum></n:kspace_encoding_step_1>
</n:encodingLimits><n:spacingBetweenSlices>{step}</n:spacingBetweenSlices></n:encoding>
<n:sequenceParameters><n:TE>{echo}</n:TE><n:TI>N/A</n:TI></n:sequenceParameters></n:ismrmrdHeader>"""


def acquire(seed=0, sigma=1.0, signal=SIGNAL, coils=COILS, mixing=None):
    """k-space (slice, coil, readout, phase) with noise of `sigma` in each component."""
    images = np.fft.ifftshift(signal[:, None] * coils, (-2, -1))
    kspace = np.fft.fftshift(np.fft.fft2(images, norm="ortho"), (-2, -1))
    real, imaginary = np.random.default_rng(seed).normal(0, sigma, (2, *kspace.shape))
    noise = real + 1j * imaginary
    return (kspace + (noise if mixing is None else np.einsum("ij,zjyx->ziyx", mixing, noise))).astype(np.complex64)


KSPACE = acquire()


def save(path, kspace=KSPACE, **fields):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["kspace"] = kspace
        file["ismrmrd_header"] = HEADER.format(**{"rows": ROWS, "height": 216, "step": 6.5, "echo": 18} | fields)
    return path


def reconstruct(folder, repeats):
    """(repeat, slice, row, column), to compare with the arrays above."""
    for number, kspace in enumerate(repeats, 1):
        save(folder / f"2022061003_T1{number:02}.h5", kspace)
    return read_scan(folder).repeats.transpose(0, 3, 2, 1)


def sigma_of(noise):
    return np.sqrt(np.mean(np.abs(noise) ** 2) / 2)


def correlation(a, b):
    return abs(np.vdot(a, b)) / np.linalg.norm(a) / np.linalg.norm(b)


def refusal(inputs):
    with pytest.raises(Refusal) as caught:
        read_scan(inputs)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_contrast_is_one_scan_and_a_study_one_subject(tmp_path):
    for name in ("train/2022061001_T101", "train/2022061001_T102", "gre/2022061001_GRE01", "train/2022061002_T201"):
        save(tmp_path / f"{name}.h5")
    (tmp_path / "weights.h5").write_bytes(b"of another program")
    survey = find_scans([tmp_path])
    gre, t1, t2 = survey.scans
    assert not survey.refused and [path.name for path, _ in survey.passed_over] == ["weights.h5"]
    assert t1.description == (
        "2 complex repeats, 128×144×2 voxels of 1.88×1.5×6.5 mm, orientation and position assumed"
    )
    assert gre.subject == t1.subject != t2.subject
    assert "202206" not in t1.name + t1.subject
    assert find_scans(t1.sources[::-1]).only_scan("").sources == t1.sources
    assert "differ in contrast" in refusal([t1.sources[0], gre.sources[0]])
    assert "another patient" in refusal([t1.sources[0], t2.sources[0]])


def test_splits_keep_a_subjects_contrasts_together(tmp_path):
    for study in range(3):
        for name in ("T101", "T102", "FLAIR01", "FLAIR02"):
            save(tmp_path / f"{study}_{name}.h5")
    for split in SPLITS:
        flair, t1 = (item["image"] for item in list_scans(tmp_path, split))
        assert flair.subject == t1.subject and flair.repeat_count == t1.repeat_count == 2


def test_the_signal_and_each_repeats_phase_and_gain_are_recovered(tmp_path):
    drifts = [1, -1, 1.1 * np.exp(2j * X)]  # the first two would cancel in a mean
    images = reconstruct(tmp_path, [acquire(seed, 0.01, SIGNAL * drift) for seed, drift in enumerate(drifts)])
    coil_phase = images[0][:, HEAD] / SIGNAL[:, HEAD]
    np.testing.assert_allclose(np.abs(coil_phase), 1, atol=0.02)
    np.testing.assert_allclose(coil_phase[0], coil_phase[1], atol=0.03)
    for image, drift in zip(images, drifts, strict=True):
        np.testing.assert_allclose(image, images[0] * drift, atol=0.1)
    turn = images[0] * SIGNAL.conj()
    assert np.abs(np.angle(turn[:, 1:] * turn[:, :-1].conj())[:, HEAD[1:] & HEAD[:-1]]).max() < 0.1


def test_no_signal_is_lost_where_the_reference_coil_is_blind(tmp_path):
    coils = np.array([2 * (X + 1j * Y), np.full_like(X, 0.3)])
    coils /= np.linalg.norm(coils, axis=0)
    signal = MAGNITUDE.astype(complex)
    (image,) = reconstruct(tmp_path, [acquire(0, 0.01, signal, coils)])
    np.testing.assert_allclose(np.abs(image)[:, HEAD], MAGNITUDE[:, HEAD], rtol=0.05)


def test_noise_keeps_its_sigma_and_is_independent_between_repeats(tmp_path):
    images = reconstruct(tmp_path, [acquire(seed) for seed in range(3)])
    for region in (HEAD, AIR):
        first, second, third = images[:, :, region]
        assert sigma_of(first - second) / np.sqrt(2) == pytest.approx(1, abs=0.02)
        assert correlation(first - second, first + second - 2 * third) < 0.03
    first, second, _ = images[:, :, AIR]
    assert sigma_of(first) == pytest.approx(1, abs=0.02)  # weights that followed the noise would raise it
    assert correlation(first, second) < 0.03 and abs(first.mean()) < 0.04  # no noise floor
    assert np.abs(images.mean(0))[:, HEAD].mean() == pytest.approx(MAGNITUDE[:, HEAD].mean(), rel=0.01)


def test_a_repeats_noise_barely_reaches_another_through_the_weights(tmp_path):
    one, other = (reconstruct(tmp_path / str(seed), [KSPACE, acquire(seed)])[0] for seed in (1, 2))
    assert sigma_of((np.abs(one) - np.abs(other))[:, HEAD]) < 0.03  # a thousandth of the variance
    assert sigma_of((one - other)[:, AIR]) < 0.25


def test_unequal_and_correlated_coil_noise_is_weighted_optimally(tmp_path):
    mixing = np.array([[1, 0, 0, 0], [0.5j, 1, 0, 0], [0, 0, 3, 0], [0, 0.4, 0, 0.7]])
    images = reconstruct(tmp_path, [acquire(seed, signal=3 * SIGNAL, mixing=mixing) for seed in range(2)])[:, :, HEAD]
    best = 1 / np.linalg.norm(np.linalg.inv(mixing) @ COILS[:, HEAD], axis=0)
    assert sigma_of((images[0] - images[1]) / best) / np.sqrt(2) == pytest.approx(1, abs=0.03)
    assert np.abs(images.mean(0)).mean() == pytest.approx(3 * MAGNITUDE[:, HEAD].mean(), rel=0.01)


def test_zero_padding_is_not_undersampling(tmp_path):
    lines = np.arange(COLUMNS)
    images = reconstruct(tmp_path, [acquire(seed) * ((lines >= 15) & (lines < 112)) for seed in range(2)])
    assert sigma_of(images[0] - images[1]) / np.sqrt(2) == pytest.approx(np.sqrt(97 / 128), abs=0.02)


def test_a_result_has_the_voxel_size_and_claims_no_orientation(tmp_path):
    scan = read_scan(save(tmp_path / "1_T101.h5", step=""))
    write_image(scan, np.abs(scan.repeats[0]), tmp_path / "result.nii", {})
    result = nib.load(tmp_path / "result.nii")
    assert result.header.get_zooms() == (1.875, 1.5, 6)
    assert result.header["qform_code"] == result.header["sform_code"] == 0
    np.testing.assert_allclose(result.affine, scan.affine)


@pytest.mark.parametrize(
    ("kspace", "fields", "cause"),
    [
        (KSPACE * (np.arange(COLUMNS) % 2 | (abs(np.arange(COLUMNS) - 64) < 12)), {}, "undersampled"),
        (KSPACE * (np.arange(COLUMNS) >= 16), {}, "undersampled"),
        (KSPACE * (abs(np.arange(COLUMNS) - 64) < 40), {}, "differ in acquired lines"),
        (KSPACE[:1], {}, "differ in k-space shape"),
        (KSPACE[:, :3], {}, "differ in k-space shape"),
        (KSPACE, {"height": 200}, "differ in voxel size"),
        (KSPACE, {"echo": 90}, "differ in echo time"),
        (KSPACE, {"height": "N/A"}, "no valid field of view"),
        (KSPACE, {"rows": 72}, "voxel size is unknown"),
        (KSPACE * np.nan, {}, "not numbers"),
        (KSPACE * 0, {}, "is empty"),
        (KSPACE.real, {}, "not an M4Raw file"),
    ],
)
def test_one_bad_repeat_refuses_its_scan(tmp_path, kspace, fields, cause):
    save(tmp_path / "1_T101.h5")
    path = save(tmp_path / "1_T102.h5", kspace, **fields)
    message = refusal(tmp_path)
    assert message.startswith(str(path)) and cause in message


def test_named_files_that_are_masked_truncated_or_foreign_are_refused(tmp_path):
    path = save(tmp_path / "1_T101.h5")
    assert "Give each once" in refusal([path, save(tmp_path / "copy" / path.name)])
    assert "Keep M4Raw's names" in refusal(save(tmp_path / "renamed.h5"))
    with h5py.File(path, "a") as file:
        file["mask"] = np.arange(COLUMNS) % 2
    assert "undersampled" in refusal(path)
    path.write_bytes(path.read_bytes()[:100_000])
    assert refusal(path).startswith(f"{path}: truncated")
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file["layer"] = [1]
    assert "no MRD imaging data" in refusal(tmp_path / "weights.h5")


def test_sizes_are_refused_from_the_header(tmp_path, monkeypatch):
    path = save(tmp_path / "huge" / "1_T101.h5")
    with h5py.File(path, "a") as file:
        del file["kspace"]
        file.create_dataset("kspace", (2**20, 4, ROWS, COLUMNS), np.complex64, chunks=True)
    assert "the limit is" in str(find_scans([path]).refused[0].refusal)
    monkeypatch.setattr(guards, "MAX_SCAN_VOXELS", 2 * KSPACE.size)
    paths = [save(tmp_path / f"1_T10{number}.h5") for number in (1, 2, 3)]
    assert find_scans(paths[:2]).scans and not find_scans(paths).scans


def test_missing_h5py_is_one_refusal(tmp_path, monkeypatch):
    save(tmp_path / "1_T101.h5")
    save(tmp_path / "1_T201.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    (refused,) = find_scans([tmp_path]).refused
    assert "pip install h5py" in str(refused.refusal)


def test_the_header_says_how_it_was_acquired(tmp_path):
    (found,) = find_scans([save(tmp_path / "1_T101.h5", echo=20)]).scans
    expected = Acquisition(echo_time=0.02, acquired_matrix=(COLUMNS, ROWS, None), is_2d=True, slice_thickness=5)
    assert found.acquisitions == (expected,)
