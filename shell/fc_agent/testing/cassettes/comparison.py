"""Compares a run with its recording. What is the user's must be the same, and fc-agent's own wording may differ."""

import difflib
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from fc_agent.testing.cassettes.format import Heading, Said, as_yaml
from fc_agent.testing.cassettes.redaction import Redaction, unnumbered
from fc_agent.testing.cassettes.transcriber import as_offered
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject
from fc_core.outcomes import ToolDone
from fc_core.payloads import Reply
from fc_core.serde import to_json

_DIFF_LINES, _DIFF_WIDTH = 24, 200
_NUMBER_OR_ID = re.compile(r"(?<![0-9a-f])(?:[0-9a-f]{4,}|\d+)")
_VARIES = (
    "Only numbers or ids differ. If they change from run to run, give the cassette patterns for them: scrub=[...]."
)


class Differs(Exception):
    """Playback cannot go on."""


class Comparison:
    """Each method raises `Differs`, or gives a `note` if only our wording differs. A `hint` explains a failure."""

    def __init__(
        self, redaction: Redaction, note: Callable[[str], None], hint: Callable[[str], None], *, is_exact: bool
    ) -> None:
        self._redaction, self._note, self._hint, self._is_exact = redaction, note, hint, is_exact

    def values(self, what: str, recorded: Any, now: Any, *, is_yours: bool = True, part: str = "prompts") -> None:
        if self._redaction.agrees(recorded, now):
            return
        if is_yours or self._is_exact:
            diff = _short_diff(unnumbered(recorded), self._redaction.shown(now))
            raise Differs(f"{what} differs from the recording:\n{diff}")
        self._note(f"fc-agent's own wording differs from the recording, in its {part}.")

    def news(self, what: str, recorded: Sequence[Said], now: Sequence[Said], *, knows_yours: bool) -> None:
        if knows_yours:
            self.values(what, _said(recorded, only_yours=True), _said(now, only_yours=True))
        self.values(what, _said(recorded), _said(now), is_yours=False, part="reminders and notices")

    def results(self, tool: str, recorded: Reply, now: Reply, *, is_yours: bool = True) -> None:
        before, after = _result(recorded), _result(now)
        try:
            self.values(f"The result of {tool}", before, after, is_yours=is_yours, part="subagents' reports")
        except Differs:
            if _NUMBER_OR_ID.sub("0", repr(before)) == _NUMBER_OR_ID.sub("0", repr(after)):
                self._hint(_VARIES)
            raise

    def headings(
        self,
        what: str,
        recorded: Heading,
        now: Heading,
        tools_then: Sequence[ToolSpec],
        tools_now: Sequence[ToolSpec],
        *,
        absent: Collection[str],
    ) -> None:
        """`absent` names the parts of the application that this run lacks, and that are not compared."""
        before, after = ({key: each[key] for key in each if key not in absent} for each in (recorded.yours, now.yours))
        specs_then, specs_now = ({each.name: as_offered(each) for each in tools} for tools in (tools_then, tools_now))
        if recorded.is_exported:
            before |= self._found_in_export(recorded, after, specs_then)
        self.values(what, before, after)
        self.values(what, recorded.system, now.system, is_yours=False, part="system prompt")
        names = sorted({*recorded.tools, *now.tools})
        if changed := [name for name in names if recorded.tools.get(name) != now.tools.get(name)]:
            before = {name: specs_then[name] for name in changed if name in specs_then and name in recorded.tools}
            after = {name: specs_now[name] for name in changed if name in specs_now}
            self.values(what, before, after, is_yours=False, part=f"tools ({', '.join(changed)})")

    def _found_in_export(self, recorded: Heading, yours: JsonObject, specs: JsonObject) -> JsonObject:
        """A journal has the system prompt and the tools whole, so each part of the application is looked up there."""
        found: dict[str, Any] = {key: yours[key] for key in ("offered", "adjusted_system_prompt") if key in yours}
        if "own_tools" in yours:
            found["own_tools"] = {name: specs[name] for name in yours["own_tools"] if name in specs}
        for key in yours.keys() & {"system_prompt", "project_instructions", "plugin_instructions"}:
            text = (
                yours[key].replace("{{model}}", recorded.route.model).replace("{{provider}}", recorded.route.provider)
            )
            is_there = self._redaction.shown(text.replace("{{cwd}}", "{{@workspace}}")) in unnumbered(recorded.system)
            found[key] = yours[key] if is_there else recorded.system
        return found


def _said(news: Sequence[Said], *, only_yours: bool = False) -> list[JsonObject]:
    return [{each.by: each.text} for each in news if each.is_yours or not only_yours]


def _result(reply: Reply) -> Any:
    """What the model sees of it."""
    if not isinstance(reply, ToolDone):
        return to_json(reply)
    return {"error" if reply.is_error else "output": reply.output} | (
        {"images": to_json(reply.images)} if reply.images else {}
    )


def _short_diff(recorded: Any, now: Any) -> str:
    before, after = (as_yaml(each).splitlines() for each in (recorded, now))
    lines = [
        each for each in difflib.unified_diff(before, after, "recorded", "now", lineterm="", n=2) if each[:2] != "@@"
    ]
    # A long line is shown from just before where it parts from its counterpart.
    old, new = (next((each[1:] for each in lines[2:] if each[0] == sign), "") for sign in "-+")
    start = next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))

    def clipped(line: str) -> str:
        if len(line) > _DIFF_WIDTH and start > _DIFF_WIDTH // 2 and line[1:] in (old, new):
            line = f"{line[0]}...{line[start - 40 :]}"
        return line if len(line) <= _DIFF_WIDTH else f"{line[:_DIFF_WIDTH]}..."

    more = [f"({len(lines) - _DIFF_LINES} more lines)"] * (len(lines) > _DIFF_LINES)
    return "\n".join([*map(clipped, lines[:_DIFF_LINES]), *more])
