"""A frame's diffusion weighting, with its direction in the patient's axes."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nexdenoise.io.formats.dicom.attributes import Attributes, as_list

_NUMBER = r"\s*(-?\d+(?:\.\d*)?)\s*"
_CANON_COMMENT = re.compile(rf"b={_NUMBER}(?:\({_NUMBER},{_NUMBER},{_NUMBER}\))?")
# From GE's axes to a row, a column and the normal, for sagittal, coronal and axial slices. As dcm2niix has them.
_SIGNS = ((1, 1, -1), (-1, 1, 1), (-1, -1, 1))

Vector = tuple[float, ...]


class Weighting(NamedTuple):
    """The b-value, in s/mm², and the gradient direction of a frame."""

    b_value: float | None = None
    stated: Vector | None = None  # the direction, in the vendor's own axes
    direction: Vector | None = None  # in LPS, where that can be told
    is_from_matrix: bool = False  # a b-matrix gives the direction without its sign


def weighting(attributes: Attributes) -> Weighting:
    """Read the weighting from the standard attributes or the vendor's own."""
    b_value, matrix = _b_value(attributes), _b_matrix(attributes)
    if b_value is None and matrix is not None:
        b_value = float(round(np.trace(matrix)))
    if b_value is None and attributes.text("SequenceName").lstrip("*").startswith("ep_b"):
        header = attributes.csa_header  # older Siemens files say it only here
        stated = _vector(header.get("DiffusionGradientDirection", []))
        return Weighting(float(header["B_value"][0]), stated, stated) if "B_value" in header else Weighting()
    if not b_value:
        return Weighting(b_value)
    if own := _vector(as_list(attributes.uih(0x00651037, "FD"))):
        axes = _image_axes(attributes)
        return Weighting(b_value, own, None if axes is None else tuple((own @ axes).tolist()))
    if own := _in_sequence_axes(attributes):
        length = float(np.linalg.norm(own))  # a shorter vector stands for a lower shell
        return Weighting(round(b_value * length**2) if length < 0.97 else b_value, own, _to_patient(attributes, own))
    stated = (
        _vector(as_list(attributes.get("DiffusionGradientOrientation")))
        or _vector(as_list(attributes.siemens(0x0019100E, "FD")))
        or _vector([attributes.philips(tag, "FL") for tag in (0x200510B0, 0x200510B1, 0x200510B2)])
    )
    if stated is None and matrix is not None and (axis := _main_axis(matrix)):
        return Weighting(b_value, axis, axis, is_from_matrix=True)
    return Weighting(b_value, stated, stated)


def _b_matrix(attributes: Attributes) -> np.ndarray | None:
    """(3, 3), in s/mm² on the patient's axes."""
    item = (attributes.get("DiffusionBMatrixSequence") or [{}])[0]
    standard = [item.get(f"DiffusionBValue{axes}") for axes in ("XX", "XY", "XZ", "YY", "YZ", "ZZ")]
    six = as_list(attributes.siemens(0x00191027, "FD")) if None in standard else standard
    return np.array(six, float)[[0, 1, 2, 1, 3, 4, 2, 4, 5]].reshape(3, 3) if len(six) == 6 else None


def _main_axis(matrix: np.ndarray) -> Vector | None:
    """The eigenvector that holds nearly all of the weighting. Trace images and planar encoding have none."""
    weights, axes = np.linalg.eigh(matrix)
    axis = axes[:, -1] * np.sign(axes[np.abs(axes[:, -1]) > 0.1, -1][0])
    return tuple(axis.tolist()) if weights[-1] > 0.8 * np.abs(weights).sum() else None


def _b_value(attributes: Attributes) -> float | None:
    of_ge = [int(value) % 1_000_000_000 for value in as_list(attributes.ge(0x00431039, "IS"))[:1]]  # may be offset
    of_canon = comment.groups()[:1] if (comment := canon_comment(attributes)) else ()
    values = [attributes.number("DiffusionBValue"), attributes.philips(0x20011003, "FL"), *of_ge, *of_canon]
    values += [attributes.siemens(0x0019100C, "IS"), attributes.uih(0x00651009, "FD")]
    return next((float(value) for value in values if value is not None), None)


def _vector(values: Iterable[Any]) -> Vector | None:
    numbers = tuple(float(value) for value in values if value is not None)
    return numbers if len(numbers) == 3 and np.linalg.norm(numbers) > 0.03 else None


def canon_comment(attributes: Attributes) -> re.Match[str] | None:
    """The comment in which Canon's classic images give their only direction, such as b=1500(0.445,0.000,0.895)."""
    is_needed = attributes.vendor == "canon" and not attributes.get("DiffusionGradientOrientation")
    return _CANON_COMMENT.search(attributes.text("ImageComments")) if is_needed else None


def _in_sequence_axes(attributes: Attributes) -> Vector | None:
    """GE's direction, or Canon's in GE's order."""
    if comment := canon_comment(attributes):
        return _vector(comment.group(3, 2, 4))
    return _vector([attributes.ge(tag, "DS") for tag in (0x001910BB, 0x001910BC, 0x001910BD)])


def _image_axes(attributes: Attributes) -> np.ndarray | None:
    """Along a row, down a column, and their normal."""
    if (orientation := attributes.vector("ImageOrientationPatient", 6)) is None:
        return None
    return np.array([*orientation.reshape(2, 3), np.cross(*orientation.reshape(2, 3))])


def _to_patient(attributes: Attributes, vector: Vector) -> Vector | None:
    """Turn a GE or Canon direction into LPS. This is known only for a patient who lies head first and supine."""
    encoded, axes = attributes.text("InPlanePhaseEncodingDirection")[:3], _image_axes(attributes)
    if attributes.text("PatientPosition") != "HFS" or encoded not in ("ROW", "COL") or axes is None:
        return None
    x, y, z = vector
    turned = (x, y, z) if encoded == "COL" else (y, -x, z)
    return tuple((np.multiply(turned, _SIGNS[np.abs(axes[2]).argmax()]) @ axes).tolist())
