"""What a user sees, read from screenshots."""

import re

import nibabel as nib
import numpy as np
import pytest

from ..io.synthetic import affine
from .browser import LAPTOP, PHONE
from .pages import PLANES, PROVENANCE, frame, image, number, view

WIPE = f"{view('Axial')} .wipe input"


def bare(browser, *selectors):
    """The pixels of these elements, without the crosshair and the letters."""
    browser.evaluate("document.querySelectorAll('.crosshair, .picture i').forEach(mark => mark.hidden = true)")
    browser.on(selectors[0], "part => part.closest('section').scrollIntoView({block: 'end'})")
    return browser.pixels(*selectors)


def grey(browser):
    return bare(browser, image("Axial"))[0][..., 1]


def values_at(browser, panel, *places):
    """As a reader finds them: by matching the colour on the scale. Places are shares, down and across."""
    pixels, bar = bare(browser, image("Axial", panel), f"#{panel} .scale canvas")
    low, _, high = map(number, browser.text(f"#{panel} .scale").split())
    colours = (pixels[tuple((np.array(place) * pixels.shape[:2]).astype(int))] for place in places)
    return [low + (high - low) * np.abs(bar[5] - colour).sum(1).argmin() / (bar.shape[1] - 1) for colour in colours]


@pytest.mark.parametrize(
    "matrix",
    [
        affine((0, 0, 0), (1, 1.5, 4)),
        affine((0, 0, 0), (-1, 1.5, 4)),
        affine((90, 0, 90), (2, -1, 3)),
        affine((100, -12, 185), (1, 2, 1.5)),
    ],
    ids=["RAS", "LAS", "sagittal slices", "oblique"],
)
def test_planes_have_the_patient_s_handedness_and_proportions(browser, show, matrix):
    shape = (20, 14, 8)
    places = nib.affines.apply_affine(matrix, np.moveaxis(np.indices(shape), 0, -1))
    # Brighter by 1, 2 and 3 a millimetre towards the right, the front and the head.
    ramp = places @ [1, 2, 3]
    show(ramp - ramp.min() + 1, affine=matrix)
    extents = np.abs(matrix[:3, :3]).max(0) / np.abs(matrix[:3, :3] / nib.affines.voxel_sizes(matrix)).max(0) * shape
    x, y, z = extents[np.argsort(nib.io_orientation(matrix)[:, 0])]
    sides = ("top", "bottom", "left", "right")
    letters = ["".join(browser.text(f"{view(plane)} .{side}") for side in sides) for plane in PLANES]
    assert letters == ["SIAP", "SIRL", "APRL"]
    assert tuple(browser.text(f"{view(plane)} b") for plane in PLANES) == PLANES
    scales = []
    for pixels, (width, height) in zip(bare(browser, *map(image, PLANES)), [(y, z), (x, z), (x, y)], strict=True):
        shade = pixels[..., 1]
        assert shade[2, 4:-4].mean() > shade[-3, 4:-4].mean() + 10 and shade[4:-4, 3].mean() > shade[4:-4, -3].mean()
        scales += [shade.shape[1] / width, shade.shape[0] / height]
    np.testing.assert_allclose(scales, scales[0], rtol=0.02)
    is_oblique = np.count_nonzero(matrix[:3, :3].round(6)) > 3
    assert ("oblique" in browser.text("body")) == is_oblique


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_wipe_window_and_scales_in_any_units(browser, show, unit):
    before, after = np.full((20, 20, 4), unit), np.full((20, 20, 4), 0.4 * unit)
    after[:, :10] = 1.6 * unit  # the back
    noise = np.where(np.arange(20)[:, None, None] < 10, 0.1, 0.2) * unit  # higher on the right
    show(before, after, noise)

    def along_the_front():
        shade = grey(browser)
        return [shade[20, round(share * shade.shape[1])] for share in (0.1, 0.4, 0.6, 0.9)]

    assert along_the_front() == pytest.approx([255, 255, 102, 102], abs=1)
    browser.drag(browser.place(WIPE), browser.place(WIPE, across=0.25))
    browser.slide("#window", 1)
    browser.slide("#level", 1)
    assert along_the_front() == pytest.approx([128, 51, 51, 51], abs=1)
    browser.click("#reset")
    assert along_the_front() == pytest.approx([255, 255, 102, 102], abs=1)
    removed = values_at(browser, "removed", (0.1, 0.1), (0.9, 0.1))
    assert removed == pytest.approx([0.6 * unit, -0.6 * unit], abs=0.02 * unit)
    assert values_at(browser, "noise", (0.1, 0.1), (0.1, 0.9)) == pytest.approx([0.2 * unit, 0.1 * unit], rel=0.03)


def test_the_image_is_labelled_with_what_it_shows(browser, show):
    show(np.ones((10, 20, 20)), np.full((10, 20, 20), 0.4))  # narrow, so the axial view has black margins
    colours = {"Before": (69, 79, 93), "After": (18, 90, 120)}
    for wipe, shown in (
        (1, {"Before"}),
        (0.9, {"Before"}),
        (0.5, {"Before", "After"}),
        (0.1, {"After"}),
        (0, {"After"}),
    ):
        browser.slide(WIPE, wipe)
        (pixels,) = browser.pixels(frame("Axial"))
        assert {name for name, colour in colours.items() if (pixels == colour).all(-1).sum() > 100} == shown
        row = pixels[len(pixels) // 4, :, 0]
        assert {name for name, shade in (("Before", 255), ("After", 102)) if (row == shade).sum() > 20} == shown
    assert [browser.text(f"{view('Axial')} .after .name"), browser.text(f"{view('Axial')} .wipe")] == ["After", ""]


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_paper_has_all_of_before_above_all_of_after(browser, show, size):
    before = np.ones((20, 20, 20))
    before[:5, :5] = 0.4  # the back, on the patient's left
    show(before, 0.5 * before, size=size)
    browser.slide(WIPE, 0.9)
    pdf = browser.pdf()
    assert len(re.findall(rb"/Type\s*/Page\b", pdf)) == 2
    assert b"/Width 1200" in pdf and b"/Width 20\n" not in pdf  # a PDF viewer would smooth 20 pixels
    browser.call("Emulation.setEmulatedMedia", media="print")
    try:
        browser.resize(700, 1000)
        layers = [f"{view('Axial')} .{name}" for name in ("before", "after")]
        assert [browser.text(f"{layer} .name") for layer in layers] == ["Before", "After"]
        for pixels, white in zip(bare(browser, *layers), (255, 128), strict=True):
            assert pixels[[5, 5, -5, -5], [5, -5, 5, -5], 1] == pytest.approx([white] * 3 + [0.4 * white], abs=1)
    finally:
        browser.call("Emulation.setEmulatedMedia", media="")


def test_negative_values_are_shades_of_grey_too(browser, show):
    volume = np.zeros((20, 20, 4))
    volume[:, 15:], volume[:, 10:15], volume[:, :5] = -800, -400, 300
    show(volume)
    places = [(down, 0.8) for down in (0.1, 0.4, 0.6, 0.9)]
    assert values_at(browser, "compare", *places) == pytest.approx([-800, -400, 0, 300], abs=10)
    text = browser.text("body")
    assert "2 signed repeats" in text and "with their sign" in text and "lean positive" not in text
    assert "Hold window" not in text and "with the volume" not in text
    assert not browser.on("#phase", "section => section.checkVisibility()")


def test_a_complex_result_shows_its_magnitude_and_its_phase(browser, show):
    ones = np.ones((20, 20, 4))
    show(10 * np.exp(2j) * ones, 6 * np.exp(-1j) * ones)
    sides = (0.2, 0.2), (0.2, 0.8)
    assert values_at(browser, "compare", *sides) == pytest.approx([10, 6], abs=0.1)
    assert values_at(browser, "phase", *sides) == pytest.approx([2, -1], abs=0.06)
    readout = browser.text("#readout")
    assert "= removed 4.0" in readout and "phase 2.00 → −1.00 rad" in readout


def test_each_volume_of_a_series_can_be_chosen_and_has_its_own_window_unless_that_is_held(browser, show):
    series = np.array([1000, 100, 10])[:, None, None, None] * np.ones((3, 20, 20, 4))
    series[2, :, 10:] = 5  # the front
    show(series)
    assert "after 1000" in browser.text("#readout")
    browser.slide("#volume", 2)
    assert browser.text("#volume-value") == "2 of 0–2" and "after 10.0" in browser.text("#readout")
    assert values_at(browser, "compare", (0.2, 0.8), (0.8, 0.8)) == pytest.approx([5, 10], abs=0.1)
    assert "change with the volume" in browser.text("#compare")
    browser.slide("#volume", 0)
    browser.click("#hold")
    browser.slide("#volume", 1)
    assert grey(browser)[20, 20] == pytest.approx(25.5, abs=1) and "after 100.0" in browser.text("#readout")
    assert "are held" in browser.text("#compare")
    browser.click("#hold")
    assert grey(browser)[20, 20] == 255


@pytest.mark.parametrize("most_voxels", [10**7, 1_100_000, 600_000], ids=["whole", "some slices", "some rows"])
def test_noise_is_as_strong_on_screen_as_in_a_large_scan(browser, show, monkeypatch, most_voxels):
    monkeypatch.setattr("nexdenoise.assessment.report.planes.MOST_VOXELS", most_voxels)
    clean = np.broadcast_to(1 + 0.2 * np.arange(4), (600, 600, 4))
    noisy = clean + np.random.default_rng(0).normal(0, 0.05, clean.shape)
    noisy[0, 0, 0] = 1e12
    show(noisy, clean, 0.05, size=(950, 660))
    browser.slide(WIPE, 1)
    low, _, high = map(number, browser.text("#compare .scale").split())
    values = low + grey(browser)[3:-3, 3:-3] / 255 * (high - low)
    shown = int(browser.text(f"{view('Axial')} .number").split()[0])
    assert len(values) < 300 and (values.mean(), values.std()) == pytest.approx((clean[0, 0, shown], 0.05), abs=0.006)
    assert ("only some slices" in browser.text("body")) == (most_voxels < noisy.size)
    browser.click(image("Axial"), 0.31, 0.73)
    *voxel, before = map(number, re.findall(r"[\d.]+", browser.text("#readout"))[:4])
    assert before == pytest.approx(noisy[tuple(map(int, voxel))], abs=0.005)


def test_one_slice_with_missing_voxels(browser, show):
    volume = np.ones((16, 16, 1))
    volume[:, 7:] = np.nan  # the front
    show(volume, 0.5 * volume, 0.1 * volume)
    for panel in ("compare", "removed", "noise"):
        (pixels,) = bare(browser, image("Axial", panel))
        assert pixels[20, 20].tolist() == [200, 0, 200] != pixels[-20, 20].tolist()
    assert browser.on(f"{view('Axial')} .slice", "input => input.disabled")
    assert "not a number" in browser.text("#readout")


def test_text_stays_text_and_no_other_script_runs(browser, show):
    markup = "</script><b id=made>$data</b>"
    show(np.ones((4, 4, 4)), why_no_gain=markup, provenance={**PROVENANCE, "options": {"strength": 1, markup: markup}})
    assert browser.text("body").count(markup) == 3 and browser.on("#made", "element => element === null")
    add_script = "body => body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))"
    browser.on("body", add_script)
    assert browser.evaluate("window.ran") is None
    browser.events[:] = [event for event in browser.events if event["method"] != "Log.entryAdded"]  # of that refusal
