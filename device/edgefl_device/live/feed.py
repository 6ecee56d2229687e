"""What a device's worker needs of data that grows."""

from abc import ABC, abstractmethod

from edgefl_device.data import ReaderSettings, Samples


class Feed(ABC):
    arrived = 0
    """How many samples have come so far, those no longer kept included."""

    @abstractmethod
    def refresh(self, settings: ReaderSettings) -> Samples:
        """The samples so far, the newest last: the very same object while nothing has changed.

        Raises NoSamplesError while there are too few.
        """

    def notes(self) -> list[str]:
        """What the operator should hear of this data."""
        return []
