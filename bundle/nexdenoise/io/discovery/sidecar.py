"""What the JSON, bval and bvec files of BIDS and dcm2niix say about an image."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import contrast_agent, is_2d, partition_count, positive, whole
from nexdenoise.io.base.bids import ASL_CONTEXT, acquisition_fields, gradient_axes
from nexdenoise.io.base.format import InputFile
from nexdenoise.io.base.guards import reading
from nexdenoise.io.base.labels import LABELS
from nexdenoise.io.base.parts import COMPONENT_LETTERS, LPS_TO_RAS, Component, Grid, Part, opaque_key
from nexdenoise.io.base.phase import units_named
from nexdenoise.io.base.series_kinds import SeriesKind, first_kind, marked_kind
from nexdenoise.io.base.vendor_words import (
    USUAL_PHASE_UNITS,
    map_kind,
    map_with_scale,
    map_with_units,
    names_uniform_image,
    spin_lock_time,
    vendor_of,
)
from nexdenoise.io.discovery.sidecar_files import SIDECAR_SUFFIXES, read_fields, read_table, sidecars_of
from nexdenoise.scan import Acquisition

_CONTRAST = {
    "EchoTime": "echo time",
    "RepetitionTime": "repetition time",
    "InversionTime": "inversion time",
    "SpinLockTime": "spin-lock time",
    "FlipAngle": "flip angle",
}
_NAMES = ("SequenceName", "PulseSequenceName", "PulseSequenceDetails", "SeriesDescription")
_MASK_TYPES = ("Brain", "Lesion", "Face", "ROI")
_MARKING = {"ArterialSpinLabelingType": SeriesKind.ASL, "TaskName": SeriesKind.FMRI, "VolumeTiming": SeriesKind.FMRI}


@dataclass(frozen=True)
class Sidecar:
    """What the sidecars of one image say."""

    part: Part  # as it was given, with what the sidecars add
    component: Component | None
    not_acquired: str | None  # what the image is, if it is no part of an acquired one
    fields: Mapping[str, Any]  # of its JSON files


def read_sidecar(image: InputFile, part: Part, named_component: Component | None) -> Sidecar:
    """Read an image's own and inherited sidecars. `named_component` is what its name or the options say it is."""
    files, bvals, bvecs = (sidecars_of(image.path, suffix) for suffix in SIDECAR_SUFFIXES)
    path = files[-1] if files else image.path
    fields = read_fields(files)
    if str(fields.get("Modality", "MR")).upper() in ("CT", "PT", "PET") or image.stem.lower().endswith(("_ct", "_pet")):
        raise Refusal(
            f"{image.path}: its name or sidecar marks it as CT or PET, and only MR is denoised. Leave it out."
        )
    b_values, directions = (
        read_table(tables[-1], width, part.count) if tables else np.empty((0, width))
        for tables, width in ((bvals, 1), (bvecs, 3))
    )
    with reading(path, "a BIDS sidecar"):
        words = _words(fields.get("ImageType", []))
        component = _component(words)
        words += _words(fields.get("ImageTypeText", []))[2:]  # Siemens XA has its own words there
        settings: dict[str, list[Any]] = {
            name: _numbers(path, key, fields[key]) for key, name in _CONTRAST.items() if key in fields
        }
        if (locked := spin_lock_time(fields.get("SeriesDescription"))) is not None:
            settings.setdefault("spin-lock time", [locked])
        for name, table in (("b-value", b_values), ("diffusion direction", directions)):
            if table.size:
                settings[name] = [tuple(row) if row[1:] else row[0] for row in table.round(2).tolist()]
        varying = {name: values for name, values in settings.items() if len(set(values)) > 1}
        listed = {name: values for name, values in varying.items() if len(values) == part.count}
        kind = first_kind([
            part.series,
            _marked_kind(image, fields, words, part.count),
            SeriesKind.DIFFUSION if (bvals or bvecs) and part.count > 1 else None,
            SeriesKind.OTHER if len(listed) < len(varying) else None,
        ])  # fmt: skip
        identity = [fields[key] for key in ("PatientID", "PatientName") if key in fields]
        described = replace(
            part,
            sidecars=(*files, *bvals[-1:], *bvecs[-1:], *sidecars_of(image.path, ASL_CONTEXT)[-1:]),
            contrast={name: values[0] for name, values in settings.items() if values and name not in varying},
            listed=tuple(dict(zip(listed, values, strict=True)) for values in zip(*listed.values(), strict=True)),
            series=kind,
            fields=partial(dict, acquisition_fields(fields | {"ImageType": words})),
            patient=opaque_key(*identity) if identity else None,
            stated_units=part.stated_units or units_named(fields.get("Units")),
            usual_units=USUAL_PHASE_UNITS.get(vendor_of(fields.get("Manufacturer", "")), ()),
            derived=LABELS if fields.get("Type") in _MASK_TYPES else part.derived,
            is_uniform=names_uniform_image(*words, image.stem, fields.get("SeriesDescription")),
            is_noise="NOISE" in words,
            agent=contrast_agent(fields),
            acquisitions=_acquisitions(fields, part, b_values, directions),
        )
        is_phase = Component.PHASE in (component, named_component)
        return Sidecar(described, component, _not_acquired(fields, words, is_phase), fields)


def _words(value: Any) -> list[str]:
    return [word.upper() for word in (value.split("\\") if isinstance(value, str) else value)]


def _numbers(path: Path, key: str, value: Any) -> list[float]:
    """A setting may be listed for each volume."""
    try:
        return np.array(value, float).ravel().tolist()
    except (TypeError, ValueError):
        raise Refusal(f"{path}: {key} is {json.dumps(value)}, which is not a number. Correct it.") from None


def _marked_kind(image: InputFile, fields: dict[str, Any], words: list[str], count: int) -> SeriesKind | None:
    """The kind of series. Files of one volume count as time points only if they were named on the command line."""
    suffix = image.stem.partition("_denoised")[0].rpartition("_")[2]
    names = [*words, suffix, *(fields.get(key, "") for key in _NAMES)]
    sequence = [word for text in _words(fields.get("ScanningSequence", [])) for word in text.split("_")]
    kinds = [kind for key, kind in _MARKING.items() if key in fields]
    if count == 1:
        return first_kind([*kinds, marked_kind(names, sequence)]) if image.named else None
    return first_kind([*kinds, marked_kind(names, sequence, bool(contrast_agent(fields)) or "_ce-" in image.stem)])


def _component(words: list[str]) -> Component | None:
    """dcm2niix appends the component in full to the scanner's own image type."""
    for word in reversed(words[2:]):
        if word in Component.__members__ and word != "COMPLEX":
            return Component[word]
        if word in COMPONENT_LETTERS:
            return COMPONENT_LETTERS[word]
    return None


def _not_acquired(fields: dict[str, Any], words: list[str], is_phase: bool) -> str | None:
    if kind := map_with_units(fields.get("Units")):
        return kind
    if is_phase and "EchoTime1" in fields and "EchoTime2" in fields:
        return "a phase difference between echoes"
    if is_phase and (kind := map_with_scale(float(fields.get("PhilipsRescaleIntercept", 0)))):
        return kind
    sequence = str(fields.get("SequenceName", fields.get("PulseSequenceName", "")))
    return map_kind(words, sequence, is_phase, vendor_of(fields.get("Manufacturer", "")))


def _acquisitions(
    fields: dict[str, Any], part: Part, b_values: np.ndarray, directions: np.ndarray
) -> tuple[Acquisition, ...]:
    def setting(key: str, volume: int) -> float | None:
        value = fields.get(key)
        return positive(value[volume] if isinstance(value, list) and len(value) == part.count else value)

    def direction(volume: int) -> tuple[float, float, float] | None:
        return tuple((axes @ directions[volume]).tolist()) if directions[volume].any() else None

    axes, matrix = gradient_axes(part.grid.affine), _acquired_matrix(fields, part.grid)
    return tuple(
        Acquisition(
            echo_time=setting("EchoTime", volume),
            inversion_time=setting("InversionTime", volume),
            b_value=float(b_values[volume, 0]) if b_values.size else own.b_value,
            diffusion_direction=direction(volume) if directions.size else own.diffusion_direction,
            time_step=own.time_step or (setting("RepetitionTime", volume) if part.count > 1 else None),
            acquired_matrix=matrix,
            is_2d=is_2d(fields.get("MRAcquisitionType")),
            slice_thickness=setting("SliceThickness", volume),
            partial_fourier=min(1.0, setting("PartialFourier", volume) or 0) or None,
        )
        for volume, own in enumerate(part.acquisitions or (Acquisition(),) * part.count)
    )


def _acquired_matrix(fields: dict[str, Any], grid: Grid) -> tuple[int | None, int | None, int | None]:
    """The acquired matrix along x, y and z; unknown if the image was cropped or resampled since."""
    readout, phase, through = _encoding_axes(fields, grid)
    if phase is None or fields.get("ReconMatrixPE", grid.shape[phase]) != grid.shape[phase]:
        return None, None, None
    lengths: dict[int | None, int | None] = {phase: whole(fields.get("AcquisitionMatrixPE"))}
    if readout is not None and through is not None:
        lengths[readout] = whole(fields.get("BaseResolution"))
        if is_2d(fields.get("MRAcquisitionType")) is False:
            stated = (positive(fields.get(key)) for key in ("SliceThickness", "SliceResolution"))
            lengths[through] = partition_count(grid.shape[through], grid.spacing[through], *stated)
    return lengths.get(0), lengths.get(1), lengths.get(2)


def _encoding_axes(fields: dict[str, Any], grid: Grid) -> tuple[int | None, int | None, int | None]:
    """The readout, phase and slice axes. dcm2niix reorders a 3D scan's axes, but records DICOM's directions."""
    is_sliced = is_2d(fields.get("MRAcquisitionType"))
    phase = {"i": 0, "j": 1, "k": 2}.get(str(fields.get("PhaseEncodingDirection", fields.get("PhaseEncodingAxis")))[0])
    in_plane = [0, 1] if is_sliced else []
    if np.shape(orientation := fields.get("ImageOrientationPatientDICOM", ())) == (6,):
        cosines = np.reshape(orientation, (2, 3)) @ (LPS_TO_RAS @ grid.affine)[:3, :3] / grid.spacing
        in_plane = np.abs(cosines).argmax(axis=1).tolist()
    if len(set(in_plane)) < 2:
        return None, phase, None
    if (word := str(fields.get("InPlanePhaseEncodingDirectionDICOM"))[:3]) in ("ROW", "COL"):
        phase = in_plane[word == "COL"]
    if phase not in in_plane:
        return None, phase, None
    return in_plane[phase == in_plane[0]], phase, 3 - sum(in_plane)
