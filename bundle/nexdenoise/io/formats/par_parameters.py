"""What a PAR header says of the acquisition."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nexdenoise.io.base.acquisition import is_2d, partition_count, positive, time_step, unit_vector, whole
from nexdenoise.io.base.series_kinds import SeriesKind, first_kind, marked_kind
from nexdenoise.scan import Acquisition

_DIRECTIONS = {"A": 0, "P": 0, "F": 1, "H": 1, "R": 2, "L": 2}  # by their first letter, in the header's order
_IMAGE_AXES = {1: (2, 0), 2: (0, 1), 3: (2, 1)}  # x and y of transverse, sagittal and coronal slices

General = Mapping[str, Any]


def series_kind(general: General, rows: np.ndarray) -> SeriesKind | None:
    """The kind of series, given the header's general section and its table of images."""

    def varies(column: str) -> bool:
        return column in (rows.dtype.names or ()) and len(np.unique(rows[column])) > 1

    kind = first_kind([
        SeriesKind.DIFFUSION if general.get("diffusion") or rows["diffusion_b_factor"].any() else None,
        SeriesKind.ASL if varies("label type") else None,
        SeriesKind.CINE if varies("cardiac phase number") else None,
        marked_kind([general.get("tech", ""), general.get("protocol_name", "")]),
    ])  # fmt: skip
    is_single = len(rows) == len(np.unique(rows[["slice number", "echo number", "image_type_mr"]]))
    return None if is_single and kind not in (SeriesKind.DIFFUSION, SeriesKind.FMRI) else kind


def par_acquisition(general: General, rows: np.ndarray, row: np.void, kind: SeriesKind | None) -> Acquisition:
    """The settings of the volume whose first image is `row`."""
    b_value = float(row["diffusion_b_factor"]) if kind is SeriesKind.DIFFUSION else None
    posterior, superior, left = row["diffusion"] if b_value and "diffusion" in (row.dtype.names or ()) else (0, 0, 0)
    is_sliced, is_cine = is_2d(general.get("scan_mode")), kind is SeriesKind.CINE
    _, firsts = np.unique(rows["cardiac phase number" if is_cine else "dynamic scan number"], return_index=True)
    times = rows["trigger_time"][firsts] / 1000 if is_cine else rows["dyn_scan_begin_time"][firsts]
    is_epi = is_sliced and general.get("epi_factor", 0) > 1
    step = time_step([] if kind is SeriesKind.ASL else times, _repetition_time(general) if is_epi else None)
    thickness = positive(row["slice thickness"])
    spacing = float(row["slice thickness"] + row["slice gap"])
    partitions = partition_count(int(general["max_slices"]), spacing, thickness, None) if is_sliced is False else None
    return Acquisition(
        echo_time=positive(row["echo_time"], 1e-3),
        inversion_time=positive(row["Inversion delay"], 1e-3),
        b_value=b_value,
        diffusion_direction=unit_vector([-left, -posterior, superior]),
        time_step=step,
        acquired_matrix=(*_in_plane_matrix(general, row), partitions),
        is_2d=is_sliced,
        slice_thickness=thickness,
        trigger_time=float(row["trigger_time"]) / 1000 if is_cine else None,
    )


def par_fields(general: General, row: np.void) -> dict[str, Any]:
    """Sidecar fields under their BIDS names. The header has no polarity, slice timing or field strength."""
    axis = _phase_axis(general, row)
    return {
        "Manufacturer": "Philips",
        "MRAcquisitionType": {True: "2D", False: "3D", None: None}[is_2d(general.get("scan_mode"))],
        "PulseSequenceName": general.get("tech"),
        "RepetitionTime": _repetition_time(general),
        "FlipAngle": positive(row["image_flip_angle"]),
        "SliceThickness": positive(row["slice thickness"]),
        "PhaseEncodingAxis": None if axis is None else "ij"[axis],
        "WaterFatShift": positive(general.get("water_fat_shift")),
        "EchoTrainLength": whole(general.get("epi_factor")),
    }


def _repetition_time(general: General) -> float | None:
    return positive(general["repetition_time"][0], 1e-3)


def _phase_axis(general: General, row: np.void) -> int | None:
    direction = _DIRECTIONS.get(str(general.get("prep_direction", ""))[:1].upper())
    axes = _IMAGE_AXES.get(int(row["slice orientation"]), ())
    return axes.index(direction) if direction is not None and direction in axes else None


def _in_plane_matrix(general: General, row: np.void) -> tuple[int | None, int | None]:
    if (axis := _phase_axis(general, row)) is None:
        return None, None
    readout, phase = map(whole, general.get("scan_resolution", (0, 0)))
    return (readout, phase) if axis else (phase, readout)
