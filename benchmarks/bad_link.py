"""Two devices, each behind its own link of 20 kB/s that is cut every 2 to 5 seconds. Updates are `lenet`-sized."""

import random
import threading
import time
from contextlib import ExitStack

from benchmarks.fleets import bench
from benchmarks.timing import print_table
from tests.support.fleets import deployed, small_job
from tests.support.proxy import Proxy


def cut_often(proxy: Proxy, seed: int, over: threading.Event) -> None:
    chance = random.Random(seed)
    while not over.wait(chance.uniform(2, 5)):
        proxy.cut()


def main() -> None:
    job = small_job("model.args.hidden=[592]", "split.devices=2", "fleet.min_devices=2", "fleet.min_updates=2")
    over, start = threading.Event(), time.monotonic()
    with bench() as live, ExitStack() as stack:
        job, files = deployed(job, live.folder / "data")
        proxies = [stack.enter_context(Proxy(live.broker.port, rate=20_000)) for _ in files]
        stack.callback(over.set)
        for seed, (proxy, (device, data)) in enumerate(zip(proxies, files.items(), strict=True)):
            live.join(job, device, data, proxy.url)
            threading.Thread(target=cut_often, args=(proxy, seed, over)).start()
        summary = live.finish(live.serve(job))
    needed, carried = summary["bytes_up"] + summary["bytes_down"], sum(one.bytes_up + one.bytes_down for one in proxies)
    figures = [
        f"{summary['rounds']} in {time.monotonic() - start:.0f} s",
        str(sum(proxy.connections - 1 for proxy in proxies)),
        f"{needed:,}",
        f"{summary['bytes_resent'] / needed:.1%}",
        f"{carried / needed - 1:.1%}",
    ]
    print_table(
        ["Rounds", "Cuts", "Bytes needed", "Sent again (at most 25%)", "Extra on the link, MQTT included"], [figures]
    )


if __name__ == "__main__":
    main()
