import os
import shutil

import pytest

from .browser import LAPTOP, Browser
from .pages import page_of


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not program:
        pytest.skip("needs Chromium: put `chromium` on the PATH, or name it in $CHROMIUM")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some volumes, and scrolls to its first images."""
    path = tmp_path / "report.html"

    def show(*volumes, size=LAPTOP, **details):
        path.write_bytes(page_of(*volumes, **details))
        browser.resize(*size)
        browser.open(path)
        assert browser.on("#status", "status => status.hidden"), browser.text("#status")
        browser.reveal("#compare figure")

    yield show
    assert browser.seen("Log.entryAdded", "Runtime.exceptionThrown") == []
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [path.as_uri()]
