"""The ISMRM raw data format (ISMRMRD or MRD; Inati et al., 2017) in HDF5: k-space lines, or images."""

import importlib.util
from collections.abc import Sequence

from nexdenoise.errors import Refusal
from nexdenoise.io.base.format import Format, InputFile, Inventory
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.parts import Candidate, opaque_key
from nexdenoise.io.formats.mrd.header import Header
from nexdenoise.io.formats.mrd.layout import KIND
from nexdenoise.options import Options

_SIGNATURE = b"\x89HDF\r\n"


def find_mrd_scans(files: Sequence[InputFile], options: Options, inventory: Inventory) -> None:
    """A scan is one measurement's raw data or, if it has none, one of its series of images."""
    for file in files:
        with inventory.trying(file.path), reading(file.path, KIND):
            with file.path.open("rb") as stream:
                is_hdf5 = stream.read(len(_SIGNATURE)) == _SIGNATURE
            if not is_hdf5:
                cause, remedy = "not an HDF5 file", "Give MRD as HDF5, not as a stream, or copy the file again"
            elif not importlib.util.find_spec("ismrmrd"):
                cause, remedy = "MRD files need the ismrmrd package", "Install it with: pip install ismrmrd"
            elif candidates := _candidates(file, inventory):
                inventory.candidates += candidates
                continue
            else:
                cause, remedy = "it has no MRD imaging data", "Give the imaging measurement, or convert images to NIfTI"
            if file.named:
                raise Refusal(f"{file.path}: {cause}. {remedy}.")
            (inventory.leave_unused if is_hdf5 else inventory.pass_over)(file.path, cause)


def _candidates(file: InputFile, inventory: Inventory) -> list[Candidate]:
    import h5py

    from nexdenoise.io.formats.mrd.images import image_parts
    from nexdenoise.io.formats.mrd.raw import raw_part

    scans = []
    with h5py.File(file.path, "r") as content:
        for group in (item for item in content.values() if isinstance(item, h5py.Group)):
            header, data = Header(group["xml"][0] if "xml" in group else "<none/>"), group.get("data")
            has_lines = isinstance(data, h5py.Dataset) and "head" in (data.dtype.names or ()) and len(data)
            if has_lines and "xml" not in group:
                raise damaged(file.path, "its XML header is missing")
            raw = raw_part(file.path, header, data) if has_lines else None
            known_by = header.texts("patientID", "patientName", "studyInstanceUID", "frameOfReferenceUID")
            subject = opaque_key("mrd", known_by[0] if known_by else "/".join((*file.folders, file.stem)))
            scans += [
                (subject, parts) for parts in ([[raw]] if raw else image_parts(file.path, header, group, inventory))
            ]
    # Groups are numbered and not named, as their names can be dates.
    return [
        Candidate("_".join((*file.folders, file.stem)), subject, tuple(parts), str(number) if len(scans) > 1 else "")
        for number, (subject, parts) in enumerate(scans, 1)
    ]


MRD = Format(
    name="mrd",
    title="MRD",
    suffixes=(".h5", ".mrd"),
    has_signature=lambda start: start.startswith(_SIGNATURE),
    find_scans=find_mrd_scans,
)
