"""List the image files among the inputs."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import DESCRIPTION, LABEL, absolute
from nexdenoise.io.base.format import Format, InputFile, Inventory, beside
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.identity import FileIdentity
from nexdenoise.io.discovery.sidecar_files import SIDECAR_SUFFIXES
from nexdenoise.io.formats import FORMATS, HEADER_OF_DATA, format_of, image_suffix, stem_of, titles

_RAW_DATA = tuple(suffix for format in FORMATS.values() for suffix in format.raw_suffixes)
_NOT_RAW = ("derivatives", "sourcedata", "code", "stimuli")  # folders at the top of a BIDS dataset


def list_files(
    inputs: Sequence[Path], participants: Sequence[str], inventory: Inventory
) -> tuple[list[InputFile], list[Path]]:
    """The image files, of these participants if any are given, and every file that was seen."""
    wanted = {label.removeprefix("sub-") for label in participants}
    _check_inputs(inputs)
    inputs = list(dict.fromkeys(entry_point(path) for path in inputs))
    several_folders = sum(path.is_dir() for path in inputs) > 1
    files, seen = [], []
    first_names: dict[FileIdentity, Path] = {}
    for root in inputs:
        named = not root.is_dir()
        prefix = (root.resolve().name,) if several_folders else ()
        for path in [root] if named else _walk(root, wanted, inventory):
            seen.append(path)
            if wanted and _participant(path) not in wanted:
                continue
            with inventory.trying(path), reading(path, "an image"):
                if not (kind := _image_format(path, named, inventory)):
                    continue
                # A dangling link goes on to its reader, so that the scan it belongs to is refused with it.
                first = first_names.setdefault(FileIdentity(path), path) if path.exists() else path
                if first is not path:
                    report = inventory.pass_over if kind.is_series else inventory.leave_unused
                    report(path, f"the same file as {first}")
                    continue
                folders = () if named else prefix + path.parent.relative_to(root).parts
                files.append(InputFile(path, stem_of(path), kind, folders, named))
    if absent := sorted(wanted - set(map(_participant, seen if wanted else ()))):
        raise Refusal(
            f"{inputs[0]}: no files of sub-{', sub-'.join(absent)}. "
            "Give --participant-label the names of its sub- folders, or leave it out."
        )
    return files, seen


def _participant(path: Path) -> str | None:
    labels = re.findall(rf"/sub-({LABEL})", absolute(path).as_posix())
    return labels[-1] if labels else None


def _check_inputs(inputs: Sequence[Path]) -> None:
    if not inputs:
        raise Refusal("No input was given. Name a file or a folder.")
    identities = set()
    for path in inputs:
        with reading(path, "an image"):
            identity = FileIdentity(path)
        if identity in identities:
            raise Refusal(f"{path}: the same file is given twice, and a copy is not a repeat. Give each input once.")
        identities.add(identity)
        # A shell pattern names data files along with their headers.
        if path.name.lower().endswith(_RAW_DATA) and path.is_file() and not _is_image(path):
            stem = Path(path.name.removesuffix(".gz")).stem
            if not any(other.parent == path.parent and stem_of(other) == stem for other in inputs):
                raise Refusal(f"{path}: voxels without a header. Name their header file instead.")


def _is_image(path: Path) -> bool:
    """Whether its contents show an image. An unreadable file is refused later."""
    return os.access(path, os.R_OK) and format_of(path) is not None


def entry_point(path: Path) -> Path:
    """The path to read when users name this one: a DICOMDIR's folder, a data file's header, or the path itself."""
    if path.name.upper() == "DICOMDIR" and path.is_file():
        return path.parent
    if path.is_file() and (suffix := HEADER_OF_DATA.get(path.suffix.lower())) and not _is_image(path):
        header = beside(path, path.stem, suffix)
        if not header.exists():
            raise Refusal(f"{path}: its header, {header.name}, is missing. Put the two files in one folder.")
        return header
    return path


def _walk(root: Path, participants: Collection[str], inventory: Inventory) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        with inventory.trying(Path(error.filename)), reading(Path(error.filename), "a folder"):
            raise error

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (place := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(place)
        for name in sorted(subfolders + names):
            if name.startswith("."):
                inventory.pass_over(Path(folder, name), "hidden")
        skipped = {name for name in subfolders if name.startswith(".")}
        subjects = {name for name in subfolders if name.startswith("sub-")}
        if participants:
            skipped |= {name for name in subjects if _participant(Path(name)) not in participants}
        for name in _NOT_RAW if subjects or DESCRIPTION in names else ():
            if name in subfolders:
                inventory.leave_unused(Path(folder, name), "a BIDS folder for other than raw data")
                skipped.add(name)
        subfolders[:] = sorted(set(subfolders) - skipped)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _image_format(path: Path, named: bool, inventory: Inventory) -> Format | None:
    if not path.is_file() and (path.exists() or not image_suffix(path)):
        inventory.pass_over(path, "not a regular file")
        return None
    if path.name.lower().endswith((*SIDECAR_SUFFIXES, *HEADER_OF_DATA, *_RAW_DATA)) and not _is_image(path):
        entry_point(path)  # data without its header is a broken scan
        inventory.pass_over(path, "a sidecar or data file, read through its image")
        return None
    if kind := format_of(path):
        return FORMATS[kind]
    if named and not path.stat().st_size:
        raise damaged(path, "the file is empty")
    if named:
        raise Refusal(f"{path}: not a format that can be read. Give {titles(FORMATS.values())}.")
    inventory.pass_over(path, "not an image file")
    return None
