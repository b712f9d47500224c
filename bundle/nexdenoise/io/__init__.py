"""Read scans from files, and write results. The rest of the package imports from here, not from the modules within.

Each layer imports only those after it: writing/, discovery/, record.py, formats/, base/.
"""

# ruff: noqa: F401
from nexdenoise.io.base.format import PassedOver, Refused
from nexdenoise.io.base.guards import reading
from nexdenoise.io.base.parts import size_text
from nexdenoise.io.base.phase import PHASE_UNITS
from nexdenoise.io.discovery.found_scan import FoundScan
from nexdenoise.io.discovery.survey import Survey, find_scans, read_noise_scan, read_scan
from nexdenoise.io.formats import DEFAULT_FORMAT, WRITABLE_FORMATS, WRITTEN_SUFFIXES, format_of, image_suffix
from nexdenoise.io.formats.dicom import DICOM
from nexdenoise.io.record import digest_of_files, read_record, record_path, recorded_files
from nexdenoise.io.writing.atomic import atomic_path, claimed, unwritable
from nexdenoise.io.writing.destinations import Destinations, Output, Target, check_apart, check_writable
from nexdenoise.io.writing.results import already_exists, staged_image, write_image
