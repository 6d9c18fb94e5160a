"""Answers an unchanged re-read with a short note, for as long as the first answer is whole in the transcript."""

import posixpath
from zlib import crc32

from attrs import frozen

from fc_core.checkpoints import AfterTool
from fc_core.events import Event, Seeded, ToolCommitted
from fc_core.messages import AssistantMessage, ToolCall, ToolResult
from fc_core.policies.roles import role_of
from fc_core.policy import Policy
from fc_core.seen import Seen
from fc_core.state import State
from fc_core.verdicts import Amend, Pass

_NOTE = '[Unchanged: the same text as in the earlier read "{}". If that is no longer shown, read again.]'


@frozen
class ReadDedup(Policy[Seen]):
    """Its state, checksums of what was read, only spares a search. The transcript says what is still shown."""

    name = "read_dedup"
    folds = (ToolCommitted, Seeded)

    def initial(self) -> Seen:
        return Seen()

    def fold(self, own: Seen, event: Event, state: State) -> Seen:
        if type(event) is ToolCommitted and _reads(state, (slot := state.turn.slot(event.id)).call.name):
            return own if len(slot.shown) <= len(_NOTE) else own.adding(_checksum(slot.shown))
        if type(event) is Seeded:
            reads = (each for each in event.messages if isinstance(each, ToolResult) and _reads(state, each.name))
            return own.adding(*(_checksum(each.output) for each in reads))
        return own

    def after_tool(self, own: Seen, at: AfterTool) -> Pass | Amend:
        slot = at.state.turn.slot(at.call_id)
        if not _reads(at.state, slot.call.name) or slot.parent or at.result.is_error or at.result.images:
            return Pass()
        if _checksum(slot.shown) not in own or (first := _still_showing(at.state, slot.call, slot.shown)) is None:
            return Pass()
        note = _NOTE.format(first)
        return Amend(note) if len(note) < len(slot.shown) else Pass()


def _reads(state: State, tool: str) -> bool:
    return role_of(state.config, tool) == "read"


def _checksum(text: str) -> str:
    return str(crc32(text.encode()))


def _still_showing(state: State, again: ToolCall, text: str) -> str | None:
    """The id of a read of the same file whose result is this text."""
    same: set[str] = set()
    for message in reversed(state.transcript.messages):
        if isinstance(message, ToolResult) and message.output == text and _reads(state, message.name):
            same.add(message.call_id)
        elif same and isinstance(message, AssistantMessage):
            for call in message.calls:
                if call.id in same and _path(call, state) == _path(again, state):
                    return call.id
    return None


def _path(call: ToolCall, state: State) -> str:
    return posixpath.normpath(posixpath.join(state.config.workspace, str(call.arguments.get("file_path"))))
