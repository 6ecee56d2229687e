"""Turning what a strategy sends into named blobs, each made once however many devices get it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from typing_extensions import Self

from edgefl.fleet.model import Model
from edgefl.fleet.schema import Schema
from edgefl_broker.errors import EdgeflError
from edgefl_broker.protocol.limits import MAX_BLOB
from edgefl_broker.protocol.tasks import BlobName, Role
from edgefl_broker.protocol.wire import digest_of, pack_names
from edgefl_device.codecs import Codec
from edgefl_device.codecs.differences import apply_difference, model_difference
from edgefl_device.payloads import to_array, to_bytes


@dataclass(frozen=True)
class Blob:
    name: BlobName
    load: Callable[[], bytes]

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


@dataclass(frozen=True)
class Published:
    """The copy of a model that devices hold, when it travels as quantized differences."""

    source: bytes  # the digest of the exact model that it stands for
    data: bytes
    base: bytes = b""  # the digest of the copy before it
    difference: bytes = b""

    def following(self, model: Model, exact: bytes, codec: Codec) -> "Published":
        """The next copy. It is measured from this copy, not from the exact model, so errors never add up."""
        if digest_of(exact) == self.source:
            return self
        held = to_array(self.data, (len(self.data) // 4,))
        difference = model_difference(held, model.weights, model.values.buffers, codec)
        return Published(digest_of(exact), apply_difference(self.data, difference), digest_of(self.data), difference)


class Packer:
    """Serves one exchange. It updates `published` in place."""

    def __init__(self, published: dict[str, Published], codec: Codec) -> None:
        self._published, self._codec = published, codec
        self._made: dict[tuple[str, int], tuple[object, Any]] = {}

    def schema(self, schema: Schema) -> dict[Role, Blob]:
        names = {Role.CLASSES: schema.classes, Role.COLUMNS: schema.columns}
        return {role: self.blob(value, pack_names) for role, value in names.items() if value}

    def blob(self, value: Any, encode: Callable[[Any], bytes] = to_bytes) -> Blob:
        blob: Blob = self._once("blob", value, lambda: Blob.of(encode(value)))
        return blob

    def model(self, model: Model) -> dict[Role, Blob]:
        blobs: dict[Role, Blob] = self._once("model", model, lambda: self._weights(model))
        program = self.blob(model.program, lambda program: program.data)
        return {Role.PROGRAM: program, Role.CONSTANTS: self.blob(model.values.constants), **blobs}

    def _weights(self, model: Model) -> dict[Role, Blob]:
        exact = to_bytes(model.weights) + to_bytes(model.values.buffers)
        if self._codec.lossless:
            return {Role.MODEL: Blob.of(exact)}
        key = lineage(model)
        earlier = self._published.get(key)
        copy = earlier.following(model, exact, self._codec) if earlier else Published(digest_of(exact), exact)
        self._published[key] = copy
        blobs = {Role.MODEL: Blob.of(copy.data)}
        if copy.difference:
            blobs[Role.MODEL_BASE] = Blob(BlobName(len(copy.data), copy.base), bytes)
            blobs[Role.MODEL_DIFFERENCE] = Blob.of(copy.difference)
        return blobs

    def _once(self, kind: str, value: object, make: Callable[[], Any]) -> Any:
        if (kind, id(value)) not in self._made:
            self._made[kind, id(value)] = value, make()  # holding the value keeps its id from being reused
        return self._made[kind, id(value)][1]


def lineage(model: Model) -> str:
    """The same for a model and all that it becomes."""
    return f"{model.name}/{model.program.digest.hex()}"
