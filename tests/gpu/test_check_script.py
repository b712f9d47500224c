import re
import runpy

import pytest
import torch

from nexdenoise.inference.precision import FastInferer
from nexdenoise.networks import NoiseUNet
from nexdenoise.resources import BUNDLE_ROOT


@pytest.fixture
def run_check(monkeypatch):
    """The script's exit status or message, for a small scan."""
    monkeypatch.syspath_prepend(BUNDLE_ROOT / "scripts")

    def run(*models):
        monkeypatch.setattr("sys.argv", ["gpu_check", "--shape", "20", "20", "12", "--runs", "1", "--models", *models])
        with pytest.raises(SystemExit) as ended:
            runpy.run_module("gpu_check", run_name="__main__")
        return ended.value.code

    return run


def test_it_compares_and_times_each_model(gpu, run_check, capsys):
    assert run_check("default", "paper") == 0
    line = r"(\w+): agrees with the CPU .* Network alone [\d.]+ s, whole pipeline without files [\d.]+ s"
    assert re.findall(line, capsys.readouterr().out) == ["default", "paper"]


def test_it_fails_on_a_gpu_that_computes_something_else(simulated, run_check, capsys, monkeypatch):
    forward = NoiseUNet.forward
    monkeypatch.setattr(NoiseUNet, "forward", lambda self, image: forward(self, image) + 0.1 * image.is_cuda)
    assert run_check("default") == 1
    assert "differs from the CPU" in capsys.readouterr().out


def test_it_does_not_pass_off_the_cpu_as_the_gpu(simulated, run_check, capsys, monkeypatch):
    settings = FastInferer.settings

    def too_large(self, device):
        if device.type == "cuda":
            raise torch.OutOfMemoryError
        return settings(self, device)

    monkeypatch.setattr(FastInferer, "settings", too_large)
    assert run_check("default") == 1
    assert "does not fit" in capsys.readouterr().out


def test_it_fails_without_a_gpu(run_check, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "finds no CUDA GPU" in run_check("default")
