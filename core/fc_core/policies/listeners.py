"""Lets async plugins decide at checkpoints. Each is called through an effect, so replay needs none of them."""

from collections.abc import Mapping
from typing import Any

from attrs import Factory, frozen

from fc_core.checkpoints import Checkpoint
from fc_core.outcomes import Failed
from fc_core.payloads import Reply, Request
from fc_core.policy import Policy, set_by_host
from fc_core.verdicts import Ask, Final, Pass, Passing


@frozen
class CallListener(Request):
    """Reply with `Heard`."""

    type = "listeners/call"
    plugin: str
    checkpoint: str
    call_id: str = ""


@frozen
class Heard(Reply):
    type = "listeners/heard"
    verdicts: tuple[Passing | Final, ...] = ()


@frozen
class Listeners(Policy[None]):
    name = "listeners"
    plugins: Mapping[str, tuple[str, ...]] = set_by_host(Factory(dict))
    """For each checkpoint, the names of the plugins that listen there, in order."""

    def _relay(self, own: None, at: Checkpoint) -> Any:
        waiting = self.plugins.get(at.name, ())
        heard: tuple[Passing | Final, ...] = ()
        if isinstance(at.asked, CallListener):
            if not isinstance(at.reply, Heard):
                why = at.reply.message if isinstance(at.reply, Failed) else "it was stopped"
                if at.state.turn.cause is None:
                    raise RuntimeError(f"the plugin {at.asked.plugin!r} gave no answer at {at.name}: {why}")
                return Pass()
            heard = at.reply.verdicts
            waiting = waiting[waiting.index(at.asked.plugin) + 1 :] if at.asked.plugin in waiting else ()
        if waiting:
            return (*heard, Ask(CallListener(waiting[0], at.name, at.call_id)))
        return heard or Pass()

    turn_start = before_request = request_failed = before_tool = after_tool = stopping = turn_end = _relay
