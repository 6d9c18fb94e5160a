"""The pure core of fc-agent: `step` turns an input into events and effects, and a host does the rest.

Public: the names below; what `policies`, `testing` and `wire` list in `__all__`; and the classes and type aliases, but
not the functions or constants, of `checkpoints`, `config`, `effects`, `events`, `inputs`, `messages`, `outcomes`,
`payloads`, `usage` and `verdicts`. Also the helpers and the parts of a `State` that docs/policies.md lists, and
`payloads.WORDING` and `ADDED`. All else is private.
"""

from fc_core.inbox import Item, Target
from fc_core.jsonvalue import JsonObject
from fc_core.machine import Transition, apply, initial_state, step
from fc_core.policy import Policy
from fc_core.records import Record, decode_record, encode_record
from fc_core.replay import Divergence, replay
from fc_core.state import Phase, Slot, State, Turn
from fc_core.transcript import Edit, Span, Transcript

__all__ = [
    "Divergence",
    "Edit",
    "Item",
    "JsonObject",
    "Phase",
    "Policy",
    "Record",
    "Slot",
    "Span",
    "State",
    "Target",
    "Transcript",
    "Transition",
    "Turn",
    "apply",
    "decode_record",
    "encode_record",
    "initial_state",
    "replay",
    "step",
]
