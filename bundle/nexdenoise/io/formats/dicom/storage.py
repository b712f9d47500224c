"""Store a result's values in 16 bits, so that a viewer shows them as it shows the source's."""

import math
from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

from nexdenoise.io.base.format import PROGRAM
from nexdenoise.io.base.parts import Component
from nexdenoise.io.formats.dicom.frames import Frame

_LARGEST_STORED = 65535


class Storage:
    """The scale and window of a series, given its (x, y) slices in the scan's units and the source frame of each."""

    def __init__(self, slices: Sequence[np.ndarray], frames: Sequence[Frame]) -> None:
        pairs = list(zip(slices, frames, strict=True))
        ends = np.array([_displayed(np.array([plane.min(), plane.max()]), frame) for plane, frame in pairs])
        self._scale = _scale_for(ends, min(abs(frame.displayed_scale[0]) for frame in frames))
        some = np.concatenate([_displayed(plane[::4, ::4], frame).ravel() for plane, frame in pairs])
        darkest = min(0.0, float(np.percentile(some, 0.1)))
        self._window = np.array([darkest, max(float(np.percentile(some, 99.9)), darkest) or ends.max() or 1.0])

    def store(self, dataset: Dataset, plane: np.ndarray, frame: Frame) -> None:
        """Put one (x, y) slice into `dataset`, with its scale and window."""
        values = _displayed(plane.T, frame)
        # Where no one scale is as fine as the source's, each slice has its own.
        scale = self._scale or _scale_for(values, abs(frame.displayed_scale[0]))
        scale = scale or (float(np.ptp(values)) / _LARGEST_STORED or 1.0, values.min())
        dataset.RescaleSlope, dataset.RescaleIntercept, dataset.RescaleType = *map(decimal, scale), "US"
        slope, intercept = (float(decimal(number)) for number in scale)
        stored = np.rint((values - intercept) / slope).clip(0, _LARGEST_STORED)
        dataset.set_pixel_data(stored.astype("<u2"), dataset.PhotometricInterpretation, 16, generate_instance_uid=False)
        # The MR Image object defines no rescale. A viewer that ignores it needs the second window.
        windows = [self._window] + [(self._window - intercept) / slope] * ((slope, intercept) != (1, 0))
        widths = [float(np.ptp(window)) or 1.0 for window in windows]
        dataset.WindowCenter = [decimal(window.mean()) for window in windows]
        dataset.WindowWidth = [decimal(width) for width in widths]
        dataset.WindowCenterWidthExplanation = ["RESCALED VALUES", "STORED VALUES"][: len(windows)]
        if min(widths) < 10:  # the default function takes values for whole numbers
            dataset.VOILUTFunction = "LINEAR_EXACT"
        if frame.scaling.is_philips_precise:
            gain, offset = _to_displayed(frame)
            dataset.RealWorldValueMappingSequence = [_mapping(slope / gain, (intercept - offset) / gain)]


def decimal(value: float) -> str:
    """A number as a DICOM decimal string, of 16 characters at most."""
    return format_number_as_ds(float(value))


def _to_displayed(frame: Frame) -> tuple[float, float]:
    """The gain and offset from our values to displayed ones. A magnitude of real and imaginary parts has no offset."""
    slope, intercept = frame.displayed_scale
    gain = slope / frame.scaling.slope
    return gain, intercept - gain * frame.scaling.intercept if frame.component is Component.MAGNITUDE else 0.0


def _displayed(values: np.ndarray, frame: Frame) -> np.ndarray:
    gain, offset = _to_displayed(frame)
    return values.astype(float) * gain + offset


def _scale_for(values: np.ndarray, source_step: float) -> tuple[float, float] | None:
    """The slope, 1 or the source's, and the intercept that fit the values into 16 bits; None if there are none."""
    for slope in (min(1.0, source_step), source_step):
        lowest = min(0, math.floor(values.min() / slope + 0.5))
        if values.max() / slope - lowest < _LARGEST_STORED + 0.5:
            return slope, lowest * slope
    return None


def _mapping(slope: float, intercept: float) -> Dataset:
    """From stored values back to Philips's floating-point values, which alone compare between slices and series."""
    mapping, units = Dataset(), Dataset()
    units.CodeValue, units.CodingSchemeDesignator, units.CodeMeaning = "1", "UCUM", "no units"
    mapping.LUTLabel, mapping.LUTExplanation = PROGRAM, "The source's floating-point values"
    mapping.MeasurementUnitsCodeSequence = [units]
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", _LARGEST_STORED)
    mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept = slope, intercept
    return mapping
