"""Reports of volumes whose every voxel is known, made without the network, and the selectors of their parts."""

from types import SimpleNamespace

import numpy as np

from nexdenoise.assessment.assess import Assessment
from nexdenoise.assessment.report.page import render_report
from nexdenoise.findings import NoiseFindings
from nexdenoise.scan import Scan

PROVENANCE = {"version": "1.2.3", "weights_sha256": "ab12" * 16, "options": {"strength": 0.5, "complex": False}}
PLANES = ("Sagittal", "Coronal", "Axial")
RAS = np.array([[1.0, 0, 0, -5], [0, 1, 0, -6], [0, 0, 1, -7], [0, 0, 0, 1]])


def page_of(before, after=None, noise=0.1, affine=RAS, provenance=PROVENANCE, scan=None, **fields):
    """The report of two repeats, or of a series if the arrays are 4D. `scan` and `fields` go to Scan and Assessment."""
    kind = np.complex64 if np.iscomplexobj(before) else np.float32
    before = before.astype(kind, copy=False)
    after = before if after is None else after.astype(kind)
    scan = Scan(before if before.ndim == 4 else np.broadcast_to(before, (2, *before.shape)), affine, **scan or {})
    assessment = Assessment(after, before, np.broadcast_to(np.float32(noise), before.shape), **fields)
    return render_report(scan, assessment, provenance)


def findings_of(*changes, sigma=1.0, phrases=()):
    """All that the report reads of the findings."""
    return SimpleNamespace(changes=changes, noise=NoiseFindings(sigma), phrases=lambda: phrases)


def view(plane, panel="compare"):
    return f"#{panel} [data-plane={plane}]"


def image(plane, panel="compare"):
    """All of it, also what lies outside its view when zoomed."""
    return f"{view(plane, panel)} canvas"


def frame(plane, panel="compare"):
    return f"{view(plane, panel)} .picture"


def number(text):
    return float(text.replace("−", "-"))
