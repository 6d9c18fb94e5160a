"""What a recorded request says of the user and the world, apart from how fc-agent worded it.

Format 1 holds only the bytes that were sent, so that has to be read back out of four dialects, and fc-agent's own
sentences have to be told from data by their shape. Cassettes know who said what, and need none of this.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import orjson
from attrs import define, field, frozen

from fc_agent.testing.recording.format import Recording
from fc_core.config import Config
from fc_core.jsonvalue import digest
from fc_core.policies.roles import role_of

_Aspect: TypeAlias = Literal["options", "system", "tools", "reminders"]
_OPTIONS = ("effort", "max_output_tokens", "temperature", "cache_ttl", "context_window", "models", "providers")
_SHOWN_BY: dict[str, _Aspect] = {
    **dict.fromkeys(_OPTIONS, "options"),
    "system_prompt": "system",
    "tools": "tools",
    "tool_presentation": "tools",
    "mode": "reminders",
}
"""The part of a request that a setting changes. It is compared if that setting is tried with --set."""
_HISTORY = ("messages", "input", "contents")
_SYSTEM = ("system", "instructions", "systemInstruction")

_REMINDER = re.compile(r"\s*<system-reminder>(?:(?!<system-reminder>).)*?</system-reminder>", re.DOTALL)
_NOTE = re.compile(r"^\[(?=[^\n\]]*[a-z])[\w./-]+[.:,]? [^\n]*\]$", re.MULTILINE)
"""What a tool adds to data stands in brackets on a line of its own."""
_WORDS = re.compile(r"[A-Za-z]{2,}[.:]? [a-z]{2,}|^\[(?:Job|Lines|Pruned|Cut|Sandbox)\b")
_EXIT_CODE = re.compile(r"exit code:? (-?\d+)", re.IGNORECASE)
_SENTENCE = re.compile(r"(?!\d+\t)(?![^\n]*(?::\d+:|-\d+-))[^\n]*? [^\n]*?\.(?:\s|$)")
_SUCCEEDED = re.compile(
    r"Created |Edited |Overwrote |Saved: |Started job |No match|No files match|The list is now|There are no jobs"
    r"|[^\n]* already has this content"
)
"""How the only release that wrote this format reported success. Two dialects mark no result as an error."""


@frozen
class Result:
    call: tuple[str, bytes]
    """See `call_key`."""
    id: str
    output: str
    is_error: bool | None
    """None if the dialect does not say."""

    @property
    def is_report(self) -> bool:
        """It is all fc-agent's own words, as after an edit or a refusal."""
        role = role_of(Config(), self.call[0])
        if role in ("plain", "fetch"):
            return bool(self.is_error)
        has_run = role in ("command", "job") and _notes_in(self.output)
        return not has_run and bool(_SENTENCE.match(self.output))

    @property
    def had_failed(self) -> bool:
        """As the release would have worded it."""
        if self.is_error is not None:
            return self.is_error
        return not _SUCCEEDED.match(self.output) if self.is_report else bool(_exit_code(self.output))


def call_key(name: str, arguments: Any) -> tuple[str, bytes]:
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = orjson.loads(arguments)
    return name, orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS)


@define
class Request:
    """One body, in any dialect."""

    fields: Mapping[str, Any]
    texts: list[str] = field(factory=list)
    """Sent as the user's. Reminders and the project snapshot are among them."""
    images: list[str] = field(factory=list)
    results: list[Result] = field(factory=list)
    system: list[Any] = field(factory=list)
    _calls: list[tuple[str, tuple[str, bytes]]] = field(factory=list)

    @classmethod
    def read(cls, body: str) -> "Request":
        """Raises ValueError if it is not a request."""
        try:
            request = cls(orjson.loads(body))
            request.system = [request.fields[name] for name in _SYSTEM if name in request.fields]
            for item in (item for name in _HISTORY for item in request.fields.get(name, ())):
                request._take_item(item)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None
        return request

    def _take_item(self, item: Mapping[str, Any]) -> None:
        role, content = item.get("role"), item.get("content") or item.get("parts") or ()
        if role in ("system", "developer"):
            self.system.append(content)
        elif role == "tool":
            self._answer(item["tool_call_id"], item["content"], None)
        elif role is None:
            self._take_part(item, role)
        else:
            for part in (*([{"text": content}] if isinstance(content, str) else content), *item.get("tool_calls", ())):
                self._take_part(part, role)

    def _take_part(self, part: Mapping[str, Any], role: str | None) -> None:
        match part:
            case {"text": str(text)} if role == "user":
                self.texts.append(text)
            case (
                {"type": "tool_use", "id": id_, "name": name, "input": arguments}
                | {"id": id_, "function": {"name": name, "arguments": arguments}}
                | {"type": "function_call", "call_id": id_, "name": name, "arguments": arguments}
            ):
                self._calls.append((id_, call_key(name, arguments)))
            case {"functionCall": call}:
                self._calls.append((call.get("id", ""), call_key(call["name"], call.get("args", {}))))
            case {"type": "tool_result"}:
                self._answer(part["tool_use_id"], part["content"], part.get("is_error", False))
            case {"type": "function_call_output"}:
                self._answer(part["call_id"], part["output"], None)
            case {"functionResponse": {"response": response} as named}:
                self._answer(named.get("id", ""), response.get("output") or response["error"], "error" in response)
            case {"source": image} | {"image_url": image} | {"inlineData": image}:
                self.images.append(digest(orjson.dumps(image)))
            case _:
                pass

    def _answer(self, id_: str, output: object, is_error: bool | None) -> None:
        """Gemini's calls may have no ids, and then pair with their results by order."""
        _, call = self._calls.pop([each for each, _ in self._calls].index(id_))
        self.results.append(Result(call, id_ or str(len(self.results)), str(output), is_error))


class Gist:
    """Two requests are the same but for wording if they have the same lines."""

    def __init__(self, recording: Recording, changed_settings: Collection[str]) -> None:
        self._prompt = recording.prompt
        self._aspects = {_SHOWN_BY.get(key.partition(".")[0]) for key in changed_settings}
        files = {**recording.workspace.files, **recording.workspace.user_files}
        own = {name: file.text for name, file in files.items() if name.endswith(("/AGENTS.md", "/CLAUDE.md"))}
        own["the setting system_prompt"] = str(recording.settings.get("system_prompt") or "")
        # As they stand in JSON, and without the placeholders, some of which are filled in.
        self._instructions = {
            name: [orjson.dumps(piece).decode()[1:-1] for piece in re.split(r"\{\{\w+\}\}", text.strip())]
            for name, text in own.items()
            if text.strip()
        }

    def lines(self, line: str, request: Request, has_failed: Callable[[Result], bool]) -> Iterator[str]:
        yield f"{line} {request.fields.get('model', '')}"
        system = orjson.dumps(request.system).decode()
        for name, pieces in self._instructions.items():
            if all(piece in system for piece in pieces):
                yield f"The system prompt has the text of {name}"
        if self._prompt in request.texts:
            yield from f"The prompt: {self._prompt}".split("\n")
        yield from (f"An image: {each}" for each in request.images)
        yield from self._chosen(request, system)
        for result in request.results:
            yield f"The result of {result.call[0]} {result.call[1].decode()}"
            if result.is_report:
                yield "(It failed.)" if has_failed(result) else "(It succeeded.)"
            else:
                yield from _data_in(result.output)

    def _chosen(self, request: Request, system: str) -> Iterator[str]:
        if "options" in self._aspects:
            options = {
                name: each for name, each in request.fields.items() if name not in (*_HISTORY, *_SYSTEM, "tools")
            }
            yield from map(str.strip, orjson.dumps(options, option=orjson.OPT_INDENT_2).decode().split("\n"))
        if "system" in self._aspects:
            yield from system.split("\\n")
        if "tools" in self._aspects:
            tools = request.fields.get("tools", ())
            for tool in (each for entry in tools for each in entry.get("functionDeclarations", [entry])):
                yield f"A tool: {tool.get('function', tool).get('name')}"
        if "reminders" in self._aspects:
            yield from (row for text in request.texts if _REMINDER.match(text) for row in text.split("\n"))


def _notes_in(output: str) -> list[str]:
    """A list that a command printed is in brackets too, but is no phrase."""
    return [note for note in _NOTE.findall(output) if _WORDS.search(note)]


def _exit_code(output: str) -> int:
    return next((int(found[1]) for note in reversed(_notes_in(output)) if (found := _EXIT_CODE.search(note))), 0)


def _data_in(output: str) -> Iterator[str]:
    notes = set(_notes_in(output))
    yield from (row for row in _REMINDER.sub("", output).rstrip().split("\n") if row and row not in notes)
    if code := _exit_code(output):
        yield f"(Exit code {code}.)"
