"""Denoise a DICOM study with the MONAI Deploy App SDK. `make deploy` sets up its environment and runs this."""

import argparse
import os
import sys
from pathlib import Path

os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "WARN")  # read as Holoscan is imported

from monai.deploy.core import RuntimeEnv

from nexdenoise.errors import Refusal
from nexdenoise.integrations.deploy import DenoiseStudyApp
from nexdenoise.options import Options


def parse_arguments() -> argparse.Namespace:
    environment = RuntimeEnv()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("-i", "--input", type=Path, default=environment.input, metavar="DIR", help="the study (default: %(default)s)")
    add("-o", "--output", type=Path, default=environment.output, metavar="DIR", help="default: %(default)s")
    add = parser.add_argument_group("as for `nexdenoise denoise`").add_argument
    add("-m", "--model", metavar="NAME_OR_FILE")
    add("--device", metavar="D")
    add("--strength", type=float, default=1.0, metavar="S")
    add("--phase-units", metavar="UNITS")
    for flag in ("--overwrite", "--series", "--each", "--as-repeats", "--ignore-phase"):
        add(flag, action="store_true")
    return parser.parse_args()


def main() -> None:
    options = vars(parse_arguments())
    study, output, overwrite = (options.pop(name) for name in ("input", "output", "overwrite"))
    summary = DenoiseStudyApp(study, output, Options(**options), overwrite).run_study()
    for result in summary.results:
        print(
            f"{'Wrote' if result.is_new else 'Kept'} {', '.join(map(str, result.results))} ({result.scan.description})"
        )
    for path, reason in summary.unused_images:
        print(f"Not used: {reason} ({path})")
    summary.raise_if_refused()


if __name__ == "__main__":
    try:
        main()
    except Refusal as refusal:
        sys.exit(f"nexdenoise: {refusal}")
