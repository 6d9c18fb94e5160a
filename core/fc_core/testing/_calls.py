"""What must hold of tool calls. Like the models in `_invariants`, this takes no rule from the machine."""

from collections.abc import Mapping

from attrs import define, field

from fc_core import events as e
from fc_core import inputs as i
from fc_core.config import Config, ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.messages import ToolCall
from fc_core.policies import Approval, Approve
from fc_core.testing._invariants import require


@define
class _Call:
    name: str
    arguments: JsonObject
    unreadable: bool
    parent: str = ""
    announced: bool = False
    refused: bool = False
    started: bool = False
    safe: bool = False
    finished: bool = False


@define
class Calls:
    """Each call gets one result, in the model's order, and runs at most once: when it is allowed and there is room."""

    tools: Mapping[str, ToolSpec] = field(factory=dict)
    inner: Mapping[str, ToolSpec] = field(factory=dict)
    limit: int = Config().max_parallel
    step_limit: int = 0
    """The highest limit in force during this step, since a new one need not apply at once."""
    open: dict[str, _Call] = field(factory=dict)
    used: set[str] = field(factory=set)
    asks: dict[int, e.Asked] = field(factory=dict)

    def see(self, event: e.Event, given: i.Input) -> None:
        match event:
            case e.Configured(change=change):
                self.tools = self.tools if change.tools is None else {tool.name: tool for tool in change.tools}
                if change.inner_tools is not None:
                    self.inner = {tool.name: tool for tool in change.inner_tools}
                self.limit = change.max_parallel or self.limit
                self.step_limit = max(self.step_limit, self.limit)
            case e.Answered():
                self.step_limit = self.limit
                for call in event.message.calls:
                    self._expect(call)
            case e.Asked(checkpoint="before_tool"):
                self.asks[event.effect] = event
            case e.Settled() if ask := self.asks.pop(event.effect, None):
                reply = given.reply if isinstance(given, i.Outcome) else None
                agreed = isinstance(reply, Approval) and reply.answer not in ("no", "nobody")
                self._call(ask.call_id).refused |= isinstance(ask.request, Approve) and not agreed
            case e.ToolCalled():
                if event.parent:
                    self._nest(event)
                require(not self._call(event.id).announced, "pairing", f"call {event.id} is announced twice")
                self._call(event.id).announced = True
            case e.ToolRevised():
                self._call(event.id).arguments = event.arguments
            case e.ToolStarted():
                self._start(event.id)
            case e.ToolFinished():
                self._finish(event, given)
            case e.ToolCommitted():
                require(self._call(event.id).finished, "pairing", f"call {event.id} is committed without a result")
                first = not self._ahead(event.id) and all(each.parent != event.id for each in self.open.values())
                require(first, "pairing", f"call {event.id} is committed out of order")
                del self.open[event.id]
            case e.StepStarted() | e.RequestSent() | e.TurnEnded():
                require(not self.open, "pairing", f"calls {list(self.open)} have no result at {event.type}")
            case _:
                pass

    def _call(self, id: str) -> _Call:
        require(id in self.open, "pairing", f"call {id} is not open")
        return self.open[id]

    def _expect(self, call: ToolCall) -> None:
        require(call.id and call.id not in self.used, "pairing", f"the id {call.id!r} is empty or used")
        self.used.add(call.id)
        self.open[call.id] = _Call(call.name, call.arguments, bool(call.fault))

    def _nest(self, event: e.ToolCalled) -> None:
        parent = self._call(event.parent)
        require(parent.started and not parent.finished, "nesting", f"call {event.id} has no running parent")
        require(not any(each.parent for each in self.open.values()), "nesting", "two nested calls are open")
        self._expect(ToolCall(event.id, event.name, event.arguments))
        self.open[event.id].parent = event.parent

    def _ahead(self, id: str) -> list[_Call]:
        """A nested call is part of its parent, and so waits for nobody."""
        return [] if self.open[id].parent else list(self.open.values())[: list(self.open).index(id)]

    def _start(self, id: str) -> None:
        call = self._call(id)
        require(not call.started, "no side effect twice", f"call {id} starts twice")
        require(call.announced and not call.refused and not call.finished, "permission", f"call {id} is not allowed")
        require(all(ask.call_id != id for ask in self.asks.values()), "permission", f"call {id} is still in question")
        tools = {**self.inner, **self.tools}
        require(call.name in tools and not call.unreadable, "permission", f"call {id} cannot be run")
        ahead = self._ahead(id)
        require(all(each.started or each.finished for each in ahead), "scheduling", f"call {id} jumps the queue")
        running = [each for each in ahead if not each.finished]
        call.started, call.safe = True, tools[call.name].is_read_only(call.arguments)
        require(not running or all(each.safe for each in (call, *running)), "scheduling", f"{id} crosses a barrier")
        require(len(running) < self.step_limit, "scheduling", f"call {id} overfills a pool of {self.step_limit}")

    def _finish(self, result: e.ToolFinished, given: i.Input) -> None:
        call = self._call(result.id)
        require(call.announced and not call.finished, "pairing", f"call {result.id} gets a result out of turn")
        if isinstance(given, i.Recover):
            warned = result.output.startswith("TOOL_OUTCOME_UNKNOWN")
            require(warned == call.started, "no side effect twice", f"the model is misled on whether {result.id} ran")
        call.finished = True
