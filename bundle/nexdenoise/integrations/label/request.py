"""Answer one MONAI Label inference request. Nothing here imports Label."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nexdenoise.batch import denoise_files
from nexdenoise.errors import Refusal
from nexdenoise.io import DICOM, WRITTEN_SUFFIXES, format_of, read_record, recorded_files
from nexdenoise.options import Options

DEFAULT_PARAMS: dict[str, Any] = {
    "strength": 1.0,
    "complex": False,
    "each": False,
    "series": False,
    "as_repeats": False,
    "ignore_phase": False,
    "phase_units": "",
    "result_extension": ".nii.gz",
}
_LABELS_OWN_KEYS = {"client_id", "description", "image", "model", "save_label", "session"}


def answer(request: Mapping[str, Any], weights: Path, device: str | None, folder: Path) -> tuple[Path, dict[str, Any]]:
    """Denoise the request's scan into a new file in `folder`. Returns that file and its sidecar's fields."""
    params = _params(request)
    output = folder / f"denoised-{secrets.token_hex(8)}{params.pop('result_extension')}"
    params["complex_output"], params["phase_units"] = params.pop("complex"), params["phase_units"] or None
    options = Options(model=weights, device=device, **params)
    summary = denoise_files(_input_files(request["image"]), output, options)
    record = read_record(output) or {}
    for file in recorded_files(output):  # Label sends one file, so the gradients go into the JSON
        if file.suffix != ".json":
            record[file.suffix.lstrip(".")] = file.read_text(encoding="ascii")
        file.unlink()
    not_used = [f"{path.name}: {reason}" for path, reason in summary.unused_images]
    return output, {**record, "read": summary.results[0].scan.description, "not_used": not_used}


def _params(request: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := sorted(request.keys() - DEFAULT_PARAMS.keys() - _LABELS_OWN_KEYS):
        raise Refusal(f"there is no parameter {unknown[0]!r}. Choose from: {', '.join(DEFAULT_PARAMS)}.")
    if request.get("save_label"):
        raise Refusal("a denoised image is not a label, and is not stored as one. Leave out save_label.")
    params = {name: request.get(name, default) for name, default in DEFAULT_PARAMS.items()}
    for name, default in DEFAULT_PARAMS.items():
        # Python would take the text "false" for true.
        if type(params[name]) not in ((int, float) if isinstance(default, float) else (type(default),)):
            raise Refusal(
                f"{name} is {params[name]!r}. Give a JSON value of the same type as its default, {default!r}."
            )
    if (extension := params["result_extension"]) not in WRITTEN_SUFFIXES:
        raise Refusal(f"result_extension is {extension!r}. Choose from: {', '.join(WRITTEN_SUFFIXES)}.")
    return params


def _input_files(image: Any) -> list[Path]:
    """A session of several files is a folder. They are the parts and repeats of one scan, as on the command line."""
    if not isinstance(image, str) or not Path(image).is_absolute():  # Label turns an unknown id into ""
        raise Refusal("there is no such image or session. Post a file, or give an id that the server lists.")
    source = Path(image)
    candidates = sorted(source.rglob("*")) if source.is_dir() else [source]
    formats = {path: format_of(path) for path in candidates if path.is_file()}
    if DICOM.name in formats.values():
        raise Refusal("DICOM cannot be read beside MONAI Label's pydicom 2. Use `nexdenoise denoise` or MONAI Deploy.")
    return [path for path, format in formats.items() if format] or [source]
