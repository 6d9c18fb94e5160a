"""Harbor's Agent Trajectory Interchange Format (ATIF): other agents' runs as journals, and our sessions as ATIF."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from attrs import evolve

from fc_agent.base.errors import SessionError
from fc_agent.base.text import decode_text
from fc_agent.storage.base import SessionInfo
from fc_agent.views.conversation import ending_notice, with_prompts
from fc_core import Phase, Record, initial_state, step
from fc_core import events as e
from fc_core import inputs as i
from fc_core.config import Change, Config, Role, Route, ToolSpec
from fc_core.jsonvalue import JsonObject, clean_json, digest, parse_json
from fc_core.messages import AssistantMessage, Message, Reasoning, Text, ToolCall, ToolResult, UserMessage
from fc_core.outcomes import Aborted, Answer, FileTouch, ToolDone
from fc_core.usage import Usage

# Reading


class _Ours(NamedTuple):
    """One of our tools, and all that other agents call it and its chief argument."""

    name: str
    role: Role
    names: str
    argument: str = ""
    spellings: str = ""


_PATH = "file_path filePath path absolute_path target_file"
_TOOLS = (
    _Ours(
        "bash",
        "command",
        "bash bash_command shell shell_command exec_command execute_bash execute_command run_command run_shell_command "
        "run_terminal_cmd terminal swe_agent_action",
        "command",
        "command cmd keystrokes raw_action",
    ),
    _Ours("read", "read", "read read_file view", "file_path", _PATH),
    _Ours("write", "write", "write write_file write_to_file create", "file_path", _PATH),
    _Ours("edit", "edit", "edit edit_file multiedit replace replace_in_file str_replace insert", "file_path", _PATH),
    _Ours("grep", "search", "grep grep_search search_file_content"),
    _Ours("glob", "search", "glob"),
    _Ours("webfetch", "fetch", "webfetch web_fetch", "url", "url"),
    _Ours("todowrite", "todos", "todowrite"),
)
"""ATIF says nothing of what a tool is, so here alone a role is taken from a name. Any other tool is `plain`."""
_BY_NAME = {name: tool for tool in _TOOLS for name in tool.names.split()}
_SEVERAL_IN_ONE = ("str_replace_editor", "str_replace_based_edit_tool", "file_editor")
"""Their argument `command` names the tool."""
_WORKSPACE = "/app"
"""Where Harbor's tasks usually work. A trajectory need not say."""


def read_atif(path: Path) -> list[Record]:
    try:
        document = orjson.loads(decode_text(path.read_bytes()))
        return records_of(document)
    except OSError as error:
        raise SessionError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SessionError(f"{path} is neither a journal nor an ATIF trajectory: {problem}.") from None


def records_of(document: JsonObject) -> list[Record]:
    """The journal of a session in danger mode, without policies, in which the same was said and done."""
    trajectory = document.get("trajectory", document)  # A trial's result wraps it.
    steps, agent = trajectory["steps"], trajectory["agent"]
    calls = [[_call_of(each) for each in one.get("tool_calls") or ()] for one in steps]
    roles = {tool.name: tool.role for tool in _TOOLS}
    tools = tuple(
        ToolSpec(name, "", {"type": "object"}, roles.get(name) in ("read", "search"), role=roles.get(name, "plain"))
        for name in {call.name for its in calls for call in its}
    )
    route = Route(str(agent["name"]), "atif", str(agent.get("model_name") or "unknown"))
    workspace = str((agent.get("extra") or {}).get("cwd") or _WORKSPACE)
    change = Change(route=route, tools=tools, mode="danger", max_parallel=1, policies={}, workspace=workspace)
    writer = _Writer(change)
    for one, its in zip(steps, calls, strict=True):
        if stamp := one.get("timestamp"):
            moment = datetime.fromisoformat(stamp)
            writer.now = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if one["source"] == "agent":
            writer.answer(one, its)
        elif one["source"] == "user":
            writer.say(_text_of(one.get("message")))
    return writer.close()


class _Writer:
    """Drives the machine through a trajectory."""

    def __init__(self, change: Change) -> None:
        self.now = 0.0
        self._state = initial_state()
        self._records: list[Record] = []
        self._unsent: list[str] = []
        self._give(i.Configure(change))

    def say(self, text: str) -> None:
        self._unsent.append(text)

    def answer(self, given: JsonObject, calls: Sequence[ToolCall]) -> None:
        if self._unsent or self._state.is_idle:
            self._end_turn()
            self._give(i.Send(UserMessage("\n\n".join(self._unsent).strip() or "(The agent went on.)")))
            self._unsent = []
        reasoning, text = given.get("reasoning_content"), _text_of(given.get("message"))
        message = AssistantMessage((*([Reasoning(reasoning)] if reasoning else ()), Text(text), *calls))
        metrics = given.get("metrics") or {}
        usage = Usage(*(int(metrics.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "cached")))
        self._reply(Answer(message, "tool_calls" if calls else "stop"), usage)
        for call, result in zip(calls, _results_of(given, calls), strict=True):
            self._reply(_done(call, result))

    def close(self) -> list[Record]:
        self._end_turn()
        return self._records

    def _end_turn(self) -> None:
        """Many agents end with a call, after which our machine would ask the model again."""
        if self._state.phase is Phase.REQUESTING:
            self._give(i.Cancel("host"))
            self._reply(Aborted())

    def _reply(self, reply: Answer | ToolDone | Aborted, usage: Usage = Usage()) -> None:  # noqa: B008 (frozen)
        self._give(i.Outcome(self._state.pending[0].id, reply, usage))

    def _give(self, given: i.Input) -> None:
        transition = step(self._state, evolve(given, at=self.now))
        self._state = transition.state
        self._records.append(transition.record)


def _call_of(given: JsonObject) -> ToolCall:
    name, arguments = given.get("function_name") or given["tool_name"], dict(clean_json(given.get("arguments") or {}))
    ours = _BY_NAME.get(str(arguments.get("command") if name in _SEVERAL_IN_ONE else name).lower())
    if ours and (key := next((each for each in ours.spellings.split() if each in arguments), None)):
        value = arguments.pop(key)
        arguments[ours.argument] = shlex.join(value) if isinstance(value, list) else value
    return ToolCall(str(given.get("tool_call_id") or ""), ours.name if ours else name, arguments)


def _results_of(given: JsonObject, calls: Sequence[ToolCall]) -> Iterator[JsonObject]:
    """Results that name no call go to the calls in order. One alone, as a terminal's screen, answers them all."""
    results = (given.get("observation") or {}).get("results") or ()
    named = {each["source_call_id"]: each for each in results if each.get("source_call_id")}
    others = [each for each in results if not each.get("source_call_id")] or [{}]
    for call in calls:
        yield named.get(call.id) or (others.pop(0) if len(others) > 1 else others[0])


def _done(call: ToolCall, result: JsonObject) -> ToolDone:
    output, extra = _text_of(result.get("content")), result.get("extra") or {}
    code = extra.get("exit_code")
    # mini-swe-agent wraps a command's output in JSON.
    if (
        call.name == "bash"
        and isinstance(wrapped := parse_json(output).value_or(None), dict)
        and "returncode" in wrapped
    ):
        code = wrapped.pop("returncode")
        output = "\n".join(map(str, wrapped.values()))
    is_error, path = bool(extra.get("is_error", code)), call.arguments.get("file_path")
    files: tuple[FileTouch, ...] = ()
    if call.name in ("write", "edit") and isinstance(path, str) and not is_error:
        # The contents are not known. The same call is taken to leave the same ones.
        files = (FileTouch(path, "unknown", digest(orjson.dumps(call.arguments))),)
    return ToolDone(output, is_error, files=files, details={"exit_code": code} if isinstance(code, int) else {})


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text") or f"[{part['type']}]" for part in content)
    return str(content or "")


# Writing


def trajectory_of(info: SessionInfo, records: Sequence[Record]) -> JsonObject:
    """All that happened, also what compaction later hid from the model."""
    steps, config, total = _Steps(), Config(), Usage()
    times = (record.input.at for record in records for _ in record.events)
    events = with_prompts(event for record in records for event in record.events)
    for steps.now, (prompts, event) in zip(times, events, strict=True):
        for message in prompts:
            steps.add_message(message)
        steps.add_event(event)
        if isinstance(event, e.Configured):
            config = config.changed(event.change)
        elif isinstance(event, e.Answered | e.AttemptFailed | e.UsageReported):
            total += event.usage
    if not steps.all:  # ATIF wants one at least.
        steps.add("system", config.system)
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": info.id,
        "agent": {
            "name": "fc-agent",
            "version": version("fc-agent"),
            "model_name": config.route and config.route.model,
            "tool_definitions": [
                {
                    "type": "function",
                    "function": dict(zip(("name", "description", "parameters"), each.as_sent, strict=True)),
                }
                for each in config.tools
            ],
            "extra": {"cwd": info.cwd},
        },
        "steps": steps.all,
        "final_metrics": {
            f"total_{name}": count for name, count in {**_metrics(total), "steps": len(steps.all)}.items()
        },
    }


class _Steps:
    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self.now = 0.0
        self._model: str | None = None
        self._results: dict[str, dict[str, Any]] = {}
        """The place for each call's result, in the step that made the call."""

    def add(self, source: str, message: str, **more: Any) -> None:
        stamp = datetime.fromtimestamp(self.now, UTC).isoformat() if self.now else None
        values = {"timestamp": stamp, **more}
        self.all.append(
            {"step_id": len(self.all) + 1, "source": source, "message": message}
            | {name: value for name, value in values.items() if value}
        )

    def add_message(self, message: Message, usage: Usage | None = None) -> None:
        match message:
            case UserMessage():
                text = message.text + "\n[image]" * len(message.images)
                self.add("user" if message.source == "user" else "system", text)
            case AssistantMessage(calls=calls):
                results = {call.id: {"source_call_id": call.id} for call in calls}
                self._results |= results
                self.add(
                    "agent",
                    message.text,
                    model_name=self._model,
                    reasoning_content=message.reasoning,
                    tool_calls=[
                        {"tool_call_id": c.id, "function_name": c.name, "arguments": c.arguments} for c in calls
                    ],
                    observation=calls and {"results": list(results.values())},
                    metrics=usage and _metrics(usage),
                )
            case ToolResult():
                self._result(message.call_id, content=message.output, extra={"is_error": message.is_error})
            case _:
                self.add("system", message.text)

    def add_event(self, event: e.Event) -> None:
        match event:
            case e.HeaderSet():
                self._model = event.route.model
                if event.system:
                    self._add_system_prompt(event.system)
            case e.SystemUpdated() | e.Reminded():
                self.add("system", event.text)
            case e.Answered():
                self.add_message(event.message, event.usage)
            case e.ToolFinished():
                output = event.output + "\n[image]" * len(event.images)
                self._result(event.id, content=output, extra={**event.details, "is_error": event.is_error})
            case e.ToolAmended():
                self._result(event.id, content=event.output)
            case e.Invalidated(cause="compaction", edit=edit) if edit and edit.span:
                texts = [each.text for each in edit.span.replacement if isinstance(each, UserMessage)]
                self.add("system", "\n\n".join(texts), extra={"context_management": {"type": "compaction"}})
            case e.TurnEnded() if event.stop_reason != "completed":
                self.add("system", ending_notice(event), extra={"stop_reason": event.stop_reason})
            case _:
                pass

    def _add_system_prompt(self, text: str) -> None:
        """The first one goes in front, as the model saw it. The journal has it only with the first request."""
        is_first = not any(each["source"] == "agent" for each in self.all)
        self.add("system", text)
        if is_first:
            self.all.insert(0, self.all.pop())
            for number, each in enumerate(self.all, 1):
                each["step_id"] = number

    def _result(self, call_id: str, **values: Any) -> None:
        """A call that a program made has no place: the model never saw it."""
        self._results.get(call_id, {}).update(values)


def _metrics(usage: Usage) -> Mapping[str, int]:
    return {"prompt_tokens": usage.input, "completion_tokens": usage.output, "cached_tokens": usage.cache_read}
