"""Turning what a strategy sends into named blobs, each made once however many devices get it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from typing_extensions import Self

from edgefl.fleet.boards import board_constants, board_weights, is_board
from edgefl.fleet.model import Model
from edgefl.fleet.schema import Schema
from edgefl.support.tags import stored
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.capabilities import EVERYTHING, Capabilities, Capability
from edgefl_broker.protocol.history import ENTRY_SIZE, pack_history
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.tasks import BlobName, Role
from edgefl_broker.protocol.transfer import CHUNK_HEAD_SIZE, PULL_SIZE
from edgefl_broker.protocol.wire import digest_of, pack_names
from edgefl_device.codecs import Codec, codec_with
from edgefl_device.codecs.differences import apply_difference, model_difference
from edgefl_device.support.payloads import to_array, to_bytes

_MOST_STEPS = 64  # each costs a device that catches up a pull, and a pass over the model
_STEP_COST = ENTRY_SIZE + PULL_SIZE + CHUNK_HEAD_SIZE


@dataclass(frozen=True)
class Blob:
    name: BlobName
    load: Callable[[], bytes]
    parts: tuple["Blob", ...] = ()  # others that it names, which a device may pull too

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls.made_by(lambda: data)

    @classmethod
    def made_by(cls, load: Callable[[], bytes]) -> Self:
        """A blob that is not held in memory: `load` must give the same bytes each time."""
        name = BlobName.of(load())
        if name.length > MAX_BLOB:
            raise EdgeflError(f"A device would be sent {name.length:,} bytes at once; the limit is {MAX_BLOB:,}.")
        return cls(name, load)


@stored("Published")
@dataclass(frozen=True)
class Published:
    """The copy of a model that devices hold, when it travels as quantized differences."""

    source: bytes  # the digest of the exact model that it stands for
    data: bytes
    base: bytes = b""  # the digest of the copy before it
    difference: bytes = b""
    earlier: tuple[tuple[bytes, bytes], ...] = ()  # bases and differences before those, oldest first

    def following(self, model: Model, exact: bytes, codec: Codec) -> "Published":
        """The next copy. It is measured from this copy, not from the exact model, so errors never add up."""
        if exact == self.data or digest_of(exact) == self.source:
            return self
        held = to_array(self.data, (len(self.data) // 4,))
        difference = model_difference(held, model.weights, model.values.buffers, codec)
        earlier = [*self.earlier, (self.base, self.difference)][-_MOST_STEPS:] if self.difference else []
        while earlier and len(difference) + sum(len(one) + _STEP_COST for _, one in earlier) >= len(exact) - _STEP_COST:
            del earlier[0]  # from that far back, the model itself is less to pull
        data = apply_difference(self.data, difference)
        return Published(digest_of(exact), data, digest_of(self.data), difference, tuple(earlier))

    def history(self) -> Blob:
        parts = tuple(Blob.of(difference) for _, difference in self.earlier)
        data = pack_history((base, part.name) for (base, _), part in zip(self.earlier, parts, strict=True))
        return Blob(BlobName.of(data), lambda: data, parts)


class Packer:
    """Serves one exchange. It updates `published` in place."""

    def __init__(self, published: dict[str, Published], codec: Codec) -> None:
        self._published, self._codec = published, codec
        self._capabilities = EVERYTHING - {Capability.CATCH_UP, Capability.NATIVE_ENGINE}
        self._made: dict[tuple[str, int], tuple[object, Any]] = {}

    def serving(self, capabilities: Capabilities) -> "Packer":
        """This exchange, as a device with those capabilities is to get it."""
        packer = Packer(self._published, self._codec)
        packer._capabilities, packer._made = capabilities, self._made
        return packer

    @property
    def to_board(self) -> bool:
        return is_board(self._capabilities)

    def schema(self, schema: Schema) -> dict[Role, Blob]:
        names = {Role.CLASSES: schema.classes, Role.COLUMNS: schema.columns}
        return {role: self.blob(value, pack_names) for role, value in names.items() if value}

    def blob(self, value: Any, encode: Callable[[Any], bytes] = to_bytes) -> Blob:
        blob: Blob = self._once("blob", value, lambda: Blob.of(encode(value)))
        return blob

    def model(self, model: Model) -> dict[Role, Blob]:
        """A device that lacks the job's codec follows a copy of its own, in the codec that stands in for it."""
        program = self.blob(model.program, lambda program: program.data)
        if self.to_board and model.program.frozen:
            forms = {Role.CONSTANTS: board_constants, Role.MODEL: board_weights}
            made = self._once("board", model, lambda: {role: Blob.of(form(model)) for role, form in forms.items()})
            return {Role.PROGRAM: program, **made}
        codec = self._codec if self._codec.needs <= self._capabilities else codec_with(self._codec.fallback)
        copy = "" if codec is self._codec else f"/{codec.id.name}"
        blobs: dict[Role, Blob] = self._once(f"model{copy}", model, lambda: self._weights(model, codec, copy))
        if Capability.CATCH_UP not in self._capabilities:
            blobs = {role: blob for role, blob in blobs.items() if role is not Role.MODEL_HISTORY}
        if model.program.layers and Capability.NATIVE_ENGINE in self._capabilities:
            blobs = {Role.LAYERS: self.blob(model.program.layers, bytes), **blobs}
        return {Role.PROGRAM: program, Role.CONSTANTS: self.blob(model.values.constants), **blobs}

    def validated(self, model: Model) -> dict[Role, Blob]:
        return self.model(self._once("validated", model, lambda: model.validated))

    def _weights(self, model: Model, codec: Codec, suffix: str) -> dict[Role, Blob]:
        exact = model_blob(model)
        if codec.lossless or model.program.frozen:  # solved weights cancel each other, and bear no rounding
            return {Role.MODEL: Blob.of(exact)}
        key = lineage(model) + suffix
        earlier = self._published.get(key)
        copy = earlier.following(model, exact, codec) if earlier else Published(digest_of(exact), exact)
        self._published[key] = copy
        blobs = {Role.MODEL: Blob.of(copy.data)}
        if copy.difference:
            blobs[Role.MODEL_BASE] = Blob(BlobName(len(copy.data), copy.base), bytes)
            blobs[Role.MODEL_DIFFERENCE] = Blob.of(copy.difference)
        if copy.earlier:
            blobs[Role.MODEL_HISTORY] = copy.history()
        return blobs

    def _once(self, kind: str, value: object, make: Callable[[], Any]) -> Any:
        if (kind, id(value)) not in self._made:
            self._made[kind, id(value)] = value, make()  # holding the value keeps its id from being reused
        return self._made[kind, id(value)][1]


def loaders(blobs: Mapping[Role, Blob]) -> dict[bytes, Callable[[], bytes]]:
    """All that a device may pull for a task that names these, by digest."""
    named = [blob for role, blob in blobs.items() if role is not Role.MODEL_BASE]
    return {one.name.digest: one.load for blob in named for one in (blob, *blob.parts)}


def model_blob(model: Model) -> bytes:
    return to_bytes(model.weights) + to_bytes(model.values.buffers)


def lineage(model: Model) -> str:
    """The same for a model and all that it becomes."""
    return f"{model.name}/{model.program.digest.hex()}"
