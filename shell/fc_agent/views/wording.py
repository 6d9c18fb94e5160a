"""Phrases that every host shares: counts, money, modes, and why a turn ended or a tool is missing."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cost_phrase(usd: float | None) -> str:
    if usd is None:
        return "cost unknown"
    return "under $0.0001" if 0 < usd < 0.0001 else f"${usd:,.{2 if usd >= 1 else 4}f}"


def offered_only_when(asked: str, tool: str, condition: str) -> str | None:
    return f"The tool {tool!r} is offered only when {condition}." if asked == tool else None


ABOUT_MODES = {
    "build": "Asks before edits and commands",
    "auto": "Edits the workspace and runs sandboxed commands without asking",
    "plan": "Changes nothing, and proposes a plan",
    "explore": "Changes nothing, and answers questions",
    "danger": "Edits anywhere and runs commands without a sandbox",
}


def early_end(stop_reason: str, why: str) -> str:
    what = "The work is unverified." if stop_reason == "unverified" else f"The turn ended early ({stop_reason})."
    return f"{what} {why}".strip()
