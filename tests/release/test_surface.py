"""A program written against the release keeps working: today offers all that it did, with the same meaning."""

import re
import subprocess

import pytest

from edgefl.job import load_job
from edgefl.strategies.registry import build_strategy
from tests.release import surface
from tests.support.programs import require
from tests.support.release import ROOT, release_folder, released_call

# As the release's python.md and strategies.md list them.
MEMBERS = [
    f"edgefl.{owner}.{member}"
    for owner, members in {
        "Result": "folder accuracy accuracy_kind accuracy_source rounds bytes_up bytes_down seconds",
        "strategies.Fleet": "round size classes devices sample random new_model run ask label_counts",
        "strategies.Strategy": "personal aggregate start step outcome",
        "strategies.Aggregator": "__call__ by",
        "strategies.Model": "weights with_weights moved_by",
        "strategies.Change": "weights buffers",
        "strategies.Update": "device samples steps loss weights",
        "strategies.Evaluation": "device samples correct loss",
        "strategies.Statistics": "device classes counts means scatter",
    }.items()
    for member in members.split()
]
# Only edgefl makes these, or the docs name only some of their arguments.
DOCUMENTED_ARGUMENTS = {
    "edgefl.Result": "",
    **{f"edgefl.strategies.{name}": "" for name in ("Fleet", "Model", "Update", "Evaluation", "Statistics")},
    "edgefl.strategies.Aggregator": "",
    "edgefl.strategies.Train": "model proximal control shared steps learning_rate",
    "edgefl.strategies.Evaluate": "model on_training_part",
    "edgefl.strategies.ClassStatistics": "model scatter",
    "edgefl.strategies.Outcome": "models assigned",
}
PROGRAMS = {
    "mlp": ({"source": "mlp"}, [8], "Plain"),
    "lenet": ({"source": "lenet"}, [1, 28, 28], "Plain"),
    "cnn": ({"source": "cnn"}, [3, 16, 16], "Plain"),
    "ds-cnn": ({"source": "ds-cnn"}, [1, 16, 16], "Plain"),
    "cnn1d": ({"source": "cnn1d"}, [6, 64], "Plain"),
    "prototypes": ({"source": "mlp", "args": {"hidden": [9, 7], "features": 5}}, [8], "WithPrototypes"),
    "frozen": ({"source": "cnn", "args": {"widths": [4], "features": 5}, "train": ["head"]}, [8, 8], "Plain"),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    with released_call(surface.everything, MEMBERS, PROGRAMS, tmp_path_factory.mktemp("released")) as result:
        return result()


def breaks(then, now, documented=None):
    """The arguments or flags that are gone, have changed, or are new and required."""
    kept = [name for name in then if documented is None or name in documented]
    changed = [
        name for name in kept if name not in now or any(now[name].get(k, ...) != v for k, v in then[name].items())
    ]
    required = [name for name in now if name not in then and "default" not in now[name]]
    return changed + (required if documented != [] else [])


def test_python_names_and_their_arguments_remain(released):
    assert {"edgefl.serve", "edgefl.strategies.Train", "edgefl_kernels.quantize"} <= set(released["exported"])
    assert set(released["exported"]) <= set(surface.exported())
    documented = {name: arguments.split() for name, arguments in DOCUMENTED_ARGUMENTS.items()}
    found = {
        name: breaks(then, surface.parameters(name), documented.get(name))
        for name, then in released["parameters"].items()
    }
    assert {name: broken for name, broken in found.items() if broken} == {}


def test_commands_and_their_flags_remain(released):
    then, now = released["commands"], surface.commands()
    assert "--coordinator" in then["edgefl broker add"]
    assert then.keys() <= now.keys()
    assert {name: broken for name in then if (broken := breaks(then[name], now[name]))} == {}


def test_job_keys_keep_their_defaults(released):
    then, now = released["job_defaults"], surface.job_defaults()
    assert {"fleet.codec", "models.NAME.min_memory", "strategy fedprox: mu"} <= then.keys()
    assert {key: now.get(key, "gone") for key in then} == then


def test_job_keys_take_every_word_that_they_took(released):
    assert ['fleet.codec="int4"'] in released["job_choices"]
    for overrides in released["job_choices"]:
        build_strategy(load_job({}, overrides))


def test_programs_keep_the_digests_that_firmware_pins(released, tmp_path):
    assert len(set(released["digests"].values())) == len(PROGRAMS)
    assert {name: surface.digest(*each, tmp_path / name) for name, each in PROGRAMS.items()} == released["digests"]


def declarations(root, scratch):
    """The C header's macros, constants, fields and functions, with its comments and spacing gone."""
    (scratch / "edgefl.h").write_text((root / "device/firmware/include/edgefl.h").read_text())
    command = [require("gcc"), "-fpreprocessed", "-dD", "-E", "-P", scratch / "edgefl.h"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    macros = re.findall(r"^#define (\w+)", text, re.MULTILINE)
    code = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    enums = {name: re.findall(r"[^,\s][^,]*", body) for body, name in re.findall(r"enum {(.*?)} (\w+)", code, re.S)}
    structs = {name: body.split(";")[:-1] for body, name in re.findall(r"struct {(.*?)} (\w+)", code, re.S)}
    members = {name: [" ".join(each.split()) for each in found] for name, found in (enums | structs).items()}
    statements = [" ".join(each.split()) for each in re.sub(r"typedef \w+ {.*?}", "", code, flags=re.S).split(";")]
    return set(macros) | {each for each in statements if "(" in each or "[" in each}, members


def test_the_c_header_keeps_its_declarations_and_only_appends_to_its_types(tmp_path):
    (names, types), (names_now, types_now) = declarations(release_folder(), tmp_path), declarations(ROOT, tmp_path)
    assert {"EDGEFL_CHUNK", "bool edgefl_poll(void)"} <= names <= names_now
    assert "uint32_t boot" in types["edgefl_config"]
    assert {name: types_now[name][: len(members)] for name, members in types.items()} == types
