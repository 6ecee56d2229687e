"""Devices that joined with unrelated labels by mistake, and have come back with the right ones."""

from edgefl.coordinator.joining.census import Census
from edgefl.fleet.descriptions import Introduce
from edgefl.fleet.fleet import Fleet
from edgefl_device.data import class_key


class Slips:
    def __init__(self, census: Census) -> None:
        self._census = census
        self._asked: set[tuple[str, int]] = set()  # devices, each with a boot

    def mended(self, fleet: Fleet) -> list[str]:
        """Those that had several classes, all their own, and now have the others' in their place.

        A device whose log rolls on is not asked: it may only have left those states behind, and they are worth keeping.
        """
        present, known = fleet.present, set(map(class_key, fleet.classes))
        earlier = {
            device: set(map(class_key, self._census.devices[device]["classes"]))
            for device in self._census.record.get("unrelated", ())
            if device in present and not present[device].arrived and (device, present[device].boot) not in self._asked
        }
        asked = [device for device, own in earlier.items() if len(own) > 1]
        mended = []
        for one in fleet.tasks.aside(dict.fromkeys(asked, Introduce()))[0] if asked else ():
            self._asked.add((one.device, present[one.device].boot))
            if (now := set(map(class_key, one.classes))) & known and not now & earlier[one.device]:
                mended.append(one.device)
        return sorted(mended)
