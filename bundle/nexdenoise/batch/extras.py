"""--report and --noise-map as outputs: where each file goes, whether an earlier one is kept, and how it is written."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nexdenoise.assessment.report.page import render_report
from nexdenoise.assessment.report.stamp import make_stamp, read_stamp
from nexdenoise.errors import Refusal
from nexdenoise.io import (
    DEFAULT_FORMAT,
    Destinations,
    FoundScan,
    Output,
    Target,
    already_exists,
    atomic_path,
    check_writable,
    image_suffix,
    staged_image,
)
from nexdenoise.scan import Scan

if TYPE_CHECKING:
    from nexdenoise.assessment.assess import Assessment

_NOISE_CONTENT = "noise map: the standard deviation of one component of the repeats' average, in the image's units"


class NoiseMaps(Destinations):
    """An image with a sidecar, like a result. That sidecar also keeps it from being taken as input."""

    option, ending = "--noise-map", "_noise_map"
    shows_gain = has_gradients = False

    def __init__(self, output: Path, overwrite: bool) -> None:
        super().__init__(output, None if image_suffix(output) else DEFAULT_FORMAT.name, False, overwrite)

    def bids_place(self, scan: FoundScan) -> None:
        """BIDS has no name for a noise map."""

    def staged(
        self, path: Path, scan: Scan, assessment: "Assessment", volumes: Any, provenance: Mapping[str, Any]
    ) -> AbstractContextManager[None]:
        """Write the map at the index `volumes` under hidden names, which become real if the block raises nothing."""
        record = {"content": _NOISE_CONTENT, **provenance}
        return staged_image(scan, assessment.noise_map[volumes], path, record, self.option, self.has_gradients)


class Reports(Output):
    """One HTML page for each scan."""

    option = "--report"
    shows_gain = True

    def __init__(self, output: Path, overwrite: bool) -> None:
        if image_suffix(output):
            raise Refusal(f"{output}: the report is not an image. End --report in .html, or name a folder.")
        super().__init__(output, output.name.lower().endswith((".html", ".htm")), overwrite)
        check_writable(output.parent if self.is_one_file else output, self.option)

    def path_for(self, scan: FoundScan) -> Path:
        return self.output if self.is_one_file else self.folder_for(scan) / f"{scan.name}_report.html"

    def targets(self, scan: FoundScan) -> list[Target]:
        """One page shows all of a series."""
        return [Target(self, scan, self.path_for(scan))]

    def check_free(self, path: Path, scan: FoundScan) -> None:
        if path.exists() and not path.is_file():
            raise Refusal(f"{path}: something other than a report is in the way. Move it, or choose another --report.")
        is_ours = read_stamp(path) is not None
        if not is_ours:  # an earlier report may lie among the inputs
            self.refuse_inputs([path])
        if os.path.lexists(path) and not self.overwrite and (self.is_one_file or not is_ours):
            raise already_exists(path, option=self.option)

    def check_up_to_date(
        self, path: Path, origin: Mapping[str, Any], get_provenance: Callable[[], Mapping[str, Any]]
    ) -> None:
        if not (stamp := read_stamp(path)):
            raise already_exists(path, ", but has been cut short", self.option)
        if stamp != make_stamp({**get_provenance(), **origin}):
            raise already_exists(path, ", made with other input, weights, options or version", self.option)

    @contextmanager
    def staged(
        self, path: Path, scan: Scan, assessment: "Assessment", volumes: Any, provenance: Mapping[str, Any]
    ) -> Iterator[None]:
        with atomic_path(path) as partial:
            partial.write_bytes(render_report(scan, assessment, provenance))
            yield


Extra = NoiseMaps | Reports
