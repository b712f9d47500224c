"""M4Raw (Lyu et al., Scientific Data 10, 264, 2023): multi-coil k-space in HDF5, one file a repeat."""

import importlib.util
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import contrast_difference, positive, whole
from nexdenoise.io.base.format import Format, InputFile, Inventory
from nexdenoise.io.base.guards import check_size, check_stored_size, damaged, reading
from nexdenoise.io.base.parts import Candidate, Component, Grid, Part, grouped, opaque_key, size_text
from nexdenoise.io.formats.mrd.header import Header
from nexdenoise.io.formats.mrd.layout import unoriented_header
from nexdenoise.options import Options
from nexdenoise.physics.reconstruction.grappa import CALIBRATION_SIZE, Lattice
from nexdenoise.scan import Acquisition

_KIND = "an M4Raw file"
_NAME = re.compile(r"(?P<study>.+)_(?P<contrast>T1|T2|FLAIR|GRE)(?P<repeat>\d\d)\.h5", re.IGNORECASE)
_PUBLISHED_SLICE_SPACING = 6.0  # mm: 5 thick, with a gap of 1
_MOST_COILS = 32  # M4Raw has 4; the memory to combine them grows with the square
_LONGEST_HEADER = 2**20  # bytes
_EMPTY_LINE = 1e-11  # of the strongest line's power: above float32 rounding, and far below any noise


@dataclass(frozen=True)
class _Repeat:
    path: Path
    shape: tuple[int, int, int, int]  # slice, coil, readout, phase
    spacing: tuple[float, float, float]  # mm along phase, readout, slice
    settings: dict[str, float]
    acquisition: Acquisition


def is_m4raw(path: Path) -> bool:
    """Whether an HDF5 file holds M4Raw's array. One that cannot be opened goes by its name."""
    with suppress(ImportError, OSError):
        import h5py

        with h5py.File(path, "r") as file:
            return "kspace" in file
    return bool(_NAME.fullmatch(path.name))


def find_m4raw_scans(files: Sequence[InputFile], options: Options, inventory: Inventory) -> None:
    """A scan is the files of one study and contrast that lie in one folder, or that were named."""
    wanted = []
    for file in files:
        if file.named or _NAME.fullmatch(file.path.name):
            wanted.append(file)
        else:
            inventory.pass_over(file.path, "an HDF5 file without an M4Raw name, such as 123_T101.h5")
    if wanted and importlib.util.find_spec("h5py") is None:
        path = next((file for file in wanted if file.named), wanted[0]).path
        with inventory.trying(path):
            raise Refusal(f"{path}: M4Raw files need h5py. Install it with: pip install h5py")
        return
    for group in grouped(wanted, lambda file: (file.named or file.path.parent, file.path.name[:-5].upper())).values():
        with inventory.trying(group[0].path):
            paths = sorted((file.path for file in group), key=lambda path: path.name.upper())
            inventory.candidates.append(_candidate([_read_header(path) for path in paths]))


def _candidate(repeats: Sequence[_Repeat]) -> Candidate:
    first = repeats[0]
    study, contrast = _study_and_contrast(first.path)
    _check_repeats(repeats)
    slices, coils, rows, columns = first.shape
    check_size(first.path, (columns, rows, slices), coils * len(repeats))
    header = unoriented_header((columns, rows, slices), first.spacing)
    subject = opaque_key("m4raw", study)  # the study number begins with a date, so only its digest is shown
    part = Part(
        Component.COMPLEX,
        Grid((columns, rows, slices), header.get_base_affine()),
        len(repeats),
        tuple(repeat.path for repeat in repeats),
        partial(_slices, repeats),
        M4RAW.name,
        header,
        patient=subject,
        contrast={"contrast": contrast, **first.settings},
        is_oriented=False,
        acquisitions=tuple(repeat.acquisition for repeat in repeats),
    )
    return Candidate(f"{contrast}_{subject}", subject, (part,))


def _study_and_contrast(path: Path) -> tuple[str, str]:
    if not (name := _NAME.fullmatch(path.name)):
        raise Refusal(f"{path}: its name gives no study, contrast and repeat. Keep M4Raw's names, such as 123_T101.h5.")
    return name["study"].upper(), name["contrast"].upper()


def _check_repeats(repeats: Sequence[_Repeat]) -> None:
    first, names = repeats[0], set()
    for repeat in repeats:
        _study_and_contrast(repeat.path)
        if repeat.path.name.upper() in names:
            raise Refusal(f"{repeat.path}: another input has the same study, contrast and repeat. Give each once.")
        names.add(repeat.path.name.upper())
        difference = contrast_difference(repeat.settings, first.settings)
        if not np.allclose(repeat.spacing, first.spacing, rtol=1e-4):
            difference = f"voxel size ({size_text(repeat.spacing)} against {size_text(first.spacing)} mm)"
        if repeat.shape != first.shape:
            difference = f"k-space shape ({size_text(repeat.shape)} against {size_text(first.shape)})"
        if difference:
            raise _not_a_repeat(repeat.path, first.path, difference)


def _not_a_repeat(path: Path, first: Path, difference: str) -> Refusal:
    return Refusal(f"{path}: not a repeat of {first.name}, as they differ in {difference}. Move it to another folder.")


def _undersampled(path: Path, evidence: str) -> Refusal:
    return Refusal(f"{path}: its k-space is undersampled ({evidence}). Give the fully sampled file.")


def _read_header(path: Path) -> _Repeat:
    import h5py

    with reading(path, _KIND), h5py.File(path, "r") as file:
        kspace, xml = file.get("kspace"), file.get("ismrmrd_header")
        if not (
            isinstance(kspace, h5py.Dataset)
            and isinstance(xml, h5py.Dataset)
            and (kspace.ndim, kspace.dtype.kind, xml.size) == (4, "c", 1)
            and xml.nbytes <= _LONGEST_HEADER
        ):
            raise Refusal(
                f"{path}: not {_KIND}, which holds `ismrmrd_header` and a complex `kspace` of 4 axes. "
                "Convert other HDF5 images to NIfTI."
            )
        if "mask" in file:
            raise _undersampled(path, "it has a sampling mask")
        slices, coils, rows, columns = kspace.shape
        check_size(path, (columns, rows, slices), coils)
        if coils > _MOST_COILS:
            raise Refusal(f"{path}: {coils} coils, and the limit is {_MOST_COILS}. Combine them, and give NIfTI.")
        check_stored_size(path, kspace.nbytes, compressed=kspace.compression is not None)
        header = Header(np.asarray(xml[()]).item())
    settings = header.settings()
    first, last = (header.number(f"kspace_encoding_step_1/{end}") for end in ("minimum", "maximum"))
    acquisition = Acquisition(
        echo_time=positive(settings.get("echo time"), 1e-3),
        inversion_time=positive(settings.get("inversion time"), 1e-3),
        acquired_matrix=(whole(last and last - first + 1), whole(header.number("encodedSpace/matrixSize/x")), None),
        is_2d=True,
        slice_thickness=positive(header.number("sliceThickness") or header.number("reconSpace/fieldOfView_mm/z")),
    )
    return _Repeat(path, (slices, coils, rows, columns), _spacing(path, header, rows, columns), settings, acquisition)


def _spacing(path: Path, header: Header, rows: int, columns: int) -> tuple[float, float, float]:
    _, width, height = header.zyx("reconSpace/fieldOfView_mm").tolist()
    step = header.number("spacingBetweenSlices") or _PUBLISHED_SLICE_SPACING
    if min(height, width, step) <= 0:
        raise damaged(path, "the header gives no valid field of view and slice spacing")
    matrix = tuple(int(header.number(f"reconSpace/matrixSize/{axis}")) for axis in "xy")
    if matrix != (rows, columns):
        raise Refusal(
            f"{path}: its k-space is {size_text((rows, columns))} and its header's image {size_text(matrix)}, so the "
            "voxel size is unknown. Give M4Raw's files as published, or reconstruct this one to NIfTI."
        )
    return width / columns, height / rows, step


def _slices(repeats: Sequence[_Repeat]) -> Iterator[np.ndarray]:
    from nexdenoise.physics.reconstruction.coils import centred_ifft, coil_weights, covariance

    samples = np.moveaxis(_read_kspace(repeats), 2, -1)  # (repeat, slice, readout, phase, coil)
    sizes = samples.shape[2:4]
    rows, columns = (slice(max(0, (n - CALIBRATION_SIZE) // 2), (n + CALIBRATION_SIZE) // 2) for n in sizes)
    calibrations = list(samples[:, :, None, rows, columns].swapaxes(0, 1).copy())
    for repeat in samples:
        repeat[...] = centred_ifft(repeat, (1, 2))
    # M4Raw has no noise scan, but its corners are air. The edges of k-space would not do: sharp anatomy reaches them.
    corner_rows, corner_columns = (np.r_[: n // 8 + 1, n - n // 8 : n] for n in sizes)
    noise = covariance(samples[:, :, corner_rows[:, None], corner_columns])
    positions = [(np.arange(n) - n // 2) / n for n in (1, *sizes)]
    weights = np.concatenate(list(coil_weights(calibrations, noise, positions, Lattice())))
    for repeat in samples:
        yield from (repeat * weights).sum(-1).mT


def _read_kspace(repeats: Sequence[_Repeat]) -> np.ndarray:
    import h5py

    kspace = np.empty((len(repeats), *repeats[0].shape), np.complex64)
    bands = []
    for repeat, samples in zip(repeats, kspace, strict=True):
        with reading(repeat.path, _KIND), h5py.File(repeat.path, "r") as file:
            file["kspace"].read_direct(samples)
        if not np.isfinite(samples).all():
            raise damaged(repeat.path, "its k-space holds values that are not numbers")
        bands.append(_acquired_band(repeat.path, samples))
        if bands[-1] != bands[0]:
            difference = f"acquired lines ({size_text(bands[-1])} against {size_text(bands[0])})"
            raise _not_a_repeat(repeat.path, repeats[0].path, difference)
    return kspace


def _acquired_band(path: Path, kspace: np.ndarray) -> tuple[int, ...]:
    """The acquired lines along both axes. Zeros may pad both ends alike, as M4Raw's do, but not lie in between."""
    power = np.square(np.abs(kspace), dtype=np.float64).sum(1)
    counts = []
    for lines in (power.sum(2), power.sum(1)):
        acquired = lines > _EMPTY_LINE * lines.max(1, keepdims=True)  # (slice, line)
        if not acquired.any(1).all():
            raise damaged(path, "a slice of its k-space is empty")
        start, last = np.flatnonzero(acquired.any(0))[[0, -1]].tolist()
        length = lines.shape[1]
        if not acquired[:, start : last + 1].all() or abs(start - (length - 1 - last)) > max(1, length // 16):
            raise _undersampled(path, f"{acquired.sum(1).min()} of {length} lines, with gaps or to one side")
        counts.append(last + 1 - start)
    return tuple(counts)


M4RAW = Format(
    name="m4raw",
    title="M4Raw",
    suffixes=(".h5",),
    has_signature=lambda start: False,  # it shares MRD's, and `is_m4raw` tells them apart
    find_scans=find_m4raw_scans,
)
