"""How the simulated model, tools and host behave. Each behaviour is a row; the numbers are weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, get_args

from attrs import evolve

from fc_core.config import MODES, CallOptions, Change, Header, Route, ToolSpec
from fc_core.messages import AssistantMessage, Image, Part, Reasoning, Text, ToolCall, UserMessage
from fc_core.outcomes import Answer, Done, ErrorKind, Failed, FileTouch, Finish, ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policies import Access, Approval, Approve, Inspect
from fc_core.policies.context.compaction import Compact
from fc_core.policies.gates.jobs import JobsAtRisk, ListJobs
from fc_core.policies.gates.syntax import Breakage, CheckSyntax, Parsed
from fc_core.policies.gates.verify import Checked, RunCheck
from fc_core.policies.hooks import EVENTS, Hooks, HooksSaid, RunHooks
from fc_core.policies.listeners import CallListener, Heard
from fc_core.policies.memory import Recall, Recalled
from fc_core.policies.requests import AskUser, CallModel, RunSubagent, SubagentEnded, UserSaid
from fc_core.testing._chaos import Chore, Poke
from fc_core.testing._dice import Dice
from fc_core.usage import Usage
from fc_core.wire import DIALECTS

Responder: TypeAlias = Callable[[Any, Dice], Reply]
Replies: TypeAlias = Mapping[type[Request], Responder | Sequence[Reply]]
"""For each class of request, a function that replies, or the replies to pick from with the good one first."""

_IMAGE = Image("image/png", "aGk=")
_TEXTS = ("go on", "naïve \u2028 ✓", '{"$ref": "reply"}', "a line long enough to be stored by reference, twice over")
TODO_LISTS = [[{"content": "a", "status": status}] for status in ("pending", "in_progress", "completed")]


def _takes(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)[:1]}


TOOLS = (
    ToolSpec("read", "Reads.", _takes(path={"type": "string"}, limit={"type": "integer"}), read_only=True),
    ToolSpec("grep", "Searches.", _takes(pattern={"type": "string"}), read_only=True),
    ToolSpec("write", "Writes.", _takes(path={"type": "string"})),
    ToolSpec("bash", "Runs.", _takes(command={"type": "string"}), may_be_read_only=True, other_names=("shell",)),
    ToolSpec("todowrite", "Plans.", _takes(todos={"enum": TODO_LISTS}), read_only=True),
    ToolSpec("job", "Lists or kills.", _takes(action={"enum": ["list", "kill"]}), read_only_when={"action": ("list",)}),
)
ROUTES = tuple(
    Route("simulated", dialect, "model", system_in_history=in_history)
    for dialect in DIALECTS
    for in_history in (False, True)
)


def usage(dice: Dice) -> Usage:
    return Usage(100 + dice.below(900), dice.below(100), cache_read=dice.below(100))


def message(dice: Dice) -> UserMessage:
    return UserMessage(" " if dice.fault(0.04) else dice.pick(_TEXTS), (_IMAGE,) if dice.chance(0.08) else ())


# The model

_VALUES: dict[str, Sequence[Any]] = {
    "string": ("a.py", "b.py"),
    "integer": (1, 20, "5"),
    "number": (1, 2.5),
    "boolean": (True, False),
    "array": ([],),
    "object": ({},),
}
_FORMATS: dict[str, Sequence[Any]] = {
    "date": ("2030-01-01", "2030-12-31"),
    "date-time": ("2030-01-01T09:00:00Z", "2030-12-31T23:30:00Z"),
    "uuid": ("00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"),
}
_DEEPEST = 8
"""A schema may refer to itself."""


def any_call(dice: Dice, tools: Sequence[ToolSpec]) -> ToolCall:
    id = dice.pick(("", "call_0")) if dice.chance(0.15) else f"c{dice.below(10**6)}"
    if not tools or dice.chance(0.04):
        return ToolCall(id, "no such tool")
    tool = dice.pick(tools)
    if dice.chance(0.06):
        return ToolCall(id, tool.name, {"$ref": 1}, fault=dice.pick(("", "The arguments are not JSON.")))
    name = dice.pick((tool.name, *tool.other_names)) if tool.other_names else tool.name
    return ToolCall(id, name, arguments_for(tool, dice))


def arguments_for(tool: ToolSpec, dice: Dice) -> dict[str, Any]:
    definitions = tool.parameters.get("$defs", {})

    def members(schema: Mapping[str, Any], depth: int) -> dict[str, Any]:
        return {
            name: value(each, depth + 1)
            for name, each in schema.get("properties", {}).items()
            if isinstance(each, Mapping) and (name in schema.get("required", ()) or dice.chance(0.5))
        }

    def value(schema: Mapping[str, Any], depth: int) -> Any:
        schema = {**definitions.get(str(schema.get("$ref")).removeprefix("#/$defs/"), {}), **schema}
        if listed := schema.get("enum") or schema.get("examples") or ("const" in schema and [schema["const"]]):
            return dice.pick(listed)
        if depth < _DEEPEST:
            if choices := [each for each in schema.get("anyOf", schema.get("oneOf", ())) if isinstance(each, Mapping)]:
                return value(dice.pick(choices), depth + 1)
            if "properties" in schema:
                return members(schema, depth)
            if isinstance(items := schema.get("items"), Mapping):
                return [value(items, depth + 1) for _ in range(dice.below(3))]
        return dice.pick(_FORMATS.get(str(schema.get("format"))) or _VALUES.get(str(schema.get("type")), (None,)))

    return members(tool.parameters, 0)


def _calls(header: Header, dice: Dice) -> list[Part]:
    return [any_call(dice, header.tools) for _ in range(1 + dice.below(3))]


def _reads(header: Header, dice: Dice) -> list[Part]:
    safe = [tool for tool in header.tools if tool.read_only or tool.read_only_when or tool.may_be_read_only]
    return [any_call(dice, safe) for _ in range(2 + dice.below(4))]


def says(header: Header, parts: Sequence[Part], finish: Finish = "stop") -> Answer:
    return Answer(AssistantMessage(tuple(parts), header.route.key), finish)


def _thought(dice: Dice) -> Reasoning:
    return Reasoning("hm", opaque=dice.pick(("", "reasoning_content")), bound=dice.chance(0.5))


def half_said(header: Header, dice: Dice) -> Answer:
    parts = [_thought(dice), Text("I was about to"), *_calls(header, dice)]
    return evolve(says(header, parts[: dice.below(4)]), interrupted=True)


def _failure(header: Header, dice: Dice) -> Failed:
    kind: ErrorKind = dice.pick(get_args(ErrorKind))
    return Failed(
        kind,
        dice.pick(("The provider failed.", "Roles must alternate.", "max_tokens must be at most 900.")),
        retry_after_s=dice.pick((None, None, 2.0, 3600.0)),
        should_retry=dice.pick((None, None, True, False)),
        window=dice.pick((None, 8_000)) if kind == "context_overflow" else None,
        rejected=dice.pick((None, "images", "reasoning")) if kind == "invalid_request" else None,
    )


MODEL: Sequence[tuple[int, Callable[[Header, Dice], Reply]]] = (
    (16, lambda header, dice: says(header, [Text(dice.pick(_TEXTS))])),
    (5, lambda header, dice: says(header, [_thought(dice), Text("So.")])),
    (12, lambda header, dice: says(header, _calls(header, dice), "tool_calls")),
    (14, lambda header, dice: says(header, _reads(header, dice), "tool_calls")),
    (8, lambda header, dice: says(header, [*_calls(header, dice), *_reads(header, dice)], "tool_calls")),
    (8, lambda header, dice: says(header, [_thought(dice), Text(""), *_calls(header, dice)], "tool_calls")),
    (3, lambda header, dice: says(header, dice.pick(([], [Text(" ")], [_thought(dice)])))),
    (2, lambda header, dice: says(header, [Text("It was cut o")], "length")),
    (2, lambda header, dice: says(header, _calls(header, dice), "length")),
    (2, lambda header, dice: says(header, _calls(header, dice)[: dice.below(2)], "refusal")),
    (1, half_said),
    (1, lambda header, dice: Done()),
    (20, _failure),
)

# Tools

_RESULTS: Sequence[tuple[int, Callable[[Dice], Reply]]] = (
    (10, lambda dice: ToolDone(dice.pick(_TEXTS))),
    (3, lambda dice: ToolDone("changed", files=(FileTouch("a.py", "old", f"new{dice.below(3)}"),))),
    (4, lambda dice: ToolDone("changed", files=tuple(FileTouch(f"{name}.py", "", "new") for name in "bcd"))),
    (2, lambda dice: ToolDone("It went wrong.", is_error=True)),
    (2, lambda dice: ToolDone("a picture", images=(_IMAGE,), details={"instructions": {"art/AGENTS.md": "Use PNG."}})),
    (1, lambda dice: ToolDone("")),
    (3, lambda dice: ToolDone("a line of output\n" * 200)),
)


def run_tool(call: ToolCall, dice: Dice) -> Reply:
    if call.name == "read" and dice.chance(0.6):
        return ToolDone("a line of a file\n" * 20)
    return dice.weighted(_RESULTS)(dice)


# Policies' requests. The simulator also fails and aborts each of them.

_ACCESSES = (
    Access(),
    Access(),
    Access(reads=("/etc/hosts",)),
    Access(writes=("/w/a.py",)),
    Access(command="make"),
    Access(command="make", parts=("make",)),
    Access(command="ls", parts=()),
)
_APPROVALS = (
    *(Approval(answer) for answer in ("once", "once", "once", "once", "session", "no", "nobody", "nobody")),
    Approval("session", rules=("Bash(make *)", "Edit(*.py)")),
    Approval("no", "Do it another way.", skips_rest=True),
)
_SIDE_ANSWERS = ("", "junk", "1. Read the error.\n2. Try a smaller change.", "The work so far, summed up. " * 8)
_REPORTS = ("VERDICT: PASS", "It is broken.\nVERDICT: FAIL", "I am not sure.")
_BAD_CHECKS = (Checked("failed", "make", "exited with code 2", "oops"), Checked("unavailable"), Checked("skipped"))
_HOOKS_SAY = (
    *(HooksSaid(decision=decision, reason="Because.") for decision in ("allow", "ask", "block", "block")),
    HooksSaid(halt="Enough."),
    HooksSaid(context="Mind the gap.", arguments={"path": "c.py"}),
    HooksSaid(system="Obey the hook."),
)
EVERY_HOOK = (
    Hooks().with_settings({event: [{"hooks": [{"type": "command", "command": "true"}]}] for event in EVENTS}).unwrap()
)

REPLIES: Mapping[type[Request], Responder] = {
    Inspect: lambda request, dice: dice.pick(_ACCESSES),
    Approve: lambda request, dice: dice.pick(_APPROVALS),
    CallListener: lambda request, dice: Heard(),
    CallModel: lambda request, dice: Answer(AssistantMessage((Text(dice.pick(_SIDE_ANSWERS)),))),
    RunSubagent: lambda request, dice: (
        SubagentEnded(dice.pick(_REPORTS), dice.pick(("completed", "max_steps")))
        if dice.fault(0.9)
        else SubagentEnded(_REPORTS[0])
    ),
    RunCheck: lambda request, dice: dice.pick(_BAD_CHECKS) if dice.fault(0.5) else Checked("passed", "make"),
    CheckSyntax: lambda request, dice: Parsed(
        tuple(Breakage(path, 1, "invalid syntax", dice.chance(0.2)) for path in request.files if dice.fault(0.4))
    ),
    ListJobs: lambda request, dice: JobsAtRisk(("j1: make",) if dice.fault(0.7) else ()),
    RunHooks: lambda request, dice: dice.pick(_HOOKS_SAY) if dice.fault(0.3) else HooksSaid(),
    AskUser: lambda request, dice: UserSaid(dice.pick((None, "no", *request.options))),
    Recall: lambda request, dice: Recalled(names := tuple(each for each in "abc" if dice.chance(0.2)), names),
    Poke: lambda request, dice: Done(),
    Compact: lambda request, dice: Done(),
    Chore: lambda request, dice: Done(),
}
TASKS: Sequence[Request] = (Chore(), Chore(), Compact())


def reply_to(request: Request, own: Replies, dice: Dice) -> Reply:
    """The user's `own` replies come before those to the built-in policies."""
    name = type(request).__name__
    given = own.get(type(request), REPLIES.get(type(request)))
    if not given:
        raise LookupError(f"Nobody answers {name}. Pass replies={{{name}: function}}, or a list of replies.")
    if not callable(given) and not isinstance(given, Sequence):
        raise TypeError(f"The replies to {name} must be a function or a list. Write [{given!r}].")
    reply = given(request, dice) if callable(given) else given[0] if dice.calm else dice.pick(given)
    if not isinstance(reply, Reply):
        raise TypeError(f"{name} was answered with {reply!r}, which is not a Reply.")
    return reply


# Configuration, given the session's first


def _other_tools(first: Change, dice: Dice) -> Change:
    kept = [tool for tool in first.tools or () if dice.chance(0.8)]
    return Change(tools=tuple(evolve(tool, needs_approval=True) if dice.chance(0.2) else tool for tool in kept))


CHANGES: Sequence[Callable[[Change, Dice], Change]] = (
    lambda first, dice: Change(route=dice.pick(ROUTES)),
    lambda first, dice: Change(system=dice.pick((first.system, "Be brief.", "Be thorough.", ""))),
    lambda first, dice: Change(system=f"Follow plan {dice.below(9)}."),
    lambda first, dice: Change(route=evolve(dice.pick(ROUTES), window=1_000)),
    lambda first, dice: Change(mode=dice.pick(MODES)),
    lambda first, dice: Change(max_parallel=1 + dice.below(3)),
    lambda first, dice: Change(call=CallOptions(effort=dice.pick((None, "high")))),
    _other_tools,
)
