"""Read and check a PAR header, and say how its volumes were acquired."""

from pathlib import Path
from typing import Any

import numpy as np
from nibabel.parrec import image_def_dtds, parse_PAR_header, vol_numbers
from numpy.lib.recfunctions import require_fields

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import is_2d, partition_count, positive, time_step, unit_vector, whole
from nexdenoise.io.base.format import beside
from nexdenoise.io.base.guards import check_size, damaged
from nexdenoise.io.base.parts import opaque_key
from nexdenoise.io.base.series_kinds import SeriesKind, first_kind, marked_kind
from nexdenoise.scan import Acquisition

_GEOMETRY = ("recon resolution", "pixel spacing", "slice thickness", "slice orientation", "image angulation")
_LATER_COUNTERS = {"diffusion b value number", "gradient orientation number", "label type"}  # added in 4.1 and 4.2
_IMAGE = ["slice number", "echo number", "image_type_mr"]
_DIRECTIONS = {"A": 0, "P": 0, "F": 1, "H": 1, "R": 2, "L": 2}  # by their first letter, in the header's order
_IMAGE_AXES = {1: (2, 0), 2: (0, 1), 3: (2, 1)}  # x and y of transverse, sagittal and coronal slices


class ParHeader:
    """A header's `general` section, and its table with a row for each image, in the order of the REC file."""

    def __init__(self, path: Path) -> None:
        self.path, self.rec = path, beside(path, path.stem, ".rec")
        # Philips writes Windows-1252, and only the names are not ASCII.
        self.general, stated = parse_PAR_header(path.read_text("utf-8-sig", "surrogateescape").splitlines())
        self.rows = rows = require_fields(np.sort(stated, order="index in REC file"), image_def_dtds["V4.2"])
        self._check()
        for column in _LATER_COUNTERS - set(stated.dtype.names):
            rows[column] = 1
        # Version 4.0 does not number the diffusion directions, so only their order tells them apart.
        if self.general.get("diffusion") and "gradient orientation number" not in stated.dtype.names:
            others = ["scanning sequence", "dynamic scan number", "cardiac phase number", "diffusion_b_factor"]
            rows["gradient orientation number"] += vol_numbers(rows[_IMAGE + others].tolist())
        name = str(self.general.get("patient_name", "")).strip()
        self.patient = opaque_key(name) if name else None
        self.kind = self._series_kind()
        self._is_2d = is_2d(self.general.get("scan_mode"))
        direction = _DIRECTIONS.get(str(self.general.get("prep_direction", ""))[:1].upper(), -1)
        axes = _IMAGE_AXES.get(int(rows["slice orientation"][0]), ())
        self._phase_axis = axes.index(direction) if direction in axes else None
        self._repetition_time = positive(self.general["repetition_time"][0], 1e-3)

    def _check(self) -> None:
        path, rows = self.path, self.rows
        if not len(rows):
            raise damaged(path, "truncated: it lists no images")
        nx, ny = rows["recon resolution"].max(axis=0).tolist()
        check_size(path, (nx, ny), 1)
        if not self.rec.exists():
            raise Refusal(f"{path}: its data file, {self.rec.name}, is missing. Put the two files in one folder.")
        if any(len(np.unique(rows[column], axis=0)) > 1 for column in (*_GEOMETRY, "image pixel size")):
            raise Refusal(f"{path}: its images are on different grids (a localizer?). Export one stack of slices.")
        if rows["index in REC file"].tolist() != list(range(len(rows))):
            raise damaged(path, "an image row is missing or doubled")
        if excess := self.rec.stat().st_size - len(rows) * nx * ny * int(rows["image pixel size"][0]) // 8:
            amount = "more images" if excess > 0 else "fewer voxels"
            raise damaged(path, f"it or {self.rec.name} is truncated, as that holds {amount} than the header lists")

    def _series_kind(self) -> SeriesKind | None:
        general, rows = self.general, self.rows
        kind = first_kind([
            SeriesKind.DIFFUSION if general.get("diffusion") or rows["diffusion_b_factor"].any() else None,
            SeriesKind.ASL if np.ptp(rows["label type"]) else None,
            SeriesKind.CINE if np.ptp(rows["cardiac phase number"]) else None,
            marked_kind([general.get("tech", ""), general.get("protocol_name", "")]),
        ])  # fmt: skip
        is_single = len(rows) == len(np.unique(rows[_IMAGE]))
        return None if is_single and kind not in (SeriesKind.DIFFUSION, SeriesKind.FMRI) else kind

    def acquisition(self, row: np.void) -> Acquisition:
        """The settings of the volume whose first image is `row`."""
        general, rows, is_cine = self.general, self.rows, self.kind is SeriesKind.CINE
        b_value = float(row["diffusion_b_factor"]) if self.kind is SeriesKind.DIFFUSION else None
        posterior, superior, left = row["diffusion"] if b_value else (0, 0, 0)
        _, firsts = np.unique(rows["cardiac phase number" if is_cine else "dynamic scan number"], return_index=True)
        times = rows["trigger_time"][firsts] / 1000 if is_cine else rows["dyn_scan_begin_time"][firsts]
        nominal_step = self._repetition_time if self._is_2d and general.get("epi_factor", 0) > 1 else None
        thickness, spacing = positive(row["slice thickness"]), float(row["slice thickness"] + row["slice gap"])
        z = partition_count(int(general["max_slices"]), spacing, thickness, None) if self._is_2d is False else None
        readout, phase = map(whole, general.get("scan_resolution", (0, 0)))
        x, y = {0: (phase, readout), 1: (readout, phase), None: (None, None)}[self._phase_axis]
        return Acquisition(
            echo_time=positive(row["echo_time"], 1e-3),
            inversion_time=positive(row["Inversion delay"], 1e-3),
            b_value=b_value,
            diffusion_direction=unit_vector([-left, -posterior, superior]),
            time_step=time_step([] if self.kind is SeriesKind.ASL else times, nominal_step),
            acquired_matrix=(x, y, z),
            is_2d=self._is_2d,
            slice_thickness=thickness,
            trigger_time=float(row["trigger_time"]) / 1000 if is_cine else None,
        )

    def fields(self, row: np.void) -> dict[str, Any]:
        """Sidecar fields under their BIDS names. The header has no polarity, slice timing or field strength."""
        return {
            "Manufacturer": "Philips",
            "MRAcquisitionType": {True: "2D", False: "3D", None: None}[self._is_2d],
            "PulseSequenceName": self.general.get("tech"),
            "RepetitionTime": self._repetition_time,
            "FlipAngle": positive(row["image_flip_angle"]),
            "SliceThickness": positive(row["slice thickness"]),
            "PhaseEncodingAxis": None if self._phase_axis is None else "ij"[self._phase_axis],
            "WaterFatShift": positive(self.general.get("water_fat_shift")),
            "EchoTrainLength": whole(self.general.get("epi_factor")),
        }
