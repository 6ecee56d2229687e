"""The C library's side of the protocol, on a link that loses and mangles."""

import random
from dataclasses import replace

import pytest

from edgefl.fleet.descriptions import Describe, Introduce
from edgefl.fleet.requests import ClassStatistics, Evaluate, Train, TrainPersonal
from edgefl.platforms.firmware.image import sample_image
from edgefl_broker.protocol.capabilities import Capability
from edgefl_broker.protocol.messages import Ack, Chunk, Hello, IdClaim, Offer, Presence, Pull, Status, Welcome, decode
from edgefl_broker.protocol.replies import Remark, Section
from edgefl_broker.protocol.transfer import InMemory, answer
from tests.firmware.bench import SESSION, mangled

RUNNING = Welcome(status=Status.RUNNING, session=SESSION, run=1, heartbeat=5)


def of_kind(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def test_hello_announces_the_program_and_capabilities(bench_of):
    plain, personal = bench_of("digits"), bench_of("prototypes")
    assert (plain.hello.program, plain.hello.max_chunk, plain.hello.model) == (plain.design.program.digest, 512, "")
    assert (personal.hello.program, personal.hello.model) == (personal.design.program.digest, "small")
    assert personal.hello.capabilities == plain.hello.capabilities | {Capability.PROTOTYPES} != plain.hello.capabilities
    assert not plain.hello.capabilities & {Capability.READER_SETTINGS, Capability.MODEL_FILE, Capability.ADAM}


def test_a_link_that_loses_a_third_gives_the_same_update(bench_of):
    clean, lossy, dice = bench_of("digits"), bench_of("digits"), random.Random(0)
    lossy.lose = lambda: dice.random() < 1 / 3
    first, second = (bench.in_c(*bench.task(Train(bench.model))) for bench in (clean, lossy))
    assert first.sections[Section.UPDATE] == second.sections[Section.UPDATE]
    assert len(lossy.pulled) > len(clean.pulled)


def test_heartbeats_go_on_during_training_and_a_deadline_cuts_it_short(bench_of):
    bench = bench_of("digits")
    config = replace(bench.design.job.config(), epochs=1000)
    task, blobs = bench.task(Train(bench.model), config, seconds=60.0)
    reply = bench.in_c(task, blobs, milliseconds=100)
    begun, offered = bench.heard.index(Ack(task.id)), bench.heard.index(of_kind(Offer, bench.heard)[0])
    hellos = of_kind(Hello, bench.heard[begun:offered])
    assert len(hellos) >= 6
    assert {hello.task for hello in hellos} == {task.id}
    assert reply.remarks == Remark.CUT_SHORT
    assert 35 < reply.seconds < 45


def test_tasks_of_another_session_or_from_the_past_are_ignored_and_an_ack_cancels(bench_of):
    bench = bench_of("digits")
    old, new = (bench.task(Introduce())[0] for _ in range(2))
    bench.send(replace(new, id=new.id + (1 << 32)))
    assert not bench.poll()
    bench.send(new)
    assert [type(message) for message in bench.poll()] == [Ack, Offer]
    bench.send(old)
    bench.send(new)
    assert bench.poll() == [Ack(new.id)]
    assert of_kind(Offer, bench.poll(1500, 2))
    bench.send(Ack(new.id))
    assert not of_kind(Offer, bench.poll(20_000, 3))


def test_stays_with_its_run_until_that_falls_silent(bench_of):
    bench = bench_of("digits")
    rival = replace(RUNNING, session=7, run=2)
    bench.send(rival)
    assert bench.poll(6000, 1)[0].session == SESSION
    bench.poll(7000, 1)
    bench.send(rival)
    (hello,) = bench.poll()
    assert (hello.session, hello.presence) == (7, Presence.READY)


@pytest.mark.parametrize(
    ("status", "state", "answers"),
    [
        (Status.FINISHED, 3, [Ack(0)]),
        (Status.FAILED, 4, [Ack(0)]),
        (Status.REFUSED, 5, []),
        (Status.STOPPED, 6, [Ack(0)]),
    ],
)
def test_end_of_a_run(bench_of, status, state, answers):
    bench = bench_of("digits")
    bench.send(replace(RUNNING, status=status, text="why"))
    assert (bench.poll(), bench.command("status")) == (answers, [str(state)])
    assert Presence.READY not in bench.poll(6000, 1)[0].presence


@pytest.mark.parametrize("job", ["digits", "prototypes"])
def test_malformed_messages_harm_nothing(bench_of, job):
    """Each message of real exchanges may be mangled, so the damage reaches every phase of a task."""
    bench, dice = bench_of(job), random.Random(job)
    model, prototypes = bench.model, bench.model.weights[:160].reshape(10, 16)
    requests = [Introduce(), Describe(bench.design.schema, sums=True), Train(model), Evaluate(model)]
    requests += [ClassStatistics(model), TrainPersonal(model, prototypes=prototypes)]
    expected = bench.in_c(*bench.task(Train(model))).sections

    def send(message):
        bench.send_bytes(message.KIND, mangled(message.encode(), dice) if dice.random() < 0.4 else message.encode())

    for turn in range(400):
        if turn % 10 == 0:
            bench.reset()
        task, blobs = bench.task(dice.choice(requests), codec=dice.choice([4, 8, 32]), bits_down=dice.choice([8, 32]))
        named = {name.digest: blobs[role] for role, name in task.blobs.items()}
        send(task)
        for _ in range(12):
            for message in bench.poll(dice.choice([0, 1100]), 40):
                if isinstance(message, Pull) and (blob := named.get(message.digest)):
                    for chunk in answer(message, InMemory(blob), len(blob)):
                        send(chunk)
                elif isinstance(message, Offer):
                    send(Pull(message.digest, dice.choice([0, message.length - 1, 2**32 - 9]), 2048, 256))
        send(dice.choice([RUNNING, Ack(task.id), Chunk(bytes(16), 0, b"x" * 999)]))
        bench.command("receive", mangled(b"edgefl/mcu-test/down/mcu/task", dice), task.encode())

    assert len(of_kind(Offer, bench.heard)) > 100
    assert len(of_kind(Chunk, bench.heard)) > 100
    bench.reset()
    assert bench.in_c(*bench.task(Train(model))).sections == expected


def test_after_a_goodbye_it_is_silent_until_it_connects_again(bench_of):
    bench = bench_of("digits")
    (line,) = bench.command("leave")
    assert decode("hello", bytes.fromhex(line.split()[1])).presence == Presence.LEAVING
    assert not bench.poll(60_000, 1)
    bench.command("connected")
    assert Presence.READY in bench.poll()[0].presence


def test_it_defends_its_id_and_gives_way_to_its_holder(bench_of):
    bench = bench_of("digits")
    bench.send(IdClaim(bench.hello.boot, settled=False))
    assert of_kind(Hello, bench.poll())
    bench.send(IdClaim(bench.hello.boot + 1, settled=True))
    assert (bench.poll(60_000, 1), bench.command("status")) == ([], ["5"])


def test_a_coordinator_of_another_version_stops_a_board_that_has_yet_to_join(bench_of):
    bench = bench_of("digits")
    bench.send(replace(RUNNING, status=Status.REFUSED, version=1))  # meant for an older board of this id
    assert of_kind(Hello, bench.poll(60_000, 1))
    bench.command("start", sample_image(bench.design, "mcu", bench.samples))
    bench.send(replace(RUNNING, version=3))
    assert (bench.poll(60_000, 1), bench.command("status")) == ([], ["5"])
