"""Browsers that reach nothing but this machine's files and loopback.

Chromium is the one that PALM_CHROMIUM names, or else the one on PATH. If PALM_FIREFOX names a
Firefox, each test runs in that too.
"""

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
_OFFLINE = {"network.dns.disabled": True, "network.trr.mode": 5, "network.proxy.type": 0}


@pytest.fixture(scope="module", params=["chromium"] + ["firefox"] * ("PALM_FIREFOX" in os.environ))
def browser(request):
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = os.environ.get(f"PALM_{request.param.upper()}") or next(filter(None, found), None)
    if not path:
        pytest.skip("install Chromium, or set PALM_CHROMIUM to its executable")
    options = {"args": _QUIET}
    if request.param == "firefox":
        options = {"channel": "moz-firefox", "firefox_user_prefs": _OFFLINE}
    with sync_playwright() as driver:
        kind = getattr(driver, request.param)
        yield kind.launch(executable_path=path, timeout=MILLISECONDS, **options)
