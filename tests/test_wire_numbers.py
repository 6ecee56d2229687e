"""C and TypeScript copy the wire's numbers by hand. They may know fewer than Python, but none that differs."""

import re
from pathlib import Path

import pytest

from edgefl.platforms.web.build import Web
from edgefl_broker.protocol import limits, replies, wire
from edgefl_broker.protocol.capabilities import Capability
from edgefl_broker.protocol.messages import Presence, Status
from edgefl_broker.protocol.notes import Code
from edgefl_broker.protocol.replies import Remark, Section
from edgefl_broker.protocol.tasks import Kind, Option, Role
from edgefl_broker.protocol.training import Optimizer
from edgefl_kernels._quantization import BLOCK

FIRMWARE, WEB = (Path(__file__).parents[1] / "device" / name / "src" for name in ("firmware", "web"))
ENUMS = (Presence, Status, Kind, Option, Role, Remark, Section, Capability, Optimizer, Code)
C_PREFIXES = {Option: "EFL_(WITH_)?", Section: "EFL_TAG_"}
NOT_ON_THE_WIRE = {"EFL_NO_ROLE", "EFL_ROLES"}

CONSTANTS = {
    FIRMWARE / "wire.c": {
        "VERSION": wire.VERSION,
        "MIN_CHUNK": limits.MIN_CHUNK,
        "MAX_CHUNK": limits.MAX_CHUNK,
        "MAX_WINDOW": limits.WINDOW,
        "MAX_BLOB": limits.MAX_BLOB,
    },
    FIRMWARE / "sha256.h": {"EFL_DIGEST": wire.DIGEST_SIZE},
    FIRMWARE / "codec.c": {"BLOCK": BLOCK},
    WEB / "protocol/wire.ts": {"VERSION": wire.VERSION, "DIGEST_SIZE": wire.DIGEST_SIZE},
    WEB / "protocol/messages.ts": {
        "WINDOW": limits.WINDOW,
        "MIN_CHUNK": limits.MIN_CHUNK,
        "MAX_CHUNK": limits.MAX_CHUNK,
    },
    WEB / "protocol/tasks.ts": {"MAX_BLOB": limits.MAX_BLOB},
    WEB / "protocol/transfer.ts": {"CHUNK": limits.WEBSOCKET_CHUNK},
    WEB / "protocol/codecs.ts": {"BLOCK": BLOCK},
    WEB / "training/describe.ts": {"BINS": replies.HISTOGRAM_BINS, "REACH": replies.HISTOGRAM_REACH},
}


def code(path):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL)


def number(expression):
    """Integer arithmetic reads the same in the three languages."""
    return eval(expression, {"__builtins__": {}, "UINT32_C": int})


def enums(path):
    """Each enum's name, if it stands before the braces, and its members."""
    for name, body in re.findall(r"\benum\s+(\w*)\s*{(.*?)}", code(path), re.DOTALL):
        members, value = {}, -1
        for member, given in re.findall(r"(\w+)\s*(?:=([^,]+))?", body):
            members[member] = value = number(given.strip()) if given else value + 1
        yield name, members


def test_each_enum_in_c_is_part_of_one_in_python():
    matched = []
    for _, members in enums(FIRMWARE / "wire.h"):
        known = {name: value for name, value in members.items() if name not in NOT_ON_THE_WIRE}
        fitting = [
            enum
            for enum in ENUMS
            if all(
                enum.__members__.get(re.sub(f"^{C_PREFIXES.get(enum, 'EFL_')}", "", name)) == value
                for name, value in known.items()
            )
        ]
        assert fitting, f"no enum in Python has {known}"
        matched += fitting
    assert set(matched) >= {Presence, Status, Kind, Option, Role, Remark, Section}


@pytest.mark.parametrize("enum", ENUMS, ids=lambda enum: enum.__name__)
def test_each_enum_in_typescript_is_part_of_pythons(enum):
    found = dict(each for path in WEB.glob("protocol/*.ts") for each in enums(path))
    assert found.keys() == {each.__name__ for each in ENUMS}
    theirs = {re.sub("(?<=.)([A-Z])", r"_\1", name).upper(): value for name, value in found[enum.__name__].items()}
    assert theirs
    assert theirs == {name: enum.__members__.get(name) for name in theirs}


@pytest.mark.parametrize("path", CONSTANTS, ids=lambda path: path.name)
def test_limits_and_sizes_agree(path):
    defined = dict(re.findall(r"^(?:#define|(?:export )?const) (\w+) (?:= )?([^;\n]+)", code(path), re.MULTILINE))
    assert {name: number(defined[name]) for name in CONSTANTS[path]} == CONSTANTS[path]


def test_the_page_announces_what_its_platform_says_it_can_do():
    assert set(dict(enums(WEB / "protocol/messages.ts"))["Capability"].values()) == Web.capabilities
