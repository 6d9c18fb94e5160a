"""The checker accepts a sound journal, and names what is wrong with a doctored one."""

import pytest
from attrs import evolve

from fc_core import events as e
from fc_core.testing import Checker, ScriptedHost, Violation, answer, call, check_journal
from fc_core.usage import Usage


@pytest.fixture
def records():
    host = ScriptedHost(system="Help.", max_parallel=2)
    host.send("go")
    host.respond(answer(call("read", "a"), call("read", "b"), call("write", "c")), Usage(10, 2))
    host.configure(system="Help more.")
    host.play(["done"])
    return host.records


def doctored(records, kind, change):
    return [
        evolve(record, events=tuple(change(event) if isinstance(event, kind) else event for event in record.events))
        for record in records
    ]


def configured(**values):
    return lambda event: evolve(event, change=evolve(event.change, **values))


def test_a_sound_journal_passes_and_loads(records):
    checker = Checker()
    for record in records:
        checker.observe(record)
    assert checker.state.turn.text == "done"


@pytest.mark.parametrize(
    ("invariant", "kind", "change"),
    [
        ("nesting", e.StepStarted, lambda event: evolve(event, step=1)),
        ("usage", e.TurnEnded, lambda event: evolve(event, usage=Usage(20, 4))),
        ("usage", e.Answered, lambda event: evolve(event, usage=Usage())),
        ("pairing", e.ToolCommitted, lambda event: evolve(event, id="b")),
        ("scheduling", e.Configured, configured(max_parallel=1)),
        ("no side effect twice", e.ToolStarted, lambda event: evolve(event, id="a")),
        ("permission", e.ToolCalled, lambda event: e.ToolCleared(event.id)),
        ("one outcome", e.ToolFinished, lambda event: evolve(event, id="b")),
        ("inbox", e.Claimed, lambda event: evolve(event, ids=())),
        ("prefix", e.Invalidated, lambda event: e.Continued("nobody")),
        ("prefix", e.Invalidated, lambda event: e.Invalidated("tools")),
        ("fold", e.RequestSent, lambda event: evolve(event, digest="0")),
    ],
)
def test_a_doctored_journal_fails(records, invariant, kind, change):
    with pytest.raises(Violation, match=r"\(record \d+\)") as caught:
        check_journal(doctored(records, kind, change))
    assert caught.value.invariant == invariant


def test_a_record_that_was_acted_on_cannot_be_lost(records):
    checker = Checker()
    for record in records[:2]:
        checker.observe(record)
    with pytest.raises(Violation, match="durability"):
        checker.truncate(1)
