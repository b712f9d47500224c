"""Measure the figures of docs/raw.md. Needs the extra `mrd`, and Debian's ismrmrd-tools and bart."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from multiprocessing import Process
from pathlib import Path

import h5py
import ismrmrd
import numpy as np
from ismrmrd.hdf5 import acquisition_dtype
from scipy import fft

import nexdenoise
from nexdenoise.physics.reconstruction.coils import centred_ifft
from nexdenoise.physics.reconstruction.grappa import Lattice, fit_kernel, with_unfolding

SPACE = (1, 2, 3)  # the axes x, y and z of (coil, x, y, z)


def flag(name: str) -> int:
    return 1 << getattr(ismrmrd, f"ACQ_{name}") - 1


def coil_maps(shape: Sequence[int], count: int) -> np.ndarray:
    """Sensitivities (coil, x, y, z) of two rings of coils around the x axis, with a root sum of squares of 1."""
    x, y, z = np.meshgrid(*(np.arange(n, dtype=np.float32) / n * 2 - 1 for n in shape), indexing="ij", sparse=True)
    maps = np.empty((count, *shape), np.complex64)
    for coil, turn in enumerate(np.exp(2j * np.pi * np.arange(count) / count).tolist()):
        across = y + 1j * z * (shape[2] > 1) - 1.5 * turn
        maps[coil] = across / abs(across) / (abs(across) ** 2 + (x - 0.4 * (-1) ** coil) ** 2)
    return maps / np.linalg.norm(maps, axis=0)


def centred_fft(images: np.ndarray) -> np.ndarray:
    return fft.fftshift(fft.fftn(fft.ifftshift(images, SPACE), axes=SPACE, norm="ortho"), SPACE)


def noise(shape: Sequence[int], sigma: float, seed: int) -> np.ndarray:
    return sigma * np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def acquisitions(kspace: np.ndarray, mask: np.ndarray | None = None, flags: int = 0, **counters: int) -> np.ndarray:
    """MRD records of the lines of `kspace` (coil, kx, ky, kz) that `mask` (ky, kz) marks."""
    ky, kz = np.nonzero(np.ones(kspace.shape[2:]) if mask is None else mask)
    records = np.zeros(len(ky), acquisition_dtype)
    heads, (coils, samples) = records["head"], kspace.shape[:2]
    heads["version"], heads["flags"], heads["sample_time_us"] = 1, flags, 5
    heads["active_channels"], heads["number_of_samples"], heads["center_sample"] = coils, samples, samples // 2
    for name, value in {"kspace_encode_step_1": ky, "kspace_encode_step_2": kz, **counters}.items():
        heads["idx"][name] = value
    for record, y, z in zip(records, ky, kz, strict=True):
        record["data"] = kspace[:, :, y, z].astype(np.complex64).ravel().view(np.float32)
        record["traj"] = np.zeros(0, np.float32)
    return records


def xml_header(
    encoded: Sequence[int], matrix: Sequence[int] | None = None, acceleration: Sequence[int] = (1, 1)
) -> ismrmrd.xsd.ismrmrdHeader:
    """For voxels of 1 mm. `matrix` is the image's, if smaller than the `encoded` one; both are along x, y and z."""
    xsd = ismrmrd.xsd
    encoded_space, recon_space = (
        xsd.encodingSpaceType(
            matrixSize=xsd.matrixSizeType(x=x, y=y, z=z), fieldOfView_mm=xsd.fieldOfViewMm(x=x, y=y, z=z)
        )
        for x, y, z in (encoded, matrix or encoded)
    )
    y, z = (xsd.limitType(minimum=0, maximum=n - 1, center=n // 2) for n in encoded[1:])
    factor = xsd.accelerationFactorType(kspace_encoding_step_1=acceleration[0], kspace_encoding_step_2=acceleration[1])
    encoding = xsd.encodingType(
        encodedSpace=encoded_space,
        reconSpace=recon_space,
        encodingLimits=xsd.encodingLimitsType(kspace_encoding_step_1=y, kspace_encoding_step_2=z),
        trajectory=xsd.trajectoryType.CARTESIAN,
        parallelImaging=xsd.parallelImagingType(accelerationFactor=factor),
    )
    conditions = xsd.experimentalConditionsType(H1resonanceFrequency_Hz=128_000_000)
    return xsd.ismrmrdHeader(experimentalConditions=conditions, encoding=[encoding])


def write_mrd(path: Path, header: ismrmrd.xsd.ismrmrdHeader, pieces: Iterable[np.ndarray]) -> Path:
    with h5py.File(path, "w") as file:
        file.create_dataset("dataset/xml", data=[ismrmrd.xsd.ToXML(header)], dtype=h5py.string_dtype("ascii"))
        data = file.create_dataset("dataset/data", (0,), acquisition_dtype, maxshape=(None,), chunks=(1,))
        for piece in pieces:
            data.resize(len(data) + len(piece), axis=0)
            data[len(data) - len(piece) :] = piece
    return path


def generate(path: Path, options: str) -> np.ndarray:
    """Run ISMRMRD's generator. Returns its true root-sum-of-squares image (x, y)."""
    command = ["ismrmrd_generate_cartesian_shepp_logan", "-o", str(path), *options.split()]
    subprocess.run(command, check=True, capture_output=True)
    with h5py.File(path) as file:
        phantom, maps = (file[f"dataset/{name}"][0].view(np.complex64) for name in ("phantom", "csm"))
    return np.linalg.norm(phantom * maps, axis=0).T


def ismrmrd_reference(path: Path) -> np.ndarray:
    """ISMRMRD's own reconstruction (x, y), which it adds to the file."""
    subprocess.run(["ismrmrd_recon_cartesian_2d", path], check=True, capture_output=True)
    with h5py.File(path) as file:
        return file["dataset/cpp/data"][0, 0, 0].T


def bart_reference(path: Path) -> np.ndarray:
    """BART's ESPIRiT reconstruction (x, y) of the generator's first repetition."""
    with h5py.File(path) as file:
        records = file["dataset/data"][:]
    heads = records["head"]
    records = records[(heads["idx"]["repetition"] == 0) & (heads["flags"] & flag("IS_NOISE_MEASUREMENT") == 0)]
    coils, size = int(heads["active_channels"][0]), int(heads["number_of_samples"][0]) // 2
    kspace = np.zeros((coils, size, 2 * size), np.complex64)
    for record in records:
        kspace[:, record["head"]["idx"]["kspace_encode_step_1"]] = record["data"].view(np.complex64).reshape(coils, -1)
    kspace.tofile(path.with_name("k.cfl"))
    path.with_name("k.hdr").write_text(f"# Dimensions\n{2 * size} {size} 1 {coils}\n")
    for command in ("ecalib -m1 k maps", "pics -S -i 100 k maps wide", f"resize -c 0 {size} wide image"):
        subprocess.run(["bart", *command.split()], check=True, capture_output=True, cwd=path.parent)
    return abs(np.fromfile(path.with_name("image.cfl"), np.complex64).reshape(size, size).T)


def error(image: np.ndarray, truth: np.ndarray) -> float:
    """The root-mean-square difference, as a share of the truth's root mean square."""
    return float(np.linalg.norm(image - truth) / np.linalg.norm(truth))


def denoised(path: Path, strength: float = 1) -> np.ndarray:
    return np.asarray(nexdenoise.denoise(path, strength=strength).dataobj).squeeze()


def references(folder: Path) -> None:
    for name, options in (
        ("full", "-n 0.001"),
        ("twofold", "-n 0.001 -a 2 -w 24"),
        ("threefold", "-n 0.001 -a 3 -w 24"),
    ):
        truth = generate(path := folder / f"{name}.h5", options)
        ours = denoised(path, strength=0)
        others = {"truth": truth, "BART": bart_reference(path)}
        if name == "full":
            others["ISMRMRD"] = ismrmrd_reference(path) / np.sqrt(2 * truth.size)  # its FFT is not normalised
        print(
            options,
            *(f"{label} {error(ours[truth > 0.01], other[truth > 0.01]):.2%}" for label, other in others.items()),
        )


def phantom(folder: Path) -> None:
    for number, options in enumerate(("", "-C", "-C -r 2", "-C -r 4 -n 0.2", "-C -a 2 -w 24")):
        truth = generate(path := folder / f"phantom{number}.h5", options)
        images = denoised(path, strength=0), denoised(path)
        for region, inside in (("all", truth >= 0), ("object", truth > 0.01)):
            before, after = (error(image[inside], truth[inside]) for image in images)
            print(f"{options!r}, {region}: {before:.2%} to {after:.2%}, {1 - after / before:.0%} less")


def knee(folder: Path) -> None:
    from nexdenoise.simulation import fields, phantoms

    with fields.seeded(0):
        anatomy = np.moveaxis(phantoms.knee_phantom((96, 96, 96)).numpy(), 2, 0)  # the readout runs from foot to head
        phase = fields.smooth_field(anatomy.shape, 24.0).numpy()
    clean = centred_fft(
        np.pad(coil_maps(anatomy.shape, 8) * anatomy * np.exp(1j * phase), ((0, 0), (48, 48), (0, 0), (0, 0)))
    )
    ky, kz = np.mgrid[:96, :96]
    lattice, centre = (ky % 2 == 0) & (kz % 2 == 0), (abs(ky - 47.5) < 12) & (abs(kz - 47.5) < 12)
    for sigma in (0.02, 0.04, 0.08):
        averages = [clean + noise(clean.shape, sigma, seed) for seed in range(2)]
        pieces = [acquisitions(noise((8, 192, 64, 1), sigma, 2), flags=flag("IS_NOISE_MEASUREMENT"))]
        for number, kspace in enumerate(averages):
            pieces.append(acquisitions(kspace, lattice, average=number))
            pieces.append(acquisitions(kspace, centre & ~lattice, flag("IS_PARALLEL_CALIBRATION"), average=number))
        path = write_mrd(folder / "knee.h5", xml_header(clean.shape[1:], anatomy.shape, (2, 2)), pieces)
        export = sum_of_squares_export(np.mean(averages, axis=0), lattice, centre)[48:-48]
        images = {
            "export": export,
            "export denoised": nexdenoise.denoise(export),
            "with --coils 8": nexdenoise.denoise(export, coils=8),
            "raw at strength 0": denoised(path, strength=0),
            "raw denoised": denoised(path),
        }
        tissue = anatomy > 0.03
        print(
            f"σ {sigma}:", *(f"{name} {error(image[tissue], anatomy[tissue]):.1%};" for name, image in images.items())
        )


def sum_of_squares_export(kspace: np.ndarray, lattice: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """As a scanner makes it: 2×2 GRAPPA of the averaged k-space, with the calibration lines kept."""
    lines, middle = np.flatnonzero(centre.any(1)), kspace.shape[1] // 2
    kernel = fit_kernel(kspace[:, middle - 32 : middle + 32, lines[:, None], lines].T[None], Lattice(2, 2))
    aliased, unfolded = centred_ifft(kspace * lattice, SPACE).T, np.empty_like(kspace)
    x, y, planes = ((np.arange(n) - n // 2) / n for n in kspace.shape[1:])
    for coil, unit in enumerate(np.eye(len(kspace), dtype=np.complex64)):
        one_coil = np.tile(unit, (len(y), len(x), 1))
        unfolded[coil] = (aliased * [with_unfolding(one_coil, kernel, z, y, x) for z in planes[:, None]]).sum(-1).T
    return np.linalg.norm(centred_ifft(np.where(centre, kspace, centred_fft(unfolded)), SPACE), axis=0)


def write_large(path: Path, shape: tuple[int, int, int]) -> None:
    """A fully sampled ellipsoid, with 16 coils, 2 averages and twofold readout oversampling."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True)
    kspace = np.empty((16, 2 * shape[0], *shape[1:]), np.complex64)
    for samples, image in zip(kspace, coil_maps(shape, 16) * (x**2 + y**2 + z**2 < 0.7), strict=True):
        samples[...] = centred_fft(np.pad(image, ((shape[0] // 2,) * 2, (0, 0), (0, 0)))[None])[0]
    pieces = (
        acquisitions(plane + noise(plane.shape, 0.1, 1000 * average + kz), kspace_encode_step_2=kz, average=average)
        for average in range(2)
        for kz, plane in enumerate(np.split(kspace, shape[2], axis=3))
    )
    write_mrd(path, xml_header(kspace.shape[1:], shape), pieces)


def memory(folder: Path) -> None:
    path = folder / "large.h5"
    for shape in ((128, 128, 80), (256, 256, 160)):
        # A child starts with its parent's peak memory, so the file is written by a process of its own.
        writer = Process(target=write_large, args=(path, shape))
        writer.start()
        writer.join()
        reading = ["-c", f"from nexdenoise.io import read_scan; read_scan({str(path)!r})"]
        denoising = ["-m", "nexdenoise", "denoise", str(path), "--output", str(folder / f"{shape[0]}.nii")]
        for name, arguments in (("reading", reading), ("the command", denoising)):
            _, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *arguments], os.environ), 0)
            cost = f"{usage.ru_maxrss / 2**20:.2f} GiB, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
            print(f"{shape}, {path.stat().st_size / 2**30:.2f} GiB, {name}: {'failed' if status else cost}", flush=True)


def main() -> None:
    figures = {figure.__name__: figure for figure in (references, phantom, knee, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", choices=figures, help="`memory` writes a temporary file of 5 GiB")
    for name in parser.parse_args().figures:
        with tempfile.TemporaryDirectory() as folder:
            figures[name](Path(folder))


if __name__ == "__main__":
    main()
