"""What an event decides, as opposed to how it says so. Replay compares the first, and only notes the second.

The line is drawn by field and never by text, so any text may be reworded. A field is a decision unless it is declared
otherwise: below for the machine's own values, and with `WORDING` for a policy's notes and requests.
"""

from collections.abc import Mapping
from typing import Any

import attrs

from fc_core import events as e
from fc_core import inputs as i
from fc_core.jsonvalue import canonical
from fc_core.messages import UserMessage
from fc_core.outcomes import Denial, Failed, ToolDone
from fc_core.payloads import ADDED, WORDING
from fc_core.serde import to_json
from fc_core.transcript import Edit

_WORDED: dict[type, str] = {
    e.Reminded: "text",
    e.ToolFinished: "output",
    e.ToolAmended: "output",
    e.Adjusted: "system",
    e.RequestSent: "digest",
    e.Ending: "detail",
    e.TurnEnded: "detail",
    Denial: "reason",
    Failed: "message",
    Edit: "outputs",
}


def is_same(recorded: e.Event | None, replayed: e.Event | None) -> bool:
    """A journal gives back lists for tuples, and `Unknown` for a class that nobody has imported."""
    return recorded == replayed or canonical(to_json(recorded)) == canonical(to_json(replayed))


def decides_the_same(recorded: e.Event, replayed: e.Event, given: i.Input) -> bool:
    reply = given.reply if isinstance(given, i.Outcome) else None
    is_from_tool = (
        isinstance(reply, ToolDone) and isinstance(replayed, e.ToolFinished) and replayed.output == reply.output
    )
    if is_from_tool and getattr(recorded, "output", None) != getattr(replayed, "output", None):
        return False  # These are the tool's words, and not ours.
    return is_same(recorded, worded_as(recorded, replayed))


def worded_as(recorded: Any, replayed: Any, in_edit: bool = False) -> Any:
    """`replayed` in the words of `recorded`, and without the fields that are newer than it."""
    kind = type(replayed)
    if kind is not type(recorded):
        return replayed
    if kind is tuple and len(recorded) == len(replayed):
        return tuple(worded_as(old, new, in_edit) for old, new in zip(recorded, replayed, strict=True))
    if not attrs.has(kind) or recorded == replayed:
        return replayed
    # A message that an edit writes is ours. Any other was sent by someone.
    worded = "text" if in_edit and kind is UserMessage else _WORDED.get(kind)
    values = {}
    for field in attrs.fields(kind):
        old, new = getattr(recorded, field.name), getattr(replayed, field.name)
        if field.name == worded or WORDING.items() <= field.metadata.items():
            # Which results an edit replaces is a decision. The markers are not.
            new = {key: old.get(key, text) for key, text in new.items()} if isinstance(new, Mapping) else old
        elif ADDED.items() <= field.metadata.items() and old == _default_of(field):
            new = old
        if field.init:
            values[field.alias] = worded_as(old, new, in_edit or kind is Edit)
    return kind(**values)


def _default_of(field: Any) -> Any:
    return field.default.factory() if hasattr(field.default, "factory") else field.default


def states_configuration(event: e.Event) -> bool:
    """Under another setting such an event differs as a matter of course."""
    match event:
        case e.Configured() | e.HeaderSet() | e.SystemUpdated() | e.Reminded(source="mode_notice"):
            return True
        case e.Invalidated(cause="route" | "tools" | "system"):
            return True
        case _:
            return False
