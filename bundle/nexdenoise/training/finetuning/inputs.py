"""Check what fine-tuning was asked for, from headers alone."""

import math
from collections.abc import Sequence
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan, already_exists, check_writable, find_scans
from nexdenoise.options import DEFAULT_OPTIONS, Options
from nexdenoise.resources import BUNDLE_ROOT


def scans_to_learn_from(
    inputs: Sequence[str | Path | None],
    output: str | Path,
    minutes: float,
    overwrite: bool = False,
    options: Options = DEFAULT_OPTIONS,
) -> list[FoundScan]:
    """The scans in the files and folders `inputs`, if they can be used. The arguments are the command's options."""
    output = Path(output)
    if not 0 < minutes < math.inf:
        raise Refusal(f"--minutes is {minutes}. Give a positive number.")
    if output.resolve().parent == BUNDLE_ROOT / "models":
        raise Refusal(f"{output}: the shipped weights are there. Choose another --output.")
    if output.suffix != ".pt" or output.is_dir():
        raise Refusal(f"{output}: the result is one weights file. End --output in .pt.")
    if output.exists() and not overwrite:
        raise already_exists(output)
    check_writable(output.parent)
    if not all(inputs):
        raise Refusal("there is nothing to learn from. Give --dataset_dir the folder that holds the scans.")
    scans = find_scans([Path(str(path)) for path in inputs], options).all_scans()
    for scan in scans:
        if scan.repeat_count < 2 or options.each:
            raise Refusal(
                f"{scan.sources[0]}: it has one repeat, and fine-tuning needs a second one as the target, since there "
                "is no clean image to learn from. Give only scans of two or more repeats."
            )
    return scans
