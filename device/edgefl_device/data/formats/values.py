"""One bare value to a message, as ESPHome and Home Assistant send, which its topic must name."""

import re

from edgefl_device.data.formats.base import VALUE, Decoded, Format, Offline, Readings
from edgefl_device.data.formats.lines import decoder_of, text_of
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.sources.base import Message

_PRESENCE_LEVELS = ("/status", "/availability", "/lwt")
_PRESENCE = re.compile(rb'(\{\s*"state"\s*:\s*)?"?(online|offline)"?\s*\}?', re.IGNORECASE)


class Presence(Format):
    """A device's birth and last will."""

    name = "a value for each topic"

    def decode(self, message: Message) -> list[Decoded] | None:
        if not message.origin.lower().endswith(_PRESENCE_LEVELS) or not (said := _PRESENCE.fullmatch(message.data)):
            return None
        return [Offline(message.origin.rpartition("/")[0])] * (said[2].lower() == b"offline")


class Values(Format):
    name = "a value for each topic"

    def __init__(self, settings: ReaderSettings) -> None:
        self._decoder, self._commas = decoder_of(settings.encoding), settings.decimal == ","

    def decode(self, message: Message) -> list[Decoded] | None:
        text = text_of(message.data[:300], self._decoder).strip().strip('"')
        if self._commas:
            text = text.replace(",", ".")
        return None if len(message.data) > 300 or re.search(r"[,;|\t\r\n]", text) else [Readings({VALUE: text})]
