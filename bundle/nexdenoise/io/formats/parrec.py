"""Philips PAR/REC. nibabel parses the header and gives the geometry; the rows are sorted and scaled here."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.parrec import PARRECHeader, parse_PAR_header

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import rounded, variant_names
from nexdenoise.io.base.format import Format, InputFile, Inventory, beside
from nexdenoise.io.base.guards import check_grid, check_size, damaged, reading
from nexdenoise.io.base.parts import Candidate, Component, Family, Grid, Part, grouped, natural_key, opaque_key
from nexdenoise.io.base.vendor_words import map_with_scale
from nexdenoise.io.formats.par_parameters import par_acquisition, par_fields, series_kind
from nexdenoise.options import Options

_COMPONENTS = {0: Component.MAGNITUDE, 1: Component.REAL, 2: Component.IMAGINARY, 3: Component.PHASE}
_REAL_TIME_COMPONENTS = {16: Component.MAGNITUDE, 17: Component.PHASE}
_PHASE_CONTRAST_SEQUENCE = 4
_RESULT_COLUMNS = {"echo number": "echo", "scanning sequence": "sequence"}
_WEIGHTING_COLUMNS = {
    "cardiac phase number": "cardiac phase",
    "diffusion b value number": "b-value number",
    "diffusion_b_factor": "b-value",
    "gradient orientation number": "diffusion direction",
    "label type": "labelling",
}
_SETTING_COLUMNS = {"echo_time": "echo time", "image_flip_angle": "flip angle", "Inversion delay": "inversion time"}
_GEOMETRY_COLUMNS = ("recon resolution", "pixel spacing", "slice thickness", "slice orientation", "image angulation")

_Settings = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class _Par:
    path: Path
    general: dict[str, Any]
    rows: np.ndarray
    is_real_time: bool

    @property
    def rec(self) -> Path:
        return beside(self.path, self.path.stem, ".rec")

    @property
    def patient(self) -> str | None:
        name = str(self.general.get("patient_name", "")).strip()
        return opaque_key(name) if name else None


def find_parrec_scans(files: Sequence[InputFile], options: Options, inventory: Inventory) -> None:
    """Add the files' scans to `inventory`."""
    # A real-time export is one numbered file for each repeat. Any other file is a scan in itself.
    for numbered in grouped(files, lambda file: (file.path.parent, file.stem.rstrip("0123456789"))).values():
        pars, refusals = [], len(inventory.refused)
        for file in numbered if numbered[0].named else sorted(numbered, key=lambda file: natural_key(file.stem)):
            with inventory.trying(file.path):
                pars.append(_read(file.path))
        exports = [[par] for par in pars if not par.is_real_time]
        if len(inventory.refused) == refusals:
            exports += grouped((par for par in pars if par.is_real_time), lambda par: par.patient).values()
        for export in exports:
            with inventory.trying(export[0].path):
                inventory.candidates += _candidates(export, numbered[0].folders, options, inventory)


def _read(path: Path) -> _Par:
    with reading(path, "a PAR header of version 4"):
        # Philips writes Windows-1252, and only the names are not ASCII.
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
        general, rows = parse_PAR_header(text.splitlines())
        if not len(rows):
            raise damaged(path, "truncated: it lists no images")
        nx, ny = (int(length) for length in rows["recon resolution"].max(axis=0))
        check_size(path, (nx, ny), 1)
        par = _Par(path, general, rows, bool(np.isin(rows["image_type_mr"], list(_REAL_TIME_COMPONENTS)).all()))
        if not par.rec.exists():
            raise Refusal(f"{path}: its data file, {par.rec.name}, is missing. Put the two files in one folder.")
        if any(len(np.unique(rows[column], axis=0)) > 1 for column in (*_GEOMETRY_COLUMNS, "image pixel size")):
            raise Refusal(f"{path}: its images are on different grids (a localizer?). Export one stack of slices.")
        if sorted(rows["index in REC file"]) != list(range(len(rows))):
            raise damaged(path, "an image row is missing or doubled")
        if excess := par.rec.stat().st_size - len(rows) * nx * ny * int(rows["image pixel size"][0]) // 8:
            amount = "more images" if excess > 0 else "fewer voxels"
            raise damaged(path, f"it or {par.rec.name} is truncated, as that holds {amount} than the header lists")
    return par


def _candidates(pars: list[_Par], folders: tuple[str, ...], options: Options, inventory: Inventory) -> list[Candidate]:
    volumes = []
    for par in pars:
        with reading(par.path, "a PAR header of version 4"):
            volumes += _volumes(par, inventory)
    first = pars[0]
    # Philips puts the patient's name in the file's name, so the result's name only has a digest of it.
    key = opaque_key(folders, first.path.stem, first.patient, first.general.get("exam_date"))
    name = f"s{first.general.get('acq_nr', 0)}_{key}"
    subject = first.patient or opaque_key(folders[0] if folders else first.path.stem)
    scans = grouped(volumes, lambda volume: () if options.each else volume[0])
    return [
        Candidate(name, subject, tuple(part for _, part in scan), variant, Family(name, dict(key).get("sequence")))
        for variant, (key, scan) in zip(variant_names([dict(key) for key in scans]), scans.items(), strict=True)
    ]


def _volumes(par: _Par, inventory: Inventory) -> list[tuple[_Settings, Part]]:
    """Each volume with the settings of the result that it goes to, in the order of those and then of acquisition."""
    volumes, maps, grid = [], [], None
    kind, fields = series_kind(par.general, par.rows), None
    for result, weighting, rows in _sorted_volumes(par):
        if what := _not_acquired(par, rows):
            maps.append(what)
            continue
        _check_rows(par, rows)
        grid = grid or _grid(par, rows)
        fields = fields or partial(par_fields, par.general, rows[0])
        component = (_COMPONENTS | _REAL_TIME_COMPONENTS)[int(rows["image_type_mr"][0])]
        settings = {name: rounded(float(rows[column][0])) for column, name in _SETTING_COLUMNS.items()}
        settings["repetition time"] = rounded(float(par.general["repetition_time"][0]))
        part = Part(
            component,
            grid,
            1,
            (par.path, par.rec),
            partial(_slices, par.rec, rows),
            PARREC.name,
            patient=par.patient,
            contrast=dict(result + weighting) | settings,
            series=kind,
            fields=fields,
            repeat_number=int(rows["dynamic scan number"][0]),
            stated_units="radians",
            acquisitions=(par_acquisition(par.general, par.rows, rows[0], kind),),
        )
        volumes.append((result, part))
    for what in dict.fromkeys(maps):
        inventory.leave_unused(par.path, what)
    return volumes


def _sorted_volumes(par: _Par) -> list[tuple[_Settings, _Settings, np.ndarray]]:
    """The rows of each volume, with the settings of its result and its weighting."""
    columns = par.rows.dtype.names or ()
    # Version 4.0 does not number the diffusion directions, so only their order tells them apart.
    is_unnumbered = par.general.get("diffusion") and "gradient orientation number" not in columns
    seen: Counter[object] = Counter()
    starts: dict[object, int] = {}
    volumes: dict[tuple[Any, ...], list[np.void]] = {}
    for row in np.sort(par.rows, order="index in REC file"):
        result, weighting = (
            tuple((name, float(row[column])) for column, name in names.items() if column in columns)
            for names in (_RESULT_COLUMNS, _WEIGHTING_COLUMNS)
        )
        dynamic, code = int(row["dynamic scan number"]), int(row["image_type_mr"])
        if is_unnumbered:
            seen[place := (result, weighting, dynamic, code, int(row["slice number"]))] += 1
            weighting += (("diffusion direction", seen[place]),)
        phase, label = (dict(weighting).get(name, 0) for name in ("cardiac phase", "labelling"))
        start = starts.setdefault(weighting, len(starts))
        volumes.setdefault((result, dynamic, phase, label, start, code, weighting), []).append(row)
    return [(key[0], key[-1], np.sort(np.array(volumes[key]), order="slice number")) for key in sorted(volumes)]


def _not_acquired(par: _Par, rows: np.ndarray) -> str | None:
    row = rows[0]
    code = int(row["image_type_mr"])
    component = (_COMPONENTS | (_REAL_TIME_COMPONENTS if par.is_real_time else {})).get(code)
    if component is None:
        return f"a calculated map (image type {code})"
    if component is not Component.PHASE:
        return None
    has_velocity = np.any(par.general.get("phase_enc_velocity", 0))
    is_velocity = has_velocity or row["scanning sequence"] == _PHASE_CONTRAST_SEQUENCE
    return map_with_scale(float(row["rescale intercept"])) or ("a velocity map" if is_velocity else None)


def _check_rows(par: _Par, rows: np.ndarray) -> None:
    planned = int(par.general["max_slices"])
    if len(rows) > len(set(rows["slice number"])):
        raise Refusal(f"{par.path}: it lists a slice twice for one volume. Export it as DICOM or as PAR version 4.2.")
    if len(rows) != planned or rows["slice number"].tolist() != list(range(1, planned + 1)):
        raise damaged(par.path, f"a volume has {len(rows)} of the {planned} slices that the header lists")
    scales = rows["rescale slope"] * rows["scale slope"]
    if not (np.isfinite(scales + rows["rescale intercept"]).all() and scales.all()):
        raise damaged(par.path, "the header gives no valid scaling of its values")


def _grid(par: _Par, rows: np.ndarray) -> Grid:
    header = PARRECHeader(par.general, rows, permit_truncated=True)  # one volume of many
    nx, ny, nz = (int(length) for length in header.get_data_shape()[:3])
    grid = Grid((nx, ny, nz), header.get_affine())
    check_grid(par.path, grid, 1)
    steps = np.linalg.norm(np.diff(rows["image offcentre"], axis=0), axis=1)
    if steps.any() and not np.allclose(steps, grid.spacing[2], rtol=0.05, atol=0.1):
        raise Refusal(f"{par.path}: its slices are not one evenly spaced stack. Export one stack of slices.")
    return grid


def _slices(rec: Path, rows: np.ndarray) -> Iterator[np.ndarray]:
    nx, ny = (int(length) for length in rows["recon resolution"][0])
    dtype = np.dtype(f"<u{rows['image pixel size'][0] // 8}")
    for row in rows:
        with reading(rec, "a REC file"):
            offset = int(row["index in REC file"]) * nx * ny * dtype.itemsize
            stored = np.fromfile(rec, dtype, nx * ny, offset=offset).reshape(ny, nx)
        slope = float(row["rescale slope"])
        yield ((stored * slope + row["rescale intercept"]) / (slope * row["scale slope"])).T


PARREC = Format(
    name="parrec",
    title="PAR/REC",
    suffixes=(".par",),
    has_signature=lambda start: start.startswith(b"# === DATA DESCRIPTION FILE"),
    data_suffixes={".rec": ".par"},
    find_scans=find_parrec_scans,
)
