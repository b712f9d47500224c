import pytest
import torch

from nexdenoise.networks import NoiseUNet
from nexdenoise.simulation.fields import seeded
from nexdenoise.transforms import NoiseLevelPaird, NoiseUnitPaird, RandSingleImaged


@pytest.mark.parametrize(
    "make", [NoiseLevelPaird, lambda: NoiseUnitPaird(network=NoiseUNet(4, 4, 1))], ids=["level", "units"]
)
def test_a_pair_follows_its_random_state_and_leaves_torchs_alone(make):
    with seeded(0):
        scan = RandSingleImaged(signed_share=1, coils_share=0)({"label": torch.rand(1, 8, 8, 8)})
    transform, outside = make(), torch.get_rng_state()

    def draws(seed):
        transform.set_random_state(seed)
        return torch.stack([transform(scan)["image"] for _ in range(4)])

    assert torch.equal(draws(1), draws(1))
    assert not torch.equal(draws(1), draws(2))
    assert torch.equal(torch.get_rng_state(), outside)
