"""Headless Chromium as a phone.

built_page()                                        # before `edgefl serve ... --page PORT`
with phone(f"http://127.0.0.1:{PORT}/", "phone-1", csv) as tab:
    ...                                             # it trains meanwhile
    finished(tab)
"""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from filelock import FileLock
from playwright.sync_api import sync_playwright

from edgefl.targets.web import fetch_page
from tests.support.programs import require

HOST = "phone.test"  # to Chromium not this machine, so no secure origin without TLS; mapped to loopback all the same
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def built_page():
    """Build the page, once in a test run. Skips without node, npm or chromium."""
    for program in ("node", "npm", "chromium"):
        require(program)
    with FileLock(Path(os.environ["EDGEFL_CACHE"]) / "page.lock"):
        return fetch_page()


def write_csv(path, x, labels):
    """Flat samples as a table with the columns x0, x1, ... and label."""
    header = ",".join([*(f"x{index}" for index in range(x.shape[1])), "label"])
    np.savetxt(path, np.column_stack([x.astype(str), labels]), fmt="%s", delimiter=",", header=header, comments="")
    return path


@contextmanager
def phone(url, device, csv, *, password="", ca=None):
    """A Playwright page that has pressed Join at `url`, which may take a while to start listening."""
    with browser_tab(ca) as tab:
        visit(tab, url)
        join(tab, device, csv, password)
        yield tab


@contextmanager
def browser_tab(ca=None):
    """An empty tab at phone width, in a browser that trusts the authority in the file `ca`."""
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        if ca:
            (store := Path(home, ".pki/nssdb")).mkdir(parents=True)
            for action in (["-N", "--empty-password"], ["-A", "-n", "edgefl", "-t", "C,,", "-i", ca]):
                subprocess.run([require("certutil"), "-d", f"sql:{store}", *action], check=True)
        environment = {"HOME": home, "PATH": os.environ["PATH"]}
        with playwright.chromium.launch(executable_path=require("chromium"), args=FLAGS, env=environment) as browser:
            tab = browser.new_page(viewport={"width": 360, "height": 740}, is_mobile=True)
            tab.set_default_timeout(200_000)
            yield tab


def visit(tab, url):
    deadline = time.monotonic() + 200
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0 or time.monotonic() > deadline:
                break
        time.sleep(0.05)
    tab.goto(url)


def join(tab, device, csv, password=""):
    tab.get_by_label("Device name").fill(device)
    tab.get_by_label("Password").fill(password)
    tab.get_by_label("CSV file").set_input_files(csv)
    tab.get_by_role("button", name="Join").click()


def finished(tab):
    """Wait until the page says that the job is finished, and return its figures. Fails with any problem it shows."""
    problem = tab.get_by_role("alert")
    tab.get_by_text("The job is finished").or_(problem).filter(visible=True).wait_for()
    assert not problem.is_visible(), problem.inner_text()
    return dict(zip(tab.locator("dt").all_inner_texts(), tab.locator("dd").all_inner_texts(), strict=True))
