"""NRRD and MetaImage, through ITK. It is large, so it is an extra, and runs in the helper process."""

import importlib.util
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import unit_vector
from nexdenoise.io.base.format import Format
from nexdenoise.io.base.guards import check_grid, reading
from nexdenoise.io.base.native import call_in_helper
from nexdenoise.io.base.parts import LPS_TO_RAS, Component, Grid, Part
from nexdenoise.io.base.series_kinds import SeriesKind
from nexdenoise.scan import Acquisition, Scan

_LONGEST_HEADER = 2**20  # bytes
_DATA_FILE = re.compile(rb"^(?:data ?file:|ElementDataFile\s*=)\s*(.*?)\s*$", re.MULTILINE)


def require_itk(path: Path) -> None:
    if importlib.util.find_spec("itk") is None:
        raise Refusal(f"{path}: NRRD and MetaImage files need ITK. Install it with: pip install itk-io")


def read_header(name: str, title: str, path: Path) -> Part:
    """Describe a file of the format with this `name` and `title` from its header."""
    require_itk(path)
    with reading(path, title):
        return call_in_helper(_read_header, name, title, path)


def _read_header(name: str, title: str, path: Path) -> Part:
    io = _image_io(title)
    io.SetFileName(str(path))
    io.ReadImageInformation()
    axes = io.GetNumberOfDimensions()
    metadata = io.GetMetaDataDictionary()
    fields = {key: metadata[key] for key in ("NRRD_kinds[pixel]", "modality") if metadata.HasKey(key)}
    is_complex = io.GetPixelTypeAsString(io.GetPixelType()) == "complex"
    is_diffusion = fields.get("modality") == "DWMRI"
    is_list = is_diffusion or fields.get("NRRD_kinds[pixel]") in ("list", "time")
    channels = 1 if is_complex else io.GetNumberOfComponents()
    if not 2 <= axes <= 4 or (channels > 1 and (axes == 4 or not is_list)):
        raise Refusal(
            f"{path}: holds colours, vectors or axes of unknown meaning. Save it with axes x, y, z and repeat, "
            "and real and imaginary parts as two files."
        )
    nx, ny, nz, volumes = (*(io.GetDimensions(axis) for axis in range(axes)), 1, 1)[:4]
    grid = Grid((nx, ny, nz), _affine(io))
    check_grid(path, grid, volumes * channels)
    return Part(
        Component.COMPLEX if is_complex else Component.MAGNITUDE,
        grid,
        volumes * channels,
        tuple(dict.fromkeys((path, _data_file(path)))),
        partial(_slices, path, title, axes, is_complex),
        name,
        series=SeriesKind.DIFFUSION if is_diffusion and channels > 1 else None,
        acquisitions=_weightings(path, volumes * channels) if is_diffusion else (),
    )


def _weightings(path: Path, count: int) -> tuple[Acquisition, ...]:
    """A NRRD file's gradients. The longest has the stated b-value, and all are in the measurement frame."""
    with path.open("rb") as file:
        text = re.split(rb"\r?\n\r?\n", file.read(_LONGEST_HEADER), maxsplit=1)[0].decode("latin-1")
    fields = dict(re.findall(r"^([^:\n]+):=? *(.*?)\s*$", text, re.MULTILINE))
    keys, space = [f"DWMRI_gradient_{index:04}" for index in range(count)], fields.get("space", "").upper()
    if not {*keys, "DWMRI_b-value"} <= fields.keys():
        return ()
    frame = np.array(re.findall(r"[^\s(),]+", fields.get("measurement frame", "1 0 0 0 1 0 0 0 1")), float)
    to_ras = (-1 if space.startswith("L") else 1, -1 if "POSTERIOR" in space or space == "LPS" else 1, 1)
    gradients = np.array([fields[key].split() for key in keys], float) @ frame.reshape(3, 3) * to_ras
    squares = np.sum(gradients**2, axis=1)
    b_values = (float(fields["DWMRI_b-value"]) * squares / (squares.max() or 1)).round(2).tolist()
    return tuple(
        Acquisition(b_value=b, diffusion_direction=unit_vector(one)) for b, one in zip(b_values, gradients, strict=True)
    )


def write(title: str, scan: Scan, image: np.ndarray, path: Path, provenance: Mapping[str, Any]) -> None:
    """Write `image`, (x, y, z) or (volume, x, y, z), on the scan's grid."""
    voxels = np.ascontiguousarray(np.swapaxes(image, -1, -3))
    # ITK gives no cause when a write fails, so it does not write where the result goes.
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        with suppress(RuntimeError):
            call_in_helper(_write, title, voxels, LPS_TO_RAS @ scan.affine, scan.spacing, draft)
        # Nor does it report one that fails as the file is closed. Both formats end in the raw voxels.
        offset = draft.stat().st_size - voxels.nbytes if draft.exists() else 0
        if offset <= 0 or not np.array_equal(np.fromfile(draft, "<u4", offset=offset), voxels.ravel().view("u4")):
            raise Refusal(f"{tempfile.gettempdir()}: ITK could not write {title} there. Set TMPDIR to another folder.")
        shutil.copyfile(draft, path)


def _write(title: str, voxels: np.ndarray, affine: np.ndarray, spacing: tuple[float, ...], path: Path) -> None:
    import itk

    direction = np.eye(voxels.ndim)
    direction[:3, :3] = affine[:3, :3] / spacing
    result = itk.image_view_from_array(voxels)
    result.SetSpacing((*spacing, 1.0)[: voxels.ndim])
    result.SetOrigin((*affine[:3, 3].tolist(), 0.0)[: voxels.ndim])
    result.SetDirection(itk.matrix_from_array(direction))
    itk.ImageFileWriter[type(result)].New(Input=result, FileName=str(path), ImageIO=_image_io(title)).Update()


def _image_io(title: str) -> Any:
    import itk

    return (itk.NrrdImageIO if title == NRRD.title else itk.MetaImageIO).New()


def _affine(io: Any) -> np.ndarray:
    affine = np.eye(4)
    axes = min(io.GetNumberOfDimensions(), 3)
    for axis in range(axes):
        affine[:axes, axis] = np.array(io.GetDirection(axis))[:axes] * io.GetSpacing(axis)
        affine[axis, 3] = io.GetOrigin(axis)
    return LPS_TO_RAS @ affine


def _data_file(path: Path) -> Path:
    with path.open("rb") as file:
        match = _DATA_FILE.search(file.read(_LONGEST_HEADER))
    data_path = path if not match or match[1] == b"LOCAL" else path.parent / match[1].decode()
    if not data_path.is_file():
        raise Refusal(f"{path}: its data is not in one file, {data_path.name}. Put that file beside it.")
    return data_path


def _slices(path: Path, title: str, axes: int, is_complex: bool) -> Iterator[np.ndarray]:
    with reading(path, title):
        voxels = call_in_helper(_read_voxels, path, title, axes)
    for channel in np.moveaxis(voxels.view(np.complex64) if is_complex else voxels, -1, 0):
        for plane in channel:
            yield plane.T


def _read_voxels(path: Path, title: str, axes: int) -> np.ndarray:
    import itk

    io = _image_io(title)
    reader = itk.ImageFileReader[itk.VectorImage[itk.F, axes]].New(FileName=str(path), ImageIO=io)
    reader.Update()
    voxels = np.array(itk.array_view_from_image(reader.GetOutput()))  # ITK frees the buffer with the reader
    return voxels.reshape(-1, io.GetDimensions(1), io.GetDimensions(0), io.GetNumberOfComponents())


def _format(name: str, title: str, suffixes: tuple[str, str], signature: bytes) -> Format:
    return Format(
        name=name,
        title=title,
        suffixes=suffixes,
        has_signature=lambda start: bool(re.match(signature, start)),
        raw_suffixes=(".raw", ".zraw", ".raw.gz"),
        require=require_itk,
        read_header=partial(read_header, name, title),
        write=partial(write, title),
        written_suffixes=suffixes[:1],
    )


NRRD = _format("nrrd", "NRRD", (".nrrd", ".nhdr"), rb"NRRD000\d")
METAIMAGE = _format("metaimage", "MetaImage", (".mha", ".mhd"), rb"ObjectType\s*=\s*Image|NDims\s*=")
