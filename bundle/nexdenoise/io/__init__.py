"""Files ⇄ Scan. Each format's reader describes `Part`s from headers alone; `survey` puts them together."""

from nexdenoise.io.findings import PassedOver, Refused
from nexdenoise.io.found_scan import FoundScan
from nexdenoise.io.options import ReadOptions
from nexdenoise.io.results import write_image
from nexdenoise.io.survey import Survey, find_scans, read_scan

__all__ = ["FoundScan", "PassedOver", "ReadOptions", "Refused", "Survey", "find_scans", "read_scan", "write_image"]
