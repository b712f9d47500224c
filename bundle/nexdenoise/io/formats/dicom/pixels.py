"""Decode single frames straight from a file, so that neither its header nor its other frames are read again."""

import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydicom import Dataset
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.uid import UID, ImplicitVRLittleEndian, JPEGLSTransferSyntaxes

from nexdenoise.errors import Refusal
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.native import call_in_helper

_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"


class Pixels:
    """Where a file's pixel data are, and how to decode them. `file` must be where reading its header leaves it."""

    def __init__(self, path: Path, dataset: Dataset, file: BinaryIO) -> None:
        self.path = path
        self.syntax = UID(dataset.file_meta.get("TransferSyntaxUID", ImplicitVRLittleEndian))
        self.options = as_pixel_options(dataset, pixel_keyword="PixelData", pixel_vr="OW")
        self.offset = file.tell() + (8 if dataset.original_encoding[0] else 12)  # past their tag, VR and length
        self.fault = self._fault(file)  # raised only once the file's series is known

    def _fault(self, file: BinaryIO) -> Refusal | None:
        """Why the pixel data cannot be read, as far as that shows without decoding them."""
        path, syntax, options, size = self.path, self.syntax, self.options, os.fstat(file.fileno()).st_size
        if not _can_decode(syntax):
            return Refusal(f"{path}: its transfer syntax, {syntax.name}, cannot be read. Export it uncompressed.")
        if size < self.offset:
            return damaged(path, "truncated: it has no pixel data")
        if syntax.is_compressed:
            file.seek(max(self.offset, size - 65536))  # only padding and signatures may follow
            has_end = _END_OF_FRAGMENTS in file.read()
            return None if has_end else damaged(path, "truncated: its compressed pixel data has no end")
        file.seek(self.offset - 4)
        length = int.from_bytes(file.read(4), "little" if syntax.is_little_endian else "big")
        row = options["columns"] * options["bits_allocated"] // 8
        expected = row * options["rows"] * options["number_of_frames"]
        if min(length, size - self.offset) < expected:
            return damaged(path, "truncated: it holds fewer pixels than the header claims")
        return damaged(path, "it holds more pixels than the header claims") if length > expected + row else None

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


def _can_decode(syntax: UID) -> bool:
    if syntax in JPEGLSTransferSyntaxes:  # Python 3.14 has no pyjpegls, and GDCM can abort on a damaged stream
        return "pyjpegls" in get_decoder(syntax).available_plugins
    try:
        return get_decoder(syntax).is_available and not syntax.is_deflated
    except NotImplementedError:
        return False
