"""Decode single frames straight from a file, so that neither its header nor its other frames are read again."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.uid import UID, ImplicitVRLittleEndian, JPEGLSTransferSyntaxes

from nexdenoise.errors import Refusal
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.native import call_in_helper

_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"


@dataclass(frozen=True, eq=False)
class Pixels:
    """Where a file's pixel data are, and how to decode them."""

    path: Path
    offset: int  # of the pixel data's value
    syntax: UID
    options: dict[str, Any]
    fault: Refusal | None  # known from the header, but raised only if this file is needed

    def frame(self, index: int) -> np.ndarray:
        """(row, column), as stored."""
        with reading(self.path, "DICOM"):
            return call_in_helper(self._decode, index) if self.syntax.is_compressed else self._decode(index)

    def _decode(self, index: int) -> np.ndarray:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            decoder = get_decoder(self.syntax)
            if not self.syntax.is_compressed:
                return decoder.as_array(file, index=index, **self.options)[0]
            # Where there is a choice, not GDCM: it can abort the process on a damaged stream.
            plugin = next((name for name in ("pydicom", "pyjpegls") if name in decoder.available_plugins), "")
            plugin = "pylibjpeg" if "JPEG 2000" in self.syntax.name else plugin
            return decoder.as_array(file, index=index, decoding_plugin=plugin, **self.options)[0]


def locate_pixels(path: Path, dataset: Dataset, file: BinaryIO) -> Pixels:
    """Find and check the pixel data. `file` must be at their tag, where reading the header leaves it."""
    syntax = UID(dataset.file_meta.get("TransferSyntaxUID", ImplicitVRLittleEndian))
    options = as_pixel_options(dataset, pixel_keyword="PixelData", pixel_vr="OW")
    if not _can_decode(syntax):
        refusal = Refusal(f"{path}: its transfer syntax, {syntax.name}, cannot be read. Export it uncompressed.")
        return Pixels(path, 0, syntax, options, refusal)
    header_size = 8 if dataset.original_encoding[0] else 12
    header = file.read(header_size)
    offset, size = file.tell(), os.fstat(file.fileno()).st_size
    if len(header) < header_size:
        cause = "truncated: it has no pixel data"
    elif syntax.is_compressed:
        file.seek(max(offset, size - 65536))  # only padding and signatures may follow
        cause = "" if _END_OF_FRAGMENTS in file.read() else "truncated: its compressed pixel data has no end"
    else:
        (length,) = struct.unpack("<I" if syntax.is_little_endian else ">I", header[-4:])
        row = options["columns"] * options["bits_allocated"] // 8
        expected = row * options["rows"] * options["number_of_frames"]
        cause = "" if length <= expected + row else "it holds more pixels than the header claims"
        if min(length, size - offset) < expected:
            cause = "truncated: it holds fewer pixels than the header claims"
    return Pixels(path, offset, syntax, options, damaged(path, cause) if cause else None)


def _can_decode(syntax: UID) -> bool:
    if syntax in JPEGLSTransferSyntaxes:  # Python 3.14 has no pyjpegls, and GDCM can abort on a damaged stream
        return "pyjpegls" in get_decoder(syntax).available_plugins
    try:
        return get_decoder(syntax).is_available and not syntax.is_deflated
    except NotImplementedError:
        return False
