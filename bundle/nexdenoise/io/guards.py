"""Turn the many ways in which libraries fail on a bad file into one refusal."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nexdenoise.errors import Refusal


def damaged(path: Path, cause: str) -> Refusal:
    if path.is_file() and not path.stat().st_size:
        cause = "the file is empty"
    return Refusal(f"{path}: {cause}. Export or copy it again.")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Parsers raise nearly any type on damaged bytes. Their words are not shown, as they can quote patient details."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise Refusal(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from error
        raise damaged(path, f"truncated, damaged or not {kind}") from error


@contextmanager
def failing_on_native_complaints() -> Iterator[None]:
    """Some C libraries report damage only by printing to standard error, and return wrong voxels all the same."""
    with tempfile.TemporaryFile() as complaints:
        standard_error = os.dup(2)
        os.dup2(complaints.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        complaints.seek(0)
        if text := complaints.read():
            raise RuntimeError(text)
