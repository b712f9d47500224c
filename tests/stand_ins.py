"""Stands in for the pipeline where only the files are under test."""

import numpy as np

from nexdenoise.findings import NO_FINDINGS
from nexdenoise.options import Options


class Average:
    def __init__(self, options=None, **settings):
        self.options, self.calls = options or Options(**settings), 0
        self.provenance = {
            "version": "1.2.3",
            "weights_sha256": str(self.options.model),
            "options": {"strength": self.options.strength},
        }

    def denoise(self, scan, progress=None):
        self.calls += 1
        if progress:
            progress(1, 1)
        if self.options.each or (scan.is_series and len(set(scan.contrasts)) == len(scan.repeats)):
            image = scan.repeats
        elif scan.is_series:
            image = np.stack([contrast.repeats.mean(axis=0) for contrast in scan.split_contrasts()])
        else:
            image = scan.repeats.mean(axis=0)
        return image if self.options.complex_output or not scan.is_complex else np.abs(image), NO_FINDINGS


def never(options):
    raise AssertionError("the model must not be loaded")
