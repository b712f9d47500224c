"""Write a result and its sidecar atomically."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import phase_path
from nexdenoise.io.base.format import Format
from nexdenoise.io.base.identity import FileIdentity
from nexdenoise.io.formats import BY_SUFFIX, FORMATS, WRITTEN_SUFFIXES, image_suffix, titles
from nexdenoise.io.formats.dicom import DICOM
from nexdenoise.io.record import companion_path, make_record, record_path, recorded_files
from nexdenoise.io.writing.atomic import claimed, staged, writing_to
from nexdenoise.io.writing.gradients import gradient_files
from nexdenoise.scan import Scan, first_repeats


def result_format(path: Path, is_complex: bool, option: str = "--output", otherwise: Format = DICOM) -> Format:
    """The format that a result's name asks for, if it can be written."""
    suffix = image_suffix(path)
    if suffix and not path.name.endswith(WRITTEN_SUFFIXES):
        raise Refusal(
            f"{path}: images are not written with this extension. "
            f"End {option} in {', '.join(sorted(WRITTEN_SUFFIXES))}, or name a folder."
        )
    format = BY_SUFFIX.get(suffix, otherwise)
    if is_complex and not format.holds_complex:
        able = titles(other for other in FORMATS.values() if other.holds_complex)
        raise Refusal(f"{path}: complex results are written as {able} only. Write that format, or leave out --complex.")
    format.require(path)
    return format


def write_image(scan: Scan, image: np.ndarray, path: Path, provenance: Mapping[str, Any]) -> None:
    """Write (x, y, z) or (volume, x, y, z) on the grid of `scan`, replacing an earlier result.

    The extension of `path` gives the format; with none, it becomes a folder holding a series.
    """
    if image.ndim not in (3, 4) or image.shape[-3:] != scan.repeats.shape[1:]:
        raise ValueError(f"expected an image on the scan's grid, {scan.repeats.shape[1:]}, not {image.shape}")
    with claimed(path, option="--output"), writing_to(path):
        inputs = {FileIdentity(source) for source in scan.sources if source.exists()}
        refuse_inputs(result_files(Path(path), np.iscomplexobj(image), ()), inputs)
        with staged_image(scan, image, Path(path), provenance):
            pass


def refuse_inputs(files: Iterable[Path], inputs: set[FileIdentity], option: str = "--output") -> None:
    """Refuse to write these `files` if one of them is among the `inputs`."""
    for file in files:
        if file.exists() and FileIdentity(file) in inputs:
            raise Refusal(f"{file}: this is an input, and inputs are never overwritten. Choose another {option}.")


@contextmanager
def staged_image(
    scan: Scan,
    image: np.ndarray,
    path: Path,
    provenance: Mapping[str, Any],
    with_gradients: bool = True,
    copied: Mapping[str, Path] | None = None,
) -> Iterator[None]:
    """Write an image and its sidecars under hidden names, and rename them if the block raises nothing.

    `image` is (x, y, z) or (volume, x, y, z), and `path` is claimed. `copied` maps suffixes to source files that are
    copied beside it. A complex image with a BIDS derivative's name is written as a magnitude and a phase.
    """
    format = result_format(path, np.iscomplexobj(image))
    image = image.astype(np.complex64 if np.iscomplexobj(image) else np.float32, copy=False)
    scan = _as_written(scan, len(image) if image.ndim == 4 else 1)
    gradients = gradient_files(scan.acquisitions, scan.affine) if with_gradients and not format.is_series else {}
    contents = {suffix: text.encode("ascii") for suffix, text in gradients.items()}
    contents |= {suffix: source.read_bytes() for suffix, source in (copied or {}).items()}
    targets = result_files(path, np.iscomplexobj(image), contents)
    # The result lands last, so that it never exists without the others.
    with ExitStack() as renames:
        hidden = {target: renames.enter_context(staged(target)) for target in targets}

        def write(result: Path, values: np.ndarray, fields: Mapping[str, Any], **others: Path) -> None:
            assert format.write
            format.write(scan, values, hidden[result], fields)
            companions = {suffix: hidden[companion_path(result, suffix)] for suffix in contents}
            for suffix, file in companions.items():
                file.write_bytes(contents[suffix])
            record = make_record(result, hidden[result], fields, companions | others)
            hidden[record_path(result)].write_text(record, encoding="utf-8")

        if (phase := phase_path(path)) and phase in hidden:
            write(phase, np.angle(image), {**provenance, "Units": "rad"})
            write(path, np.abs(image), provenance, phase=hidden[phase])
        else:
            write(path, image, provenance)
        yield
        for stale in set(recorded_files(path)) - set(targets):
            stale.unlink(missing_ok=True)


def result_files(path: Path, is_complex: bool, suffixes: Collection[str]) -> list[Path]:
    """The image, its sidecar and its companions with these suffixes; then the same for a separate phase image."""
    images = [path, phase] if is_complex and (phase := phase_path(path)) else [path]
    return [
        file
        for image in images
        for file in (image, record_path(image), *(companion_path(image, end) for end in suffixes))
    ]


def _as_written(scan: Scan, count: int) -> Scan:
    """The scan with one header and acquisition for each of the result's `count` volumes: those of its first repeat."""
    if count == len(scan.repeats):
        return scan
    volumes = first_repeats(scan.contrasts) if count > 1 and scan.contrasts else range(count)
    acquisitions = tuple(replace(scan.acquisitions[index], time_step=None) for index in volumes if scan.acquisitions)
    return replace(
        scan, header=scan.header and tuple(scan.header[index] for index in volumes), acquisitions=acquisitions
    )


def already_exists(path: Path, detail: str = "", option: str = "--output") -> Refusal:
    """The refusal to replace a file; `detail` says how it differs from what this run would write."""
    return Refusal(f"{path}: already exists{detail}. Give --overwrite to replace it, or choose another {option}.")
