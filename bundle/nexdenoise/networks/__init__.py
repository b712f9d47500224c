"""The networks. Each also says how its input is encoded, and how its output is decoded."""

from nexdenoise.networks.base import DenoisingNetwork
from nexdenoise.networks.dncnn import DnCNN
from nexdenoise.networks.ensemble import EnsembleNet
from nexdenoise.networks.multichannel import AveragedMultiChannelNet, MultiChannelNet
from nexdenoise.networks.noise_unet import NoiseUNet
from nexdenoise.networks.parallel_rician import ParallelRicianNet

NETWORKS: dict[str, type[DenoisingNetwork]] = {
    network.__name__: network
    for network in (MultiChannelNet, NoiseUNet, AveragedMultiChannelNet, DnCNN, EnsembleNet, ParallelRicianNet)
}

__all__ = [
    "NETWORKS",
    "AveragedMultiChannelNet",
    "DenoisingNetwork",
    "DnCNN",
    "EnsembleNet",
    "MultiChannelNet",
    "NoiseUNet",
    "ParallelRicianNet",
]
