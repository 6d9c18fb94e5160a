"""Hypothesis strategies for whole sessions. docs/properties.md teaches them.

A story is drawn move by move while it is played, so each move fits the moment. A move takes the session from one
request of the model to the next, whatever tools and asks lie between. That is why stories shrink well: leave out any
move, and the rest is still a session. In every table here the plainest row comes first, since shrinking heads for it.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import count
from typing import Any

from attrs import evolve

from fc_core.config import Change, ToolSpec
from fc_core.effects import CallProvider, Dispatch, Perform
from fc_core.events import TurnEnded
from fc_core.messages import ToolCall
from fc_core.outcomes import Answer, Failed, FileTouch, ToolDone
from fc_core.payloads import Reply
from fc_core.policies import default_policies
from fc_core.policy import Policy
from fc_core.testing import _world
from fc_core.testing._dice import Dice
from fc_core.testing._invariants import Violation, require
from fc_core.testing._script import spelled
from fc_core.testing._scripted_host import answer
from fc_core.testing._turns import TurnLog, turns
from fc_core.testing._watching import OUTCOMES_TO_REST, WatchedHost, given_in
from fc_core.usage import Usage

try:
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "fc_core.testing.strategies needs Hypothesis. Install the extra `testing`, or run: pip install hypothesis",
        name=error.name,
    ) from error

__all__ = ["Story", "stories"]


def _tool(name: str, argument: str, values: Sequence[Any], **declared: Any) -> ToolSpec:
    schema = {"type": "object", "properties": {argument: {"examples": list(values)}}, "required": [argument]}
    return ToolSpec(name, f"The {name} tool.", schema, **declared)


_FILES = ("a.py", "b.py", "README.md")
_TOOLS = (
    _tool("bash", "command", ("make", "ls", "pytest"), role="command"),
    _tool("read", "file_path", _FILES, role="read", read_only=True),
    _tool("todowrite", "todos", _world.TODO_LISTS, role="todos", read_only=True),
    _tool("write", "file_path", _FILES, role="write"),
)
_OUTPUTS = ("ok", "something else", "", "a line\n" * 100, "a line\n" * 1_000, "another line\n" * 3_000)
_FAILURES = (
    Failed("server", "Try again."),
    Failed("auth", "The key is wrong."),
    Failed("context_overflow", "The request is too long."),
    Failed("rate_limit", "Slow down.", retry_after_s=600.0),
)


def stories(
    policies: Sequence[Policy[Any]] | None = None,
    *,
    config: Change = Change(),  # noqa: B008 (frozen)
    replies: _world.Replies | None = None,
    run_tool: Callable[[ToolCall, Dice], Reply] | None = None,
    moves: int = 30,
    may_raise: Collection[str] = (),
) -> "st.SearchStrategy[Story]":
    """Whole sessions under `policies`, each played to its end in at most `moves` moves.

    The arguments are those of `simulate`. Drawing raises `Violation` if a policy raises, is impure or never rests.
    """
    played = default_policies() if policies is None else tuple(policies)
    first = evolve(Change(tools=_TOOLS, mode="danger"), **given_in(config))

    @st.composite
    def stories(draw: st.DrawFn) -> Story:
        teller = _Teller(Story(played, first, may_raise), replies or {}, run_tool)
        return teller.tell(draw, moves)

    return stories()


class Story(WatchedHost):
    """A `ScriptedHost` after a whole session. It prints as the calls that would play that session again."""

    def __init__(self, policies: Sequence[Policy[Any]], config: Change, may_raise: Collection[str]) -> None:
        self.lines: list[str] = []
        """One call of the host's a line, with what the policies did about it."""
        super().__init__(policies, config, may_raise)

    @property
    def turns(self) -> list[TurnLog]:
        return turns(self.records)

    def __repr__(self) -> str:
        return "\n".join(self.lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """How Hypothesis shows a failing example."""
        with printer.indent(4):
            for line in self.lines:
                printer.break_()
                printer.text(line)


class _Teller:
    """Makes the moves of one story, and writes each down."""

    def __init__(self, story: Story, replies: _world.Replies, run_tool: Callable[[ToolCall, Dice], Reply] | None):
        self._story, self._replies, self._run_tool = story, replies, run_tool or self._any_result
        self._dice = _DrawnDice()
        self._ids = (f"c{number}" for number in count(1))
        self._prompts = (f"Task {number}." for number in count(1))
        self._steps: list[list[ToolCall]] = []
        self._results: dict[str, Reply] = {}
        self._versions: dict[str, str] = {}
        self._reports_usage = False

    def tell(self, draw: st.DrawFn, moves: int) -> Story:
        self._dice.draw = draw
        self._reports_usage = self._dice.chance(0.3)
        try:
            for _ in range(moves):
                if not draw(_next_move(self)):
                    break
            self._finish()
        except Violation as violation:
            told = "\n  ".join([f"{violation.detail}\nThe story:", *self._story.lines])
            raise Violation(violation.invariant, told) from violation.__cause__
        return self._story

    def move(self, draw: st.DrawFn) -> bool:
        """False ends the story."""
        self._dice.draw = draw
        if (move := self._dice.weighted(_MOVES)) is None:
            return False
        self._prompt()
        if self._awaits_model:
            move(self)
            self._settle()
        return True

    def _finish(self) -> None:
        self._dice.calm = True
        if not self._story.state.turn.number:
            self._prompt()
        for _ in range(OUTCOMES_TO_REST):
            if not self._story.running:
                break
            (self.say if self._awaits_model else self._end_effect)()
        require(self._story.state.is_idle, "progress", f"not idle within {OUTCOMES_TO_REST} outcomes")
        self._story.check_purity()

    # Moves. The model has a request to answer when one begins.

    def say(self) -> None:
        self._respond(self._dice.pick(("Done.", "I could not do it.")))

    def call_one(self) -> None:
        self._call(self._any_calls(1))

    def call_several(self) -> None:
        self._call(self._any_calls(1 + self._dice.below(3)))

    def call_and_insist(self) -> None:
        """The model does a little, and then insists that it is done: what a gate has to stand up to."""
        self.call_one()
        for _ in range(1 + self._dice.below(6)):
            self._settle()
            if not self._awaits_model:
                return
            self._respond("Done.")

    def go_in_circles(self) -> None:
        """Repeats the last step or two, with the same results."""
        if not self._steps:
            self.call_one()
        lap = self._steps[-1 - self._dice.below(2) :]
        for step in lap * (1 + self._dice.below(8)):
            self._settle()
            if not self._awaits_model:
                return
            again = [evolve(each, id=next(self._ids)) for each in step]
            for old, new in zip(step, again, strict=True):
                if old.id in self._results:
                    self._results[new.id] = self._results[old.id]
            self._call(again)

    def fail(self) -> None:
        self._respond(self._dice.pick(_FAILURES))

    def wait(self) -> None:
        """Long enough for a provider's cache to go cold."""
        seconds = self._dice.pick((600, 86_400))
        self._story.now += seconds
        self._write(f"host.now += {seconds}")

    def steer(self) -> None:
        self._do("send", "One more thing.", "next_step")

    def interrupt(self) -> None:
        how = self._dice.pick(("cancel", "crash"))
        if first := self._dice.pick((None, self.say, self.call_several)):
            first()
            self._settle(self._dice.below(3))
        if not self._story.state.is_idle:
            self._do(how)

    # What lies between moves

    @property
    def _awaits_model(self) -> bool:
        story = self._story
        return not story.aborted and any(isinstance(work, CallProvider) for work in story.running.values())

    def _prompt(self) -> None:
        if self._story.state.is_idle:
            self._do("send", next(self._prompts))
            self._settle()

    def _settle(self, outcomes: int = OUTCOMES_TO_REST) -> None:
        for _ in range(outcomes):
            if not self._story.running or self._awaits_model:
                return
            self._end_effect()

    def _end_effect(self) -> None:
        story, dice = self._story, self._dice
        if story.aborted:
            self._do("drain")
            return
        calls = [work for work in story.running.values() if isinstance(work, Dispatch)]
        match dice.pick(calls) if calls else next(iter(story.running.values())):
            case Dispatch(call=call):
                if call.id not in self._results:
                    self._results[call.id] = self._run_tool(call, dice)
                result = self._results[call.id]
                text = result.output if isinstance(result, ToolDone) else ""
                self._do("finish", call.id, text if result == ToolDone(text) else result)
            case Perform() if dice.fault(0.15):
                self._do("reply", Failed("internal", "The host could not do it."))
            case Perform(request=request):
                self._do("reply", _world.reply_to(request, self._replies, dice))
            case _:
                self._do("wake")

    def _any_calls(self, number: int) -> list[ToolCall]:
        return [self._any_call() for _ in range(number)] if self._story.state.config.tools else []

    def _any_call(self) -> ToolCall:
        tools = self._story.state.config.tools
        # The gates wait for changes, so the tools that make them are the likelier.
        tool = self._dice.weighted([(1 if each.read_only else 3, each) for each in tools])
        return ToolCall(next(self._ids), tool.name, _world.arguments_for(tool, self._dice))

    def _any_result(self, call: ToolCall, dice: Dice) -> Reply:
        config = self._story.state.config
        tool, output = config.tool(call.name), dice.pick(_OUTPUTS)
        if dice.fault(0.1):
            return ToolDone(output, is_error=True)
        if config.is_read_only(call) or dice.chance(0.3 if tool and tool.role == "command" else 0.1):
            return ToolDone(output)
        path = str(call.arguments.get("file_path", _FILES[0]))
        before = self._versions.get(path, "v0")
        self._versions[path] = after = dice.pick([each for each in ("v1", "v2", "v3", "v0") if each != before])
        return ToolDone(output, files=(FileTouch(path, before, after),))

    def _call(self, calls: list[ToolCall]) -> None:
        self._steps.append(calls)
        self._respond(answer(*calls) if len(calls) > 1 else calls[0] if calls else "I have no tools.")

    def _respond(self, reply: Answer | Failed | ToolCall | str) -> None:
        usage = [Usage(input=self._story.state.transcript.chars // 4, output=50)] if self._reports_usage else []
        self._do("respond", reply, *usage)

    def _do(self, method: str, *arguments: object) -> None:
        """Calls a method of the host. The line is written first, so that it is there if the call raises."""
        story = self._story
        known = len(story.records)
        self._write(f"host.{method}({', '.join(map(spelled, arguments))})")
        getattr(story, method)(*arguments)
        events = [event for record in story.records[known:] for event in record.events]
        remarks = [f"{policy}: {verdict}" for policy, verdict in story.acts(known)]
        remarks += [f"turn {each.turn} ends {each.stop_reason}" for each in events if isinstance(each, TurnEnded)]
        if remarks:
            story.lines[-1] += f"  # {', '.join(remarks)}"
        story.check_exceptions(events)

    def _write(self, line: str) -> None:
        self._story.lines.append(line)


_MOVES: Sequence[tuple[int, Callable[[_Teller], None] | None]] = (
    (2, None),
    (3, _Teller.say),
    (5, _Teller.call_one),
    (8, _Teller.call_and_insist),
    (2, _Teller.call_several),
    (2, _Teller.wait),
    (1, _Teller.steer),
    (1, _Teller.fail),
    (1, _Teller.interrupt),
    (1, _Teller.go_in_circles),
)


@st.composite
def _next_move(draw: st.DrawFn, teller: _Teller) -> bool:
    """A strategy of its own, so that the shrinker sees where a move's choices begin and end."""
    return teller.move(draw)


@cache
def _integers_below(limit: int) -> "st.SearchStrategy[int]":
    return st.integers(0, limit - 1)


class _DrawnDice(Dice):
    """Hypothesis makes the choices, and can shrink them: to the first option, and to no chance coming true."""

    draw: st.DrawFn

    def __init__(self) -> None:
        super().__init__(0)

    def below(self, limit: int) -> int:
        return 0 if self.calm or limit == 1 else self.draw(_integers_below(limit))

    def chance(self, probability: float) -> bool:
        """In twentieths, and at least one: finer dice would only give the shrinker more to try."""
        return probability > 0 and self.below(20) >= min(19, 20 - probability * 20)
