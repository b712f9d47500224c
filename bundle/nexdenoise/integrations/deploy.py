"""The MONAI Deploy application: a DICOM study folder in, a denoised DICOM series for each of its scans out.

The SDK's own operators are not used: they cast an image to 8 bits, swap its axes, and cannot write it as DICOM.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, ConditionType, Operator, OperatorSpec

from nexdenoise.batch import Summary, denoise_files
from nexdenoise.errors import Refusal
from nexdenoise.io import DICOM
from nexdenoise.options import Options


class DenoiseStudyOperator(Operator):
    """Reads, denoises and writes one scan at a time. Emits the results' folders as `series`."""

    def __init__(self, fragment: Any, *args: Any, denoise: Callable[[], Summary], **kwargs: Any) -> None:
        self.denoise = denoise
        self.outcome: Summary | Refusal | None = None
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("series").condition(ConditionType.NONE)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        try:
            self.outcome = self.denoise()
        except Refusal as refusal:  # kept for the caller, since Holoscan would bury it in a traceback
            self.outcome = refusal
            return
        op_output.emit([path for finished in self.outcome.results for path in finished.results], "series")


class DenoiseStudyApp(Application):
    """Denoises the DICOM in the folder `study` into `output`. The other arguments are those of `denoise_files`."""

    def __init__(self, study: Path, output: Path, options: Options, overwrite: bool = False) -> None:
        super().__init__(["nexdenoise"])  # or Holoscan parses the command line too
        self.denoise = partial(denoise_files, [study], output, options, format=DICOM.name, overwrite=overwrite)

    def compose(self) -> None:
        self.denoiser = DenoiseStudyOperator(self, CountCondition(self, 1), denoise=self.denoise, name="denoise_study")
        self.add_operator(self.denoiser)

    def run_study(self) -> Summary:
        """Run the application. Refused scans are listed in the summary; a refusal of the whole study is raised."""
        self.run()
        outcome = self.denoiser.outcome
        if outcome is None:
            raise RuntimeError("Holoscan ended without running the operator; its log says why.")
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome
