"""A Chromium that reaches only files and loopback: PALM_CHROMIUM, or else the one on PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

MILLISECONDS = 300_000
"""Tests wait for events, and this only ends one that hangs."""
expect.set_options(timeout=MILLISECONDS)

PHONE = {"width": 360, "height": 740}

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (path := os.environ.get("PALM_CHROMIUM") or next(filter(None, found), None)):
        pytest.skip("install Chromium, or set PALM_CHROMIUM to its executable")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=_QUIET, timeout=MILLISECONDS)
