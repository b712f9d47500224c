"""The JSON sidecar of a result: what made it, and checksums that show whether it has changed since."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nexdenoise.io.base.bids import ASL_CONTEXT, GRADIENT_SUFFIXES, phase_path
from nexdenoise.io.base.format import PROGRAM
from nexdenoise.io.formats import image_suffix, stem_of


def record_path(result: Path) -> Path:
    """The path of a result's JSON sidecar."""
    return result.with_name(stem_of(result) + (".json" if image_suffix(result) else ".dicom.json"))


def companion_path(result: Path, suffix: str) -> Path:
    return result.with_name(stem_of(result) + suffix)


def make_record(result: Path, written: Path, provenance: Mapping[str, Any], companions: Mapping[str, Path]) -> str:
    """The sidecar's text, for a result that is complete at `written` and about to be renamed to `result`.

    `companions` are the files that go with it, by their suffixes.
    """
    # The extension tells a.nii's sidecar from a.nrrd's. The whole name is left out, as it can hold the patient's.
    record = {**provenance, "program": PROGRAM, "result_extension": image_suffix(result)}
    record["result_sha256"] = _checksum(written)
    record |= {_checksum_key(suffix): _checksum(file) for suffix, file in companions.items()}
    return json.dumps(record, indent=2) + "\n"


def read_record(result: Path) -> dict[str, Any] | None:
    """The sidecar, if this program wrote it for this result."""
    if not result.name or not os.path.isfile(record_path(result)):  # noqa: PTH113 (Path.is_file can raise)
        return None
    try:
        record = json.loads(record_path(result).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    ours = isinstance(record, dict) and record.get("program") == PROGRAM
    # Release 0.2 wrote "extension", on which pybids fails. Its results must not be taken for scans.
    return record if ours and record.get("result_extension", record.get("extension")) == image_suffix(result) else None


def recorded_files(result: Path) -> list[Path]:
    """The files that this program wrote beside this result: its sidecar, gradient tables and phase image."""
    record = read_record(result)
    companions = _companions(result, record or {})
    of_phase = recorded_files(companions["phase_sha256"]) if "phase_sha256" in companions else []
    return [record_path(result), *companions.values(), *of_phase] if record else []


def is_whole(result: Path, record: Mapping[str, Any]) -> bool:
    """Whether a result and the files beside it still have the checksums that its sidecar records."""
    files = {"result_sha256": result, **_companions(result, record)}
    try:
        return all(record.get(key) == _checksum(file) for key, file in files.items())
    except OSError:
        return False


def _companions(result: Path, record: Mapping[str, Any]) -> dict[str, Path]:
    files = {_checksum_key(suffix): companion_path(result, suffix) for suffix in (*GRADIENT_SUFFIXES, ASL_CONTEXT)}
    return {key: file for key, file in {**files, "phase_sha256": phase_path(result)}.items() if file and key in record}


def _checksum_key(suffix: str) -> str:
    return f"{suffix.strip('.').partition('.')[0]}_sha256"


def digest_of_files(paths: Iterable[Path]) -> str:
    """For one file its SHA-256; for several, that of their digests in order."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def _checksum(result: Path) -> str:
    return digest_of_files(sorted(result.glob("[!.]*")) if result.is_dir() else [result])
