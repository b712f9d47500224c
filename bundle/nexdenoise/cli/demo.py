"""Simulate a two-repeat knee scan, denoise it, and show the result."""

from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from nexdenoise.assessment.assess import assess
from nexdenoise.assessment.report.page import render_report
from nexdenoise.evaluation.figures import save_three_planes
from nexdenoise.inference import load_pipeline
from nexdenoise.io import already_exists, atomic_path, check_writable
from nexdenoise.physics.image_quality import psnr
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields
from nexdenoise.simulation.phantoms import knee_phantom

_SIDE, _MILLIMETRES, _SIGMA = 128, 1.0, 0.1


def run_demo(output: Path, overwrite: bool) -> None:
    """Write the noisy repeats, the truth, the denoised image, a picture and the report into the folder `output`."""
    check_writable(output)
    picture, report = output / "demo.png", output / "report.html"
    files = [output / f"{name}.nii.gz" for name in ("repeats", "truth", "denoised")]
    for path in (*files, picture, report):
        if path.exists() and not overwrite:
            raise already_exists(path)
    with fields.seeded(0):
        truth = knee_phantom((_SIDE,) * 3)
        sigma = _SIGMA * fields.random_noise_map(truth.shape)
        repeats = fields.noisy_repeats(truth * fields.random_phase(truth.shape), sigma, torch.tensor([0.9, 1.1]))
    affine = nib.affines.from_matvec(_MILLIMETRES * np.eye(3), np.full(3, -_MILLIMETRES * (_SIDE - 1) / 2))
    scan, pipeline = Scan(repeats.numpy(), affine), load_pipeline()
    assessment = assess(pipeline, scan)
    average, denoised = torch.from_numpy(assessment.average), torch.from_numpy(assessment.image)
    before, after = (float(psnr(image, truth, float(truth.max()))) for image in (average, denoised))

    for path, image in zip(files, (repeats.movedim(0, -1), truth, denoised), strict=True):
        with atomic_path(path) as partial:
            nib.save(nib.Nifti1Image(image.numpy(), scan.affine), partial)
    images = {f"Average of 2: {before:.1f} dB": average, f"Denoised: {after:.1f} dB": denoised, "Truth": truth}
    through_a_condyle = [round(_SIDE * share) for share in (0.58, 0.5, 0.66)]
    columns = {title: (image, "gray", 0.0, 1.1) for title, image in images.items()}
    save_three_planes(columns, scan.spacing, through_a_condyle, picture)
    with atomic_path(report) as partial:
        partial.write_bytes(render_report(scan, assessment, pipeline.provenance))
    print(f"PSNR before: {before:.1f} dB, after: {after:.1f} dB. See {picture}")
    print(f"Open the report in a browser: {report}")
