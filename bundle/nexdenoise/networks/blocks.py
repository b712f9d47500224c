"""Move between voxels, 2³ blocks and 4³ cells. Blocks have their voxels as channels, which are last in memory."""

from torch import Tensor


def fold(volume: Tensor) -> Tensor:
    """From voxels to blocks: (b, 2x, 2y, 2z) to (b, 8, x, y, z)."""
    b, x, y, z = volume.shape
    blocks = volume.reshape(b, x // 2, 2, y // 2, 2, z // 2, 2).permute(0, 1, 3, 5, 2, 4, 6)
    return blocks.reshape(b, x // 2, y // 2, z // 2, 8).permute(0, 4, 1, 2, 3)


def unfold(volume: Tensor) -> Tensor:
    """From blocks to voxels: (b, 8c, x, y, z) to (b, c, 2x, 2y, 2z)."""
    b, c, x, y, z = volume.shape
    blocks = volume.permute(0, 2, 3, 4, 1).reshape(b, x, y, z, 2, 2, 2, c // 8).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return blocks.reshape(b, 2 * x, 2 * y, 2 * z, c // 8).permute(0, 4, 1, 2, 3)


def scale_blocks(volume: Tensor, gains: Tensor) -> Tensor:
    """(b, c, 2x, 2y, 2z) times (b, c, x, y, z), without spreading the gains over the voxels first."""
    b, c, x, y, z = gains.shape
    voxels = volume.permute(0, 2, 3, 4, 1).reshape(b, x, 2, y, 2, z, 2, c)
    scaled = voxels * gains.permute(0, 2, 3, 4, 1).reshape(b, x, 1, y, 1, z, 1, c)
    return scaled.reshape(b, 2 * x, 2 * y, 2 * z, c).permute(0, 4, 1, 2, 3)


def to_cells(blocks: Tensor) -> Tensor:
    """From blocks to cells: (b, 8, 2x, 2y, 2z) to (b, x, y, z, 64)."""
    b, _, x, y, z = blocks.shape
    cells = blocks.permute(0, 2, 3, 4, 1).reshape(b, x // 2, 2, y // 2, 2, z // 2, 2, 8)
    return cells.permute(0, 1, 3, 5, 2, 4, 6, 7).reshape(b, x // 2, y // 2, z // 2, 64)


def to_blocks(cells: Tensor) -> Tensor:
    """From cells to blocks: (b, x, y, z, c, 64) to (b, 8c, 2x, 2y, 2z)."""
    b, x, y, z, c, _ = cells.shape
    blocks = cells.reshape(b, x, y, z, c, 2, 2, 2, 8).permute(0, 1, 5, 2, 6, 3, 7, 4, 8)
    return blocks.reshape(b, 2 * x, 2 * y, 2 * z, 8 * c).permute(0, 4, 1, 2, 3)
