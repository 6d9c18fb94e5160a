"""What a hook's exit code and output mean, by Claude Code's protocol."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.policies.hooks import HooksSaid

MAX_TEXT_CHARS = 10_000

_PLAIN_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_CANNOT_BLOCK = ("SessionStart", "SubagentStart", "Notification", "PostCompact", "TurnEnd", "SessionEnd")
_UNSUPPORTED = ("updatedToolOutput", "updatedMCPToolOutput", "updatedPermissions")
_NO_REASON = "It gave no reason."
_STRICTEST_FIRST = ("block", "ask", "allow", None)
_DECISIONS: dict[str, Literal["allow", "ask", "block"]] = {
    "allow": "allow",
    "approve": "allow",
    "ask": "ask",
    "deny": "block",
    "block": "block",
}


def understand(event: str, code: int, stdout: str, stderr: str, tell: Callable[[str], None]) -> HooksSaid:
    """`tell` gets what is for the user, worded to follow the hook's name."""
    if code == 2 and event not in _CANNOT_BLOCK:
        return HooksSaid(decision="block", reason=_text(stderr) or _NO_REASON)
    if code != 0:
        ended = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
        tell(f"{ended}. {_text(stderr)}".strip())
        return HooksSaid()
    stdout = stdout.strip()
    if stdout.startswith("{") and isinstance(output := parse_json(stdout).value_or(None), Mapping):
        return _from_json(event, output, tell)
    if event in _PLAIN_IS_CONTEXT:
        return HooksSaid(context=_text(stdout))
    if stdout.startswith("{"):
        tell("printed something that is not valid JSON, which is ignored.")
    return HooksSaid()


def together(all_said: Sequence[HooksSaid]) -> HooksSaid:
    """The strictest decision wins, and of two rewrites the later one."""
    decision = min((said.decision for said in all_said), key=_STRICTEST_FIRST.index, default=None)
    halts = [said.halt for said in all_said if said.halt is not None]
    return HooksSaid(
        decision=decision,
        reason=_joined(said.reason for said in all_said if said.decision == decision),
        halt=_joined(halts) if halts else None,
        context=_joined(said.context for said in all_said),
        arguments=next((said.arguments for said in reversed(all_said) if said.arguments is not None), None),
        system=next((said.system for said in reversed(all_said) if said.system is not None), None),
    )


def _from_json(event: str, output: JsonObject, tell: Callable[[str], None]) -> HooksSaid:
    def take(source: JsonObject, key: str, kind: type) -> Any:
        if (value := source.get(key)) is None or isinstance(value, kind):
            return value
        tell(f"gave {value!r:.60} as {key}, which is of the wrong type and ignored.")
        return None

    specific = take(output, "hookSpecificOutput", dict) or {}
    answer = (take(specific, "decision", dict) or {}) if event == "PermissionRequest" else {}
    word = take(answer, "behavior", str) or take(specific, "permissionDecision", str) or take(output, "decision", str)
    reason = take(answer, "message", str) or take(specific, "permissionDecisionReason", str)
    reason = _text(reason or take(output, "reason", str))
    decision = None if event in _CANNOT_BLOCK else _DECISIONS.get(word)
    if word and word not in _DECISIONS:
        tell(f"gave the unknown decision {word!r:.60}, which is ignored.")
    for key in _UNSUPPORTED:
        if key in specific or key in answer:
            tell(f"gave {key}, which is not supported and is ignored.")
    if message := take(output, "systemMessage", str):
        tell(f"says: {_text(message)}")
    halts = take(output, "continue", bool) is False or (decision == "block" and take(answer, "interrupt", bool))
    system = take(specific if "systemPrompt" in specific else output, "systemPrompt", str)
    return HooksSaid(
        decision=decision,
        reason=reason or (_NO_REASON if decision == "block" else ""),
        halt=_text(take(output, "stopReason", str)) if halts else None,
        context=_text(take(specific, "additionalContext", str)),
        arguments=take(answer or specific, "updatedInput", dict),
        system=system if event == "UserPromptSubmit" else None,
    )


def _text(given: str | None) -> str:
    text = (given or "").strip()
    if len(text) <= MAX_TEXT_CHARS:
        return text
    return f"{text[:MAX_TEXT_CHARS]}\n[The hook's text is cut at {MAX_TEXT_CHARS:,} characters.]"


def _joined(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))
