"""An alarm as a device tells it: when, why and by which model, and none of its readings."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Verdict = Literal["normal", "fault"]
VERDICTS: tuple[Verdict | None, ...] = (None, "normal", "fault")  # by their numbers on the wire

_Text = Annotated[str, Meta(max_length=200)]
_Number = Annotated[float, Meta(ge=0, le=1e30)]
_Count = Annotated[int, Meta(ge=0, le=2**32)]
_Time = Annotated[float, Meta(ge=0, le=1e11)]


class AlarmRecord(Struct, frozen=True, kw_only=True):
    id: Annotated[str, Meta(pattern="^[0-9a-f]{12}$", max_length=12)]
    device: _Text
    start: _Text  # as the data has its times, or else by the device's clock
    end: _Text  # so far, while it is open
    open: bool
    windows: _Count
    score: _Number  # the highest
    model: _Count  # its round
    cause: Annotated[dict[_Text, _Number], Meta(max_length=8)]  # the channels' shares, the largest first
    raised: _Time  # Unix time
    updated: _Time
    label: Verdict | None = None
