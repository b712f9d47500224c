"""NIfTI-1 and NIfTI-2, through nibabel."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import positive
from nexdenoise.io.base.format import PROGRAM, Format, beside
from nexdenoise.io.base.guards import check_grid, damaged, reading
from nexdenoise.io.base.labels import LABELS
from nexdenoise.io.base.parts import Component, Grid, Part
from nexdenoise.scan import Acquisition, Scan

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the code of the spatial unit: metres, microns
_SECONDS = {8: 1.0, 16: 1e-3, 24: 1e-6}  # by the code of the unit of time
_VECTORS = (*range(1004, 1011), 2003, 2004)  # codes of intent
_DERIVED = {1002: LABELS, 1003: LABELS} | dict.fromkeys((*range(2, 25), 1001), "a calculated map")
_GZIP = b"\x1f\x8b"
_DEFLATE_RATIO = 1032  # the most that gzip can compress by
_GEOMETRY_FIELDS = (
    "qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z",
    "sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units", "dim_info", "toffset",
)  # fmt: skip


def read_header(path: Path) -> Part:
    """Describe a NIfTI file from its header."""
    with reading(path, "NIfTI"):
        header, data_path = _open(path)
        voxels = ArrayProxy(data_path, header)
        nx, ny, nz, *further = (*map(int, voxels.shape), 1, 1, 1)
        count = math.prod(further)
        if count not in further or int(header["intent_code"]) in _VECTORS or voxels.dtype.kind not in "iufc":
            raise Refusal(
                f"{path}: holds colours, vectors or volumes along several axes. Save it with axes x, y, z and repeat, "
                "as magnitudes or complex numbers."
            )
        scale = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
        grid = Grid((nx, ny, nz), np.diag([scale, scale, scale, 1]) @ header.get_best_affine())
        check_grid(path, grid, min(count, 1))  # volumes can be read one at a time
        claimed = voxels.offset + nx * ny * nz * count * voxels.dtype.itemsize
        if data_path.stat().st_size * (_DEFLATE_RATIO if _is_gzip(data_path) else 1) < claimed:
            raise damaged(data_path, "truncated: it holds fewer voxels than the header claims")
        step = _time_step(header) if further[0] > 1 else None
    return Part(
        Component.COMPLEX if voxels.dtype.kind == "c" else Component.MAGNITUDE,
        grid,
        count,
        tuple(dict.fromkeys((path, data_path))),
        partial(_slices, data_path, voxels, (ny, nx), nz * count),
        NIFTI.name,
        header,
        stated_units="signed-4096" if (voxels.slope, voxels.inter) == (2, -4096) else None,
        is_result=header["descrip"].item().startswith(PROGRAM.encode()),
        derived=_DERIVED.get(int(header["intent_code"])),
        acquisitions=(Acquisition(time_step=step),) * count,
    )


def write(scan: Scan, image: np.ndarray, path: Path, provenance: Mapping[str, Any]) -> None:
    """Only the geometry of a NIfTI source is kept: its text fields and extensions can hold patient details."""
    source = scan.header[0] if scan.header else None
    kind = nib.Nifti2Image if isinstance(source, nib.Nifti2Header) else nib.Nifti1Image
    result = kind(np.moveaxis(image, 0, -1) if image.ndim == 4 else image, None)
    header = result.header
    if isinstance(source, nib.Nifti1Header):
        for name in _GEOMETRY_FIELDS:
            header[name] = source[name]
    else:
        header.set_xyzt_units("mm")
        header.set_dim_info(slice=2 if scan.acquisition.is_2d else None)
        header.set_sform(scan.affine, "scanner")
        header.set_qform(scan.affine, "scanner")
        if not np.allclose(header.get_qform(), scan.affine, atol=0.01):
            header["qform_code"] = 0  # a qform cannot hold a sheared stack
    if image.ndim == 4 and (step := scan.acquisition.time_step) and not _time_step(header):
        header["pixdim"][4], header["xyzt_units"] = step, header["xyzt_units"] % 8 + 8
    header["descrip"] = PROGRAM  # marks the file as ours, be it a result or a noise map
    with ImageOpener(str(path), "wb") as file:  # nibabel would leave its own open on a full disk
        result.to_stream(file.fobj)


def _time_step(header: Any) -> float | None:
    return positive(header["pixdim"][4], _SECONDS.get(int(header["xyzt_units"]) & 56, 0))


def _magic(start: bytes) -> bytes | None:
    """n+1 or n+2 for a whole image, ni1 or ni2 for the header of a pair."""
    with suppress(zlib.error):
        start = zlib.decompressobj(wbits=31).decompress(start, 348) if start.startswith(_GZIP) else start
    return next((word[:3] for word in (start[344:348], start[4:8]) if re.fullmatch(rb"n[+i][12]\0", word)), None)


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == _GZIP and path.suffix.lower() != ".img"  # which begins with voxels


def _stream(path: Path) -> Any:
    return gzip.open(path) if _is_gzip(path) else path.open("rb")


def _open(path: Path) -> tuple[Any, Path]:
    """The header, and the file of the voxels. nibabel's `load` would go by the extension."""
    with _stream(path) as file:
        start = file.read(nib.Nifti2Header.sizeof_hdr)
    magic = _magic(start)
    if not magic and nib.AnalyzeHeader.may_contain_header(start):
        raise Refusal(f"{path}: not a NIfTI volume (Analyze files do not tell left from right). Convert it to NIfTI.")
    if magic in (b"ni1", b"ni2") and path.suffix.lower() != ".hdr":
        raise Refusal(f"{path}: the header of a NIfTI pair. End its name in .hdr, and that of its voxels in .img.")
    kind = nib.Nifti2Header if magic in (b"n+2", b"ni2") else nib.Nifti1Header
    header = kind(start[: kind.sizeof_hdr], check=False)
    header.check_fix(logger=SimpleNamespace(log=lambda *_: None))  # its messages would add lines to a refusal
    return header, beside(path, path.stem, ".img") if magic in (b"ni1", b"ni2") else path


def _slices(path: Path, voxels: Any, shape: tuple[int, int], count: int) -> Iterator[np.ndarray]:
    with reading(path, "NIfTI", hides_warnings=False), _stream(path) as file:
        file.seek(voxels.offset)
        for _ in range(count):
            plane = np.frombuffer(file.read(math.prod(shape) * voxels.dtype.itemsize), voxels.dtype).reshape(shape).T
            yield plane if (voxels.slope, voxels.inter) == (1, 0) else plane * np.float64(voxels.slope) + voxels.inter
        file.read(1)  # gzip verifies its checksum on reaching the end


NIFTI = Format(
    name="nifti",
    title="NIfTI",
    suffixes=(".nii.gz", ".nii", ".hdr"),
    has_signature=lambda start: _magic(start) is not None,
    data_suffixes={".img": ".hdr"},
    read_header=read_header,
    write=write,
    written_suffixes=(".nii.gz", ".nii"),
    holds_complex=True,
)
