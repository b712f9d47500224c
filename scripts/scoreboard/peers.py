"""Score the baselines into peers.json. Needs bm4d (non-commercial), and `dwidenoise` from Debian's mrtrix3.

BM4D is told what no user knows: the true noise map, spectrum, phase and number of coils. It gets repeats that never
moved, and images on the acquired grid. On a series it runs on each principal component, as in BM4D-PC.
MP-PCA is blind, and its result is freed of the Rician bias with its own noise map.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import bm4d
import nibabel as nib
import numpy as np
from case import Case, read
from cases import argument_parser, chosen_cases
from simulated import mean_magnitude, zero_fill

vars(np)["trapz"] = np.trapezoid  # bm4d 4.2.5 calls it by the name that NumPy dropped


def _unbiased(snr: np.ndarray, coils: int = 1) -> np.ndarray:
    grid = np.linspace(0, 200, 8000)
    means = mean_magnitude(grid, coils)
    return np.where(snr < means[-1], np.interp(snr, means, grid), snr)


def _stabilised(snr: np.ndarray, coils: int) -> np.ndarray:
    """BM4D on a sum of squares, through the root that makes its variance even."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 200, 1000)

    def forward(power: np.ndarray) -> np.ndarray:
        return np.sqrt(np.clip(power - coils, 0, None))

    means = np.sort([forward(rng.noncentral_chisquare(2 * coils, a * a, 40_000)).mean() for a in grid])
    return np.interp(bm4d.bm4d(forward(snr**2), 1.0), means, grid)


def oracle_bm4d(case: Case) -> np.ndarray:
    repeats = case.repeats if case.as_acquired is None else case.as_acquired
    if case.reference.ndim == 4:
        snr = repeats / case.sigma[..., None]
        flat = snr.reshape(-1, snr.shape[-1])
        basis = np.linalg.eigh(flat.T @ flat)[1]
        parts = [bm4d.bm4d(snr @ vector, 1.0) for vector in basis.T]
        return _unbiased(np.stack(parts, -1) @ basis.T) * case.sigma[..., None]
    snr = (repeats if case.phases is None else repeats * case.phases.conj()).mean(-1) / case.sigma
    if case.coils > 1:
        signal = _stabilised(snr, case.coils)
        return (mean_magnitude(signal, case.coils) if case.keeps_floor else signal) * case.sigma
    if np.iscomplexobj(case.reference) or (case.mask is not None and np.iscomplexobj(snr)):
        assert case.phases is not None  # but they are not all of the phase
        result = (bm4d.bm4d(snr.real, 1.0) + 1j * bm4d.bm4d(snr.imag, 1.0)) * case.sigma
        return result * case.phases[..., 0] if np.iscomplexobj(case.reference) else np.abs(result)
    spectrum: float | np.ndarray = 1.0
    if case.kspace_filter is not None:
        power = case.kspace_filter**2
        spectrum = power / power.mean() * power.size
    result = bm4d.bm4d(snr.real, spectrum)
    if case.phases is None and repeats.shape[-1] == 1 and case.mask is None:
        result = _unbiased(result)
    result = np.clip(result * case.sigma, 0, None)
    return result if result.shape == case.reference.shape else np.abs(zero_fill(result))


def mp_pca(case: Case) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        source, result, noise = (Path(folder, f"{name}.nii") for name in ("source", "result", "noise"))
        nib.save(nib.Nifti1Image(case.repeats, np.eye(4)), source)
        extent = "5,5,5" if case.repeats.shape[2] >= 5 else "7,7,1"
        subprocess.run(["dwidenoise", "-quiet", "-extent", extent, "-noise", noise, source, result], check=True)
        sigma = np.nan_to_num(read(noise).get_fdata())[..., None] + 1e-9 * case.peak
        return _unbiased(read(result).get_fdata() / sigma) * sigma


def write_scores(cases: Iterable[Case], path: Path) -> None:
    for case in cases:
        peers: dict[str, Callable[[Case], np.ndarray]] = {"average": Case.average, "bm4d": oracle_bm4d}
        if case.reference.ndim == 4:
            peers["mppca"] = mp_pca
        row = {name: round(case.psnr(peer(case)), 2) for name, peer in peers.items()}
        print(case.name, row, flush=True)
        earlier = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps({**earlier, case.name: row}, indent=1) + "\n")


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    write_scores(chosen_cases(arguments), arguments.peers)
