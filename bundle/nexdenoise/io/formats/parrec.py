"""Philips PAR/REC. nibabel parses the header and gives the geometry; the rows are sorted and scaled here."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.parrec import PARRECHeader

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import rounded, variant_names
from nexdenoise.io.base.format import Format, InputFile, Inventory
from nexdenoise.io.base.guards import check_grid, damaged, reading
from nexdenoise.io.base.parts import Candidate, Component, Family, Grid, Part, grouped, natural_key, opaque_key
from nexdenoise.io.base.vendor_words import map_with_scale
from nexdenoise.io.formats.par_header import ParHeader
from nexdenoise.options import Options

_KIND = "a PAR header of version 4"
_COMPONENTS = {0: Component.MAGNITUDE, 1: Component.REAL, 2: Component.IMAGINARY, 3: Component.PHASE}
_REAL_TIME_COMPONENTS = {16: Component.MAGNITUDE, 17: Component.PHASE}
_PHASE_CONTRAST_SEQUENCE = 4
_SETTINGS = {
    "echo number": "echo",
    "scanning sequence": "sequence",
    "cardiac phase number": "cardiac phase",
    "diffusion b value number": "b-value number",
    "diffusion_b_factor": "b-value",
    "gradient orientation number": "diffusion direction",
    "label type": "labelling",
    "echo_time": "echo time",
    "image_flip_angle": "flip angle",
    "Inversion delay": "inversion time",
}
# Volumes are sorted by these columns, and then by where their diffusion weighting first appears.
_ORDER = ["echo number", "scanning sequence", "dynamic scan number", "cardiac phase number", "label type"]
_WEIGHTING = ["diffusion b value number", "diffusion_b_factor", "gradient orientation number"]


def find_parrec_scans(files: Sequence[InputFile], options: Options, inventory: Inventory) -> None:
    """Add the files' scans to `inventory`."""
    # A real-time export is one numbered file for each repeat. Any other file is a scan in itself.
    for numbered in grouped(files, lambda file: (file.path.parent, file.stem.rstrip("0123456789"))).values():
        pars = []
        for file in numbered if numbered[0].named else sorted(numbered, key=lambda file: natural_key(file.stem)):
            with inventory.trying(file.path), reading(file.path, _KIND):
                pars.append(ParHeader(file.path))
        exports = [[par] for par in pars if not _is_real_time(par)]
        if len(pars) == len(numbered):
            exports += grouped(filter(_is_real_time, pars), lambda par: par.patient).values()
        for export in exports:
            with inventory.trying(export[0].path):
                inventory.candidates += _candidates(export, numbered[0].folders, options, inventory)


def _is_real_time(par: ParHeader) -> bool:
    return bool(np.isin(par.rows["image_type_mr"], list(_REAL_TIME_COMPONENTS)).all())


def _candidates(
    pars: list[ParHeader], folders: tuple[str, ...], options: Options, inventory: Inventory
) -> Iterator[Candidate]:
    first, parts = pars[0], []
    for par in pars:
        with reading(par.path, _KIND):
            parts += _parts(par, inventory)
    # Philips puts the patient's name in the file's name, so the result's name only has a digest of it.
    key = opaque_key(folders, first.path.stem, first.patient, first.general.get("exam_date"))
    name = f"s{first.general.get('acq_nr', 0)}_{key}"
    subject = first.patient or opaque_key(folders[0] if folders else first.path.stem)
    settings = () if options.each else ("echo", "sequence")  # that give a result each
    scans = grouped(parts, lambda part: tuple((setting, part.contrast[setting]) for setting in settings))
    for variant, own in zip(variant_names(list(map(dict, scans))), scans.values(), strict=True):
        yield Candidate(name, subject, tuple(own), variant, Family(name, own[0].contrast["sequence"]))


def _parts(par: ParHeader, inventory: Inventory) -> list[Part]:
    """One for each volume that is no calculated map."""
    components = _COMPONENTS | (_REAL_TIME_COMPONENTS if _is_real_time(par) else {})
    volumes = grouped(_sorted_volumes(par.rows), lambda rows: _not_acquired(par, rows[0], components))
    parts: list[Part] = []
    for rows in volumes.pop(None, ()):
        _check_rows(par, rows)
        settings = {name: rounded(float(rows[column][0])) for column, name in _SETTINGS.items()}
        part = Part(
            components[rows["image_type_mr"][0]],
            parts[0].grid if parts else _grid(par, rows),
            1,
            (par.path, par.rec),
            partial(_slices, par.rec, rows),
            PARREC.name,
            patient=par.patient,
            contrast=settings | {"repetition time": rounded(float(par.general["repetition_time"][0]))},
            series=par.kind,
            fields=parts[0].fields if parts else partial(par.fields, rows[0]),
            repeat_number=int(rows["dynamic scan number"][0]),
            stated_units="radians",
            acquisitions=(par.acquisition(rows[0]),),
        )
        parts.append(part)
    for what in volumes:
        inventory.leave_unused(par.path, str(what))
    return parts


def _sorted_volumes(rows: np.ndarray) -> list[np.ndarray]:
    """The rows of each volume, echo by echo in the order of acquisition."""
    starts: dict[object, int] = {}
    weightings = [starts.setdefault(weighting, len(starts)) for weighting in rows[_WEIGHTING].tolist()]
    keys = list(zip(rows[_ORDER].tolist(), weightings, rows["image_type_mr"], strict=True))
    volumes = grouped(range(len(rows)), keys.__getitem__)
    return [np.sort(rows[volumes[key]], order="slice number") for key in sorted(volumes)]


def _not_acquired(par: ParHeader, row: np.void, components: dict[int, Component]) -> str | None:
    component = components.get(code := int(row["image_type_mr"]))
    if component is None:
        return f"a calculated map (image type {code})"
    if component is not Component.PHASE:
        return None
    has_velocity = np.any(par.general.get("phase_enc_velocity", 0))
    is_velocity = has_velocity or row["scanning sequence"] == _PHASE_CONTRAST_SEQUENCE
    return map_with_scale(float(row["rescale intercept"])) or ("a velocity map" if is_velocity else None)


def _check_rows(par: ParHeader, rows: np.ndarray) -> None:
    planned = int(par.general["max_slices"])
    if len(rows) > len(set(rows["slice number"])):
        raise Refusal(f"{par.path}: it lists a slice twice for one volume. Export it as DICOM or as PAR version 4.2.")
    if len(rows) != planned or rows["slice number"].tolist() != list(range(1, planned + 1)):
        raise damaged(par.path, f"a volume has {len(rows)} of the {planned} slices that the header lists")
    scales = rows["rescale slope"] * rows["scale slope"]
    if not (np.isfinite(scales + rows["rescale intercept"]).all() and scales.all()):
        raise damaged(par.path, "the header gives no valid scaling of its values")


def _grid(par: ParHeader, rows: np.ndarray) -> Grid:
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
