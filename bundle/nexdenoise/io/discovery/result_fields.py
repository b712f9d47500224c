"""What a result's sidecar says of the acquisition, under the names that BIDS gives."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

from nexdenoise.io.base.bids import VOLUME_FIELDS, acquisition_fields
from nexdenoise.io.base.series_kinds import SeriesKind
from nexdenoise.io.base.vendor_words import result_image_type
from nexdenoise.io.discovery.found_scan import FoundScan
from nexdenoise.io.formats import FORMATS
from nexdenoise.scan import first_repeats

_OVER_TIME = (SeriesKind.FMRI, SeriesKind.DYNAMIC, SeriesKind.OTHER)


def result_fields(scan: FoundScan) -> dict[str, Any]:
    """The sidecar fields of a scan's result. One that differs between volumes is a list if BIDS allows, or dropped."""
    volumes = list(_of_volumes(scan))
    if not scan.options.each:
        volumes = [volumes[index] for index in first_repeats(scan.contrasts) or (0,)]
    fields = {}
    for name, value in volumes[0].items():
        values = [volume.get(name) for volume in volumes]
        if values.count(value) == len(values):
            fields[name] = value
        elif name in VOLUME_FIELDS:
            fields[name] = values
    # In DICOM, RepetitionTime is the time between excitations; in BIDS, between the volumes of a time series.
    step, stated = scan.acquisitions[0].time_step, fields.get("RepetitionTime")
    is_open = stated is None or (FORMATS[scan.format].find_scans and not math.isclose(stated, step or 0, rel_tol=1e-3))
    if step and scan.kind in _OVER_TIME and is_open and "VolumeTiming" not in fields:
        fields |= {"RepetitionTime": step, "RepetitionTimeExcitation": stated}
    if "ImageType" in fields:  # the component is left out: a complex result has the same sidecar as its magnitude
        fields["ImageType"] = [word for word in result_image_type(fields["ImageType"]) if word != "M"]
    return acquisition_fields(fields)


def _of_volumes(scan: FoundScan) -> Iterator[dict[str, Any]]:
    read = cache(lambda source: source())  # the volumes of a DICOM series share theirs
    acquisitions = iter(scan.acquisitions)
    for part in scan.first:
        fields = read(part.fields)
        lists = {name: values for name in VOLUME_FIELDS if isinstance(values := fields.get(name), list)}
        for index in range(part.count):
            one = next(acquisitions)
            own = {"EchoTime": one.echo_time, "InversionTime": one.inversion_time}
            own |= {"TriggerDelayTime": one.trigger_time and 1000 * one.trigger_time}  # in ms, as dcm2niix has it
            yield (
                fields
                | {name: values[index] for name, values in lists.items() if len(values) == part.count}
                | {name: round(value, 9) for name, value in own.items() if value is not None}
                | ({"VolumeLabelling": one.labelling} if one.labelling else {})
            )
