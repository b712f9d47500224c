"""Build the components that the bundle's configs declare."""

from typing import Any

from monai.bundle import ConfigParser

from nexdenoise.errors import Refusal
from nexdenoise.resources import BUNDLE_ROOT


def read_config(*names: str, **overrides: Any) -> ConfigParser:
    """A config and its overlays.

    Give users' text as objects such as Path: in a string, MONAI would run a leading $ as code.
    """
    parser = ConfigParser()
    parser.read_config([BUNDLE_ROOT / "configs" / f"{name}.json" for name in names])
    parser.update(overrides)
    return parser


def build(parser: ConfigParser, name: str) -> Any:
    """The component of that name. A refusal is raised as it is, and not wrapped in MONAI's errors."""
    try:
        return parser.get_parsed_content(name)
    except RuntimeError as error:
        cause = error.__cause__
        while cause is not None and not isinstance(cause, Refusal):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None
