"""Fill the template: one HTML file that needs no network, and names no file, scan or patient."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from nexdenoise.assessment.report import wording
from nexdenoise.assessment.report.orientation import orientation_of
from nexdenoise.assessment.report.packing import measure_scales, pack_block
from nexdenoise.assessment.report.planes import choose_blocks, describe_planes
from nexdenoise.assessment.report.stamp import make_stamp
from nexdenoise.scan import Scan

if TYPE_CHECKING:
    from nexdenoise.assessment.assess import Assessment


def render_report(scan: Scan, assessment: "Assessment", provenance: Mapping[str, Any]) -> bytes:
    orientation = orientation_of(scan)
    after = np.abs(assessment.image) if np.iscomplexobj(assessment.image) else assessment.image
    before, after, noise = (orientation.apply(volume) for volume in (assessment.average, after, assessment.noise_map))
    scales, blocks = measure_scales(before, after, noise), choose_blocks(after.shape)
    spacing = tuple(scan.spacing[axis] for axis in orientation.axes)
    data = {
        "bright": scales.bright,
        "mostRemoved": scales.most_removed,
        "mostSigma": scales.most_sigma,
        "planes": describe_planes(blocks, after.shape, spacing, orientation),
        "blocks": [pack_block(block.cut(before), block.cut(after), block.cut(noise), scales) for block in blocks],
    }
    style, script = _asset("style.css"), _asset("viewer.js")
    count = len(assessment.findings.changes) or len(scan.repeats)  # a long scan is not in memory
    gain, gain_meaning = wording.gain(assessment, count)
    texts = {
        "stamp": make_stamp(provenance),
        "style_hash": _hash(style),
        "script_hash": _hash(script),
        "scan": wording.scan_summary(scan, count),
        "gain": gain,
        "gain_meaning": gain_meaning,
        "sigma": f"{scales.sigma:.3g}",
        "changes_meaning": wording.changes_meaning(scan, count),
    }
    page = Template(_asset("template.html")).substitute(
        {name: escape(text) for name, text in texts.items()},
        changes=_rows(map(wording.change, assessment.findings.changes)),
        cautions=_elements("li", wording.cautions(orientation, blocks)),
        facts=_rows(wording.facts(provenance, scales)),
        style=style,
        script=script,
        data=json.dumps(data, allow_nan=False).replace("<", r"\u003c"),
    )
    return page.encode()


def _asset(name: str) -> str:
    return files("nexdenoise.assessment.report").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """The page's security policy admits only the style and the script that have these hashes."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _rows(rows: Iterable[Iterable[str]]) -> str:
    return "".join(f"<tr>{_elements('td', cells)}</tr>" for cells in rows)
