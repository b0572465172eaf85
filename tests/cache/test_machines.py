"""The tables of states, and the machine that runs them."""

import logging
import re
from dataclasses import dataclass

import pytest

from shim.cache.machines import IllegalEvent, StateMachine, Transition
from shim.cache.states import NODE, TABLES

every_table = pytest.mark.parametrize("table", TABLES, ids=lambda table: table.kind)


@dataclass
class Subject:
    state: str
    name: str = "subject"


def reachable(table, start):
    found = {start}
    while more := {target for _, source, target in table.edges() if source in found} - found:
        found |= more
    return found


@every_table
def test_every_state_can_be_reached_and_leads_to_the_one_end(table):
    states = list(table.states)
    (end,) = set(states) - {source for _, source, _ in table.edges()}
    assert reachable(table, states[0]) == set(states)
    assert all(end in reachable(table, state) for state in states)


@every_table
def test_an_event_is_either_in_the_table_or_an_error(table):
    machine = StateMachine(table, [])
    for event, (sources, target) in table.events.items():
        for state in table.states:
            subject = Subject(state.value)
            if state in sources:
                machine.fire(subject, event, "a cause")
                assert subject.state == target
            else:
                with pytest.raises(IllegalEvent, match=f"{table.kind} subject: {event} .* {state} .*a cause"):
                    machine.fire(subject, event, "a cause")
                assert subject.state == state


def test_an_unknown_event_is_an_error():
    with pytest.raises(IllegalEvent, match="Explode"):
        StateMachine(NODE, []).fire(Subject("New"), "Explode", "a cause")


def test_a_transition_is_logged_and_observed(capsys, monkeypatch):
    observed = []
    monkeypatch.setattr("shim.util.logs._threshold", logging.INFO)
    StateMachine(NODE, [observed.append]).fire(Subject("Healthy", "n1"), "DrainNode", "cordoned")
    assert re.search("node/n1.*DrainNode.*Healthy.*Draining.*cordoned", capsys.readouterr().err)
    assert observed == [Transition("node", "n1", "DrainNode", "Healthy", "Draining", "cordoned")]
