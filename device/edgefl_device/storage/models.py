"""The model that a device keeps, the one before it, and a record of where it came from."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from edgefl_broker import log
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.wire import digest_of
from edgefl_device.engines.model_file import check_model
from edgefl_device.support.files import write_atomically


class Origin(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    digest: str
    run: int
    round: int
    final: bool


class ModelStore:
    def __init__(self, folder: Path, engine: str | None = None) -> None:
        self._engine = engine  # on which a model is tried
        self.path, self._previous = folder / "model.onnx", folder / "model.previous.onnx"
        self._record = folder / "model.json"

    def keep(self, model: bytes, run: int, round_: int, *, final: bool) -> None:
        """There is a whole model.onnx at every moment, for `predict --follow` and for a power cut."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if model != (held := self._held()):
            check_model(model, self._engine)
            if held and self._is_whole(held):
                self._set_aside(held)
            write_atomically(self.path, model)
        self._write(Origin(digest=digest_of(model).hex(), run=run, round=round_, final=final))
        log.info("%s is in %s", "The final model" if final else f"The model of round {round_}", self.path)

    @property
    def round(self) -> int:
        """Of the model that it holds, or 0."""
        return origin.round if (origin := self._origin()) else 0

    def outdate(self) -> None:
        """Training goes on, so a model that was final no longer is."""
        if (origin := self._origin()) and origin.final:
            self._write(replace(origin, final=False))

    def require_final(self, run: int, round_: int | None) -> None:
        """Raise if there is a model.onnx, but not the one that this run ended with, in that round if it is known."""
        if not self.path.exists():
            log.warning("The job's final model did not reach this device, which has none.")
            return
        origin = self._origin()
        if origin is None or origin.run != run:
            what = "from an earlier run"
        elif origin.digest != digest_of(self._held()).hex():
            what = "not the file that it was sent"
        elif not origin.final or round_ not in (None, origin.round):
            what = f"from round {origin.round}"
        else:
            return
        raise EdgeflError(
            f"The job is finished, but its final model did not reach this device: {self.path} is {what}. "
            "Join again, and repeat the coordinator's `edgefl serve` command, which sends the model again."
        )

    def _held(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError:
            return b""

    def _is_whole(self, held: bytes) -> bool:
        if (origin := self._origin()) and origin.digest == digest_of(held).hex():
            return True
        with suppress(EdgeflError):
            check_model(held, self._engine)
            return True
        return False

    def _set_aside(self, held: bytes) -> None:
        """By a second name where the file system has those, which spares an SD card the copy."""
        link = self._previous.with_suffix(".link")
        try:
            link.unlink(missing_ok=True)
            link.hardlink_to(self.path)
            link.replace(self._previous)
        except OSError:
            write_atomically(self._previous, held)

    def _origin(self) -> Origin | None:
        try:
            return json.decode(self._record.read_bytes(), type=Origin)
        except (OSError, DecodeError):
            return None

    def _write(self, origin: Origin) -> None:
        write_atomically(self._record, json.encode(origin))
