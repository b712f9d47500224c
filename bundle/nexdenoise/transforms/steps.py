"""A chain of transforms whose refusals reach the user as they are."""

from typing import Any

from monai.transforms import Compose


class Steps(Compose):
    """Compose, without its wrapping of every error in a RuntimeError and its logging of the data."""

    def __call__(self, input_: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        for step in self.transforms:
            input_ = step(input_)
        return input_
