"""The export commands and the snippet of the docs, word for word, on a machine that has a GPU."""

import re
import runpy
import shlex

import nibabel as nib
import numpy as np
import onnxruntime
import pytest
import torch
from bundles import CONFIGS
from monai.bundle import ckpt_export

from nexdenoise.inference import load_pipeline
from nexdenoise.io import read_scan
from nexdenoise.networks.weights import find_weights
from nexdenoise.resources import BUNDLE_ROOT

from ..gpu.conftest import gpu, simulated  # noqa: F401 (fixtures)
from .routes import by_command, complex_scan

SECTION = (
    (BUNDLE_ROOT / "docs/integrations.md").read_text("utf-8").split("## TorchScript and ONNX")[1].split("\n## ")[0]
)
COMMANDS = [shlex.split(line) for line in re.findall(r"python -m (.*)", SECTION.replace("\\\n", ""))]
FILES = {"model.ts": "default", "model.onnx": "default", "paper.ts": "paper", "paper.onnx": "paper"}
FILES |= {"large.ts": "large", "large.onnx": "large"}
CHANNELS = {"default": 5, "large": 5, "paper": 4}
# (batch, x, y, z). None is the traced size; the default model pads those that are not multiples of 4.
SHAPES = [(1, 13, 22, 7), (2, 8, 12, 20), (1, 9, 6, 1)]


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Runs the documented command that writes a file, in a copy of the checkout."""
    for name in ("configs", "models"):
        (tmp_path / name).symlink_to(BUNDLE_ROOT / name)
    monkeypatch.chdir(tmp_path)
    save = torch.jit.save

    def save_for_any_machine(module, *arguments, **options):
        assert all(weight.is_cpu for weight in module.state_dict().values())  # a simulated GPU leaves no trace in files
        save(module, *arguments, **options)

    def run(file):
        (command,) = (words for words in COMMANDS if file in words)
        monkeypatch.setattr("sys.argv", command)
        runpy.run_module(command[0], run_name="__main__")

    monkeypatch.setattr(torch.jit, "save", save_for_any_machine)
    return run


def load(file):
    if file.endswith(".ts"):
        return torch.jit.load(file)
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, one_thread, providers=["CPUExecutionProvider"])
    return lambda image: torch.from_numpy(session.run(["pred"], {"image": image.contiguous().numpy()})[0])


def assert_as_by_command(image, scan, model, *options):
    file = by_command([scan], scan.with_name("expected.nii"), "--model", model, "--overwrite", *options)
    expected = np.asarray(nib.load(file).dataobj)
    difference = np.abs(image.numpy() - expected).max() / np.abs(expected).max()
    print(f"largest difference from the command line: {difference:.1e} of the peak")
    assert difference < 0.01  # the command line may compute in bfloat16


@pytest.mark.filterwarnings("ignore:.*LeafSpec")  # from within torch's exporter
@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    "file", [pytest.param(file, marks=[pytest.mark.integration] * (file == "large.onnx")) for file in FILES]
)
@torch.no_grad()
def test_an_export_is_the_network_at_any_size_and_can_stand_in_for_it(file, export, tmp_path):
    export(file)
    model = FILES[file]
    exported, pipeline = load(file), load_pipeline(model, "cpu")
    for batch, *shape in SHAPES:
        image = torch.randn(batch, CHANNELS[model], *shape)
        torch.testing.assert_close(exported(image), pipeline.network(image), rtol=1e-4, atol=1e-4)

    scan = complex_scan(tmp_path)
    for options in [[]] if model == "paper" else [[], ["--complex"]]:  # a stack of one image, and of three
        pipeline = load_pipeline(model, "cpu", complex_output=bool(options))
        data = pipeline.preprocessing({"image": read_scan(scan)})
        assert len(data["image"]) == CHANNELS[model] * (3 if options else 1)
        image = pipeline.postprocessing({**data, "pred": exported(data["image"][None])[0]})["pred"]
        assert_as_by_command(image, scan, model, *options)


@pytest.mark.usefixtures("gpu")
def test_the_documented_snippet_gives_the_commands_image(export, tmp_path):
    export("model.ts")
    scan, names = complex_scan(tmp_path), {}
    exec(re.search(r"```python\n(.*?)```", SECTION, re.DOTALL)[1], names)
    assert_as_by_command(names["image"], scan, "default")


def test_weights_of_another_model_are_not_exported(tmp_path):
    files = {
        "config_file": CONFIGS / "inference.json",
        "ckpt_file": find_weights("paper"),
        "filepath": tmp_path / "model.ts",
    }
    with pytest.raises(RuntimeError, match="Missing key"):
        ckpt_export(**{name: str(file) for name, file in files.items()}, model="default")
    assert not (tmp_path / "model.ts").exists()
