"""Fill template.html. The report is one file that needs no network, and names no file, scan or patient."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

from nexdenoise.assessment.report import wording
from nexdenoise.assessment.report.orientation import orientation_of
from nexdenoise.assessment.report.packing import pack_block
from nexdenoise.assessment.report.planes import choose_blocks, describe_planes
from nexdenoise.assessment.report.scales import measure_scales
from nexdenoise.assessment.report.stamp import make_stamp
from nexdenoise.assessment.report.volumes import choose_volumes
from nexdenoise.scan import Scan

if TYPE_CHECKING:
    from nexdenoise.assessment.assess import Assessment

_SCRIPTS = ("numbers", "unpack", "panels", "plane", "position", "gestures", "view", "readout", "start")


def render_report(scan: Scan, assessment: "Assessment", provenance: Mapping[str, Any]) -> bytes:
    """The report, as UTF-8 HTML.

    Args:
        scan: The input, for its geometry and its acquisition parameters.
        assessment: The images before and after, the noise map and the findings, on the scan's grid.
        provenance: The version, the weights' SHA-256 and the options of the run.
    """
    orientation, is_series = orientation_of(scan), assessment.image.ndim == 4
    stacks = [
        array if is_series else array[None] for array in (assessment.average, assessment.image, assessment.noise_map)
    ]
    choice = choose_volumes(*stacks)
    shape, spacing = orientation.apply(stacks[0][0]).shape, tuple(scan.spacing[axis] for axis in orientation.axes)
    blocks, volumes = choose_blocks(shape, len(choice.indices)), []
    for index in choice.indices:
        arrays = [orientation.apply(stack[index]) for stack in stacks]
        scales = measure_scales(*arrays)
        packed = [pack_block(scales["steps"], *map(block.cut, arrays)) for block in blocks]
        volumes.append({"label": wording.volume_label(scan, index, choice), **scales, "blocks": packed})
    data = {"planes": describe_planes(blocks, shape, spacing, orientation), "volumes": volumes}
    is_signed = any(volume["black"] < 0 for volume in volumes)
    style, script = _asset("style.css"), "\n".join(_asset(f"viewer/{name}.js") for name in _SCRIPTS)
    texts = wording.texts(scan, assessment, provenance["options"]["strength"], is_signed)
    page = Template(_asset("template.html")).substitute(
        {name: escape(text) for name, text in texts.items()},
        stamp=make_stamp(provenance),
        style_hash=_hash(style),
        script_hash=_hash(script),
        noise_findings=_elements("li", assessment.findings.phrases()),
        changes="".join(_row(wording.change(one), wording.moved_far(one, scan)) for one in assessment.findings.changes),
        warnings=_elements("li", wording.warnings(scan, assessment, orientation)),
        notes=_elements("li", wording.notes(orientation, blocks, choice)),
        facts="".join(map(_row, wording.facts(provenance))),
        style=style,
        script=script,
        data=json.dumps(data, allow_nan=False).replace("<", r"\u003c"),
    )
    return page.encode()


def _asset(name: str) -> str:
    return files("nexdenoise.assessment.report").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """The page's security policy allows only the style sheet and the script with these hashes."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _row(cells: Iterable[str], is_warning: bool = False) -> str:
    return ('<tr class="warning">' if is_warning else "<tr>") + _elements("td", cells) + "</tr>"
