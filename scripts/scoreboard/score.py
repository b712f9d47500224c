"""Score the installed `nexdenoise denoise` beside the baselines: PSNR in dB. Other options go to that command."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
from case import Case, read
from cases import argument_parser, chosen_cases
from series import anisotropy_errors

_ROUNDING = 0.01  # dB. If the plain average scores otherwise than it did for the baselines, the scan is another.


def run_product(case: Case, options: Sequence[str] = ()) -> np.ndarray:
    """The command's result. If it refuses, the reason is printed, and the user is left with the first repeat."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "scan.nii"), Path(folder, "denoised.nii")
        repeats = case.repeats[..., 0] if case.repeats.shape[-1] == 1 else case.repeats
        nib.save(nib.Nifti1Image(repeats, np.diag([*case.spacing, 1])), source)
        own = () if "--each" in options else case.options
        if case.noise_scan is not None:
            nib.save(nib.Nifti1Image(case.noise_scan, np.diag([*case.spacing, 1])), Path(folder, "noise.nii"))
            own = (*own, "--noise-scan", str(Path(folder, "noise.nii")))
        command = [sys.executable, "-m", "nexdenoise", "denoise", str(source), "--output", str(result), *own, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            print(f"{case.name} is refused: {done.stderr.strip()[-200:]}")
            return case.repeats if case.reference.ndim == 4 else np.abs(case.repeats[..., 0])
        return np.asarray(read(result).dataobj).copy()  # not mapped from a file that is about to go


def leads(cases: Iterable[Case], peers_file: Path, options: Sequence[str] = ()) -> dict[str, list[float]]:
    """Print a row per case; return, per condition, each case's PSNR gain over its best baseline."""
    peers = json.loads(peers_file.read_text())
    by_condition = defaultdict(list)
    for case in cases:
        theirs = peers.get(case.name)
        if theirs is None or abs(case.psnr(case.average()) - theirs["average"]) > _ROUNDING:
            sys.exit(f"{peers_file}: no scores of this {case.name}. Score the baselines on your scans with peers.py.")
        result = run_product(case, options)
        ours = case.psnr(result)
        by_condition[case.name.split("/")[0]].append(lead := ours - max(theirs.values()))
        others = "  ".join(f"{name} {value:5.2f}" for name, value in theirs.items())
        print(f"{case.name:34} {others}  ours {ours:5.2f}  gain {lead:+.2f}", flush=True)
        if case.name == "series/tensors":
            print("  fractional anisotropy: bias {:+.1%}, RMS error {:.3f}".format(*anisotropy_errors(case, result)))
    return by_condition


if __name__ == "__main__":
    arguments, options = argument_parser(__doc__).parse_known_args()
    result = leads(chosen_cases(arguments), arguments.peers, options)
    print("mean gain over the best baseline:", ", ".join(f"{k} {np.mean(v):+.2f} dB" for k, v in result.items()))
