"""Where the bundle's configs and weights are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries them inside the package, the zoo's zip beside it, and a checkout at its top.
BUNDLE_ROOT = next(
    (folder for folder in (_PACKAGE, _PACKAGE.parent) if (folder / "configs").is_dir()), _PACKAGE.parent.parent
)
