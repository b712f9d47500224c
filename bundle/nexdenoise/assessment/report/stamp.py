"""A hash of the input, weights and options in the report's head, by which a later run knows it is up to date."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_STAMP = re.compile(rb'<meta name="nexdenoise" content="([0-9a-f]{64})">')
_END = b"</html>\n"


def make_stamp(provenance: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(provenance, sort_keys=True).encode()).hexdigest()


def read_stamp(path: Path) -> str | None:
    """The hash in a report; an empty string if the report is truncated, and None if the file is not a report."""
    try:
        with path.open("rb") as file:
            if not (match := _STAMP.search(file.read(512))):
                return None
            file.seek(-len(_END), os.SEEK_END)
            return match[1].decode() if file.read() == _END else ""
    except OSError:
        return None
