import os
import shutil

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(params=["eager", "native"])
def backend(request):
    return request.param


@pytest.fixture(params=[128, 256, 512])
def vector_bits(request, monkeypatch):
    """Compile as for a processor with narrower vectors."""
    monkeypatch.setenv("TINYGRAD_NN_VECTOR_BITS", str(request.param))
    return request.param


@pytest.fixture(scope="session")
def require():
    """Skips a test whose tool is missing, except in CI, where that would hide it for good."""

    def check(found, tool):
        if not found:
            stop = pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip
            stop(f"{tool} is not installed")
        return found

    return check


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop while it runs
def chromium(require):
    program = require(shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
