"""A program written against a release keeps working: today offers all that it did, with the same meaning."""

import json
from pathlib import Path

import pytest

from edgefl.job import load_job
from edgefl.strategies.registry import build_strategy
from tests.support import surface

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


@pytest.fixture(params=sorted(Path(__file__).parent.glob("stored/names-*.json")), ids=lambda path: path.stem)
def released(request):
    names = json.loads(request.param.read_text())
    for objective in (names["parameters"]["edgefl.init"]["objective"], names["commands"]["edgefl init"]["--objective"]):
        del objective["default"]  # which is now for the data to choose, and without data what it was
    return names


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


def test_job_keys_remain(released):
    then, now = released["job_defaults"], surface.job_defaults()
    assert {"fleet.codec", "models.NAME.min_memory", "strategy fedprox: mu"} <= then.keys()
    assert then.keys() <= now.keys()


def test_job_keys_take_every_word_that_they_took(released):
    assert ['fleet.codec="int4"'] in released["job_choices"]
    for overrides in released["job_choices"]:
        forecast = ["data.target=a"] * ('objective.kind="forecast"' in overrides)
        build_strategy(load_job({}, [*overrides, *forecast, "data.window=4"]))


def test_the_c_header_keeps_its_declarations_and_only_appends_to_its_types(released, tmp_path):
    (names, types), (names_now, types_now) = released["header"], surface.declarations(tmp_path)
    assert {"EDGEFL_CHUNK", "bool edgefl_poll(void)"} <= set(names) <= set(names_now)
    assert "uint32_t boot" in types["edgefl_config"]
    assert {name: types_now[name][: len(members)] for name, members in types.items()} == types
