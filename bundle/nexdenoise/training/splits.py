"""Which scans of a folder are for training, validation and testing. A subject is only ever in one of them."""

import hashlib
import json
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nexdenoise.errors import Refusal
from nexdenoise.io import find_scans
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields
from nexdenoise.simulation.phantoms import knee_phantom

SPLITS = ("train", "validation", "test")
_log = logging.getLogger(__name__)


def list_scans(dataset_dir: str | Path | None, split: str, phantom_repeats: int = 1) -> list[dict[str, Any]]:
    """The scans of one split, as MONAI data items. With no folder, knee phantoms of `phantom_repeats` repeats."""
    if split not in SPLITS:
        raise Refusal(f"there is no split {split!r}. Choose from: {', '.join(SPLITS)}.")
    if not dataset_dir:
        _log.warning("No dataset_dir was given, so the %s split is generated knee phantoms, not real scans.", split)
        seeds = {"train": range(6), "validation": range(6, 8), "test": range(8, 10)}[split]
        return [{"image": _phantom_scan(seed, phantom_repeats), "name": f"phantom-{seed}"} for seed in seeds]
    folder = Path(dataset_dir)
    if not folder.is_dir():
        raise Refusal(f"{folder}: no such folder. Give --dataset_dir the folder that holds the scans.")
    manifest = folder / "manifest.json"
    items = _from_manifest(manifest, split) if manifest.is_file() else _by_subject(folder, split)
    if not items:
        raise Refusal(f"{folder}: no scan is in the {split} split. Add subjects, or assign them in manifest.json.")
    return items


def _phantom_scan(seed: int, count: int) -> Scan:
    with fields.seeded(seed):
        volume = knee_phantom()
        repeats = volume[None]
        if count > 1:
            sigma = 0.1 * fields.random_noise_map(volume.shape)
            repeats = fields.noisy_repeats(volume * fields.random_phase(volume.shape), sigma, torch.ones(count))
    return Scan(repeats.numpy(), np.diag([0.714, 0.714, 0.714, 1]))


def _from_manifest(manifest: Path, split: str) -> list[dict[str, Any]]:
    try:
        rows = json.loads(manifest.read_bytes())
        entries = [
            (str(row["file"]), str(row["subject"]).strip().casefold(), row["split"], float(row.get("weight", 1)))
            for row in rows
        ]
    except (ValueError, TypeError, KeyError) as error:
        raise Refusal(f'{manifest}: expected a JSON list of {{"file", "subject", "split"}} ({error}).') from error
    splits_of = defaultdict(set)
    for file, subject, own_split, weight in entries:
        if not 0 < weight < math.inf:
            raise Refusal(f"{manifest}: {file} has the weight {weight}. Give a positive number.")
        if own_split not in SPLITS:
            raise Refusal(f"{manifest}: {file} has the split {own_split!r}. Choose from: {', '.join(SPLITS)}.")
        for owner in (subject, (manifest.parent / file).resolve()):
            splits_of[owner].add(own_split)
            if len(splits_of[owner]) > 1:
                both = " and ".join(sorted(splits_of[owner]))
                raise Refusal(f"{manifest}: the subject of {file} is in both {both}. Keep a subject in one split.")
    return [
        {"image": scan, "name": scan.name + _suffix(manifest.parent, file), "subject": subject, "weight": weight}
        for file, subject, own_split, weight in entries
        if own_split == split
        for scan in find_scans([manifest.parent / file]).all_scans()
    ]


def _suffix(folder: Path, file: str) -> str:
    """A suffix that tells equally named scans of different folders apart, without showing the folder's name."""
    is_in_folder_itself = (folder / file).parent == folder and (folder / file).is_file()
    return "" if is_in_folder_itself else "_" + _digest([file])[:6]


def _by_subject(folder: Path, split: str) -> list[dict[str, Any]]:
    scans = find_scans([folder]).all_scans()
    subjects = sorted({scan.subject for scan in scans}, key=lambda subject: hashlib.sha256(subject.encode()).digest())
    if len(subjects) < 2:
        raise Refusal(f"{folder}: all scans are of one subject. Training and validation each need their own.")
    tested = 0 if len(subjects) == 2 else max(1, round(0.2 * len(subjects)))
    held_out = tested + max(1, round(0.1 * len(subjects)))
    chosen = {"test": subjects[:tested], "validation": subjects[tested:held_out], "train": subjects[held_out:]}[split]
    return [{"image": scan, "name": scan.name, "subject": scan.subject} for scan in scans if scan.subject in chosen]


def fingerprint(items: list[dict[str, Any]]) -> str:
    """A hash that identifies a list of scans without revealing their names."""
    return _digest([item["name"] for item in items])


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()
