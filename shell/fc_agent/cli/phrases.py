"""What the terminal and an editor both tell the person."""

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
