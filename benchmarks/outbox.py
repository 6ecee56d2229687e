"""200 seeded kills and stalls of the broker and of `predict --follow --publish`, while a log grows and is rotated.

Every alarm must reach a subscriber that has a persistent session, and each row must have one id however often it comes.
"""

import json
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from subprocess import DEVNULL, Popen

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.timing import print_table
from tests.edgefl.commands.test_predict import other_model
from tests.support.brokers import Mosquitto
from tests.support.fleets import command

MISHAPS, READINGS_A_SECOND = 200, 40


def write(log: Path, written: dict[int, bool], stop: threading.Event) -> None:
    """A window has two rows, and one window in five is an alarm. Its time is its number."""
    chance = random.Random(0)
    while not stop.wait(2 / READINGS_A_SECOND):
        if len(written) % 1000 == 999:
            log.rename(log.with_suffix(f".csv.{len(written)}"))
            log.write_text("t,a\n")
        last, alarm = 2 * len(written) + 1, chance.random() < 0.2
        with log.open("a") as file:
            file.write(f"{last - 1},{chance.random() / 2:.6f}\n{last},{alarm + chance.random() / 2:.6f}\n")
        written[last] = alarm


def wait_for_news(ids: dict[int, list[str]], since: int) -> None:
    deadline = time.monotonic() + 60
    while max(list(ids), default=0) <= since and time.monotonic() < deadline:
        time.sleep(0.05)


def run(folder: Path, mishaps: int) -> list[str]:
    chance, done, written, stop = random.Random(1), Counter[str](), dict[int, bool](), threading.Event()
    model, log = other_model(folder / "model.onnx", "anomaly", ["anomaly"], ["a"]), folder / "log.csv"
    log.write_text("t,a\n")
    ids: dict[int, list[str]] = defaultdict(list)
    with Mosquitto(folder, f"persistence true\npersistence_location {folder}/\nmax_queued_messages 100000") as broker:
        client = Client(CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        client.on_message = lambda _, __, got: ids[(one := json.loads(got.payload))["time"]].append(one["id"])
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", broker.port)
        client.subscribe("results", 1)
        client.loop_start()
        time.sleep(1)
        broker.process.send_signal(signal.SIGUSR1)  # it saves the session now, and from then on only every half hour
        arguments = command("predict", model, log, "--follow", "--publish", f"{broker.url}/results", "--state", folder)
        publisher = Popen(arguments, stdout=DEVNULL)
        threading.Thread(target=write, args=(log, written, stop), daemon=True).start()
        try:
            for number in range(mishaps):
                if not number or chance.random() < 0.5:  # otherwise it may strike during the recovery
                    wait_for_news(ids, max(written, default=0))
                time.sleep(chance.uniform(0, 1))
                victim, how = chance.choice(["broker", "publisher"]), chance.choice(["kill", "stall", "stall, kill"])
                process = broker.process if victim == "broker" else publisher
                if publisher.poll() is not None:
                    raise RuntimeError("The publisher ended by itself.")
                if "stall" in how:
                    process.send_signal(signal.SIGSTOP)
                    time.sleep(chance.uniform(0.1, 1.5))
                process.send_signal(signal.SIGKILL if "kill" in how else signal.SIGCONT)
                if "kill" in how:
                    process.wait()
                    publisher = publisher if victim == "broker" and broker.start() else Popen(arguments, stdout=DEVNULL)
                done[victim] += 1
            stop.set()
            deadline, alarms = time.monotonic() + 60, {row for row, alarm in written.items() if alarm}
            while time.monotonic() < deadline and not ids.keys() >= written.keys():
                time.sleep(0.2)
        finally:
            publisher.kill()
            client.loop_stop()
    lost = written.keys() - ids.keys()
    figures = [done["broker"], done["publisher"], len(alarms), len(lost & alarms), len(written) - len(alarms)]
    figures += [len(lost - alarms), sum(len(each) - 1 for each in ids.values())]
    figures += [sum(len(set(each)) > 1 for each in ids.values()), len(ids) - len({each[0] for each in ids.values()})]
    return [f"{figure:,}" for figure in figures]


if __name__ == "__main__":
    header = ["Mishaps of the broker", "Of the publisher", "Alarms", "Lost", "Other results", "Lost", "Repeats"]
    with tempfile.TemporaryDirectory(prefix="edgefl-bench-") as scratch:
        figures = run(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else MISHAPS)
    print_table([*header, "Rows with two ids", "Ids of two rows"], [figures])
