"""List the image files among the inputs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.io.findings import Findings
from nexdenoise.io.formats import COMPANION_SUFFIXES, beside, format_of, image_suffix
from nexdenoise.io.guards import damaged, reading

_HEADER_OF_DATA = {".rec": ".par", ".img": ".hdr"}
_RAW_DATA = (".raw", ".zraw", ".raw.gz")


@dataclass(frozen=True)
class InputFile:
    path: Path
    format: str
    folders: tuple[str, ...]  # from the input folder down to the file
    named: bool  # given itself, not found in a folder


def list_files(inputs: Sequence[Path], findings: Findings) -> tuple[list[InputFile], list[Path]]:
    """The image files, and every file that was seen."""
    _check_inputs(inputs)
    inputs = list(dict.fromkeys(entry_point(path) for path in inputs))
    several_folders = sum(path.is_dir() for path in inputs) > 1
    files, seen = [], []
    first_names: dict[tuple[int, int], Path] = {}
    for root in inputs:
        named = not root.is_dir()
        prefix = (root.resolve().name,) if several_folders else ()
        for path in [root] if named else _walk(root, findings):
            seen.append(path)
            with findings.trying(path), reading(path, "an image"):
                if not (kind := _image_format(path, named, findings)):
                    continue
                # A dangling link goes on to its reader, so that the scan it belongs to is refused with it.
                first = first_names.setdefault(file_identity(path), path) if path.exists() else path
                if first is not path:
                    report = findings.pass_over if kind == "dicom" else findings.leave_unused
                    report(path, f"the same file as {first}")
                    continue
                folders = () if named else prefix + path.parent.relative_to(root).parts
                files.append(InputFile(path, kind, folders, named))
    return files, seen


def file_identity(path: Path) -> tuple[int, int]:
    """Equal for all the names and links of one file."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _check_inputs(inputs: Sequence[Path]) -> None:
    if not inputs:
        raise Refusal("No input was given. Name a file or a folder.")
    identities = set()
    for path in inputs:
        with reading(path, "an image"):
            identity = file_identity(path)
        if identity in identities:
            raise Refusal(f"{path}: the same file is given twice, and a copy is not a repeat. Give each input once.")
        identities.add(identity)
        # A shell pattern names data files along with their headers.
        if path.name.lower().endswith(_RAW_DATA) and path.is_file():
            stem = path.with_name(path.name.removesuffix(".gz")).with_suffix(".mhd")
            if not {stem, stem.with_suffix(".nhdr")} & set(inputs):
                raise Refusal(f"{path}: voxels without a header. Name their .nhdr or .mhd file instead.")


def entry_point(path: Path) -> Path:
    """Users point at a DICOMDIR to mean its folder, and at a data file to mean its header."""
    if path.name.upper() == "DICOMDIR" and path.is_file():
        return path.parent
    if path.is_file() and (suffix := _HEADER_OF_DATA.get(path.suffix.lower())):
        header = beside(path.with_suffix(suffix), suffix)
        if not header.exists():
            raise Refusal(f"{path}: its header, {header.name}, is missing. Put the two files in one folder.")
        return header
    return path


def _walk(root: Path, findings: Findings) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        with findings.trying(Path(error.filename)), reading(Path(error.filename), "a folder"):
            raise error

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (identity := file_identity(Path(folder))) in visited:
            subfolders.clear()
            continue
        visited.add(identity)
        for name in sorted(subfolders + names):
            if name.startswith("."):
                findings.pass_over(Path(folder, name), "hidden")
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _image_format(path: Path, named: bool, findings: Findings) -> str | None:
    if not path.is_file() and (path.exists() or not image_suffix(path)):
        findings.pass_over(path, "not a regular file")
        return None
    if path.name.lower().endswith(COMPANION_SUFFIXES):
        entry_point(path)  # data without its header is a broken scan
        findings.pass_over(path, "a sidecar or data file, read through its image")
        return None
    if kind := format_of(path):
        return kind
    if named and not path.stat().st_size:
        raise damaged(path, "the file is empty")
    if named:
        raise Refusal(f"{path}: not a format that can be read. Give DICOM, PAR/REC, NIfTI, NRRD, MetaImage or M4Raw.")
    findings.pass_over(path, "not an image file")
    return None
