"""The phone as a sensor, on Chromium's emulated ones. What only iOS does is played by a script in the page."""

import csv
import threading
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import edgefl
from edgefl.job import load_job
from edgefl.platforms.web import Page
from tests.support.brokers import free_ports
from tests.support.browser import (
    HOST,
    Hand,
    browser_tab,
    built_page,
    downloaded,
    finished,
    free_port_pair,
    join,
    page_alone,
    page_without_a_job,
    visit,
)
from tests.support.fleets import in_thread, join_all, metrics, small_job
from tests.support.toy import summary

COLUMNS = ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"]
WINDOW = 16
MOTIONS = {
    "rest": lambda t: (0.2 * np.sin(9 * t), 0.1, 9.8, 0, 0, 0),
    "wave": lambda t: (7 + 3 * np.sin(12 * t), 3 * np.cos(12 * t), 4, 0, 0, 2 + np.sin(12 * t)),
    "lift": lambda t: (0, 8 + 3 * np.sin(6 * t), 2, 1 + np.cos(6 * t), 0, 0),
    "tip": lambda t: (-8, np.sin(5 * t), -3, 0, 1 + np.sin(5 * t), 0),
}
IPHONE = {"user_agent": "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) Safari/604.1", "has_touch": True}
PROMPT = """
window.answer = "denied";
let granted = false;
addEventListener("devicemotion", (event) => granted || event.stopImmediatePropagation());
DeviceMotionEvent.requestPermission = async () => {
  if (window.event?.type !== "click") throw new DOMException("It needs a user gesture", "NotAllowedError");
  granted = answer === "granted";
  return answer;
};
"""
WAKE_LOCK = """
window.locks = [];
navigator.wakeLock.request = async () => {
  if (document.hidden || window.lowPower) throw new DOMException("Denied", "NotAllowedError");
  const lock = Object.assign(new EventTarget(), { released: false });
  lock.release = async () => { lock.released = true; lock.dispatchEvent(new Event("release")); };
  return locks[locks.push(lock) - 1];
};
window.setHidden = (hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  if (hidden) locks.forEach((lock) => lock.release());
  document.dispatchEvent(new Event("visibilitychange"));
};
window.held = () => locks.filter((lock) => !lock.released).length;
"""
STORED = """async () => {
  const result = (request) => new Promise((done) => (request.onsuccess = () => done(request.result)));
  const { name } = (await indexedDB.databases()).find(({ name }) => name.endsWith("/recordings"));
  const database = await result(indexedDB.open(name));
  return result(database.transaction("recordings").objectStore("recordings").count());
}"""
STORE = """async ([name, recording]) => {
  const result = (request) => new Promise((done) => (request.onsuccess = () => done(request.result)));
  const database = await result(indexedDB.open(name));
  const store = database.transaction("recordings", "readwrite").objectStore("recordings");
  await result(store.put(recording, recording.began));
}"""


@pytest.fixture(autouse=True)
def _page():
    built_page()


def motion_job(*overrides, columns=COLUMNS):
    data = {"features": columns, "window": WINDOW, "stride": 4}
    return small_job("fleet.min_devices=3", "fleet.min_updates=3", *overrides, data=data, split=None)


def exported(tab):
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Save them as a table").click()
    columns = zip(*csv.reader(download.value.path().read_text().splitlines()), strict=True)
    return {name: cells if name == "label" else np.array(cells, float) for name, *cells in columns}


def reload_once_stored(tab, recordings):
    """A test can reload sooner after a tap than the browser writes. A count waits for the writes before it."""
    assert tab.evaluate(STORED) == recordings
    tab.reload()


def add_recording(tab, label, stored):
    """Five seconds, as every page has stored them, which is quicker than to wait for them."""
    readings = [[seconds, *map(float, MOTIONS[label](seconds))] for seconds in np.arange(0, 5, 1 / 60).tolist()]
    tab.evaluate(STORE, ["edgefl/1/motion/recordings", {"began": 1e4 * stored, "label": label, "readings": readings}])
    reload_once_stored(tab, stored)


def windows_of(motions, seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(motions, 30)
    x = [[MOTIONS[label](start + row / 50) for row in range(WINDOW)] for start, label in enumerate(labels)]
    return (np.transpose(x, (0, 2, 1)) + random.normal(0, 0.2, (len(x), 6, WINDOW))).astype(np.float32), labels


def test_phone_without_a_file_records_trains_survives_a_reload_and_names_a_motion(tmp_path):
    """Nobody else has waved or tipped, so the model can know those from the recordings alone."""
    job, port = motion_job("rounds=20", "fleet.publish_every=16", "training.batch_size=8"), free_port_pair()
    (broker,), go_on = free_ports(1), threading.Event()

    def slow_device():
        if (tmp_path / "run/metrics.jsonl").exists() and len(metrics(tmp_path / "run")) >= 6:
            go_on.wait(200)
        return windows_of(["rest", "lift"], 2)

    run = in_thread(edgefl.serve, job, out=tmp_path / "run", port=broker, page=Page(port))
    with browser_tab() as tab:
        hand = Hand(tab)
        visit(tab, f"http://127.0.0.1:{port}/")
        expect(tab.locator("#needs")).to_contain_text(", ".join(f'"{name}"' for name in [*COLUMNS, "label"]))
        hand.record("rest", MOTIONS["rest"], 3)
        hand.record("wave", MOTIONS["wave"], 3)
        join(tab, "phone")
        expect(tab.locator("#activity")).to_have_text("Joined. The job is waiting for other devices")
        data = {"pi-1": windows_of(["rest", "lift"], 1), "pi-2": slow_device}
        others = join_all(job, f"mqtt://127.0.0.1:{broker}", data, tmp_path)

        expect(tab.locator("#round")).to_have_text("7 of 20")
        expect(tab.locator("#activity")).to_have_text("The round is waiting for pi-2")
        tab.get_by_role("button", name="Try it live").click()
        hand.move(MOTIONS["wave"], tab.locator("#answer", has_text="wave"))
        expect(tab.locator("#try-model")).to_contain_text("in training")
        tab.reload()
        expect(tab.locator("#activity")).to_have_text("The round is waiting for pi-2")
        hand.record("tip", MOTIONS["tip"], 2)  # a class that the fleet lacks
        go_on.set()

        assert finished(tab)["Round"] == "20 of 20"
        result = run.result(60)
        assert [device.result(60) for device in others.values()]
        tab.wait_for_function("() => navigator.serviceWorker.controller")
        tab.reload()  # with nobody serving the page
        assert finished(tab)["Round"] == "20 of 20"
        expect(tab.locator("#score")).to_contain_text(f"{result.accuracy:.1%}")
        expect(tab.locator("#score")).to_contain_text("Final score")
        expect(tab.locator("#kept")).to_contain_text("The final model, after round 20")
        expect(tab.get_by_role("link", name="The model before it")).to_be_visible()  # that of round 16
        tab.get_by_role("button", name="Try it live").click()
        for name, motion in MOTIONS.items():
            hand.move(motion, tab.locator("#answer", has_text=name))
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        assert downloaded(tab) == (tmp_path / "run/model.onnx").read_bytes()

    assert [line["devices"] for line in metrics(tmp_path / "run")] == [3] * 20
    assert result.accuracy >= 0.9


def test_the_example_waits_for_a_second_label_and_names_both_motions_live(tmp_path):
    """Afterwards the page meets the job's end, another run of it, and another job."""
    example, port = Path(__file__).parents[2] / "examples/motion.toml", free_port_pair()
    serving = in_thread(edgefl.serve, example, out=tmp_path / "run", port=0, page=Page(port))
    with browser_tab() as tab:
        hand, activity, kept = Hand(tab), tab.locator("#activity"), tab.locator("#kept")
        visit(tab, f"http://127.0.0.1:{port}/")
        expect(tab.locator("#record-hint")).to_have_text("Record each motion for at least 5 s.")
        assert tab.locator("h2:visible").all_inner_texts() == ["Record motion", "Take part"]
        add_recording(tab, "lift", 1)
        expect(tab.locator("#record-hint")).to_contain_text("Now record a second label")
        assert min(one.bounding_box()["height"] for one in tab.locator("button:visible, a:visible").all()) >= 48
        join(tab, "phone")
        expect(activity).to_contain_text("Add data with a second label")
        add_recording(tab, "wave", 2)
        finished(tab)
        expect(tab.locator("#score")).to_contain_text("Final score")
        tab.get_by_role("button", name="Try it live").click()
        for name in ("lift", "wave"):
            hand.move(MOTIONS[name], tab.locator("#answer", has_text=name))
        tab.get_by_role("button", name="Stop").click()
        serving.result(60)
        assert summary(tmp_path / "run")["strategy"] == "ridge"
        tab.get_by_role("button", name="Join again").click()
        join(tab, "phone")
        expect(activity).to_have_text("The job has ended, and this phone has its final model.")
        expect(kept).to_contain_text("The final model")

        (tmp_path / "job.json").write_text('{"format": 1, "run": 7}')
        (tmp_path / "fleet.json").write_text('{"format": 1, "unrelated": ["phone"]}')
        with page_without_a_job(load_job(example), tmp_path, port):
            expect(tab.locator("#unrelated")).to_contain_text("This phone shares no label with the other devices")
            expect(kept).to_contain_text("from round 1 of an earlier run")
        tab.wait_for_function("() => navigator.serviceWorker.controller")
        tab.reload()
        expect(kept).to_contain_text("from round 1 of an earlier run")

        with page_without_a_job(load_job({"name": "other"}), tmp_path, port):
            expect(tab.get_by_role("heading", level=1)).to_contain_text("“other”")
            expect(tab.locator("h2:visible")).to_have_text(["Take part", "Record motion"])


def test_recordings_are_steady_rows_in_the_jobs_columns_and_last_until_deleted(tmp_path):
    with page_alone(motion_job(columns=["gz", "accX", "az"]), tmp_path) as tab:
        hand = Hand(tab)
        tab.get_by_role("button", name="Record", exact=True).click()
        expect(tab.locator("#record-problem")).to_contain_text("Say first what you are about to record")
        hand.record('=<b>"up", down', lambda _: (1.5, 0, -9.8, 0, 0, np.pi / 2), 1)
        reload_once_stored(tab, 1)
        log = exported(tab)
        assert list(log) == ["time", "gz", "accX", "az", "label"]
        assert set(log["label"]) == {'\'=<b>"up", down'}
        np.testing.assert_allclose(np.median(np.diff(log["time"])), 1 / 50, atol=1e-4)
        np.testing.assert_allclose([log[name][-1] for name in ("gz", "accX", "az")], [np.pi / 2, 1.5, -9.8], atol=0.01)
        assert tab.locator("b").count() == 0
        tab.get_by_role("button", name='Delete =<b>"up", down').click()
        reload_once_stored(tab, 0)
        join(tab, "phone")
        expect(tab.get_by_role("alert")).to_have_text("Record some motion, or pick a file to train on.")


def test_ios_is_asked_within_the_tap_and_its_acceleration_is_turned_round(tmp_path):
    with page_alone(motion_job(), tmp_path, PROMPT, **IPHONE) as tab:
        hand = Hand(tab)
        tab.get_by_label("Label").fill("rest")
        tab.get_by_role("button", name="Record", exact=True).click()
        expect(tab.locator("#record-problem")).to_contain_text("not allowed to read motion")
        tab.evaluate("answer = 'granted'")
        hand.record("rest", lambda _: (0, 0, -9.8, 1, 0, 0), 1)
        log = exported(tab)
        np.testing.assert_allclose([log["acc_z"][-1], log["gyro_x"][-1]], [9.8, 1], atol=0.01)


def test_screen_stays_on_only_while_needed_and_a_hidden_page_keeps_its_recording(tmp_path):
    with page_alone(motion_job(), tmp_path, WAKE_LOCK) as tab:
        hand = Hand(tab)
        tab.get_by_label("Label").fill("wave")
        tab.get_by_role("button", name="Record", exact=True).click()
        hand.move(MOTIONS["wave"], tab.get_by_text("”: 2 s"))
        assert tab.evaluate("held()") == 1
        assert tab.locator("#record-signal canvas").evaluate(
            "(c) => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
        )
        tab.evaluate("setHidden(true), setHidden(false)")
        expect(tab.locator("#record-problem")).to_contain_text("when the page left the front")
        expect(tab.get_by_role("list", name="Recordings")).to_contain_text("wave, ")
        assert tab.evaluate("held()") == 0

        join(tab, "phone")
        expect(tab.locator("#awake")).to_contain_text("The screen stays on")
        tab.evaluate("setHidden(true), lowPower = true, setHidden(false)")
        expect(tab.locator("#awake")).to_contain_text("and the screen on")
        tab.evaluate("setHidden(true), lowPower = false, setHidden(false)")
        tab.wait_for_function("() => held() === 1")
        tab.get_by_role("button", name="Leave").click()
        tab.wait_for_function("() => held() === 0")


def test_what_keeps_a_phone_from_recording_is_named(tmp_path):
    with page_alone(motion_job(), tmp_path) as tab:
        hand = Hand(tab, gyroscope=False)
        tab.get_by_label("Label").fill("rest")
        tab.get_by_role("button", name="Record", exact=True).click()
        hand.move(MOTIONS["rest"], tab.get_by_text('This phone has no sensor for "gyro_x"'))
        tab.goto(tab.url.replace("127.0.0.1", HOST))
        expect(tab.locator("#unrecordable")).to_contain_text("only to a page on HTTPS")
        expect(tab.get_by_role("button", name="Record", exact=True)).to_be_hidden()
