"""Starts the machine's own Chromium, headless and with its background traffic off."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, sync_playwright

MISSING = "no Chromium on PATH; install it, or name one in OFFLINE_EVAL_CHROMIUM"
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


def find_chromium() -> str | None:
    named = os.environ.get("OFFLINE_EVAL_CHROMIUM")
    names = [named] if named else ["chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=find_chromium(), args=_FLAGS)) as browser,
    ):
        yield browser
