import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from testkit.waiting import PATIENCE


@pytest.fixture(scope="module")
def browser():
    """It cannot outlast a module, as Playwright's event loop stops other tests' `asyncio.run`."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("THE CONSOLE WAS NOT TESTED IN A BROWSER: there is no chromium on the PATH")
    with sync_playwright() as playwright:
        expect.set_options(timeout=1000 * PATIENCE)
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])
