"""Runs one turn of a child agent, which has its own session and no more rights than its parent."""

from typing import Any

from attrs import evolve, frozen

from fc_agent.features.permissions import inherited_rules
from fc_agent.harness.assembly import Setup
from fc_agent.runtime.driver import Running
from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.session import Services
from fc_agent.runtime.updates import Frame, Update
from fc_agent.views.wording import call_phrase
from fc_core.config import Change, Mode, lesser_mode
from fc_core.events import Answered, AttemptFailed, Configured, FilesReported, ToolCalled, ToolFinished, UsageReported
from fc_core.inputs import Configure, Progress
from fc_core.messages import AssistantMessage, Message
from fc_core.outcomes import FileTouch
from fc_core.payloads import Reply
from fc_core.policies.requests import RunSubagent, SubagentEnded
from fc_core.state import State
from fc_core.usage import NO_USAGE

_PROGRESS_CHARS = 200
_BRIEFING = (
    "You are a subagent. Another agent gave you the task below and will see only your last message, so put all that "
    "it needs there. Nobody can answer questions."
)

# The parent's budget and gates cover the child's work, so the child needs none of its own.
_LEFT_TO_THE_PARENT = {
    "limits.max_turn_tokens": 0,
    "limits.max_cost": 0,
    "verify.enabled": False,
    "verifier.enabled": False,
    "redirect.enabled": False,
}


@frozen(kw_only=True)
class Errand:
    prompt: str
    mode: Mode
    max_steps: int
    fork: bool = False
    call_id: str = ""
    in_background: bool = False
    """It outlives the effect that started it."""


class Subagent:
    """What it has changed stays readable after a cancel."""

    def __init__(self, parent: Services, running: Running, errand: Errand) -> None:
        self._parent, self._running, self._errand = parent, running, errand
        self._touches: dict[str, FileTouch] = {}

    @property
    def changes(self) -> tuple[FileTouch, ...]:
        return tuple(touch for touch in self._touches.values() if touch.before != touch.after)

    async def run(self) -> TurnResult:
        parent, errand = self._parent.agent, self._errand
        history = _settled_history(parent.state) if errand.fork else ()
        child = await self._parent.harness._create_child(parent, self._running.id, history, self._inherit)

        def follow_mode(update: Update) -> None:
            if isinstance(update, Configured) and update.change.mode:
                mode = child._services.setup.settings["mode"] = self._mode()
                child._driver.post(Configure(Change(mode=mode)))

        unsubscribe = parent.subscribe(follow_mode)
        try:
            async with child:
                follow_mode(Configured(Change(mode=parent.state.config.mode)))
                child.subscribe(self._observe)
                return await child.run(f"{_BRIEFING}\n\n{errand.prompt}")
        finally:
            unsubscribe()

    def _mode(self) -> Mode:
        return lesser_mode(self._errand.mode, self._parent.agent.state.config.mode)

    def _inherit(self, child: Setup) -> None:
        parent, state = self._parent.setup, self._parent.agent.state
        route, call = state.route, state.call
        assert route is not None
        fixed: dict[str, Any] = {
            **_LEFT_TO_THE_PARENT,
            "limits.max_steps": self._errand.max_steps,
            "mode": self._mode(),
            "provider": route.provider,
            "model": route.model,
            "base_url": route.base_url or None,
            "context_window": route.window,
            "effort": call.effort,
            "temperature": call.temperature,
            "max_output_tokens": call.max_output_tokens,
        }
        if self._errand.in_background:  # An idle parent checks no budget, so the child keeps the same caps.
            del fixed["limits.max_turn_tokens"], fixed["limits.max_cost"]
        fixed |= inherited_rules(state)
        child.settings = {key: value for key, value in parent.settings.items() if key not in fixed} | fixed
        child.tools, child.policies, child.plugins = list(parent.tools), list(parent.policies), list(parent.plugins)
        child.providers, child.approve, child.ask = dict(parent.providers), parent.approve, None

    def _observe(self, update: Update) -> None:
        match update:
            case Answered() | AttemptFailed() | UsageReported() if update.usage and self._errand.in_background:
                self._parent.agent._driver.post(Progress(None, update.usage, "job"))
            case Answered() | AttemptFailed() | UsageReported() if update.usage:
                self._running.usage += update.usage
                self._parent.agent._driver.post(Progress(self._running.id, self._running.usage))
            case ToolFinished() | FilesReported():
                if update.files and self._errand.in_background:
                    self._parent.agent._driver.post(Progress(None, NO_USAGE, "job", files=update.files))
                for touch in update.files:
                    first = self._touches.get(touch.path, touch)
                    if touch.before != touch.after:
                        self._touches[touch.path] = evolve(touch, before=first.before)
            case ToolCalled() if not self._errand.in_background:
                line = " ".join(call_phrase(update.name, update.arguments)[:_PROGRESS_CHARS].split())
                self._parent.observers.publish(Frame("output", f"{line}\n", self._errand.call_id))
            case _:
                pass


def _settled_history(state: State) -> tuple[Message, ...]:
    """Without the answer whose calls are still open. What is left is the parent's cached prefix."""
    messages = state.transcript.messages
    if not state.turn.has_open_calls:
        return messages
    return messages[: max(index for index, each in enumerate(messages) if isinstance(each, AssistantMessage))]


async def run_for_policy(services: Services, request: RunSubagent, running: Running) -> Reply:
    errand = Errand(prompt=request.prompt, mode=request.mode, max_steps=request.max_steps)
    result = await Subagent(services, running, errand).run()
    return SubagentEnded(result.text, result.stop_reason, result.session_id)
