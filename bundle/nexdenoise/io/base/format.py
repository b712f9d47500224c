"""The interface of a file format: what it declares, what its reader is given, and what that reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.parts import Candidate, Component, Part
from nexdenoise.options import Options
from nexdenoise.scan import Scan

PROGRAM = "nexdenoise"  # marks results as ours


class PassedOver(NamedTuple):
    """A file that is not used, and why."""

    path: Path
    reason: str


class Refused(NamedTuple):
    """A file or scan that cannot be used, and the message for users."""

    path: Path
    refusal: Refusal  # its message names the file


@dataclass
class Inventory:
    """What the readers have found among the inputs so far."""

    candidates: list[Candidate] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)
    unused_images: list[PassedOver] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    results: set[Path] = field(default_factory=set)  # files that this program wrote

    def pass_over(self, path: Path, reason: str) -> None:
        self.passed_over.append(PassedOver(path, reason))

    def leave_unused(self, path: Path, reason: str) -> None:
        """Pass over an MR image and tell users so, as they may have meant it as input."""
        self.pass_over(path, reason)
        self.unused_images.append(PassedOver(path, reason))

    @contextmanager
    def trying(self, path: Path) -> Iterator[None]:
        """Record any fault as a refusal and go on, so that one bad scan does not hide the rest."""
        try:
            yield
        except Refusal as refusal:
            self.refused.append(Refused(path, refusal))
        except Exception as error:  # its words are not shown, as they can quote patient details
            cause = f"its headers or sidecars could not be made sense of ({type(error).__name__})"
            self.refused.append(Refused(path, Refusal(f"{path}: {cause}. Export it again, or leave it out.")))


@dataclass(frozen=True, eq=False, kw_only=True)
class Format:
    """A file format, with the functions that read and write it."""

    name: str  # in sidecars, and for --format
    title: str  # in messages
    suffixes: tuple[str, ...]
    has_signature: Callable[[bytes], bool]  # given a file's first bytes
    data_suffixes: Mapping[str, str] = field(default_factory=dict)  # from a data file's extension to its header's
    raw_suffixes: tuple[str, ...] = ()  # of data files whose names the header gives
    is_series: bool = False  # a scan is a folder of files; a result takes its patient and study from such a source
    require: Callable[[Path], None] = lambda path: None  # refuses the file if an optional package is missing

    # A scanner format groups its own files into scans. For other formats, names and sidecars decide.
    find_scans: Callable[[Sequence["InputFile"], Options, Inventory], None] | None = None
    read_header: Callable[[Path], Part] | None = None

    write: Callable[[Scan, np.ndarray, Path, Mapping[str, Any]], None] | None = None  # the last is the provenance
    written_suffixes: tuple[str, ...] = ()  # the first is the default
    holds_complex: bool = False


class NexPlace(NamedTuple):
    """The scan, repeat and component that folders such as NEX1/R give a file."""

    root: Path
    repeat: int | None  # None beside the NEX folders
    component: Component


@dataclass(frozen=True)
class InputFile:
    """An image file among the inputs."""

    path: Path
    stem: str  # the name without an image's extension
    format: Format
    folders: tuple[str, ...]  # from the input folder down to the file
    named: bool  # given itself, not found in a folder
    is_noise: bool = False  # the user says that it is a noise scan
    place: NexPlace | None = None


def beside(path: Path, stem: str, suffix: str) -> Path:
    """The file of this stem and extension in the same folder, in capitals if that is how it exists."""
    lower, upper = (path.with_name(stem + spelling) for spelling in (suffix, suffix.upper()))
    return upper if upper.exists() and not lower.exists() else lower
