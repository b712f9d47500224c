"""Find and parse the JSON, bval and bvec files of an image."""

import glob
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import DESCRIPTION, GRADIENT_SUFFIXES, absolute
from nexdenoise.io.base.format import beside
from nexdenoise.io.base.guards import reading
from nexdenoise.io.formats import BY_SUFFIX, stem_of

SIDECAR_SUFFIXES = (".json", *GRADIENT_SUFFIXES)
_BIDS_DEPTH = 4  # the data type's folder, the session's, the subject's and the data set's


def sidecars_of(image: Path, suffix: str) -> list[Path]:
    """An image's files with this extension: those that it inherits in BIDS, most general first, and then its own."""
    *entities, kind = stem_of(image).split("_")
    folders = absolute(image).parents[:_BIDS_DEPTH] if image.name.startswith("sub-") else ()
    root = next((depth for depth, folder in enumerate(folders) if (folder / DESCRIPTION).is_file()), 0)
    inherited = []
    for folder in reversed(folders[: root + 1]):
        for path in sorted(folder.glob(f"*{glob.escape(kind)}{suffix}"), key=lambda path: len(path.name)):
            *own_entities, own_kind = (stem := path.name.removesuffix(suffix)).split("_")
            applies = own_kind == kind and set(own_entities) <= set(entities) and stem != stem_of(image)
            if applies and not any(path.with_name(stem + extension).exists() for extension in BY_SUFFIX):
                inherited.append(path)
    return [path for path in (*inherited, beside(image, stem_of(image), suffix)) if path.is_file()]


def read_fields(sidecars: Iterable[Path]) -> dict[str, Any]:
    """The fields of the JSON files among these. Later files overrule earlier ones."""
    return {key: value for path in sidecars if path.suffix.lower() == ".json" for key, value in read_json(path).items()}


def read_json(path: Path) -> dict[str, Any]:
    """A sidecar's fields, without the empty ones."""
    with reading(path, "JSON"):
        try:
            fields = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise Refusal(f"{path}: not valid JSON at line {error.lineno} ({error.msg}). Correct it.") from None
        except UnicodeDecodeError:
            raise Refusal(f"{path}: not valid JSON, as it is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(fields, dict):
        raise Refusal(f"{path}: a sidecar must be one JSON object. Correct it.")
    return {key: value for key, value in fields.items() if value not in (None, "", "n/a")}


def read_table(path: Path, width: int, count: int) -> np.ndarray:
    """A .bval (`width` 1) or .bvec (3) for `count` volumes, as (volume, width). It may be stored transposed."""
    with reading(path, "UTF-8 text"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    rows = [words for line in lines if (words := line.partition("#")[0].replace(",", " ").split())]
    try:
        table = np.array(rows, float, ndmin=2)
    except ValueError:
        table = np.empty(0)
    if width == 3:
        table[np.isnan(table)] = 0  # some programs give an unweighted volume no direction
    if table.shape not in ((width, count), (count, width)) or not np.isfinite(table).all():
        raise Refusal(
            f"{path}: not {width} row(s) of {count} number(s), one for each volume of its image. "
            "Correct it, or remove it if the image is not diffusion-weighted."
        )
    return table.T if table.shape == (width, count) else table
