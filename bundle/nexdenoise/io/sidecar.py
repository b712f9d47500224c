"""What the JSON, bval and bvec files of BIDS and dcm2niix say about an image."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.formats import beside
from nexdenoise.io.guards import reading
from nexdenoise.io.parts import COMPONENT_LETTERS, Component, opaque_key
from nexdenoise.io.phase import is_one_turn, units_named
from nexdenoise.io.record import PROGRAM
from nexdenoise.io.vendor_words import USUAL_PHASE_UNITS, map_kind, map_with_units, vendor_of

_CONTRAST = {
    "EchoTime": "echo time",
    "RepetitionTime": "repetition time",
    "InversionTime": "inversion time",
    "FlipAngle": "flip angle",
}


@dataclass(frozen=True)
class Sidecar:
    paths: tuple[Path, ...] = ()
    component: Component | None = None
    not_acquired: str | None = None  # what the image is, if it is no part of an acquired one
    contrast: dict[str, Any] = field(default_factory=dict)
    varies: str | None = None
    patient: str | None = None
    stated_units: str | None = None
    usual_units: tuple[str, ...] = ()
    series: int | None = None
    acquisition: tuple[str, str] | None = None  # time and protocol, which the series of one acquisition share


def read_sidecar(image: Path, count: int, named_component: Component | None) -> Sidecar:
    path = beside(image, ".json")
    fields = _read_json(path) if path.exists() else {}
    diffusion_files = tuple(file for suffix in (".bval", ".bvec") if (file := beside(image, suffix)).exists())
    diffusion, diffusion_varies = _diffusion(diffusion_files, count)
    with reading(path, "a BIDS sidecar"):
        image_type = fields.get("ImageType", [])
        words = [word.upper() for word in (image_type.split("\\") if isinstance(image_type, str) else image_type)]
        component = _component(words)
        settings = {name: _numbers(path, key, fields[key]) for key, name in _CONTRAST.items() if key in fields}
        varying = [name for name, values in settings.items() if len(values) > 1]
        varying += ["diffusion weighting"] * diffusion_varies + ["labelling"] * ("ArterialSpinLabelingType" in fields)
        identity = [fields[key] for key in ("PatientID", "PatientName") if key in fields]
        timed = "AcquisitionTime" in fields
        return Sidecar(
            ((path,) if fields else ()) + diffusion_files,
            component,
            _not_acquired(fields, words, Component.PHASE in (component, named_component)),
            {name: float(values[0]) for name, values in settings.items() if len(values) == 1} | diffusion,
            varying[0] if varying and count > 1 else None,
            opaque_key(*identity) if identity else None,
            units_named(fields.get("Units")),
            USUAL_PHASE_UNITS.get(vendor_of(fields.get("Manufacturer", "")), ()),
            int(fields["SeriesNumber"]) if "SeriesNumber" in fields else None,
            (str(fields["AcquisitionTime"]).partition(".")[0], str(fields.get("ProtocolName"))) if timed else None,
        )


def _read_json(path: Path) -> dict[str, Any]:
    with reading(path, "JSON"):
        try:
            fields = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise Refusal(f"{path}: not valid JSON at line {error.lineno} ({error.msg}). Correct it.") from None
        except UnicodeDecodeError:
            raise Refusal(f"{path}: not valid JSON, as it is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(fields, dict):
        raise Refusal(f"{path}: a sidecar must be one JSON object. Correct it.")
    if fields.get("program") == PROGRAM:
        return {}
    return {key: value for key, value in fields.items() if value not in (None, "", "n/a")}


def _numbers(path: Path, key: str, value: Any) -> np.ndarray:
    """The distinct values of a setting, which may be listed for each volume."""
    try:
        return np.unique(np.array(value, float))
    except (TypeError, ValueError):
        raise Refusal(f"{path}: {key} is {json.dumps(value)}, which is not a number. Correct it.") from None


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
    intercept = float(fields.get("PhilipsRescaleIntercept", 0))
    if is_phase and intercept and not is_one_turn(intercept, -intercept):
        return f"a velocity or field map, scaled to ±{-intercept:g} and not ±π"
    sequence = str(fields.get("SequenceName", fields.get("PulseSequenceName", "")))
    return map_kind(words, sequence, is_phase, vendor_of(fields.get("Manufacturer", "")))


def _diffusion(files: tuple[Path, ...], count: int) -> tuple[dict[str, Any], bool]:
    """The diffusion weighting that all volumes share, or else that it varies."""
    weighting = {}
    for file in files:
        with reading(file, f"a table with a column for each of {count} volume(s)"):
            table = np.array(file.read_text(encoding="utf-8-sig").split(), float).reshape(-1, count)
        if np.ptp(table, axis=1).max() > 0.01:
            return {}, True
        is_b = file.suffix.lower() == ".bval"
        weighting["b-value" if is_b else "diffusion direction"] = tuple(table[:, 0].round(2).tolist())
    return weighting, False
