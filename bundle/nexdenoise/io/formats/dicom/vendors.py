"""What a frame shows and how its values are scaled, by each vendor's conventions."""

import math
from dataclasses import dataclass
from typing import Any

from nexdenoise.io.base.acquisition import rounded
from nexdenoise.io.base.format import PROGRAM
from nexdenoise.io.base.parts import COMPONENT_LETTERS, Component
from nexdenoise.io.base.phase import is_one_turn, units_named
from nexdenoise.io.base.vendor_words import STORAGE_WORD, map_kind, map_with_scale, map_with_units, spin_lock_time
from nexdenoise.io.formats.dicom.attributes import Attributes, as_list
from nexdenoise.io.formats.dicom.diffusion import Weighting

_GE_COMPONENTS = {0: Component.MAGNITUDE, 1: Component.PHASE, 2: Component.REAL, 3: Component.IMAGINARY}
_PHILIPS_MAGNITUDES = {"W", "F", "IP", "OP", "SW_M"}  # Dixon and susceptibility-weighted images
_PHILIPS_COMPONENTS = COMPONENT_LETTERS | {"CR": Component.REAL}  # corrected for the phase, in inversion recovery


@dataclass(frozen=True)
class Scaling:
    """Value = slope × stored value + intercept."""

    slope: float
    intercept: float
    is_philips_precise: bool = False  # Philips's floating-point values, and not those it displays
    phase_units: str | None = None


def image_type(attributes: Attributes) -> tuple[str, ...]:
    """The words of the frame's image type, followed by those that Siemens XA keeps apart as ImageTypeText.

    An enhanced file's own ImageType sums up all its frames, so there the frame's type is used.
    """
    own, frame = attributes.words("ImageType"), attributes.words("FrameType")
    is_summary = attributes.element("ImageType") is attributes.dataset.get(0x00080008)
    of_siemens = (str(word).strip().upper() for word in as_list(attributes.siemens(0x00211175, "CS"))[2:])
    return *(frame if frame and is_summary else own + frame[2:]), *of_siemens


def components(attributes: Attributes) -> set[Component]:
    """The components that the header names: none if it is silent, and two if it contradicts itself.

    The vendor's own code comes first. Elsewhere "magnitude" is often just a default, so any other word overrules it.
    """
    philips_type = _philips_type(attributes)
    if philips_type in _PHILIPS_MAGNITUDES:
        return {Component.MAGNITUDE}
    coded = _PHILIPS_COMPONENTS.get(philips_type) or _GE_COMPONENTS.get(attributes.ge(0x0043102F, "SS"))
    if coded and coded is not Component.MAGNITUDE:
        return {coded}
    words = (*image_type(attributes)[2:], *attributes.words("ComplexImageComponent"))
    found = {component for letter, component in COMPONENT_LETTERS.items() if {letter, component.name} & set(words)}
    return found - {Component.MAGNITUDE} or found or ({coded} if coded else set())


def not_acquired(attributes: Attributes, is_phase: bool) -> str | None:
    """What the frame is, if it is a map that was calculated from images."""
    philips_type = _philips_type(attributes)
    sequence = attributes.text("SequenceName") or attributes.text("PulseSequenceName")
    words = (*image_type(attributes), philips_type, *attributes.words("AcquisitionContrast"))
    if kind := map_kind(words, sequence, is_phase, attributes.vendor) or map_with_units(attributes.text("RescaleType")):
        return kind
    if philips_type and philips_type not in {*_PHILIPS_COMPONENTS, *_PHILIPS_MAGNITUDES}:
        return "a calculated map"
    if not is_phase:
        return None
    velocities = [*as_list(attributes.philips(0x2001101A, "FL")), attributes.ge(0x001910CC, "SS")]
    if any(velocities) or attributes.text("PhaseContrast") == "YES":
        return "a velocity map"
    if "gre_field_mapping" in attributes.siemens_setting("tSequenceFileName"):
        return "a phase difference between echoes"
    scale = scaling(attributes, is_phase)
    return map_with_scale(scale.intercept) if scale.is_philips_precise or attributes.vendor == "philips" else None


def displayed_scale(attributes: Attributes) -> tuple[float, float]:
    """The slope and intercept by which a viewer shows stored values."""
    return attributes.number("RescaleSlope") or 1.0, attributes.number("RescaleIntercept") or 0.0


def scaling(attributes: Attributes, is_phase: bool) -> Scaling:
    """How to turn stored values into the scanner's units: for Philips, its floating-point values."""
    slope, intercept = displayed_scale(attributes)
    for mapping in attributes.dataset.get("RealWorldValueMappingSequence") or []:
        if mapping.get("LUTLabel") == PROGRAM:  # our result of a Philips source
            return Scaling(mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept, True)
    if scale_slope := attributes.philips(0x2005100E, "FL"):
        zero = attributes.philips(0x2005100D, "FL")
        zero = -intercept / slope if zero is None else zero
        units = "radians" if is_phase else None
        return Scaling(1 / float(scale_slope), -float(zero) / float(scale_slope), True, units)
    units = units_named(attributes.text("RescaleType"))
    if is_phase and not units:
        if (slope, intercept) == (2, -4096):
            units = "signed-4096"
        elif attributes.vendor == "siemens" and (slope, intercept) == (1, 0):
            units = "unsigned-4096"
        elif intercept and is_one_turn(intercept, -intercept):
            units = "radians" if -intercept < math.tau else "milliradians"
    return Scaling(slope, intercept, phase_units=units if is_phase else None)


def contrast(attributes: Attributes, weighting: Weighting) -> dict[str, Any]:
    """The settings in which frames at one position differ if they are not repeats."""
    settings = {
        "echo time": attributes.number("EffectiveEchoTime", "EchoTime"),
        "echo": attributes.number("EchoNumbers"),
        "repetition time": attributes.number("RepetitionTime"),
        "inversion time": attributes.number("InversionTimes", "InversionTime"),
        "spin-lock time": spin_lock_time(attributes.text("SeriesDescription")),
        "flip angle": attributes.number("FlipAngle"),
        "b-value": weighting.b_value,
        "diffusion direction": weighting.stated and tuple(round(value, 3) + 0 for value in weighting.stated),
        "cardiac phase": attributes.philips(0x20011008, "IS"),
        "labelling": labelling(attributes),
        "sequence": attributes.text("SequenceName") or None,
    }
    return {name: rounded(value) for name, value in settings.items() if value is not None}


def type_words(attributes: Attributes) -> tuple[str, ...]:
    """The image type without the words that name a component. Dixon's water and fat differ in this alone."""
    words = {*image_type(attributes), _philips_type(attributes)}
    return tuple(sorted(word for word in words if word and not STORAGE_WORD.fullmatch(word)))


def labelling(attributes: Attributes) -> str | None:
    """label, control or m0scan, for an ASL frame."""
    word = attributes.text("ASLContext") or str(attributes.philips(0x20051429, "CS") or "")
    return {"L": "label", "C": "control", "M": "m0scan"}.get(word[:1].upper())


def scanning_sequence(attributes: Attributes) -> tuple[str, ...]:
    """The codes of ScanningSequence, such as SE and EP. An enhanced image gives them in other attributes."""
    echoes = {"SPIN": ("SE",), "GRADIENT": ("GR",)}.get(attributes.text("EchoPulseSequence"), ())
    features = (("EchoPlanarPulseSequence", "EP"), ("InversionRecovery", "IR"))
    return attributes.words("ScanningSequence") or (
        *echoes,
        *(code for keyword, code in features if attributes.text(keyword) == "YES"),
    )


def planned_slices(attributes: Attributes) -> int | None:
    """The scanner's count of slices, without which a missing first or last slice cannot be noticed."""
    if "ORIGINAL" not in image_type(attributes):
        return None
    if count := attributes.philips(0x20011018, "SL"):
        return int(count)
    if count := attributes.ge(0x0021104F, "SS"):
        # A 3D scan counts the slices that it discards at the slab's ends as well.
        is_2d = attributes.text("MRAcquisitionType") == "2D"
        return int(count) if is_2d or count == attributes.number("ImagesInAcquisition") else None
    groups, per_slab = (attributes.siemens_setting(name) for name in ("sSliceArray.lSize", "sKSpace.lImagesPerSlab"))
    if groups.isdigit() and attributes.text("MRAcquisitionType") == "2D":
        return int(groups)
    return int(per_slab) if groups == "1" and per_slab.isdigit() else None


def _philips_type(attributes: Attributes) -> str:
    return str(attributes.philips(0x20051011, "CS") or "").strip().upper()
