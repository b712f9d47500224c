"""Read scans from files, and write results. The rest of the package imports from here, not from the modules within.

Each layer imports only those after it: writing/, discovery/, record.py, formats/, base/.
"""

# ruff: noqa: F401
from nexdenoise.io.base.format import PassedOver, Refused
from nexdenoise.io.base.guards import reading
from nexdenoise.io.base.identity import FileIdentity
from nexdenoise.io.base.parts import size_text
from nexdenoise.io.base.phase import PHASE_UNITS
from nexdenoise.io.discovery.found_scan import FoundScan
from nexdenoise.io.discovery.survey import Survey, find_scans, read_noise_scan, read_scan
from nexdenoise.io.formats import WRITABLE_FORMATS, WRITTEN_SUFFIXES, format_of, image_suffix
from nexdenoise.io.formats.dicom import DICOM
from nexdenoise.io.record import digest_of_files, is_whole, read_record, recorded_files
from nexdenoise.io.writing.atomic import atomic_path, claimed, remove_partial_files, staged, writing_to
from nexdenoise.io.writing.derivatives import check_ours, complete_derivative
from nexdenoise.io.writing.destinations import NOISE_MAP, REPORT, RESULT, Destinations, Target, check_writable
from nexdenoise.io.writing.results import already_exists, refuse_inputs, staged_image, write_image
