"""Cards that are old, small or full."""

import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from bundles import pipeline_of, write_subjects
from scans import acquire, knee

from nexdenoise import denoise
from nexdenoise.assessment.assess import assess
from nexdenoise.cli import main
from nexdenoise.inference import load_pipeline
from nexdenoise.inference.precision import has_bfloat16
from nexdenoise.inference.tiling import HaloInferer
from nexdenoise.networks import MultiChannelNet
from nexdenoise.scan import Scan

NOISY = acquire(knee((16, 16, 8)) + 0.4)
SCAN = Scan(np.moveaxis(NOISY, -1, 0), np.eye(4))


@pytest.fixture
def too_old(simulated):
    simulated.fails_from = 1
    simulated.error = RuntimeError("CUDA error: no kernel image is available for execution on the device")


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def test_a_card_too_old_is_passed_over_with_one_line(too_old, caplog):
    assert np.array_equal(denoise(NOISY), denoise(NOISY, device="cpu"))
    (line,) = warnings_in(caplog)
    assert line.startswith("Using the CPU: ")


def test_a_card_too_old_is_refused_if_asked_for_and_the_remedy_works(too_old, tmp_path, capsys):
    command = ["denoise", write_subjects(tmp_path / "in", 1, 2), "--output", str(tmp_path / "out.nii"), "--device"]
    assert main([*command, "cuda"]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert "--device cpu" in line
    assert not (tmp_path / "out.nii").exists()
    assert main([*command, "cpu"]) == 0


@pytest.mark.parametrize("majors", [[7, 8], [8, 7]])
def test_bfloat16_is_asked_of_the_card_in_use(simulated, majors):
    simulated.majors = majors
    assert [has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [major == 8 for major in majors]


def test_tiles_shrink_for_memory_in_use_but_not_for_torchs_cache(simulated):
    network, image = MultiChannelNet(width=4).to("cuda"), torch.randn(1, 4, 120, 6, 6, device="cuda")
    enough = 2 * network.bytes_per_voxel * image[0, 0].numel()

    def tile_count(free, reserved, allocated):
        simulated.free, simulated.reserved, simulated.allocated = free, reserved, allocated
        tiles = []
        HaloInferer(reduced_precision=False)(image, network, lambda done, total: tiles.append(done))
        return len(tiles)

    assert tile_count(enough, 0, 0) == 1
    assert tile_count(enough // 4, enough, 0) == 1
    assert tile_count(enough // 4, enough, enough) > 1


def with_report(pipeline):
    assessment = assess(pipeline, SCAN)
    return np.stack([assessment.image, assessment.average, assessment.noise_map])


@pytest.mark.parametrize("work", [lambda pipeline: pipeline(SCAN), with_report], ids=["image", "report"])
def test_a_gpu_that_fills_up_at_any_stage_gives_the_cpus_image_and_takes_the_next_scan(simulated, work, caplog):
    expected, pipeline = work(load_pipeline(device="cpu")), load_pipeline()
    work(pipeline)  # copies the filters' matrices, which then stay on the GPU
    simulated.calls = 0
    first = work(pipeline)
    calls = simulated.calls
    for simulated.fails_from in np.linspace(1, calls, 9).round():  # from the upload to the last step back
        simulated.calls = 0
        caplog.clear()
        assert np.array_equal(work(pipeline), expected), f"from call {simulated.fails_from} of {calls}"
        assert len(warnings_in(caplog)) == 1
    simulated.calls, simulated.fails_from = 0, None
    assert np.array_equal(work(pipeline), first)
    assert simulated.calls == calls


@pytest.mark.parametrize("roi_size", [-1, 150], ids=["slabs", "windows"])
def test_a_scan_too_large_for_the_gpu_stays_in_main_memory_and_its_parts_travel(simulated, caplog, roi_size):
    scan = Scan(np.moveaxis(acquire(knee((180, 8, 8)) + 0.4), -1, 0), np.eye(4))
    pipeline, parts = load_pipeline(), []
    pipeline.inferer.roi_size, pipeline.inferer.forward.reduced_precision = roi_size, False
    expected = pipeline(scan)
    simulated.too_long, simulated.calls = 180, 0  # a part fits, and the scan does not
    result = pipeline.run(scan, lambda done, total: parts.append(simulated.calls))
    assert len(parts) > 1 and min(np.diff(parts)) > 0 and not result.working_image.is_cuda
    np.testing.assert_allclose(result.image, expected, atol=1e-4)
    assert pipeline.network.device.type == "cuda" and warnings_in(caplog) == []


@pytest.mark.parametrize("model", ["default", "paper"])
def test_a_gpu_with_little_free_memory_streams_the_scan_to_the_same_image(gpu, model, monkeypatch):
    scan, pipeline = Scan(np.moveaxis(acquire(knee((30, 16, 8)) + 0.4), -1, 0), np.eye(4)), load_pipeline(model)
    whole, totals = pipeline(scan), []
    monkeypatch.setattr("nexdenoise.inference.tiling.free_gpu_bytes", lambda _: 2**18)
    streamed = pipeline(scan, lambda _, total: totals.append(total))
    assert totals[0] > 1
    np.testing.assert_allclose(streamed, whole, atol=2e-3 * whole.max())


@pytest.mark.parametrize(
    ("home", "setting"), [("cpu", {"inferer#sw_device": "cuda"}), ("cuda", {"inferer#device": "cpu"})]
)
def test_the_config_can_place_the_windows_and_the_stitching(simulated, home, setting):
    pipeline, seen = pipeline_of("inference", device=home, **setting), []
    pipeline.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].is_cuda))
    np.testing.assert_allclose(pipeline(SCAN), load_pipeline(device="cpu")(SCAN), atol=0.01)
    assert seen and all(seen) and pipeline.network.device.type == home
    assert not pipeline.inferer(torch.ones(1, 5, 4, 4, 4, device=home), pipeline.network).is_cuda


def test_another_error_on_the_gpu_is_not_taken_for_a_lack_of_memory(simulated):
    pipeline = load_pipeline()
    simulated.fails_from, simulated.error = 1, RuntimeError("CUDA error: an illegal memory access was encountered")
    with pytest.raises(RuntimeError, match="illegal"):
        pipeline(SCAN)


# The address space is cut once the large scan has been read, which is after the estimate from its header let it pass.
SHORT_OF_MEMORY = """
import resource, sys, psutil
from nexdenoise.cli import main, startup
from nexdenoise.steps import AlignRepeats

startup._LARGEST_ORDINARY_SCAN = 0  # or its memory would be taken before the cut
align = AlignRepeats.__call__

def squeezed(self, data):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    if data['image'].values.numel() > 10**6:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms, limits[1]))
    try:
        return align(self, data)
    except RuntimeError as error:
        print("torch said:", error)
        raise
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)

AlignRepeats.__call__ = squeezed
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_scan_that_torch_finds_no_memory_for_is_refused_and_the_rest_go_on(tmp_path):
    scans = write_subjects(tmp_path / "in", 3, 2)
    large = np.tile(acquire(knee((20, 20, 20))), (9, 9, 9, 1))
    nib.save(nib.Nifti1Image(large, np.eye(4)), tmp_path / "in/sub-1.nii")
    command = [sys.executable, "-c", SHORT_OF_MEMORY, "denoise", scans, "--output", tmp_path / "out", "--device", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "torch said:" in done.stdout
    assert done.returncode == 1
    assert "sub-1.nii: not enough memory for" in done.stderr
    assert "Traceback" not in done.stderr
    assert [file.name[:5] for file in sorted((tmp_path / "out").glob("*.nii*"))] == ["sub-0", "sub-2"]
