"""Headless Chromium as a phone.

built_page()                                        # before `edgefl serve ... --page PORT`
with phone(f"http://127.0.0.1:{PORT}/", "phone-1", csv) as tab:
    ...                                             # it trains meanwhile
    finished(tab)

Or, for a job that is served with `page=Page(PORT, ...)`:

model = phone_joins(PORT, "phone-1", csv)           # the bytes of the model.onnx that it ends with
"""

import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from filelock import FileLock
from playwright.sync_api import expect, sync_playwright

from edgefl.platforms.web import Page, fetch_page
from edgefl.platforms.web.news import job_news
from edgefl.platforms.web.page import page_served
from edgefl_broker.mqtt.access import Address
from tests.support.brokers import free_ports
from tests.support.programs import require

HOST = "phone.test"  # to Chromium not this machine, so no secure origin without TLS; mapped to loopback all the same
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    # This replaces Playwright's list, hence its first line. The rest are the browser's own pages: a second a window.
    "--disable-features=HttpsUpgrades,MediaRouter,OptimizationHints,PaintHolding,Translate,"
    "InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxAimPopup,WebUIOmniboxPopup,WebUIReloadButton",
    f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=200_000)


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


def phone_joins(port, device, csv):
    """A browser joins the job with that file, and stays to its end. Returns the model that its page then offers."""
    with phone(f"http://127.0.0.1:{port}/", device, csv) as tab:
        finished(tab)
        return downloaded(tab)


def downloaded(tab):
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download model.onnx").click()
    return download.value.path().read_bytes()


def another_phone(tab):
    """A tab in the same browser that shares no storage with that one."""
    other = tab.context.browser.new_page(viewport=tab.viewport_size, is_mobile=True)
    other.set_default_timeout(200_000)
    return other


@contextmanager
def browser_tab(ca=None, **options):
    """An empty tab at phone width, in a browser that trusts the authority in the file `ca`."""
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        if ca:
            (store := Path(home, ".pki/nssdb")).mkdir(parents=True)
            for action in (["-N", "--empty-password"], ["-A", "-n", "edgefl", "-t", "C,,", "-i", ca]):
                subprocess.run([require("certutil"), "-d", f"sql:{store}", *action], check=True)
        environment = {"HOME": home, "PATH": os.environ["PATH"]}
        with playwright.chromium.launch(executable_path=require("chromium"), args=FLAGS, env=environment) as browser:
            tab = browser.new_page(viewport={"width": 360, "height": 740}, is_mobile=True, **options)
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


def join(tab, device, csv=None, password=""):
    """Without a file, it joins with its recordings."""
    tab.get_by_label("Device name").fill(device)
    tab.get_by_label("Password").fill(password)
    if csv:
        tab.get_by_label("CSV file").set_input_files(csv)
    tab.get_by_role("button", name="Join").click()


def finished(tab):
    """Wait until the page says that the job is finished, and return its figures. Fails with any problem it shows."""
    problem = tab.get_by_role("alert")
    tab.get_by_text("The job is finished").or_(problem).filter(visible=True).wait_for()
    assert not problem.is_visible(), problem.inner_text()
    return dict(zip(tab.locator("dt").all_inner_texts(), tab.locator("dd").all_inner_texts(), strict=True))


def free_port_pair():
    """A port for the page, with the next one free for the embedded broker."""
    while True:
        (port,) = free_ports(1)
        with suppress(OSError), socket.create_server(("127.0.0.1", port + 1)):
            return port


class Hand:
    """Moves a tab's emulated sensors. A motion is a function of seconds that gives m/s² and rad/s along x, y and z."""

    def __init__(self, tab, gyroscope=True):
        self._tab, self._devtools = tab, tab.context.new_cdp_session(tab)
        for sensor in ("accelerometer", "linear-acceleration", "gyroscope"):
            about = {"available": gyroscope or sensor != "gyroscope"}
            self._devtools.send(
                "Emulation.setSensorOverrideEnabled", {"enabled": True, "type": sensor, "metadata": about}
            )

    def move(self, motion, until):
        """Until that locator shows."""
        deadline = time.monotonic() + 200
        while not until.is_visible():
            assert time.monotonic() < deadline, self._tab.locator("main").inner_text()
            values = [float(value) for value in motion(time.monotonic())]
            readings = {"accelerometer": values[:3], "linear-acceleration": values[:3], "gyroscope": values[3:]}
            for sensor, xyz in readings.items():
                reading = {"xyz": dict(zip("xyz", xyz, strict=True))}
                self._devtools.send("Emulation.setSensorOverrideReadings", {"type": sensor, "reading": reading})
            time.sleep(0.03)

    def record(self, label, motion, seconds):
        tab, enough = self._tab, "|".join(map(str, range(seconds, seconds + 200)))
        tab.get_by_label("Label").fill(label)
        tab.get_by_role("button", name="Record", exact=True).click()
        self.move(motion, tab.get_by_text(re.compile(rf"Recording “.*”: ({enough}) s")))
        tab.get_by_role("button", name="Stop").click()


def page_without_a_job(job, folder, port=0):
    """Serves the job's page, with no coordinator or broker behind it."""
    page, broker = Page(port), Address.parse(f"ws://127.0.0.1:{free_ports(1)[0]}")
    return page_served(page, job.name, broker, job_news(job, folder, page))


@contextmanager
def page_alone(job, folder, script="", **options):
    """A tab on such a page."""
    with browser_tab(**options) as tab, page_without_a_job(job, folder) as url:
        tab.add_init_script(script)
        tab.goto(url)
        yield tab
