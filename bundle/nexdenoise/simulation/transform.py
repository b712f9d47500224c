"""The base of the `Rand…d` transforms."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable
from torch.utils.data import get_worker_info

from nexdenoise.simulation.fields import is_seeded, seeded

Data = dict[Any, Any]


@dataclass(eq=False)
class RandomTransform(Randomizable, MapTransform):
    """A MONAI dictionary transform whose fields are its distribution. Each of `keys` gets the same random draws.

    It follows `set_random_state`, which `Compose` and MONAI's `DataLoader` call; until then, `torch.manual_seed`.
    A field named `share` is a probability, a `Range` holds the limits of a draw, and lengths are in voxels.
    """

    keys: KeysCollection = "label"  # type: ignore[assignment]
    allow_missing_keys: bool = False
    takes_one_key: ClassVar[bool] = False

    def __post_init__(self) -> None:
        MapTransform.__init__(self, self.keys, self.allow_missing_keys)
        if self.takes_one_key and len(self.keys) > 1:  # type: ignore[arg-type]
            raise ValueError(f"{type(self).__name__} takes one key, and was given {self.keys}.")

    def __call__(self, data: Mapping[Any, Any]) -> Data:
        seed, result = None, dict(data)
        if "R" in vars(self) and not is_seeded.get():
            worker = get_worker_info()  # torch's own DataLoader gives every worker a copy of the same state
            seed = int(self.R.randint(2**31)) + (worker.seed if worker else 0)
        with seeded(seed):
            start = torch.get_rng_state()
            for key in self.key_iterator(data):
                torch.set_rng_state(start)
                result |= self.entries(data, key)
        return result

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        """The entries to add or replace, for the (channel, x, y, z) tensor under `key`."""
        raise NotImplementedError
