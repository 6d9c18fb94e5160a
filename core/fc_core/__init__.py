"""The pure core of fc-agent: `step` turns an input into events and effects, and a host does the rest.

Public: the names below, and the modules `checkpoints`, `config`, `effects`, `events`, `inputs`, `messages`, `outcomes`,
`payloads`, `usage` and `verdicts`, and what `policies`, `testing` and `wire` list in `__all__`. All else is private.
"""

from fc_core.machine import Transition, apply, initial_state, step
from fc_core.policy import Policy
from fc_core.records import Record, decode_record, encode_record
from fc_core.replay import Divergence, replay
from fc_core.state import Phase, State
from fc_core.transcript import Edit, Span

__all__ = [
    "Divergence",
    "Edit",
    "Phase",
    "Policy",
    "Record",
    "Span",
    "State",
    "Transition",
    "apply",
    "decode_record",
    "encode_record",
    "initial_state",
    "replay",
    "step",
]
