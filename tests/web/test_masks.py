"""The page's device in masked sums with Python ones, which add zeros: what is opened is the page's own part."""

from dataclasses import replace

import numpy as np
import pytest

from edgefl.privacy import summing
from edgefl_broker.protocol.replies import Section
from edgefl_broker.protocol.tasks import CodecId, Kind, Option, Role, Task
from edgefl_device.privacy import ring
from edgefl_device.privacy.contribution import OPEN, integers
from edgefl_device.privacy.steps import KEY, Form, Group, Share, Start, Unmask, Upload
from edgefl_device.privacy.summand import Summand
from edgefl_device.support.payloads import to_bytes
from tests.web.test_objectives import model_blobs
from tests.web.test_ridge import SUMS, log_lines, ridge_job, ridge_twins
from tests.web.test_work import TRAIN, Twins, model, noise

GROUP, PHONE, DROPOUT = Group(bytes(range(16)), size=7, reach=2, least=4, sharers=1), 1, 6


class Sum:
    def __init__(self, twins, task, blobs):
        self.twins = twins
        found, expected = twins.perform(task, blobs | {Role.MASKING: Start().encode()})
        assert found.sections.keys() == expected.sections.keys() <= {Section.MASKING, *OPEN}
        keys, exponents = np.split(np.frombuffer(found.sections[Section.MASKING], "i1"), [2 * KEY])
        self.exponents = exponents, np.frombuffer(expected.sections[Section.MASKING], "i1")[2 * KEY :]
        self.vectors = twins.guard.summand.secrets.vectors
        self.others = [Summand(None, None) for _ in range(GROUP.size)]
        self.keys = [other.keep([0 * vector for vector in self.vectors]) for other in self.others]
        self.keys[PHONE] = keys.tobytes()

    def ask(self, step):
        reply = self.twins.page.perform(Task(kind=Kind.MASKING), {Role.MASKING: step.encode()})[0]
        return reply.sections.get(Section.MASKING) or bytes(reply.sections[Section.ERROR]).decode()

    def exchange(self, steps):
        for position, (step, size) in steps.items():
            if position != DROPOUT or isinstance(step, Share):
                answer = self.ask(step) if position == PHONE else self.others[position].answer(step, 0)
                assert len(answer) == size, answer
                yield position, answer

    def collect(self, widths, form=Form.PLAIN):
        """The masked total, and the integers that the Python device would put into it."""
        count = len(self.vectors)
        units = tuple(np.exp2(self.exponents[1][count:].astype(float)).tolist())
        bounds = np.exp2(self.exponents[1][:count].astype(float))
        bounds[{Form.PLAIN: count, Form.VALUES: 0, Form.TRIANGLES: 1}[form] :] = 1
        factors = [ring.largest(width) / 2 / bound for width, bound in zip(widths, bounds, strict=True)]
        parts = [ring.Part(len(vector), width) for vector, width in zip(self.vectors, widths, strict=True)]
        inboxes = summing.pass_shares(self.exchange, GROUP, self.keys)
        masked = summing.collect(
            self.exchange, GROUP, self.keys, inboxes, parts, [factors] * GROUP.size, b"", form, units
        )
        words = integers(self.vectors, Upload(b"", list(zip(widths, factors, strict=True)), {}, form, units), 0)
        return masked, [ring.signed(one.astype(np.uint64), width) for one, width in zip(words, widths, strict=True)]

    def check(self, widths, form=Form.PLAIN):
        np.testing.assert_array_equal(*self.exponents)
        masked, expected = self.collect(widths, form)
        self.twins.reload()
        for found, own in zip(summing.unmask(self.exchange, masked), expected, strict=True):
            np.testing.assert_allclose(found, own, rtol=0, atol=2 + 2e-4 * np.abs(own).max(initial=0))
        assert np.abs(expected[0]).max() > 1000


@pytest.mark.parametrize(("name", "width"), [("classes of windows", 4), ("forecast", 8), ("anomalies in windows", 8)])
def test_sums_of_features_are_opened_after_a_dropout_and_a_reload(node_device, tmp_path, name, width):
    job = ridge_job(name)
    twins = ridge_twins(node_device, tmp_path, job, log_lines(tmp_path))
    Sum(twins, SUMS, model_blobs(job)[2]).check([8, width, width], Form.TRIANGLES)


def test_sums_of_targets(node_device, tmp_path):
    job, options = ridge_job("regression"), Option.SUMMED | Option.CHANNEL_SUMS | Option.TARGET_SUMS
    twins = ridge_twins(node_device, tmp_path, job, log_lines(tmp_path))
    Sum(twins, Task(kind=Kind.DESCRIBE, options=options), model_blobs(job)[2]).check([8], Form.VALUES)


@pytest.mark.parametrize(
    ("task", "widths", "form"),
    [
        (replace(TRAIN, codec=CodecId.INT8), [2, 8, 3], Form.PLAIN),
        (replace(TRAIN, options=Option.PERSONAL | Option.CLASS_MEANS), [8], Form.PLAIN),
        (Task(kind=Kind.CLASS_STATISTICS, options=Option.FEATURE_SCATTER | Option.LABEL_COUNTS), [8], Form.PLAIN),
        (Task(kind=Kind.EVALUATE, options=Option.SUMMED | Option.LABEL_COUNTS), [8], Form.PLAIN),
        (Task(kind=Kind.DESCRIBE, options=Option.SUMMED | Option.CHANNEL_SUMS | Option.LABEL_COUNTS), [8], Form.VALUES),
    ],
    ids=["update", "prototypes", "class statistics", "right answers", "moments"],
)
def test_every_other_summed_task(node_device, tmp_path, task, widths, form):
    program, _, blobs = model("cnn")
    control = {Role.CONTROL: to_bytes(noise(program.weight_count))} if len(widths) == 3 else {}
    Sum(Twins(node_device, tmp_path), task, blobs | control).check(widths, form)


def test_no_step_is_answered_in_a_way_that_would_show_its_update(node_device, tmp_path):
    one = Sum(Twins(node_device, tmp_path), TRAIN, model()[2])
    keys = [one.keys[holder] for holder in GROUP.holders(PHONE)]
    assert "the same key" in one.ask(Share(GROUP, PHONE, [keys[1], *keys[1:]]))
    assert "no longer holds its secrets" in one.ask(Share(GROUP, PHONE, keys[1:] + keys[:1]))
    masked, _ = one.collect([2, 8, 2])
    upload = Upload(GROUP.session, [(2, 1.0), (8, 1.0), (2, 1.0)], {})
    assert "sent its update for this sum already" in one.ask(upload)
    assert "its own update is not in this sum" in one.ask(Unmask(GROUP.session, masked.survivors - {PHONE}))
    assert "too few devices" in one.ask(Unmask(GROUP.session, frozenset({PHONE, 2, 4, 5})))
    summing.unmask(one.exchange, masked)
    one.twins.reload()
    assert "for another set of devices" in one.ask(Unmask(GROUP.session, masked.survivors - {0}))

    one = Sum(one.twins, TRAIN, model()[2])
    inbox = summing.pass_shares(one.exchange, GROUP, one.keys)[PHONE]
    assert "too few of its neighbours" in one.ask(replace(upload, sealed={0: inbox[0]}))
    assert "were altered" in one.ask(replace(upload, sealed=inbox | {0: inbox[2]}))
    assert "would overflow" in one.ask(replace(upload, sealed=inbox, scales=[(2, 1e9)] * 3))
