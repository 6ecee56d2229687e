"""What every platform is."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Literal

import edgefl_device
from edgefl.job import Job
from edgefl.privacy import privacy_capabilities
from edgefl.strategies.registry import build_strategy, capabilities_needed
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import Capabilities, Capability, in_words


class Platform(ABC):
    device: ClassVar[str]  # as a message names one
    capabilities: ClassVar[Capabilities]  # the most that its hello can announce
    cure: ClassVar[str] = ""

    @abstractmethod
    def build(self, out: Path) -> None:
        """Write what such a device is given."""

    @classmethod
    def refusals(cls, job: Job) -> list[str]:
        """Why it cannot take part in that job, a sentence for each reason."""
        needed = capabilities_needed(job, build_strategy(job), validation=True)
        if Capability.READER_SETTINGS in cls.capabilities:
            needed |= job.reader().needs
        found = []
        if privacy_capabilities(job) - cls.capabilities:
            masks = "" if Capability.SECURE_AGGREGATION in cls.capabilities else "mask its updates or "
            found.append(f"{cls.device.capitalize()} cannot {masks}add noise, as [privacy] demands.")
        if lacking := needed - cls.capabilities:
            found.append(f"This job needs what {cls.device} cannot do: {in_words(lacking)}.")
        return found

    @classmethod
    def require(cls, job: Job) -> None:
        if found := cls.refusals(job):
            raise EdgeflError(" ".join([*found, cls.cure]))


def asset_folder(name: Literal["firmware", "web"]) -> Path:
    """The C or TypeScript sources. A wheel has them inside edgefl_device, and a checkout beside it."""
    package = Path(edgefl_device.__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name
