"""Headless Chromium in real jobs."""

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.datasets import load_digits

import edgefl
from edgefl.cli import app
from edgefl.job import load_job
from edgefl.platforms.web import Page
from edgefl_broker.admin.mosquitto import add_devices, init_broker
from tests.support.brokers import Mosquitto, MosquittoProcess, free_ports
from tests.support.browser import (
    HOST,
    another_phone,
    browser_tab,
    built_page,
    downloaded,
    finished,
    join,
    phone_joins,
    visit,
    write_csv,
)
from tests.support.fleets import in_thread, join_all, metrics, serve_with_threads, small_job, weights
from tests.support.frozen import assert_pooled, state_of
from tests.support.logs import machine_log
from tests.support.proxy import Proxy
from tests.support.toy import summary
from tests.web.test_work import assert_same_sums

X, Y = load_digits(return_X_y=True)


@pytest.fixture(autouse=True)
def _page():
    built_page()


def digits_job(devices, *overrides):
    return small_job(f"fleet.min_devices={devices}", *overrides, data=None, split=None)


def test_insecure_origin_teaches_a_class_that_only_the_phone_has(tmp_path):
    tests, on_phone = np.arange(len(Y)) % 5 == 0, (Y == 9) | ((np.arange(len(Y)) % 2 == 0) & (Y != 0))
    own, pi, test = (
        write_csv(tmp_path / f"{name}.csv", X[rows], Y[rows])
        for name, rows in {"own": on_phone & ~tests, "pi": ~on_phone & ~tests, "test": tests}.items()
    )
    job = digits_job(2, "rounds=12", "training.epochs=2", f"data.test={test}", "fleet.codec_down=int8")
    (port,), requests = free_ports(1), []
    with Mosquitto(tmp_path, websockets=True) as broker, Proxy(broker.ws_port) as link, browser_tab() as tab:
        page = Page(port, broker=f"ws://{HOST}:{link.port}")
        run = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url, page=page)
        tab.context.on("request", lambda request: requests.append(request.url))
        visit(tab, f"http://{HOST}:{port}/")
        assert tab.evaluate("[isSecureContext, typeof crypto.subtle]") == [False, "undefined"]
        join(tab, "phone-1", own)
        others = join_all(job, broker.url, {"pi": pi}, tmp_path)
        expect(tab.locator("#loss")).to_contain_text(".")
        link.cut()
        figures = finished(tab)
        run.result(60), others["pi"].result(60)

        assert link.connections > 1
        assert {url.split("/")[2] for url in requests} == {f"{HOST}:{port}"}
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        assert downloaded(tab) == (tmp_path / "run/model.onnx").read_bytes()

    rounds = metrics(tmp_path / "run")
    assert [line["devices"] for line in rounds] == [2] * 12
    assert rounds[-1]["accuracy"] >= 0.9
    assert rounds[-1]["class_accuracy"][9] >= 0.8
    last = [line for line in metrics(tmp_path / "run", "devices.jsonl") if line["device"] == "phone-1"][-1]
    assert (figures["Round"], float(figures["Loss"])) == ("12 of 12", pytest.approx(last["loss"], abs=1e-4))
    updates = 12 * len(weights(tmp_path / "run"))  # a byte a weight
    assert updates < 1e3 * float(figures["Bytes sent"].removesuffix(" kB")) < min(link.bytes_up, own.stat().st_size)


def test_https_and_wss_with_a_login_after_a_wrong_password_and_a_bad_file(tmp_path):
    port, *ports = free_ports(3)
    folder = init_broker(
        tmp_path / "broker", [HOST, "127.0.0.1"], port=ports[0], websocket_port=ports[1], bind="127.0.0.1"
    )
    password = (add_devices(folder.path, ["phone-1"])[0] / "password").read_text().strip()
    good = write_csv(tmp_path / "good.csv", X[:200], Y[:200])
    (bad := tmp_path / "<b>bad.csv").write_text("a,label\n1,x\n<img src=x>,y\n2,x\n")
    (job := tmp_path / "job.toml").write_text(
        "rounds = 2\nstrategy.name = 'fedavg'\n[model]\nargs = { hidden = [16] }\n"
    )
    login = ("--credentials", folder.credentials("coordinator"), "--broker", f"mqtts://127.0.0.1:{folder.port}")
    serve = ["serve", job, "--out", tmp_path / "run", *login, "--page", port, "--page-tls", folder.path]
    with MosquittoProcess(folder.config, ports, tmp_path / "log"), browser_tab(folder.ca) as tab:
        run = in_thread(app, list(map(str, serve)), standalone_mode=False)
        visit(tab, f"https://{HOST}:{port}/")
        join(tab, "phone-1", good, "wrong")
        expect(tab.get_by_role("alert")).to_contain_text("The broker refused this name and password")
        join(tab, "phone-1", bad, password)
        expect(tab.get_by_role("alert")).to_contain_text('<b>bad.csv, row 3: "a" is "<img src=x>", not a number')
        expect(tab.get_by_role("alert")).to_be_in_viewport(ratio=1)
        expect(tab.get_by_role("alert")).to_be_focused()
        assert tab.locator("b, img").count() == 0
        join(tab, "phone-1", good, password)
        assert finished(tab)["Round"] == "2 of 2"
        run.result(60)
    assert [line["devices"] for line in metrics(tmp_path / "run")] == [1, 1]


def test_three_phones_alone_mask_their_sums_on_an_insecure_origin(tmp_path):
    (port,), run, y = free_ports(1), tmp_path / "run", np.arange(360) % 2
    x = (np.random.default_rng(0).normal(size=(360, 3)) + y[:, None]).astype(np.float32)
    with Mosquitto(tmp_path, websockets=True) as broker, browser_tab() as first:
        page = Page(port, broker=f"ws://{HOST}:{broker.ws_port}")
        serving = in_thread(edgefl.serve, {"fleet": {"min_devices": 3}}, out=run, broker=broker.url, page=page)
        tabs = {"a": first, "b": another_phone(first), "c": another_phone(first)}
        for k, (name, tab) in enumerate(tabs.items()):
            visit(tab, f"http://{HOST}:{port}/")
            join(tab, name, write_csv(tmp_path / f"{name}.csv", x[k::3], y[k::3]))
        for tab in tabs.values():
            finished(tab)
        assert downloaded(first) == (run / "model.onnx").read_bytes()
    serving.result(60)
    assert [cohort.devices for cohort in state_of(run).pool.cohorts] == [("a", "b", "c")]
    assert summary(run)["privacy"]["smallest_sum"] == 3
    assert_pooled(run, x, np.eye(2)[y])


def test_a_browser_adds_to_a_default_job_what_a_python_device_would(tmp_path):
    job = load_job({"data": {"features": ["c"], "window": 9, "stride": 6}, "fleet": {"min_devices": 3}})
    names, (port,) = ["pi-1", "pi-2", "phone"], free_ports(1)
    logs = {name: machine_log(tmp_path / f"{name}.csv", 600, k, slice(300, 600)) for k, name in enumerate(names)}
    with Mosquitto(tmp_path, websockets=True) as broker:
        serve_with_threads(job, broker.url, logs, tmp_path / "python")
        page = Page(port, broker=broker.ws_url)
        serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url, page=page)
        others = join_all(job, broker.url, {name: logs[name] for name in names[:2]}, tmp_path)
        assert phone_joins(port, "phone", logs["phone"]) == (tmp_path / "run/model.onnx").read_bytes()
        serving.result(60), [device.result(60) for device in others.values()]
    mixed, python = state_of(tmp_path / "run").pool, state_of(tmp_path / "python/run").pool
    assert [cohort.devices for cohort in mixed.cohorts] == [("phone", "pi-1", "pi-2")] and mixed.total.count > 280
    assert_same_sums(mixed.total, python.total)
    assert_same_sums(mixed.trained, python.trained)
