"""Admitting devices to a run, and waiting for them."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from edgefl.coordinator.joining.agreement import first_description
from edgefl.coordinator.joining.assignment import assign_model
from edgefl.coordinator.joining.vetting import vet_newcomers
from edgefl.coordinator.plan import Plan
from edgefl.fleet.claims import SampleCount
from edgefl.fleet.descriptions import Describe, Description, Introduce
from edgefl.fleet.dispatch import Dispatcher
from edgefl.fleet.factory import ModelFactory, UnfitError
from edgefl.fleet.fleet import Fleet, Member
from edgefl.fleet.health import Health
from edgefl.fleet.requests import Answer, Request
from edgefl.fleet.schema import Schema
from edgefl.fleet.transport import Transport
from edgefl.privacy import privacy_capabilities
from edgefl.strategies.registry import capabilities_needed
from edgefl.support.plaintext import counted, listed
from edgefl_broker import log
from edgefl_broker.protocol.capabilities import Capabilities, Capability, in_words
from edgefl_device.data import class_key

_MOST_HISTOGRAMS = 128  # channels; beyond that they are pixels, not sensors
_REMINDER_SECONDS, _LONGEST_PAUSE = 30.0, 86_400.0


class Enrolment:
    """`census` gets what each admitted device said, for fleet.json. `waiting` is told what holds the run up."""

    def __init__(
        self, plan: Plan, transport: Transport, dispatcher: Dispatcher, waiting: Callable[[str], None]
    ) -> None:
        self.census: dict[str, dict[str, Any]] = {}
        self.health = Health()
        self._introduced: set[str] = set()
        self._plan, self._transport, self._dispatcher, self._waiting = plan, transport, dispatcher, waiting
        self._needed = capabilities_needed(plan.job, plan.strategy, validation=plan.validation > 0)
        self._needed |= privacy_capabilities(plan.job)
        self._to_read = plan.reader.needs

    def fleet(self, schema: Schema, members: dict[str, Member]) -> Fleet:
        plan = self._plan
        self._dispatcher.schema = schema
        prototypes = Capability.PROTOTYPES in self._needed
        models = ModelFactory(plan.job, schema, prototypes=prototypes, factory=plan.factory)
        shared = None if plan.shared is None else schema.fitted(plan.shared, "The shared set")
        return Fleet(
            plan.job, plan.objective, schema, models, members, shared, self._transport, self._dispatcher, self.health
        )

    def admit_newcomers(self, fleet: Fleet) -> None:
        if not (new := [device for device in self.able() if device not in fleet.members]):
            return
        backing_off = self.health.backing_off(fleet.round, self._transport.present())
        new = [device for device in new if device not in backing_off]
        if not new:
            return
        if self._plan.can_grow(fleet) and (strangers := sorted(set(new) - self._introduced)):
            self._introduced.update(strangers)
            for one in self.ask(strangers, Introduce()):
                if not set(map(class_key, one.classes)) & set(map(class_key, fleet.classes)):
                    self._dispatcher.unknown_classes[one.device] = one.classes  # it joins once the model has grown
            new = [device for device in new if device not in self._dispatcher.unknown_classes]
        descriptions = self.ask(new, Describe(fleet.schema, sums=first_description(fleet.job, fleet.schema).sums))
        refused = vet_newcomers(fleet.job, fleet.schema, descriptions).refused
        for device, reason in refused.items():
            self._transport.leave_out(device, reason)
        self.admit(fleet, [one for one in descriptions if one.device not in refused])

    def wait_for(self, count: int, devices: Callable[[], list[str]], patience: float = float("inf")) -> list[str]:
        """Until there are that many, or for `patience` seconds. A simulation may have all it will ever have."""
        start, said, said_at = self._transport.now(), "", -float("inf")
        while len(here := devices()) < count and (now := self._transport.now()) < start + patience:
            if not self._transport.pause(min(start + patience - now, _LONGEST_PAUSE)):
                break
            names = f" ({listed(here)})" if here else ""
            problem = self._transport.glance().problem if now > start + 3 else ""
            message = f"Waiting for {counted(count, 'device')}: {len(here)} here{names}. {problem}".strip()
            self._waiting(message)
            if time.monotonic() - said_at > (1 if message != said else _REMINDER_SECONDS):
                log.info("%s", message)
                said, said_at = message, time.monotonic()
        self._waiting("")
        return here

    def able(self) -> list[str]:
        """The devices that are present, after turning away those that cannot do this job."""
        present = self._transport.present()
        for device, hello in list(present.items()):
            needed = self._needed | self._to_read if Capability.READER_SETTINGS in hello.capabilities else self._needed
            if lacking := needed - hello.capabilities:
                self._transport.refuse(device, f"this job needs what it cannot do: {in_words(lacking)}")
                del present[device]
        return sorted(present)

    def ask(self, devices: Iterable[str], request: Request[Answer]) -> list[Answer]:
        """The answers. A device that gives a bad one is turned away."""
        answers, receipts = self._dispatcher.aside(dict.fromkeys(devices, request))
        self.health.note_failures(self._dispatcher.round.number, receipts, self._transport.present())
        for receipt in receipts:
            if receipt.rejected:
                self._transport.refuse(receipt.device, receipt.rejected)
        return answers

    def admit(self, fleet: Fleet, descriptions: list[Description]) -> None:
        present, admitted = self._transport.present(), {}
        for one in sorted(descriptions, key=lambda one: one.device):
            if (hello := present.get(one.device)) is None:
                continue
            try:
                architecture = assign_model(fleet.job, fleet.models, one.device, hello, len(fleet.members))
            except UnfitError as error:
                self._transport.refuse(one.device, str(error))
                continue
            fleet.members[one.device] = Member(tuple(sorted(hello.capabilities)), architecture)
            admitted[one.device] = one.record()
            self._dispatcher.state.claims[one.device] = SampleCount(one.samples + len(fleet.shared or ()))
        if admitted:
            log.info("%s joined: %s", counted(len(admitted), "device"), listed(list(admitted)))
        self.census |= admitted
        self._survey(fleet.schema, {device: present[device].capabilities for device in admitted})

    def _survey(self, schema: Schema, devices: dict[str, Capabilities]) -> None:
        """Label counts and value histograms. A simulation always has them, but counts their bytes only if shared."""
        if self._plan.job.fleet.share_histograms:
            self._take_census(schema, devices)
        elif self._plan.job.privacy.epsilon is None:
            self._transport.unshared(lambda: self._take_census(schema, devices))

    def _take_census(self, schema: Schema, devices: dict[str, Capabilities]) -> None:
        plain = detailed = Describe(schema, label_counts=self._plan.objective.labelled)
        if schema.shape[0] <= _MOST_HISTOGRAMS:
            detailed = replace(plain, histogram_scale=schema.measured)
        requests = {
            device: detailed if Capability.VALUE_HISTOGRAMS in can else plain for device, can in devices.items()
        }
        self.census |= {one.device: one.record() for one in self._dispatcher.run(requests)}
