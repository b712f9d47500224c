"""A digest of the package's source and configs, so that the study never reuses what another version made."""

from functools import cache
from pathlib import Path

import nexdenoise
from nexdenoise.io import digest_of_files
from nexdenoise.resources import BUNDLE_ROOT

PACKAGE = Path(nexdenoise.__file__).parent
# These make nothing that is stored, so a new caption does not cost a new training.
_WRITE_UP = {"costs.py", "figures.py", "markdown.py", "statistics.py", "tables.py"}


@cache  # an edit during a run does not change the code that runs
def code_digest(package: Path = PACKAGE, configs: Path = BUNDLE_ROOT / "configs") -> str:
    write_up = {path for path in (package / "evaluation").rglob("*.py") if path.name in _WRITE_UP}
    return digest_of_files([*sorted(set(package.rglob("*.py")) - write_up), *sorted(configs.glob("*.json"))])[:12]
