"""Denoise a DICOM study with the MONAI Deploy App SDK. `make deploy` sets up its environment and runs this."""

import argparse
import os
import sys
from pathlib import Path

os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "WARN")  # read as Holoscan is imported

from monai.deploy.core import RuntimeEnv

from nexdenoise.cli.arguments import add_denoising_arguments
from nexdenoise.cli.commands import result_line, show_summary
from nexdenoise.errors import Refusal
from nexdenoise.integrations.deploy import DenoiseStudyApp
from nexdenoise.options import Options


def parse_arguments() -> argparse.Namespace:
    environment = RuntimeEnv()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("-i", "--input", type=Path, default=environment.input, metavar="DIR", help="the study (default: %(default)s)")
    add("-o", "--output", type=Path, default=environment.output, metavar="DIR", help="default: %(default)s")
    add_denoising_arguments(parser)
    add("-m", dest="model", metavar="NAME_OR_FILE", help="the SDK's short form of --model")
    add = parser.add_argument_group("what the scans are, as for `nexdenoise denoise`").add_argument
    add("--phase-units", metavar="UNITS")
    for flag in ("--series", "--each", "--as-repeats", "--ignore-phase"):
        add(flag, action="store_true")
    return parser.parse_args()


def main() -> int:
    options = vars(parse_arguments())
    study, output, overwrite = (options.pop(name) for name in ("input", "output", "overwrite"))
    summary = DenoiseStudyApp(study, output, Options(**options), overwrite).run_study()
    for result in summary.results:
        print(result_line(result))
    return show_summary(summary)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Refusal as refusal:
        sys.exit(f"nexdenoise: {refusal}")
