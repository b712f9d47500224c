"""The phase encoding, readout time and slice timing of EPI, by each vendor's conventions."""

import math
import struct
from typing import Any

import numpy as np

from nexdenoise.io.base.acquisition import positive
from nexdenoise.io.formats.dicom.attributes import Attributes, as_list

_GE_BOTTOM_UP = 2
_SIEMENS_DESCENDING, _SIEMENS_INTERLEAVED = 2, 4


def is_encoded_forwards(attributes: Attributes) -> bool | None:
    """Whether phase is encoded towards later rows or columns. Philips and Canon do not say."""
    if attributes.vendor == "ge":
        forwards = _ge_forwards(attributes)
        return None if forwards is None else forwards != is_stored_mirrored(attributes)
    stated = [
        attributes.siemens(0x0021111C, "IS"),
        *attributes.csa_header.get("PhaseEncodingDirectionPositive", []),
    ]
    return next((bool(int(value)) for value in stated if value is not None), None)


def is_stored_mirrored(attributes: Attributes) -> bool:
    """GE's epi_pepolar stores the volumes of reversed polarity upside down: all, the odd ones or the even ones."""
    if not str(attributes.ge(0x0019109C, "LO")).endswith("epi_pepolar"):
        return False
    mode, volume = int(attributes.ge(0x001910B3, "DS") or 0), int(attributes.number("TemporalPositionIdentifier") or 1)
    return mode == 1 or mode == 3 - volume % 2


def _ge_forwards(attributes: Attributes) -> bool | None:
    if (order := attributes.text("RectilinearPhaseEncodeReordering")) in ("LINEAR", "REVERSE_LINEAR"):
        return order == "LINEAR"
    # Older software says it only in a copy of the raw data's header, whose layout changed with version 25.002.
    data = attributes.ge(0x0043102A, "OB") or b""
    start = int.from_bytes(data[24:26], "little")
    if len(data) < start + 918 or not 5 <= (version := struct.unpack_from("<f", data, start)[0]) <= 40:
        return None
    offsets = (0x7C, 0x354) if version >= 25.0015 else (0x30, 0x394)
    flags, view_order = (struct.unpack_from("<H", data, start + offset)[0] for offset in offsets)
    return bool(flags & 4) == (view_order == _GE_BOTTOM_UP)


def readout(attributes: Attributes, acquired: int | None, lines: int) -> dict[str, Any]:
    """The effective readout time and echo spacing in seconds, as BIDS defines them for `lines` along the phase axis."""
    stated = [attributes.siemens(tag, "FD") for tag in (0x00191028, 0x00211153)]
    stated += attributes.csa_header.get("BandwidthPerPixelPhaseEncode", [])
    bandwidth = next(filter(None, map(positive, stated)), None)
    shift, echoes = positive(attributes.philips(0x20011022, "FL")), positive(attributes.philips(0x20011013, "SL"))
    total, prefix = None, ""
    if bandwidth:
        total = (lines - 1) / (bandwidth * lines)
    elif (spacing := positive(attributes.ge(0x0043102C, "SS"), 1e-6)) and acquired:
        multiple = 4 if "PFF" in attributes.words("ScanOptions") else 2
        total = (math.ceil(round(acquired * ge_fraction(attributes) / multiple, 3)) * multiple - 1) * spacing
    elif shift and echoes and (megahertz := attributes.number("ImagingFrequency", "TransmitterFrequency")):
        # Philips states no readout time, so it is estimated from the water-fat shift in pixels, at 3.4 ppm.
        total, prefix = shift / (3.4 * megahertz) * echoes / (echoes + 1), "Estimated"
    return {
        f"{prefix}TotalReadoutTime": total,
        f"{prefix}EffectiveEchoSpacing": total and total / max(lines - 1, 1),
        "BandwidthPerPixelPhaseEncode": bandwidth,
        "WaterFatShift": shift,
    }


def ge_fraction(attributes: Attributes) -> float:
    """The fraction of the lines that GE's parallel imaging acquires; 1 if none is stated."""
    return positive(next(iter(as_list(attributes.ge(0x00431083, "DS"))), None)) or 1.0


def mosaic_times(attributes: Attributes, count: int) -> list[float]:
    """When each tile of a Siemens mosaic was acquired, in seconds; zeros if that is unknown."""
    stated = attributes.csa_header.get("MosaicRefAcqTimes") or as_list(attributes.siemens(0x00191029, "FD"))
    if len(stated) >= count:
        return [float(time) / 1000 for time in stated[:count]]
    # Software before VB15 gives only the order, and spreads the slices evenly.
    mode, period = attributes.siemens_setting("sSliceArray.ucMode"), positive(attributes.number("RepetitionTime"), 1e-3)
    if not (mode and period) or any(attributes.csa_header.get("ProtocolSliceNumber", ())):
        return [0.0] * count
    order = list(range(count))
    orders = {_SIEMENS_DESCENDING: order[::-1], _SIEMENS_INTERLEAVED: order[1 - count % 2 :: 2] + order[count % 2 :: 2]}
    period -= positive(attributes.siemens_setting("lDelayTimeInTR"), 1e-6) or 0
    return (np.argsort(orders.get(int(mode, 0), order)) * period / count).tolist()
