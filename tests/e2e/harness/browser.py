"""Chromium, which can reach no host."""

import os
import shutil

import pytest


def chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or pytest.skip("needs chromium")
    flags = """headless disable-gpu disable-quic no-first-run disable-background-networking
               disable-component-update disable-sync disable-dev-shm-usage window-size=1200,1000"""
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service(shutil.which("chromedriver") or pytest.skip("needs chromedriver")), options=options)
