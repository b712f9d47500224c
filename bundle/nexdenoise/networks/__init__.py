"""The networks. Each also says how repeats become its input, and how its output becomes an image."""

from nexdenoise.networks.base import DenoisingNetwork, Encoding
from nexdenoise.networks.multichannel import MultiChannelNet
from nexdenoise.networks.noise_unet import NoiseUNet

NETWORKS: dict[str, type[DenoisingNetwork]] = {network.__name__: network for network in (MultiChannelNet, NoiseUNet)}

__all__ = ["NETWORKS", "DenoisingNetwork", "Encoding", "MultiChannelNet", "NoiseUNet"]
