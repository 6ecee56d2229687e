"""A whole site that the release set up and ran, carried on by today's code."""

import json
from contextlib import ExitStack

import edgefl
from tests.release.jobs import assert_as_simulated, files_in, job_on
from tests.support.brokers import MosquittoProcess, free_ports
from tests.support.fleets import in_thread
from tests.support.release import released_command


def test_its_broker_folder_run_and_device_state_carry_on(data, tmp_path):
    """SCAFFOLD with int4 goes as simulated only if the checkpoint and each device's state are all read back."""
    job = job_on(
        data, "site", rounds=4, strategy={"name": "scaffold"}, fleet={"codec": "int4", "share_histograms": True}
    )
    job_file, site, run, files = tmp_path / "job.toml", tmp_path / "broker", tmp_path / "run", files_in(data)
    job_file.write_text("\n".join(toml_lines(job)))
    ports = free_ports(2)
    listeners = ("--bind", "127.0.0.1", "--port", ports[0], "--websocket-port", ports[1])
    for arguments in (("init", site, "--host", "127.0.0.1", *listeners), ("add", site, *files)):
        with released_command("broker", *arguments) as command:
            command.finish()
    login = {name: site / "credentials" / name for name in ("coordinator", *files)}
    broker = MosquittoProcess(site / "mosquitto.conf", ports, tmp_path / "broker.log")

    with broker, ExitStack() as stack:
        commands = [("serve", job_file, "--out", run, "--credentials", login["coordinator"], "--set", "rounds=2")]
        for name, file in files.items():
            commands += [
                ("join", "--job", "site", "--data", file, "--credentials", login[name], "--state", tmp_path / name)
            ]
        for process in [stack.enter_context(released_command(*command)) for command in commands]:
            process.finish()

    assert edgefl.read_status(run)["state"] == "finished"
    assert "scaffold" in edgefl.write_report(run).read_text()
    assert list(edgefl.measure_skew(run).values.devices) == list(files)
    assert edgefl.predict(tmp_path / "a", data / "test.npz") == edgefl.predict(run, data / "test.npz")

    edgefl.renew_certificate(site)
    edgefl.revoke_login(site, "b")
    [login["b"]] = edgefl.add_devices(site, ["b"])
    with broker:
        devices = [
            in_thread(edgefl.join, job="site", data=file, credentials=login[name], state=tmp_path / name, patience=100)
            for name, file in files.items()
        ]
        serving = in_thread(edgefl.serve, job_file, out=run, credentials=login["coordinator"])
        for each in (*devices, serving):
            each.result(100)
    assert_as_simulated(run, job, data, tmp_path)


def toml_lines(table, prefix=""):
    for key, value in table.items():
        yield from (
            toml_lines(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else [f"{prefix}{key} = {json.dumps(value)}"]
        )
