"""Runs one turn of a child agent, which has its own session and no more rights than its parent."""

from attrs import evolve, frozen

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.updates import Update
from fc_agent.views.calls import call_title
from fc_core.config import Mode, lesser_mode
from fc_core.events import Answered, AttemptFailed, Configured, FilesReported, ToolCalled, ToolFinished, UsageReported
from fc_core.jsonvalue import JsonObject
from fc_core.messages import AssistantMessage, Message
from fc_core.outcomes import FileTouch
from fc_core.state import State

_PROGRESS_CHARS = 200
_BRIEFING = (
    "You are a subagent. Another agent gave you the task below and will see only your last message, so put all that "
    "it needs there. Nobody can answer questions."
)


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

    def __init__(self, parent: PluginContext, effect: Running, errand: Errand) -> None:
        self._parent, self._effect, self._errand = parent, effect, errand
        self._touches: dict[str, FileTouch] = {}

    @property
    def changes(self) -> tuple[FileTouch, ...]:
        return tuple(touch for touch in self._touches.values() if touch.before != touch.after)

    async def run(self) -> TurnResult:
        parent, errand = self._parent, self._errand
        history = _settled_history(parent.state) if errand.fork else ()
        child = await parent.start_child(self._effect, self._settings(), history)

        def follow_mode(update: Update) -> None:
            if isinstance(update, Configured) and update.change.mode:
                child.set_mode(self._mode())

        unsubscribe = parent.watch(follow_mode)
        try:
            async with child.agent:
                child.set_mode(self._mode())
                child.watch(self._observe)
                return await child.agent.run(f"{_BRIEFING}\n\n{errand.prompt}")
        finally:
            unsubscribe()

    def _mode(self) -> Mode:
        return lesser_mode(self._errand.mode, self._parent.state.config.mode)

    def _settings(self) -> JsonObject:
        route, call = self._parent.state.route, self._parent.state.call
        assert route is not None
        # The parent's budget covers the child's work. But an idle parent checks none, so a job keeps the same caps.
        budget = {} if self._errand.in_background else {"limits.max_turn_tokens": 0, "limits.max_cost": 0}
        return {
            **budget,
            "redirect.enabled": False,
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

    def _observe(self, update: Update) -> None:
        match update:
            case Answered() | AttemptFailed() | UsageReported() if update.usage and self._errand.in_background:
                self._parent.report("job", usage=update.usage)
            case Answered() | AttemptFailed() | UsageReported() if update.usage:
                self._parent.report_spending(self._effect, update.usage)
            case ToolFinished() | FilesReported():
                if update.files and self._errand.in_background:
                    self._parent.report("job", files=update.files)
                for touch in update.files:
                    first = self._touches.get(touch.path, touch)
                    if touch.before != touch.after:
                        self._touches[touch.path] = evolve(touch, before=first.before)
            case ToolCalled() if not self._errand.in_background:
                line = " ".join(call_title(self._parent.tools, update)[:_PROGRESS_CHARS].split())
                self._parent.show(self._errand.call_id, f"{line}\n")
            case _:
                pass


def _settled_history(state: State) -> tuple[Message, ...]:
    """Without the answer whose calls are still open. What is left is the parent's cached prefix."""
    messages = state.transcript.messages
    if not state.turn.has_open_calls:
        return messages
    return messages[: max(index for index, each in enumerate(messages) if isinstance(each, AssistantMessage))]
