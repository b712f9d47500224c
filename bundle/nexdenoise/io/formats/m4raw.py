"""M4Raw (Lyu et al., Scientific Data 10, 264, 2023): multi-coil k-space in HDF5, one file a repeat."""

import importlib.util
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import contrast_difference, positive, whole
from nexdenoise.io.base.format import Format, InputFile, Inventory
from nexdenoise.io.base.guards import check_size, damaged, reading
from nexdenoise.io.base.parts import Candidate, Component, Grid, Part, grouped, opaque_key
from nexdenoise.io.formats.mrd.header import Header
from nexdenoise.io.formats.mrd.layout import unoriented_header
from nexdenoise.options import Options
from nexdenoise.physics.reconstruction.grappa import CALIBRATION_SIZE, Lattice
from nexdenoise.scan import Acquisition

_KIND = "an M4Raw file"
_NAME = re.compile(r"(?P<study>.+)_(?P<contrast>T1|T2|FLAIR|GRE)(?P<repeat>\d\d)\.h5", re.IGNORECASE)
_PUBLISHED_SLICE_SPACING = 6.0  # mm: 5 thick, with a gap of 1
_MOST_COILS = 32  # M4Raw has 4; the memory to combine them grows with the square
_EMPTY_LINE = 1e-11  # of the strongest line's power: above float32 rounding, and far below any noise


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
            inventory.candidates.append(_candidate(paths))


def _candidate(paths: Sequence[Path]) -> Candidate:
    """One part for all the repeats, as they share their coil weights."""
    first, *_ = repeats = [_read_header(path) for path in paths]
    for index, (path, repeat) in enumerate(zip(paths, repeats, strict=True)):
        if index and path.name.upper() == paths[index - 1].name.upper():
            raise Refusal(f"{path}: another input has the same study, contrast and repeat. Give each once.")
        _check_alike(path, paths[0], repeat.contrast, first.contrast)
    shape = (len(paths), *first.contrast["k-space shape"])
    check_size(paths[0], first.grid.shape, len(paths) * shape[2])
    part = replace(first, count=len(paths), sources=tuple(paths), slices=partial(_slices, paths, shape))
    part = replace(part, acquisitions=first.acquisitions * len(paths))
    return Candidate(f"{first.contrast['contrast']}_{first.patient}", str(first.patient), (part,))


def _check_alike(path: Path, first: Path, settings: Mapping[str, object], of_first: Mapping[str, object]) -> None:
    if words := contrast_difference(settings, of_first):
        raise Refusal(f"{path}: not a repeat of {first.name}, as they differ in {words}. Move it to another folder.")


def _undersampled(path: Path, evidence: str) -> Refusal:
    return Refusal(f"{path}: its k-space is undersampled ({evidence}). Give the fully sampled file.")


def _read_header(path: Path) -> Part:
    """One repeat, without its voxels."""
    import h5py

    with reading(path, _KIND), h5py.File(path, "r") as file:
        kspace, xml = file.get("kspace"), file.get("ismrmrd_header")
        if kspace is None or xml is None or (kspace.ndim, kspace.dtype.kind) != (4, "c"):
            raise Refusal(
                f"{path}: not {_KIND}, which holds `ismrmrd_header` and a complex `kspace` of 4 axes. "
                "Convert other HDF5 images to NIfTI."
            )
        if "mask" in file:
            raise _undersampled(path, "it has a sampling mask")
        (slices, coils, rows, columns), header = kspace.shape, Header(np.asarray(xml[()]).item())
    if not (name := _NAME.fullmatch(path.name.upper())):
        raise Refusal(f"{path}: its name gives no study, contrast and repeat. Keep M4Raw's names, such as 123_T101.h5.")
    check_size(path, (columns, rows, slices), coils)
    if coils > _MOST_COILS:
        raise Refusal(f"{path}: {coils} coils, and the limit is {_MOST_COILS}. Combine them, and give NIfTI.")
    thickness, width, height = header.zyx("reconSpace/fieldOfView_mm").tolist()
    spacing = width / columns, height / rows, header.number("spacingBetweenSlices") or _PUBLISHED_SLICE_SPACING
    if min(spacing) <= 0:
        raise damaged(path, "the header gives no valid field of view and slice spacing")
    if header.zyx("reconSpace/matrixSize")[1:].tolist() != [columns, rows]:
        raise Refusal(
            f"{path}: its k-space and its header's image differ in size, so the voxel size is unknown. "
            "Give M4Raw's files as published, or reconstruct this one to NIfTI."
        )
    settings = {"contrast": name["contrast"], "k-space shape": (slices, coils, rows, columns), "voxel size": spacing}
    first, last = (header.number(f"kspace_encoding_step_1/{end}") for end in ("minimum", "maximum"))
    acquisition = Acquisition(
        echo_time=positive(header.settings().get("echo time"), 1e-3),
        inversion_time=positive(header.settings().get("inversion time"), 1e-3),
        acquired_matrix=(whole(last and last - first + 1), whole(header.number("encodedSpace/matrixSize/x")), None),
        is_2d=True,
        slice_thickness=positive(header.number("sliceThickness") or thickness),
    )
    nifti = unoriented_header((columns, rows, slices), spacing)
    return Part(
        Component.COMPLEX,
        Grid((columns, rows, slices), nifti.get_base_affine()),
        1,
        (path,),
        lambda: iter(()),
        M4RAW.name,
        nifti,
        patient=opaque_key("m4raw", name["study"]),  # the study number begins with a date, so only its digest is shown
        contrast=settings | header.settings(),
        is_oriented=False,
        acquisitions=(acquisition,),
    )


def _slices(paths: Sequence[Path], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    from nexdenoise.physics.reconstruction.coils import centred_ifft, coil_weights, covariance

    samples = np.moveaxis(_read_kspace(paths, shape), 2, -1)  # (repeat, slice, readout, phase, coil)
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


def _read_kspace(paths: Sequence[Path], shape: tuple[int, ...]) -> np.ndarray:
    """(repeat, slice, coil, readout, phase)"""
    import h5py

    kspace, bands = np.empty(shape, np.complex64), []
    for path, samples in zip(paths, kspace, strict=True):
        with reading(path, _KIND), h5py.File(path, "r") as file:
            file["kspace"].read_direct(samples)
        if not np.isfinite(samples).all():
            raise damaged(path, "its k-space holds values that are not numbers")
        bands.append({"acquired lines": _acquired_band(path, samples)})
        _check_alike(path, paths[0], bands[-1], bands[0])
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
