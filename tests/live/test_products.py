"""Each row of the table in docs/reference/formats.md, with payloads shaped as that product's own documents show."""

import re
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
import tomli

from edgefl_broker.mqtt.access import Access
from edgefl_broker.mqtt.link import Link
from edgefl_device.data.faults import NoSamplesError
from edgefl_device.data.live.topic_watch import listening_feed, recorded_feed
from edgefl_device.data.sources.topics import Topic
from tests.support.brokers import Mosquitto
from tests.support.fleets import until
from tests.support.messages import START, encoded, from_file, keys, metric, rows_of, sparkplug

PAGE = Path(__file__).parents[2] / "docs/reference/formats.md"
STEPS = range(8)


def table():
    lines = PAGE.read_text().split("## What to type")[1].split("##")[0].splitlines()
    for product, topic, typed, _ in [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")][1:]:
        yield product, "".join(re.findall("`(.*)`", topic)), tomli.loads("\n".join(re.findall("`(.*?)`", typed)))


def date(step, form="%Y-%m-%dT%H:%M:%S"):
    return datetime.fromtimestamp(START + 60 * step, timezone.utc).strftime(form)


def tasmota(n):
    for plug, base in (("fridge", 0), ("freezer", 100)):
        energy = {"TotalStartTime": date(-999), "Total": 3.1, "Power": base + n, "Factor": 0.9, "Voltage": 230 - n}
        yield f"tele/{plug}/SENSOR", {"Time": date(n), "ENERGY": energy}
        yield f"tele/{plug}/STATE", {"Time": date(n), "UptimeSec": 60 * n, "POWER": "ON"}


def esphome(n):
    if not n:
        yield "shed/status", "online"
    yield "shed/debug", "\x1b[0;36m[D][sensor:094]: 'Temperature': Sending state 20.00000 °C\x1b[0m"
    if n % 4 == 0:
        yield "shed/binary_sensor/door/state", "ON" if n else "OFF"
    yield "shed/sensor/temperature/state", f"{20 + n}.0"
    yield "shed/sensor/wifi_signal/state", "-61"
    yield "shed/sensor/humidity/state", f"{40 - n}"


def zigbee2mqtt(n):
    yield "zigbee2mqtt/bridge/logging", {"level": "info", "message": "MQTT publish"}
    yield "zigbee2mqtt/kitchen", {"battery": 91, "humidity": 44.7, "linkquality": 120, "temperature": 20 + n}
    yield "zigbee2mqtt/kettle", {"power": n, "state": "ON" if n % 2 else "OFF", "temperature": 31, "update": None}


def home_assistant(n):
    if n % 4 == 0:
        yield "homeassistant/binary_sensor/cellar_door/state", "on" if n else "off"
    yield "homeassistant/sun/sun/state", "above_horizon"
    yield "homeassistant/sensor/cellar_temperature/state", f"{20 + n}.0"
    yield "homeassistant/sensor/cellar_temperature/unit_of_measurement", '"°C"'


def things_network(n):
    for device, base in (("east", 0), ("west", 100)):
        ids = {"device_id": device, "application_ids": {"application_id": "farm"}, "dev_eui": "00112233445566AA"}
        radio = [{"gateway_ids": {"gateway_id": f"mast-{g}"}, "rssi": -80 - g, "snr": 5.5} for g in range(1 + n % 2)]
        uplink = {"f_port": 1, "f_cnt": n + 1, "frm_payload": "AQI=", "rx_metadata": radio}
        uplink["decoded_payload"] = {"temperature": base + n, "luminosity": n / 8}
        event = {"end_device_ids": ids, "correlation_ids": ["as:up:01"], "received_at": date(n) + ".234456789Z"}
        yield f"v3/farm@ttn/devices/{device}/up", {**event, "uplink_message": uplink}


def telegraf(n):
    for host, base in (("one", 0), ("two", 100)):
        for name, tags, fields in (
            ("cpu", {"cpu": "cpu0"}, {"usage_idle": 3.5}),
            ("cpu", {"cpu": "cpu-total"}, {"usage_idle": base + n}),
            ("disk", {"path": "/"}, {"used_percent": 77.0}),
            ("mem", {}, {"used_percent": 50 - n}),
        ):
            point = {"fields": fields, "name": name, "tags": {**tags, "host": host}, "timestamp": START + 10 * n}
            series, values = (",".join(f"{k}={v}" for k, v in point[part].items()) for part in ("tags", "fields"))
            line = f"{name},{series} {values} {point['timestamp']}000000000\n"
            yield f"telegraf/{host}/{name}", line if host == "one" else point


def sparkplug_b(n):
    if not n:
        session = metric(name="bdSeq", datatype=4, long=0) + metric(name="Node Control/Rebirth", datatype=11, boolean=0)
        yield "spBv1.0/plant/NBIRTH/edge", sparkplug(0, session)
    for device, base in (("pump-1", 0), ("pump-2", 100)):
        flow = {"alias": base + 1, "timestamp": 1000 * (START + n), "float": np.float32(base + n)}
        heat = {"alias": base + 2, "timestamp": 1000 * (START + n), "int": (-5 - n // 4) % 2**32}
        if n:
            metrics = metric(**flow) + metric(**heat) * (n == 4)
        else:
            metrics = metric(name="Inputs/Flow", datatype=9, **flow)
            metrics += metric(name="Inputs/Temperature", datatype=2, **heat)
        yield f"spBv1.0/plant/{'DDATA' if n else 'DBIRTH'}/edge/{device}", sparkplug(n, metrics)


PRODUCTS = {
    "Tasmota": (tasmota, lambda n: [[n, 230 - n], [100 + n, 230 - n]]),
    "ESPHome": (esphome, lambda n: [[20 + n, 40 - n, n // 4]]),
    "Zigbee2MQTT": (zigbee2mqtt, lambda n: [[20 + n, n, n % 2]]),
    "Home Assistant": (home_assistant, lambda n: [[20 + n, n // 4]]),
    "The Things Network": (things_network, lambda n: [[n, n / 8], [100 + n, n / 8]]),
    "Telegraf": (telegraf, lambda n: [[n, 50 - n], [100 + n, 50 - n]]),
    "Sparkplug": (sparkplug_b, lambda n: [[n, -5 - n // 4], [100 + n, -5 - n // 4]]),
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("products"), "log_type all") as running:
        yield running


def test_the_table_has_every_product():
    assert {product for product, topic, _ in table() if topic} == PRODUCTS.keys()


@pytest.mark.parametrize(("product", "pattern", "typed"), [row for row in table() if row[1]], ids=str)
def test_a_product_trains_and_is_scored_as_the_table_says(product, pattern, typed, broker, tmp_path):
    (messages, rows), settings, scored = PRODUCTS[product], keys(window=7, **typed), []
    expected = np.array([rows(n) for n in range(7)]).transpose(1, 0, 2).tolist()
    topic, subscribed = Topic.parse(f"{broker.url}/{pattern}"), broker.log.read_text().count("Sending SUBACK")
    with ExitStack() as stack:
        sensor = stack.enter_context(Link(Access(broker.url), "sensor", []))
        training = stack.enter_context(recorded_feed(topic, None, tmp_path, 0))
        scoring = stack.enter_context(listening_feed(topic, tmp_path))
        until(lambda: broker.log.read_text().count("Sending SUBACK") == subscribed + 2 and not sensor.problem)

        def caught_up():
            scored.extend(window for samples in scoring.take(settings) for window in rows_of(samples))
            with suppress(NoSamplesError):
                return len(training.refresh(settings)) == len(scored) == len(expected)

        caught_up()
        for n in STEPS:
            for name, payload in messages(n):
                sensor.publish(name, encoded(payload))
        until(caught_up, 30)
        assert rows_of(training.refresh(settings)) == scored == expected
        assert training.notes() == []


def test_the_history_of_home_assistant_reads_as_the_table_says(tmp_path):
    [typed] = [typed for _, topic, typed in table() if not topic]
    lines = ["entity_id,state,last_changed"]
    lines += [f"binary_sensor.door,{'on' if n else 'off'},{date(n)}.100Z" for n in (0, 4)]
    lines += [f"sensor.temperature,{20 + n % 3},{date(n)}.400Z" for n in STEPS]
    samples = from_file(tmp_path, lines, keys(window=8, **typed), "history.csv")
    assert (rows_of(samples), samples.notes) == ([[[n // 4, 20 + n % 3] for n in STEPS]], ())
