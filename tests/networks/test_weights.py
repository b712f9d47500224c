import hashlib
import json

import pytest
import torch

from nexdenoise import Refusal
from nexdenoise.inference import load_pipeline
from nexdenoise.networks import MultiChannelNet
from nexdenoise.networks.weights import find_weights, load_network, save_weights


def test_weights_load_without_naming_their_network(tmp_path):
    network = MultiChannelNet(repeats=3, width=6).eval()
    save_weights(network, tmp_path / "w.pt")
    image = torch.randn(1, 6, 5, 5, 5)
    assert torch.allclose(load_network(tmp_path / "w.pt")(image), network(image), atol=1e-6)


def with_description(state, **changes):
    text = json.dumps(json.loads(bytes(state["description"].tolist())) | changes)
    return state | {"description": torch.tensor(list(text.encode()), dtype=torch.uint8)}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: {k: v for k, v in state.items() if k != "final_head.bias"}, "do not fit"),
        (lambda state: with_description(state, arguments={"width": 8}), "do not fit"),
        (lambda state: with_description(state, arguments={"colour": 8}), "do not fit"),
        (lambda state: with_description(state, format=2), "newer"),
        (lambda state: state | {"final_head.bias": torch.full((2,), torch.nan)}, "diverged"),
        (lambda state: {"model": state}, "not a nexdenoise weights file"),
        (lambda state: torch.zeros(3), "not a nexdenoise weights file"),
        (lambda state: MultiChannelNet(width=2), "not a nexdenoise weights file"),
    ],
)
def test_damaged_weights_are_refused(tmp_path, damage, message):
    torch.save(damage(dict(MultiChannelNet(width=4).state_dict())), tmp_path / "w.pt")
    with pytest.raises(Refusal, match=message):
        load_pipeline(tmp_path / "w.pt")


@pytest.mark.parametrize("content", [b"", b"some text", b"PK\x03\x04"])
def test_foreign_files_are_refused(tmp_path, content):
    (tmp_path / "w.pt").write_bytes(content)
    with pytest.raises(Refusal, match="not a nexdenoise weights file"):
        load_pipeline(tmp_path / "w.pt")


def test_a_file_name_is_never_run_as_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_weights(MultiChannelNet(width=4), tmp_path / "$1 @x.pt")
    assert load_pipeline("$1 @x.pt").network.repeats == 2


@pytest.mark.parametrize("model", ["default", "large", "paper"])
def test_each_shipped_model_has_its_record(model):
    weights = find_weights(model)
    record = json.loads(weights.with_suffix(".json").read_text())
    assert record["sha256"] == hashlib.sha256(weights.read_bytes()).hexdigest()
