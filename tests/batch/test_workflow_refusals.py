"""How the bundle's workflow refuses, from MONAI's command and from Python."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bundles import CONFIGS, workflow
from scans import acquire, knee

from nexdenoise.errors import Refusal, refusal_behind

from ..io.synthetic import save_nifti

REPEATS = np.moveaxis(acquire(knee((20, 20, 16)), 2), -1, 0)


@pytest.fixture(autouse=True)
def a_broken_scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/broken.nii").write_text("text")


def monai_run(*options):
    command = [sys.executable, "-m", "monai.bundle", "run", "inference", "--config_file", CONFIGS / "inference.json"]
    return subprocess.run([*command, "--dataset_dir", "in", *options], capture_output=True, text=True)


@pytest.mark.parametrize(("options", "file"), [([], "in/broken.nii"), (["--model", "none.pt"], "none.pt")])
def test_the_command_of_monai_shows_a_refusal_as_one_line(options, file):
    done = monai_run(*options)
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("parsing config_file")]  # MONAI's own
    assert done.returncode == 1 and line.startswith(f"nexdenoise: {file}: ")


def test_another_error_keeps_its_traceback():
    done = monai_run("--output_dir", "$1 / 0")
    assert done.returncode == 1 and "Traceback" in done.stderr and "ZeroDivisionError" in done.stderr


def test_a_python_caller_catches_the_refusal():
    flow = workflow("inference", workflow_type="infer", dataset_dir="in")
    with pytest.raises(Refusal, match=r"broken\.nii: truncated"):
        flow.evaluator.run()
    with pytest.raises(RuntimeError) as wrapped:
        flow.run()
    assert "broken.nii: truncated" in str(refusal_behind(wrapped.value))
    assert sys.excepthook.__module__ != "nexdenoise.errors"


def test_a_refused_item_of_the_dataset_is_named_and_costs_only_itself():
    scans = {"a/empty.nii": REPEATS * np.nan, "a/t1.nii": REPEATS, "b/t1.nii": 2 * REPEATS, "b/t2.nii": REPEATS}
    load = {"_target_": "LoadImaged", "keys": "image", "dtype": None, "ensure_channel_first": True}
    data = [{"image": str(save_nifti(Path(name), values))} for name, values in scans.items()]
    dataset = {"_target_": "Dataset", "data": data, "transform": load}
    flow = workflow("inference", workflow_type="infer", dataset=dataset, output_dir="out", overwrite=True)
    with pytest.raises(Refusal, match=r"^a/empty\.nii: .*\nb/t1\.nii: .* another image with that name"):
        flow.evaluator.run()
    assert sorted(path.name for path in Path("out").glob("*.gz")) == ["t1_denoised.nii.gz", "t2_denoised.nii.gz"]
