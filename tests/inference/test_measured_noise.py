"""Noise scans, noise masks and σ maps, and the σ that a run reports."""

import json
import re

import nibabel as nib
import numpy as np
import pytest
from monai.transforms import LoadImaged
from scans import acquire, found_in, knee, rms, sum_of_squares
from scipy import ndimage
from series_phantoms import diffusion

from nexdenoise import Refusal, denoise
from nexdenoise.cli import main
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan
from nexdenoise.transforms import DenoiseMRI, DenoiseMRId

CLEAN = np.pad(knee((28, 28, 8)), ((6, 6), (6, 6), (0, 0)))
AIR = np.pad(np.zeros((32, 32, 8), bool), ((4, 4), (4, 4), (0, 0)), constant_values=True)
TISSUE, SIGMA = CLEAN > 0.2, 0.04
SERIES = diffusion(CLEAN, np.array([0] + [1000] * 5))


def scanned(clean, coils=8, count=1, sigma=SIGMA, seed=0):
    return sum_of_squares(clean, coils, sigma, count, seed)


def noise(coils=8, count=1, sigma=SIGMA):
    return scanned(0 * CLEAN, coils, count, sigma, seed=1)


def save(path, values):
    nib.save(nib.Nifti1Image(values, np.eye(4)), path)
    return str(path)


@pytest.mark.parametrize(
    ("volumes", "options"),
    [
        (scanned(CLEAN, count=2), {}),
        (scanned(CLEAN, count=2), {"each": True}),
        (scanned(SERIES)[..., 0], {"series": True}),
    ],
    ids=["repeats", "each", "series"],
)
@pytest.mark.parametrize("given", [{"noise_scan": noise(count=2)}, {"noise_mask": AIR}], ids=["scan", "mask"])
def test_measured_noise_has_one_meaning_and_can_be_given_back(volumes, options, given):
    image, found = found_in(volumes, **options, **given)
    least = 0.8 if "noise_mask" in given and "each" in options else 0.88  # beyond a mask, the estimate bounds σ
    assert least < found.sigma / SIGMA < 1.05
    assert found.coils == pytest.approx(8, rel=0.1)
    assert image[..., AIR].mean() < 0.15 * volumes[AIR].mean()
    again, _ = found_in(volumes, **options, sigma=found.sigma, coils=found.coils)
    assert rms((again - image)[..., TISSUE]) < 0.25 * SIGMA


@pytest.mark.parametrize("kind", [np.abs, np.real, np.asarray])
def test_magnitude_signed_and_complex_noise_give_the_same_sigma(kind):
    _, found = found_in(acquire(CLEAN, 1, SIGMA), noise_scan=kind(acquire(0 * CLEAN, 1, SIGMA, seed=1)))
    assert found.sigma == pytest.approx(SIGMA, rel=0.05)


def test_complex_noise_is_that_of_each_of_the_coils_that_are_given():
    _, found = found_in(scanned(CLEAN), noise_scan=acquire(0 * CLEAN, 1, SIGMA), coils=8)
    assert (found.sigma, found.coils) == (pytest.approx(SIGMA, rel=0.05), 8)


@pytest.mark.parametrize(
    "export",
    [
        lambda image: np.round(image * 50) / 50,
        lambda image: image * TISSUE[..., None],
        lambda image: image[:, :, 4:5],
    ],
    ids=["whole numbers", "masked", "one slice"],
)
def test_a_noise_scan_may_be_exported_as_its_scan_is(export):
    _, found = found_in(export(scanned(CLEAN)), noise_scan=export(noise(count=2)))
    assert found.sigma * found.coils**0.5 == pytest.approx(SIGMA * 8**0.5, rel=0.03)


@pytest.mark.parametrize("coils", [1, 32])
def test_an_edge_of_the_g_factor_is_no_anatomy(coils):
    sigma = SIGMA * np.where(np.indices(CLEAN.shape)[1] > 20, 1.5, 1)
    image = denoise(scanned(CLEAN, coils, sigma=sigma), noise_scan=noise(coils, sigma=sigma))
    assert image[TISSUE].mean() == pytest.approx(CLEAN[TISSUE].mean(), rel=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise_scan": scanned(0.3 * CLEAN, seed=1)}, "shows the scan's anatomy"),
        ({"noise_scan": scanned(TISSUE * (1.5 - CLEAN).clip(0), seed=1)}, "anatomy|holds signal"),
        ({"noise_scan": 2 * noise()}, "another scaling"),
        ({"noise_scan": noise() / 20}, "another scaling"),
        ({"noise_scan": noise()[1:]}, "not on the scan's grid"),
        ({"noise_scan": 0 * noise()}, "at least 500"),
        ({"noise_mask": CLEAN < 0.5}, "lies on tissue"),
        ({"noise_mask": ~AIR}, "lies on tissue"),
        *(({"sigma": noise(coils)[..., 0]}, "--noise-scan") for coils in (1, 4, 8, 64)),
        ({"sigma": noise(count=3)}, "--noise-scan"),
    ],
)
def test_what_is_not_this_scans_noise_is_refused(options, cause):
    with pytest.raises(Refusal, match=cause):
        denoise(scanned(CLEAN), **options)


def test_another_scaling_shows_in_a_scan_with_no_air_too():
    with pytest.raises(Refusal, match="another scaling"):
        denoise(scanned(CLEAN + 1), noise_scan=3 * noise())


def test_a_sigma_map_may_be_as_rough_as_the_scatter_of_thirty_repeats():
    scatter = acquire(0 * CLEAN, 30, SIGMA).real.std(-1)
    assert found_in(scanned(CLEAN, 1), sigma=scatter)[1].sigma == pytest.approx(SIGMA, rel=0.05)


@pytest.mark.parametrize("series", [False, True])
def test_our_own_noise_map_is_a_sigma_map(series):
    volumes = scanned(SERIES if series else CLEAN, 1)[..., 0]
    first = denoise(volumes, series=series, full_result=True)
    assert rms(denoise(volumes, series=series, sigma=first.noise_map) - first.image) < 0.05 * SIGMA


def test_the_sigma_of_raw_data_is_used():
    scan = Scan(np.moveaxis(acquire(CLEAN, 1, SIGMA), -1, 0), np.eye(4), sigma=np.full(CLEAN.shape, 0.05, np.float32))
    found = load_pipeline().denoise(scan)[1].noise
    assert (found.sigma, found.source) == (pytest.approx(0.05), "raw data")


@pytest.mark.parametrize("option", ["--noise-scan", "--noise-mask"])
def test_the_line_the_sidecar_and_the_report_have_one_sigma(tmp_path, capsys, option):
    parts = np.round(1000 * noise(count=2)).astype(np.int16).transpose(3, 0, 1, 2)
    given = [AIR.astype(np.uint8)] if option == "--noise-mask" else parts
    files = [save(tmp_path / f"given{index}.nii", values) for index, values in enumerate(given)]
    scan, report = save(tmp_path / "scan.nii", 1000 * scanned(CLEAN, count=2)), tmp_path / "report.html"
    main(["denoise", scan, option, *files, "--output", str(tmp_path / "clean.nii"), "--report", str(report)])
    record = json.loads((tmp_path / "clean.json").read_text())
    assert record["noise"]["sigma"] == pytest.approx(40, rel=0.08)
    for text in (capsys.readouterr().out, report.read_text()):
        assert float(re.search(r"σ = ([\d.]+)", text)[1]) == pytest.approx(record["noise"]["sigma"], abs=0.06)


@pytest.mark.parametrize(("counts", "given"), [([12, 8], None), ([2, 18], noise(1))], ids=["alone", "noise scan"])
def test_each_of_many_volumes_may_have_its_own_noise_level(counts, given):
    sigmas = np.repeat([0.04, 0.02], counts)
    volumes = scanned(diffusion(CLEAN, np.repeat([0, 1000], [2, 18])), 1, sigma=sigmas)[..., 0]
    _, found = found_in(volumes, series=True, noise_scan=given)
    np.testing.assert_allclose(found.volume_sigmas, sigmas, rtol=0.25)


def test_fine_anatomy_in_a_bright_volume_is_no_noise_level():
    texture = 1 + 0.1 * ndimage.gaussian_filter(np.random.default_rng(5).normal(size=CLEAN.shape), 0.3)
    clean = diffusion(CLEAN * texture, np.array([0] + [1500] * 5))
    _, found = found_in(scanned(clean, 1, sigma=0.02)[..., 0], series=True)
    assert max(found.volume_sigmas) == min(found.volume_sigmas)


@pytest.mark.parametrize("name", ["sub-1_task-a_bold", "dwi"])
def test_the_transform_knows_a_series_from_its_file(tmp_path, name):
    if name == "dwi":
        (tmp_path / "dwi.bval").write_text("0 1000 1000 1000 1000 1000")
        np.savetxt(tmp_path / "dwi.bvec", np.vstack([0 * np.eye(3)[:1], np.eye(3), [0.6, 0.8, 0], [0, 0.6, 0.8]]).T)
    volumes = scanned(SERIES, 1)[..., 0] if name == "dwi" else scanned(CLEAN, 1, 6)
    file = save(tmp_path / f"{name}.nii", volumes)
    data = LoadImaged("image", ensure_channel_first=True)({"image": file})
    image = DenoiseMRId("image")(data)["image"].movedim(0, -1).numpy()
    np.testing.assert_allclose(image, denoise(file).get_fdata(), atol=1e-4)
    assert len(DenoiseMRI()(data["image"][2:])) == 4  # as where dummy scans are dropped


def test_a_mask_in_noisier_corners_does_not_darken_the_tissue():
    clean, sigma = ~AIR * np.maximum(CLEAN, 0.25), SIGMA * (1 + 0.7 * AIR)
    assert denoise(scanned(clean, sigma=sigma), noise_mask=AIR)[clean == 0.25].mean() > 0.8 * 0.25
