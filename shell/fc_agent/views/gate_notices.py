"""Lets a person see the stop gates work."""

from fc_agent.runtime.updates import Update
from fc_core.events import Asked, Continued, TurnEnded
from fc_core.policies.gates.todos import Tracked
from fc_core.policies.gates.verifier import Finding, Judged
from fc_core.policies.gates.verify import Checked
from fc_core.state import State

_SHOWN_LINES, _SHOWN_WIDTH = 4, 160
_FORCED = {
    "todo_gate": "Todos are still open, so the model is sent back to them.",
    "verify": "The model is sent back to the failing check.",
    "verifier": "The model is sent back with the verifier's report.",
}
_FINDINGS: dict[Finding, str] = {
    "pass": "The verifier's verdict: PASS.",
    "fail": "The verifier's verdict: FAIL.",
    "partial": "The verifier's verdict: PARTIAL. It could not confirm the work.",
    "garbled": "The verifier gave no clear verdict, which counts as PARTIAL. It has not confirmed the work.",
    "unavailable": "The verifier did not finish, so it has not confirmed the work.",
}


def gate_notice(update: Update, state: State) -> str | None:
    match update:
        case Continued():
            return _FORCED.get(update.policy)
        case Checked(status="passed"):
            return "The check passed."
        case Checked(status="failed"):
            return f"The check failed: it {update.reason}.{_excerpt(update.output)}"
        case Checked() if update.reason:
            return f"The check was not run. {update.reason}"
        case Asked(policy="verifier"):
            return "A verifier is comparing the changed files with the request."
        case Judged():
            return _FINDINGS[update.finding] + ("" if update.finding == "pass" else _excerpt(update.report))
        case TurnEnded(stop_reason="completed"):
            left = [todo.content for own in state.own if isinstance(own, Tracked) for todo in own.left_open]
            return f"Todos left open: {'; '.join(left):.400}" if left else None
        case _:
            return None


def _excerpt(text: str) -> str:
    lines = [line for line in text.splitlines() if any(map(str.isalnum, line))]
    return "".join(f"\n    {line:.{_SHOWN_WIDTH}}" for line in lines[-_SHOWN_LINES:])
