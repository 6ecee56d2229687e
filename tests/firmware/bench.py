"""The C library under the sanitizers, with the test as its coordinator, beside a Python device given the same."""

import itertools
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefl.fleet.packing import Packer
from edgefl.platforms.firmware.image import sample_image
from edgefl.platforms.firmware.library import write_library
from edgefl_broker.protocol.messages import Ack, Chunk, Hello, Offer, Presence, Pull, Status, Welcome, decode
from edgefl_broker.protocol.replies import Reply
from edgefl_broker.protocol.tasks import BlobName, Role
from edgefl_broker.protocol.transfer import Download, InMemory, Pace, answer
from edgefl_device.codecs import codec_with
from edgefl_device.data import Samples
from edgefl_device.engines.runtime import Runtime
from edgefl_device.storage.state import State
from edgefl_device.tasks.local import LocalData
from edgefl_device.tasks.work import Work
from tests.support.programs import require

SESSION = 0xF00DCAFE
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
SANITIZERS = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def gcc(*arguments, **options):
    done = subprocess.run([require("gcc"), *STRICT, *arguments, "-lm"], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[:3000]


def built_driver(design, folder):
    write_library(design, folder)
    source = Path(__file__).with_name("driver.c")
    floor = [] if design.program.frozen or not design.states else ["-DEDGEFL_MIN_SUMMED=1"]  # as `in_python` has it
    gcc(*SANITIZERS, *floor, "-Iinclude", *folder.glob("src/*.c"), source, "-o", "driver", cwd=folder)
    return folder / "driver"


def noise(design, count=23):
    """Samples that are not centred, of all classes but the last."""
    random, schema = np.random.default_rng(0), design.schema
    values = 1 + 2 * random.standard_normal((count, *schema.shape), np.float32)
    labels = random.integers(len(schema.classes) - 1, size=count)
    names = {"classes": schema.classes, "columns": schema.columns}
    return Samples(values=values, rows=np.arange(count), labels=labels, timed=bool(design.job.data.time), **names)


class Bench:
    def __init__(self, design, driver, samples=None):
        self.design, self.samples = design, noise(design) if samples is None else samples
        self.pulled, self.heard, self.published, self.lose = [], [], {}, lambda: False
        self._process = subprocess.Popen([driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._numbers, self._states, self._runtime = itertools.count(1), {}, Runtime()
        channels = design.schema.shape[0]
        constants = design.model.values.constants.copy()
        constants[: 2 * channels] = np.linspace(1, 2, 2 * channels)
        self.model = replace(design.model, values=replace(design.model.values, constants=constants))
        self.reset()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        assert self._process.returncode == 0

    def command(self, *words):
        print(*(f"x{word.hex()}" if isinstance(word, bytes) else word for word in words), file=self._process.stdin)
        self._process.stdin.flush()
        lines = []
        while (line := self._process.stdout.readline()) != ".\n":
            assert line, "the driver died; its last words are on standard error"
            lines.append(line.rstrip("\n"))
        return lines

    def reset(self):
        assert self.command("start", sample_image(self.design, "mcu", self.samples)) == ["0"]
        self.send(Welcome(status=Status.RUNNING, session=SESSION, run=1, heartbeat=5))
        (self.hello,) = self.poll()
        assert Presence.READY in self.hello.presence

    def hold(self, samples):
        """Other samples, without a reset."""
        self.samples = samples
        self.command("hold", sample_image(self.design, "mcu", samples))

    def send_bytes(self, kind, payload):
        self.command("receive", f"edgefl/{self.design.job.name}/down/mcu/{kind}".encode(), payload)

    def send(self, message):
        if not self.lose():
            self.send_bytes(message.KIND, message.encode())

    def poll(self, milliseconds=0, most=100_000):
        """What it publishes until it is idle, with that much time passing before each slice of work."""
        messages = []
        for topic, payload in map(str.split, self.command("poll", milliseconds, most)):
            prefix, _, kind = topic.rpartition("/")
            assert prefix == f"edgefl/{self.design.job.name}/up/mcu"
            messages.append(decode(kind, bytes.fromhex(payload)))
        self.heard += messages
        return [message for message in messages if not self.lose()]

    def task(self, request, config=None, *, bits_down=32, schema=None, **fields):
        """A task as the coordinator packs it, and its blobs."""
        packer = Packer(self.published, codec_with(bits_down))
        packer = packer.serving(self.hello.capabilities) if self.model.program.frozen else packer
        task, blobs = request.pack(packer, config or self.design.job.config())
        if Role.PROGRAM in blobs:
            blobs = packer.schema(schema or self.design.schema) | blobs
        names = {role: blob.name for role, blob in blobs.items()}
        task = replace(task, **{"id": SESSION << 32 | next(self._numbers), "codec": 32, "blobs": names} | fields)
        return task, {role: blob.load() for role, blob in blobs.items()}

    def in_c(self, task, blobs, milliseconds=0):
        roles = {name.digest: role for role, name in task.blobs.items()}
        offer, data, begun = None, b"", False
        for _ in range(3000):
            if offer and len(data) == offer.length:
                assert Download(BlobName(offer.length, offer.digest), InMemory(data), Pace(256)).intact()
                self.send(Ack(task.id))
                return Reply.decode(data)
            if offer:
                self.send(Pull(offer.digest, len(data), min(2048, offer.length - len(data)), 256))
            elif not begun:
                self.send(task)
            for message in self.poll(milliseconds) or self.poll(500, 1):
                begun |= not isinstance(message, Hello)
                if isinstance(message, Pull):
                    role = roles[message.digest]
                    self.pulled.append((role, message.length))
                    for chunk in answer(message, InMemory(blobs[role]), len(blobs[role])):
                        self.send(chunk)
                elif isinstance(message, Offer) and message.task == task.id:
                    offer, data = message, data if offer == message else b""
                elif isinstance(message, Chunk) and message.offset == len(data):
                    data += message.data
        raise AssertionError("no reply")

    def in_python(self, task, blobs):
        settings = replace(self.design.job.reader(self.design.validation, self.design.job.seed), hold_out="sample")
        data = LocalData(self.samples, settings, key=0)
        done = Work(task, blobs, self._states.get(task.after, State()), data, self._runtime).perform()
        self._states[task.id] = done.state
        return done.reply

    def origin(self):
        """Where the model that it predicts with came from, and that model's round."""
        origin, number = map(int, self.command("model")[0].split())
        return ("absent", "in training", "earlier", "interim", "final")[origin], number

    def predict(self, x):
        label, scores = self.command("predict", x.astype("<f4").tobytes())[0].split()
        return int(label), np.frombuffer(bytes.fromhex(scores), "<f4")


def mangled(payload, dice):
    """Cut short, lengthened, with a few bytes changed, or with a field at an extreme."""
    data, at = bytearray(payload), dice.randrange(min(len(payload), dice.choice([24, 999])))
    match dice.randrange(4):
        case 0:
            del data[at:]
        case 1:
            data += dice.randbytes(dice.choice([1, 20, 700]))
        case 2:
            for _ in range(dice.randint(1, 3)):
                data[dice.randrange(len(data))] = dice.randrange(256)
        case 3:
            data[at : at + 4] = dice.choice([b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\x80\x7f"])
    return bytes(data)
