"""What to do with files that lie where a result, a noise map or a report is to go: keep, replace or refuse them."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from nexdenoise.assessment.report.stamp import make_stamp, read_stamp
from nexdenoise.batch.run import Run
from nexdenoise.errors import Refusal
from nexdenoise.io import REPORT, Target, already_exists, is_whole, read_record, recorded_files, refuse_inputs


def check_free(target: Target, run: Run) -> None:
    """Refuse what is in the target's place, unless it may be replaced, or is ours and is to be compared."""
    option, _, path, sidecars = target
    is_our_report = option == REPORT and read_stamp(path) is not None  # it may lie among the inputs
    contents = list(path.iterdir()) if path.is_dir() else []
    if not is_our_report:
        refuse_inputs((*target.files, *contents), run.input_files, option)
    is_our_series = path.is_dir() and all(re.fullmatch(r"\d+\.dcm|\.DS_Store", file.name) for file in contents)
    is_of_its_kind = path.is_file() if path.suffix else is_our_series
    if (path.exists() and not is_of_its_kind) or any(sidecar.is_dir() for sidecar in sidecars):
        raise Refusal(f"{path}: something other than a result is in the way. Move it, or choose another {option}.")
    ours = recorded_files(path)
    if (is_our_report or ours) and not run.destinations.is_one_file(option):  # only a folder run is ever resumed
        ours.append(path)
    for file in target.files:
        if os.path.lexists(file) and file not in ours and not run.overwrite:
            raise already_exists(file, option=option)


def check_up_to_date(targets: Sequence[Target], origin: Mapping[str, Any], run: Run) -> None:
    """Refuse files of ours unless they are what this run would make. `origin` describes the input, as in a sidecar."""
    for option, _, path, _ in targets:
        stamp, record = read_stamp(path), read_record(path) or {}
        if not (stamp if option == REPORT else is_whole(path, record)):
            raise already_exists(path, ", but has been changed or cut short", option)
        if option == REPORT:
            if stamp != make_stamp({**run.pipeline.provenance, **origin}):
                raise already_exists(path, ", made with other input, weights, options or version", option)
        elif record.get("input") != origin["input"]:
            raise already_exists(path, ", made from other input", option)
        elif any(record.get(key) != value for key, value in json.loads(json.dumps(run.pipeline.provenance)).items()):
            raise already_exists(path, ", made with other weights, options or version", option)
