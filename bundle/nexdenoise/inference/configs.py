"""Build the components that the bundle's configs declare."""

from typing import Any

from monai.bundle import ConfigParser

from nexdenoise.errors import refusal_behind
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
        if refusal := refusal_behind(error):
            raise refusal from None
        raise
