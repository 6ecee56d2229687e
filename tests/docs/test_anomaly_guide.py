import json
import re
from pathlib import Path

from tests.support.brokers import free_ports
from tests.support.fleets import metrics
from tests.support.programs import require
from tests.support.shell import run_script

ROOT = Path(__file__).parents[2]


def test_three_pumps_learn_what_is_normal_and_a_fault_raises_an_alarm(tmp_path):
    text = (ROOT / "docs/guides/detect-anomalies.md").read_text()
    assert re.findall(r"```toml\n(.*?)```", text, re.S) == [(ROOT / "examples/pumps/job.toml").read_text()]
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("18830", str(*free_ports(1)))
    script = script.replace("cp -r examples", f"cp -r '{ROOT}/examples'")
    # On a loaded machine the readings from before the fault may take more than the guide's second to pass.
    script = script.replace("&& sleep 1\n", "&& sleep 1\nuntil $SUB -C 1 | grep -q anomaly; do :; done\n")
    script = script.replace("$SUB", re.search(r"mosquitto_sub -p \d+ -t pump-2/health", script)[0])

    lines = run_script(script, tmp_path, [require("mosquitto"), require("mosquitto_pub")]).splitlines()
    results = [json.loads(line) for line in lines if line.startswith('{"id"')]
    assert all(result.keys() - {"cause"} == {"id", "time", "prediction", "score", "row"} for result in results)
    assert all((result["score"] > 1) == (result["prediction"] == "anomaly") for result in results)
    assert [result["prediction"] for result in results[:20]].count("normal") >= 15
    assert [result["prediction"] for result in results[20:]] == ["anomaly"] * 5
    assert all(next(iter(result["cause"])) in ("flow", "pressure") for result in results[20:])
    assert metrics(tmp_path / "pumps/run")[-1]["devices"] == 3
