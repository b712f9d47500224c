import atexit
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@atexit.register
def ignore_warnings_at_exit():
    """ITK's bindings warn as Python ends, and crash if that is an error. By then, the last warning's filters apply."""
    warnings.simplefilter("ignore")
    warnings.warn("the tests are over", stacklevel=1)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real scans in ../shared/data are not part of the repository")
    return folder


@pytest.fixture(autouse=True)
def seeded_torch():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
