"""A chain of transforms whose errors reach the caller as they are."""

from typing import Any

from monai.transforms import Compose

Data = dict[str, Any]


class Steps(Compose):
    """Compose wraps every error in a RuntimeError, which would hide a refusal or a lack of memory."""

    def __call__(self, input_: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        try:
            return super().__call__(input_, *args, **kwargs)
        except RuntimeError as wrapped:
            error = wrapped.__cause__ or wrapped
        try:
            raise error
        finally:
            del error  # its traceback holds this frame, and such a cycle would keep the scan in memory
