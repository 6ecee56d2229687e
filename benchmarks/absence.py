"""What one device costs a fleet of three `edgefl join` processes, with a heartbeat of 1 s and a timeout of 120 s."""

import signal
import sys
import time

from benchmarks.fleets import bench
from benchmarks.timing import print_table
from edgefl_broker.protocol.messages import Hello, Presence
from tests.support.fleets import deployed, small_job, until

_WINDOW = 6.0
_LOOP = """
import paho.mqtt.client as mqtt
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", {port})
while True:
    client.publish("edgefl/test/up/loop/hello", {hello!r})
    while client.want_write():
        client.loop(0.01)
"""


def main() -> None:
    fleet = ["fleet.min_devices=3", "fleet.heartbeat=1", "fleet.round_timeout=120", "fleet.keep_rounds=1000000"]
    fleet += ["fleet.every=0"]  # or it would wait for new data, once the model has stopped improving
    rows = []
    with bench() as live:
        job, files = deployed(
            small_job("split.devices=3", "rounds=forever", "privacy.secure_aggregation=false", *fleet),
            live.folder / "data",
        )
        devices = {name: live.join(job, name, data) for name, data in files.items()}
        live.serve(job)

        def measure(what: str) -> None:
            before, start = len(live.rounds()), time.monotonic()
            time.sleep(_WINDOW)
            until(lambda: len(live.rounds()) > before + 1)
            rounds = live.rounds()[before:]
            longest = max(line["seconds"] for line in rounds)
            rows.append([what, f"{len(rounds) / (time.monotonic() - start):.1f}", f"{longest:.2f} s"])

        until(lambda: len(live.rounds()) > 5)
        measure("Nothing")
        code = _LOOP.format(port=live.broker.port, hello=Hello(presence=Presence.READY).encode())
        loop = live.start([sys.executable, "-c", code])
        measure("A fourth says hello as fast as it can")
        loop.kill()
        for name, how in (("device-0", signal.SIGTERM), ("device-1", signal.SIGKILL)):
            time.sleep(1)
            devices[name].send_signal(how)
            measure(f"A device gets {how.name}")
    print_table(["What happens", "Rounds a second", "The longest round"], rows)


if __name__ == "__main__":
    main()
