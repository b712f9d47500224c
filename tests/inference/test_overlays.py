"""What a MONAI user puts into an overlay of configs/inference.json takes effect."""

import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from bundles import CONFIGS
from monai.bundle import ConfigParser, ConfigWorkflow
from monai.inferers import SimpleInferer
from scans import acquire, gain_db, knee, rms, sum_of_squares
from series_phantoms import diffusion

from nexdenoise import denoise
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan

CLEAN = knee((24, 20, 16))
AFFINE = nib.affines.from_matvec(np.diag([-0.8, 0.8, 0.8]), [10, -20, 30])
SCANS = {
    "magnitude": sum_of_squares(CLEAN, 1, 0.06)[..., 0],
    "complex": acquire(CLEAN, 2),
    "series": sum_of_squares(diffusion(CLEAN, np.array([0] + [1000] * 6)), 1, 0.04)[..., 0],
}
CONFIG = json.loads((CONFIGS / "inference.json").read_text())


def write_scan(folder, kind):
    (folder / "in").mkdir()
    nib.save(nib.Nifti1Image(SCANS[kind], AFFINE), folder / "in" / "scan.nii")
    return folder / "in" / "scan.nii"


def files(folder, kind, overlay):
    """The configs that denoise a scan of this kind from `folder`, with this overlay."""
    settings = {"dataset_dir": str(write_scan(folder, kind)), "output_dir": str(folder / "out")}
    (folder / "overlay.json").write_text(json.dumps(settings | {"series": kind == "series"} | overlay))
    return [str(CONFIGS / "inference.json"), str(folder / "overlay.json")]


def run(folder, kind, overlay):
    flow = ConfigWorkflow(files(folder, kind, overlay), logging_file=False, workflow_type="infer")
    flow.initialize()
    ((path,),) = flow.run()
    return nib.load(path)


def after_loading(transform):
    load, *rest = CONFIG["preprocessing"]["transforms"]
    return {"preprocessing#transforms": [load, {"keys": "image", **transform}, *rest]}


def appended(transform):
    return {"+postprocessing#transforms": [{"keys": "pred", **transform}]}


def plain(kind, change=np.asarray):
    return denoise(change(SCANS[kind]), (0.8, 0.8, 0.8), series=kind == "series")


def assert_same(image, expected):
    np.testing.assert_allclose(np.asarray(image.dataobj), expected, atol=0.01)


@pytest.mark.parametrize("place", [after_loading, appended])
@pytest.mark.parametrize("kind", SCANS)
def test_an_intensity_transform(tmp_path, kind, place):
    assert_same(
        run(tmp_path, kind, place({"_target_": "ScaleIntensityd", "minv": None, "maxv": None, "factor": 1})),
        2 * plain(kind),
    )


@pytest.mark.parametrize("kind", SCANS)
def test_a_crop_after_loading_moves_the_affine(tmp_path, kind):
    crop = {"_target_": "SpatialCropd", "roi_start": [4, 2, 0], "roi_end": [20, 20, 12]}
    image = run(tmp_path, kind, after_loading(crop))
    assert_same(image, plain(kind, lambda scan: scan[4:20, 2:, :12]))
    np.testing.assert_allclose(image.affine, AFFINE @ nib.affines.from_matvec(np.eye(3), [4, 2, 0]), atol=1e-4)


@pytest.mark.parametrize("kind", ["magnitude", "complex"])
def test_a_reorientation_of_the_result_keeps_each_voxel_in_its_place(tmp_path, kind):
    overlay = appended({"_target_": "Orientationd", "axcodes": "SRP", "labels": None}) | {"complex": kind == "complex"}
    image = run(tmp_path, kind, overlay)
    expected = denoise(nib.Nifti1Image(SCANS[kind], AFFINE), complex_output=kind == "complex")
    assert nib.aff2axcodes(image.affine) == tuple("SRP")
    image, expected = map(nib.as_closest_canonical, (image, expected))
    assert_same(image, np.asarray(expected.dataobj))
    np.testing.assert_allclose(image.affine, expected.affine, atol=1e-4)


@pytest.mark.parametrize("kind", ["complex", "series"])
def test_monais_sliding_window(tmp_path, kind):
    inferer = {"_target_": "SlidingWindowInferer", "roi_size": [16, 16, 16], "mode": "gaussian"}
    image = run(tmp_path, kind, {"inferer": inferer}).get_fdata()
    assert 0.001 < rms(image - plain(kind)) < 0.02  # its windows leave seams


def test_another_of_our_networks(tmp_path):
    image = run(tmp_path, "magnitude", {"network_def#path": str(CONFIGS.parent / "models" / "large.pt")})
    np.testing.assert_allclose(image.get_fdata(), denoise(SCANS["magnitude"], model="large"), atol=1e-5)


@pytest.mark.parametrize(
    "network",
    [
        {"_target_": "torch.nn.Conv3d", "in_channels": 5, "out_channels": 1, "kernel_size": 1},
        {
            "_target_": "UNet",
            "spatial_dims": 3,
            "in_channels": 5,
            "out_channels": 1,
            "channels": [4, 4],
            "strides": [2],
        },
    ],
)
def test_an_untrained_module_of_torch_or_monai_takes_the_place_of_ours(tmp_path, network):
    image = run(tmp_path, "magnitude", {"network_def": network}).get_fdata()
    assert gain_db(SCANS["magnitude"], image, CLEAN) < gain_db(SCANS["magnitude"], plain("magnitude"), CLEAN) - 3


@pytest.mark.parametrize("kind", ["complex", "series"])
def test_a_transform_on_the_dataset(tmp_path, kind):
    load = {"_target_": "LoadImaged", "keys": "image", "dtype": None, "ensure_channel_first": True}
    transform = {"_target_": "Compose", "transforms": [load, {"_target_": "Flipd", "keys": "image", "spatial_axis": 0}]}
    image = run(tmp_path, kind, {"dataset#transform": transform})
    assert_same(image, plain(kind, lambda scan: scan[::-1]))
    np.testing.assert_allclose(image.affine @ [23, 0, 0, 1], AFFINE[:, 3], atol=1e-4)


def test_the_command_of_monai_takes_an_overlay(tmp_path):
    configs = files(tmp_path, "series", appended({"_target_": "ShiftIntensityd", "offset": 5}))
    command = [sys.executable, "-m", "monai.bundle", "run", "inference", "--config_file", str(configs)]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    assert_same(nib.load(next((tmp_path / "out").glob("*.nii*"))), plain("series") + 5)


@pytest.mark.parametrize("kind", ["complex", "series"])
def test_preprocessing_network_and_postprocessing_give_the_pipelines_result(kind):
    pipeline = load_pipeline(device="cpu", complex_output=kind == "complex")
    pipeline.inferer = SimpleInferer()  # ours lowers the precision
    volumes = np.ascontiguousarray(np.moveaxis(SCANS[kind], -1, 0))
    scan = Scan(volumes, AFFINE, contrasts=tuple(range(len(volumes))) if kind == "series" else ())
    with torch.no_grad():
        data = pipeline.preprocessing({"image": scan})
        data["pred"] = pipeline.network(data["image"][None])[0]
        image = pipeline.postprocessing(data)["pred"]
    np.testing.assert_allclose(image.numpy(), pipeline(scan), atol=1e-4)


@pytest.mark.parametrize(
    "overlay",
    [
        lambda value: after_loading({"_target_": "CenterSpatialCropd", "roi_size": [value] * 3}),
        lambda value: appended({"_target_": "Lambdad", "func": f"$lambda x: {value} * x"}),
        lambda value: {"preprocessing#transforms#3#sigma": value},
    ],
    ids=["crop", "function", "sigma"],
)
def test_the_record_changes_with_an_overlays_arguments_and_only_then(tmp_path, overlay):
    def provenance(value):
        (tmp_path / "overlay.json").write_text(json.dumps(overlay(value)))
        parser = ConfigParser()
        parser.read_config([CONFIGS / "inference.json", tmp_path / "overlay.json"])
        return parser.get_parsed_content("pipeline").provenance

    assert provenance(8) == provenance(8) != provenance(9)


def test_preprocessing_takes_an_unmarked_file_for_a_series_when_told_to(tmp_path):
    with torch.no_grad():
        data = load_pipeline(series=True).preprocessing({"image": write_scan(tmp_path, "series")})
    assert len(data["context"].average) == SCANS["series"].shape[-1]
