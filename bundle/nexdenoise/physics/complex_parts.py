"""Complex volumes, their moduli, and their real channels."""

import torch
from torch import Tensor

TINY = 1e-30


def power(volume: Tensor) -> Tensor:
    """The squared modulus."""
    if not volume.is_complex():
        return volume.square()
    squares = torch.view_as_real(volume.resolve_conj()).square()
    return squares[..., 0] + squares[..., 1]


def modulus(volume: Tensor) -> Tensor:
    """The magnitude: `abs` without its slow guard against overflow, for volumes that were scaled to about 1."""
    return power(volume).sqrt_() if volume.is_complex() else volume.abs()


def unit(volume: Tensor) -> Tensor:
    """The phase as numbers of modulus 1; exactly 1 where the volume is 0."""
    return (volume + 1e-15).sgn_()


def split_complex(repeats: Tensor) -> Tensor:
    """(n, x, y, z) complex to (2n, x, y, z) real: the real and imaginary part of each repeat in turn."""
    return torch.stack([repeats.real, repeats.imag], dim=1).flatten(0, 1)


def join_complex(channels: Tensor) -> Tensor:
    """The inverse of `split_complex`."""
    return torch.complex(channels[0::2], channels[1::2])
