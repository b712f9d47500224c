"""The scoreboard's list of cases."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from case import Case, read
from measured import from_repeats
from scipy import ndimage
from series import noisy_series, tensor_series
from simulated import CONDITIONS, simulate

# Voxels averaged per axis, so that a volume's own noise doesn't put a floor under every method's error.
TEST_VOLUMES = {
    "knee_pd-te25_pymskt": (1, 1, 1),
    "brain_t1_seg3d": (2, 2, 2),
    "brain_t1gd_tcia-vs": (2, 2, 1),
    "brain_t2_arc-m2208": (1, 1, 1),
}
REAL = {  # the folder, and how many of its repeats go in
    "multiband_phantom": ("siemens_epi_phantom_sms5", 2),
    "spinal_cord_1": ("spinalcord_bold_lowsnr", 1),
    "spinal_cord_2": ("spinalcord_bold_lowsnr", 2),
    "grase_brain": ("siemens_grase3d_segmented_sos", 2),
    "zero_filled_brain": ("ge_se_epi_zerofilled", 2),
    "zero_filled_phantom": ("philips_phantom_sense_zerofilled", 1),
}
SERIES = {  # the file, the part of it that is used, and σ as a share of the 99th percentile
    "diffusion": ("series/dwi_siemens_xa30_mb3/magnitude.nii.gz", np.s_[:, :, :12], 0.04),
    "inversion_times": ("series/multi_ti_agilent_exvivo_complex/complex.nii.gz", np.s_[:], 0.08),
    "breathing_kidney": ("series/multi_ti_kidney_molli/magnitude.nii.gz", np.s_[32:224, 32:224], 0.06),
}
ALL_CONDITIONS = (*CONDITIONS, "real", "series")


def clean_volume(data: Path, name: str) -> tuple[np.ndarray, tuple[float, ...]]:
    image, block = read(data / "corpus" / f"{name}.nii.gz"), TEST_VOLUMES[name]
    volume = ndimage.uniform_filter(image.get_fdata(), block)[tuple(slice(n - 1, None, n) for n in block)]
    return volume, tuple(np.multiply(image.header.get_zooms(), block))


def cases_of(data: Path, condition: str) -> Iterator[Case]:
    if condition == "real":
        yield from_repeats("low_field_fse", data / "repeats/ulf_fse_flair_cage/complex.nii.gz", 1)
        for name, (folder, count) in REAL.items():
            yield from_repeats(name, data / "repeats" / folder / "magnitude.nii.gz", count)
    elif condition == "series":
        yield tensor_series("tensors", data / "series/dwi_philips_mb3_sense2", np.s_[16:96, 8:104])
        for name, (file, part, level) in SERIES.items():
            image = read(data / file)
            yield noisy_series(name, np.abs(np.asarray(image.dataobj))[part], image.header.get_zooms()[:3], level)
    else:
        yield from (simulate(name, *clean_volume(data, name), condition) for name in TEST_VOLUMES)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("data", type=Path, help="the folder of public scans that README.md describes")
    parser.add_argument("--only", nargs="+", choices=ALL_CONDITIONS, default=ALL_CONDITIONS)
    parser.add_argument(
        "--peers", type=Path, default=Path(__file__).with_name("peers.json"), help="the baselines' scores"
    )
    return parser


def chosen_cases(arguments: argparse.Namespace) -> Iterator[Case]:
    return (case for condition in arguments.only for case in cases_of(arguments.data, condition))
