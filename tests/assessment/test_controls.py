"""Inspecting a small structure with a mouse, keys and fingers."""

import re
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pytest

from ..io.synthetic import affine
from .browser import LAPTOP, PHONE
from .pages import PLANES, frame, image, view

SHAPE, SPOT = (40, 32, 20), (31, 9, 10)
NUMBERED = np.indices(SHAPE).sum(0) + 1
WITH_SPOT = np.full(SHAPE, 0.3)
WITH_SPOT[:3, :3, :3] = 0.6  # sets the window
WITH_SPOT[SPOT] = 1
AT_SPOT = (8.5 / 40, 22.5 / 32)  # across and down the axial image


def voxel(browser):
    return tuple(map(int, re.search(r"\((\d+), (\d+), (\d+)\)", browser.text("#readout")).groups()))


def slices(browser, panel="compare"):
    return tuple(int(browser.text(f"{view(plane, panel)} .number").split()[0]) for plane in PLANES)


def assert_crosshair_is_on_the_spot(pixels):
    """Returns the spot's width in pixels."""
    spot = np.argwhere((pixels > 250).all(-1))
    is_line = np.abs(pixels - [61, 255, 122]).sum(-1) < 10
    assert len(spot) and is_line.any()
    assert (is_line.sum(1).argmax(), is_line.sum(0).argmax()) == pytest.approx(spot.mean(0), abs=1.5)
    return np.ptp(spot[:, 1]) + 1


def show_spot(browser, show, **details):
    show(WITH_SPOT, **details)
    browser.slide("#window", 0.7)
    browser.slide("#level", 0.8)
    browser.slide(f"{view('Axial')} .slice", SPOT[2])


def test_a_click_takes_every_plane_and_panel_to_the_spot(browser, show):
    show_spot(browser, show)
    browser.click(image("Axial"), *AT_SPOT)
    assert voxel(browser) == SPOT
    assert {slices(browser, panel) for panel in ("compare", "removed", "noise")} == {SPOT}
    for pixels in browser.pixels(*map(frame, PLANES)):
        assert_crosshair_is_on_the_spot(pixels)
    assert browser.on(f"{view('Axial')} .wipe input", "wipe => wipe.value") == "0.5"
    browser.reveal(frame("Coronal", "noise"))
    browser.click(image("Coronal", "noise"), 0.01, 0.01)  # the patient's right, at the top
    assert slices(browser) == (39, SPOT[1], 19)


def test_zoom_keeps_the_spot_in_view_and_a_drag_pans_every_panel(browser, show):
    show_spot(browser, show)
    place = browser.place(image("Axial"), *AT_SPOT)
    browser.drag(place)
    width = browser.box(image("Axial"))["width"] / SHAPE[0]
    for _ in range(4):
        browser.wheel(place, -120, with_control=True)
    widths = [assert_crosshair_is_on_the_spot(pixels) for pixels in browser.pixels(*map(frame, PLANES))]
    assert widths == pytest.approx([4 * width] * 3, abs=2)
    assert browser.place(image("Axial"), *AT_SPOT) == pytest.approx(place, abs=4)  # a wheel's place is rounded
    moved = {"x": place["x"] + 60, "y": place["y"] - 40}
    browser.drag(place, moved)
    assert browser.place(image("Axial"), *AT_SPOT) == pytest.approx(moved, abs=4)
    assert browser.place(image("Axial", "noise"), *AT_SPOT)["x"] == pytest.approx(moved["x"], abs=4)
    assert slices(browser) == voxel(browser) == SPOT


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_enlarge_zooms_on_the_crosshair_within_the_window(browser, show, size):
    show_spot(browser, show, size=size)
    browser.reveal(view("Axial"))
    browser.click(image("Axial"), *AT_SPOT)
    width, button = browser.box(image("Axial"))["width"], f"{view('Axial')} button"
    browser.click(button)
    assert assert_crosshair_is_on_the_spot(*browser.pixels(frame("Axial"))) >= 2 * width / SHAPE[0] - 1
    box = browser.box(view("Axial"))
    assert browser.box("#readout")["bottom"] <= box["top"] and box["bottom"] <= size[1]
    browser.press(" ")
    assert browser.text(button) == "Back" and browser.on(f"{view('Axial')} .wipe input", "wipe => wipe.value") == "1"
    browser.click(button)
    assert browser.box(image("Axial"))["width"] == pytest.approx(width)


@pytest.mark.parametrize("direction", [1, -1], ids=["stored upwards", "stored downwards"])
def test_wheel_keys_and_sliders_follow_the_file_s_order_and_the_readout_follows_them(browser, show, direction):
    show(NUMBERED, affine=affine((0, 0, 0), (direction,) * 3))
    for plane, index in zip(PLANES, (3, 4, 5), strict=True):
        browser.slide(f"{view(plane)} .slice", index)
    assert slices(browser) == voxel(browser) == (3, 4, 5)
    across_and_down = ((36, 40), (27, 32)) if direction == 1 else ((3, 40), (4, 32))
    place, scrolled = browser.place(image("Axial"), 0.31, 0.61), browser.evaluate("scrollY")
    browser.click(image("Axial"), *((0.5 + index) / length for index, length in across_and_down))  # on the crosshair
    browser.mouse("Moved", place)
    x, y, _ = voxel(browser)
    assert (x, y) != (3, 4)

    def assert_at(z):
        assert slices(browser) == (3, 4, z) and voxel(browser) == (x, y, z)
        assert browser.on(f"{view('Axial', 'noise')} .slice", "slider => slider.valueAsNumber") == z
        assert f"after {NUMBERED[x, y, z]}.00" in browser.text("#readout")

    browser.wheel(place, -120)
    assert_at(6)
    for _ in range(5):  # a touchpad
        browser.wheel(place, 10)
    assert_at(5)
    for key, z in (("ArrowDown", 4), ("ArrowLeft", 3), ("ArrowUp", 4), ("ArrowRight", 5)):
        browser.press(key)
        assert_at(z)
    browser.press(" ")
    browser.press("+")
    assert browser.on(f"{view('Axial')} .wipe input", "wipe => wipe.value") == "1"
    assert browser.text("#zoom-value") == "1.4×" and browser.evaluate("scrollY") == scrolled


def test_the_wheel_scrolls_the_page_past_images_and_the_readout_follows(browser, show):
    show(NUMBERED)
    start = slices(browser)
    place = {axis: round(at) for axis, at in browser.place(image("Axial"), 0.31, 0.21).items()}  # as a wheel's is

    def assert_scrolls():
        scrolled = browser.evaluate("scrollY")
        browser.wheel(place, 40)
        browser.settle()
        assert browser.evaluate("scrollY") > scrolled and slices(browser)[2] == start[2]
        box = browser.box(image("Axial"))
        assert voxel(browser)[1] == 31 - int(32 * (place["y"] - box["top"]) / box["height"])

    browser.mouse("Moved", place)
    assert_scrolls()
    assert_scrolls()
    browser.drag(place)  # a click gives the image the wheel, and either of these takes it back
    browser.press("Escape")
    assert_scrolls()
    browser.drag(place)
    browser.mouse("Moved", {"x": 2, "y": place["y"]})
    browser.mouse("Moved", place)
    assert_scrolls()


def test_a_slider_in_use_keeps_the_arrow_keys_wherever_the_mouse_is(browser, show):
    show(np.stack([NUMBERED] * 4))
    start = slices(browser)
    browser.click("#volume", 0.01)
    browser.mouse("Moved", browser.place(image("Axial")))
    browser.press("ArrowRight")
    assert browser.text("#volume-value") == "1 of 0–3" and slices(browser) == start
    browser.press(" ")
    assert browser.on(f"{view('Axial')} .wipe input", "wipe => wipe.value") == "1"
    browser.click(image("Axial"))
    browser.press("ArrowRight")
    assert browser.text("#volume-value") == "1 of 0–3" and slices(browser)[2] == start[2] + 1


def test_zooming_by_key_or_slider_keeps_the_pan(browser, show):
    show(NUMBERED)
    browser.slide("#zoom", 2)
    centre = browser.place(frame("Axial"))
    browser.drag(centre, {"x": centre["x"] + 150, "y": centre["y"] - 100})
    browser.mouse("Moved", centre)
    panned_to = voxel(browser)
    assert panned_to[:2] != slices(browser)[:2]
    for key, zoom in (("+", "5.0×"), ("-", "3.5×")):
        browser.press(key)
        assert browser.text("#zoom-value") == zoom and voxel(browser) == panned_to
    browser.slide("#zoom", 2.2)
    assert voxel(browser) == panned_to


@pytest.mark.parametrize(("level", "sigma"), [(4e5, 3718), (1, 1e-4), (-3e-6, 2e-7)])
def test_the_readout_adds_up_and_is_as_true_as_it_says(browser, show, level, sigma):
    rng = np.random.default_rng(0)
    after = level * rng.uniform(0.5, 1, (6, 6, 6))
    before = after + rng.normal(0, sigma, after.shape)
    show(before, after, sigma)
    for index in range(6):
        browser.slide(f"{view('Axial')} .slice", index)
        text = browser.text("#readout").replace("−", "-")
        shown = {name: Decimal(value) for name, value in re.findall(r"(before|after|removed|σ|up to) (\S+)", text)}
        assert shown["before"] - shown["after"] == shown["removed"]
        for name, volume in (("before", before), ("after", after)):
            assert abs(float(shown[name]) - volume[voxel(browser)]) <= float(shown["up to"]) < abs(level) / 200
        assert float(shown["removed"]) == pytest.approx((before - after)[voxel(browser)], abs=sigma / 15)
        assert float(shown["σ"]) == pytest.approx(sigma, rel=0.01)


def test_every_control_has_a_name_of_its_own(browser, show):
    show(np.ones((2, 4, 4, 4), complex))
    nodes = browser.call("Accessibility.getFullAXTree")["nodes"]
    roles = {"slider", "button", "checkbox", "application"}
    names = [node["name"]["value"] for node in nodes if node.get("role", {}).get("value") in roles]
    assert len(names) == browser.evaluate("document.querySelectorAll('input, button, [tabindex]').length")
    assert all(names) and len(set(names)) == len(names)


def test_a_phone_stacks_large_images_and_cuts_nothing_off(browser, show):
    show(4e5 * np.exp(1j) * WITH_SPOT, affine=affine((0, 0, 0), (3, 3, 5)), size=PHONE)
    boxes = [browser.box(view(plane)) for plane in ("Axial", "Sagittal", "Coronal")]
    assert all(upper["bottom"] <= lower["top"] for upper, lower in pairwise(boxes))
    assert browser.box(image("Axial"))["width"] > 0.9 * PHONE[0]
    faults = """[...document.querySelectorAll("body *:not(.picture, .picture *, .wipe, figure, .row, section, main)")]
        .filter(part => part.getBoundingClientRect().right > 390 || part.scrollWidth > part.clientWidth + 1)
        .map(part => part.outerHTML.slice(0, 80))"""
    assert browser.evaluate(faults) == [] and browser.evaluate("document.documentElement.scrollWidth") == PHONE[0]
    parts = [browser.box(f"{view('Sagittal')} {part}") for part in ("b", ".number", "button")]
    assert all(left["right"] <= right["left"] for left, right in pairwise(parts))


@pytest.mark.parametrize("size", [PHONE, PHONE[::-1], (901, 700), (1024, 700)], ids=str)
def test_at_any_width_the_controls_stay_in_reach_and_leave_room_for_an_image(browser, show, size):
    show(np.stack([NUMBERED, NUMBERED]), size=size)
    last = view("Coronal", "noise")
    browser.on(last, "figure => figure.scrollIntoView()")
    for control in ("volume", "hold", "zoom", "window", "level", "crosshair", "reset", "readout"):
        assert (
            0
            <= browser.box(f"#{control}")["top"]
            < browser.box(f"#{control}")["bottom"]
            <= browser.box(last)["top"] + 1
        )
    assert browser.box(last)["bottom"] <= size[1] and browser.box(f"{last} .slice")["width"] > 200


def test_fingers_tap_pinch_and_pan(browser, show):
    show_spot(browser, show, size=PHONE)
    browser.reveal(view("Axial"))
    place = browser.place(image("Axial"), *AT_SPOT)

    def fingers(*offsets):
        return [{"x": place["x"] + offset, "y": place["y"]} for offset in offsets]

    browser.touch(fingers(0))
    assert voxel(browser) == SPOT
    browser.touch(fingers(-20, 20), fingers(-40, 40), fingers(-60, 60))
    assert browser.text("#zoom-value") == "3.0×"
    browser.touch(fingers(0), fingers(30), fingers(50))
    assert browser.place(image("Axial"), *AT_SPOT) == pytest.approx(fingers(50)[0], abs=3)
    assert voxel(browser) == SPOT
