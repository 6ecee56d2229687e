"""Private jobs on a real Mosquitto."""

import json
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from scipy import stats

import edgefl
from edgefl import EdgeflError
from edgefl_broker.protocol.capabilities import known
from edgefl_broker.protocol.messages import Hello, decode
from edgefl_broker.protocol.replies import Reply, Section
from edgefl_device.privacy import masking
from edgefl_device.privacy.ledger import PrivacyLedger
from tests.support.brokers import Mosquitto
from tests.support.fleets import deployed, in_thread, join_all, metrics, serve_with_threads, small_job, until, weights

MASKED = "privacy.secure_aggregation=true"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def replies(broker):
    """Gives the replies so far, pieced together from their chunks."""

    def whole():
        chunks = defaultdict(dict)
        for chunk in list(heard):
            chunks[chunk.digest][chunk.offset] = chunk.data
        return [Reply.decode(b"".join(one[at] for at in sorted(one))) for one in chunks.values()]

    with broker.overheard("edgefl/+/up/+/chunk", partial(decode, "chunk")) as heard:
        yield whole


def test_uploads_at_the_broker_are_uniform_and_their_sum_is_the_simulations(broker, replies, tmp_path, monkeypatch):
    pairs, upload = {}, masking.upload

    def noted(own, step, integers):
        nonlocal pairs
        plain = integers[0].astype("<i2")
        masked, own = upload(own, step, integers)
        pairs |= {b"".join(masked): plain} if len(integers) == 3 else {}
        return masked, own

    job = small_job(MASKED, "rounds=2", "model.args.hidden=[128]")
    simulated = edgefl.simulate(job, out=tmp_path / "simulated", workers=1, report=False).folder
    monkeypatch.setattr(masking, "upload", noted)
    job, files = deployed(job, tmp_path / "data")
    run = serve_with_threads(job, broker.url, files, tmp_path, secure_aggregation=True).folder
    np.testing.assert_allclose(weights(run), weights(simulated), atol=1e-4)

    assert not any(Section.UPDATE in reply.sections for reply in replies())
    uploads = [data for reply in replies() if (data := bytes(reply.sections.get(Section.MASKING, b""))) in pairs]
    assert len(uploads) == 8
    for data in uploads:
        update, words = pairs[data], np.frombuffer(data, "<i2")[:-4]
        assert stats.chisquare(np.bincount(np.frombuffer(data, np.uint8), minlength=256)).pvalue > 1e-9
        assert stats.kstest(words, stats.uniform(-(2**15), 2**16).cdf).pvalue > 1e-9
        assert stats.pearsonr(words, update).pvalue > 1e-9
        assert stats.kstest(update, stats.uniform(-(2**15), 2**16).cdf).pvalue < 1e-9  # the test can tell


@pytest.mark.parametrize("epsilon", [None, 3])
def test_an_error_that_quotes_a_cell_never_leaves_its_device(broker, tmp_path, epsilon):
    (log := tmp_path / "log.csv").write_text("age,label\n" + "1,a\n2,b\n" * 50 + "Ada,a\n")
    job = small_job(
        *[f"privacy.epsilon={epsilon}"] * bool(epsilon), "rounds=1", "fleet.min_devices=1", "data.missing=error"
    )
    job, files = deployed(job, tmp_path / "data")
    with broker.overheard("edgefl/+/up/+/hello", partial(decode, "hello")) as hellos:
        serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
        with pytest.raises(EdgeflError, match="Ada"):
            join_all(job, broker.url, {"faulty": log}, tmp_path)["faulty"].result(200)
        until(lambda: any(hello.problem for hello in hellos))
    assert "Ada" not in "".join(hello.problem for hello in hellos)
    join_all(job, broker.url, {"device-0": files["device-0"]}, tmp_path)["device-0"].result(200)
    serving.result(200)


@pytest.mark.reports
def test_a_private_fleet_refuses_by_name_whoever_cannot_or_will_not_take_part(broker, replies, tmp_path, monkeypatch):
    job = small_job(MASKED, "privacy.epsilon=3", "strategy.name=soap", training=None)
    job, files = deployed(job, tmp_path / "data")
    data, state = files["device-0"], tmp_path / "state"
    waiting = {device: files.pop(device) for device in ["device-0"]}
    serving = in_thread(edgefl.serve, job, out=tmp_path / "run", broker=broker.url)
    with monkeypatch.context() as patched:  # it would reach any other device that was starting
        patched.setattr(
            "edgefl.commands.join.Hello",
            partial(Hello, capabilities=known(range(18))),
        )
        with pytest.raises(EdgeflError, match="secure aggregation, differential privacy"):
            join_all(job, broker.url, {"plain": data}, state)["plain"].result(200)
    devices = join_all(job, broker.url, files, state, epsilon=3, trust_peers=True, secure_aggregation=True)
    wary = join_all(job, broker.url, {"wary": data}, state, epsilon=0.1)
    with pytest.raises(EdgeflError, match=r"refused this device.*over its --epsilon 0\.1"):
        wary["wary"].result(200)
    devices |= join_all(job, broker.url, waiting, state, epsilon=3, trust_peers=True, ledger=tmp_path / "ledger")
    run = serving.result(200).folder
    assert all(device.result(60).exists() for device in devices.values())

    spent = json.loads((run / "summary.json").read_text())["epsilon"]
    assert PrivacyLedger(tmp_path / "ledger", 3, 1e-5).spent() == pytest.approx(spent, rel=0.02)
    assert [line["devices"] for line in metrics(run)] == [4, 4, 4]
    sent = {tag for reply in replies() for tag, body in reply.sections.items() if len(body)}
    assert sent == {Section.SHAPE, Section.MASKING, Section.ERROR}
    assert not any(reply.loss or reply.seconds or reply.memory_kib for reply in replies())
    assert "Each training sample has differential privacy" in (run / "report.html").read_text()
