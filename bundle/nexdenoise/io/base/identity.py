"""Tell whether two paths lead to one file, also on drives whose inode numbers are all 0 or otherwise repeat."""

import filecmp
import os
import unicodedata
from pathlib import Path


class FileIdentity:
    """Equal for all names and links of one file. Equal inode numbers are confirmed by comparing the contents."""

    def __init__(self, path: Path) -> None:
        status = path.stat()
        self._path = Path(os.path.realpath(path))
        # Without hard links, a file has one name, however it is spelt and wherever its drive is mounted.
        has_links = status.st_nlink > 1 and status.st_ino
        name = None if has_links else unicodedata.normalize("NFC", self._path.name).casefold()
        self._hint = (status.st_dev, status.st_ino, name)

    def __hash__(self) -> int:
        return hash(self._hint)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FileIdentity) or self._hint != other._hint:
            return False
        return self._path == other._path or filecmp.cmp(self._path, other._path, shallow=False)
