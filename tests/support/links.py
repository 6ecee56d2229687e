"""Waiting on a Link."""

import time

from edgefl_broker.mqtt.link import Connected, Received

PATIENCE = 20


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def events_until(link, done):
    """Everything that the link reports until `done(events)` holds."""
    events, deadline = [], time.monotonic() + PATIENCE
    while not done(events):
        assert time.monotonic() < deadline, f"after {len(events)} events: {link.problem}"
        events += link.poll(0.5)
    return events


def connected(link):
    events_until(link, lambda events: Connected() in events)
    return link


def received(link, count):
    def messages(events):
        return [event for event in events if isinstance(event, Received)]

    return messages(events_until(link, lambda events: len(messages(events)) >= count))
