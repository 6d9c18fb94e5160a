"""What a person may answer about a call or a plan, and what each answer means. The terminal and `run` share it."""

from typing import Literal, NamedTuple, TypeAlias

from fc_agent.runtime.agent import Agent
from fc_agent.runtime.approvals import Reason
from fc_core.config import Mode
from fc_core.policies import Approval

_Answer: TypeAlias = Literal["once", "session", "project", "no", "nobody"]
_SPELT: dict[str, _Answer] = {
    **dict.fromkeys(("y", "yes"), "once"),
    **dict.fromkeys(("s", "session"), "session"),
    **dict.fromkeys(("p", "project"), "project"),
    **dict.fromkeys(("", "n", "no"), "no"),
}
CARRY_OUT = "Carry out this plan?"
AFTER_PLAN: dict[Mode, str] = {
    "build": "Yes, in build mode: ask before edits and commands",
    "auto": "Yes, in auto mode: edit and run in the sandbox without asking",
    "plan": "No, stay in plan mode",
}


def _rules_of(reason: str) -> tuple[str, ...]:
    return reason.rules if isinstance(reason, Reason) else ()


def rules_line(reason: str) -> str:
    """Names the rules that a lasting approval adds. It is never cut short, since nobody should grant a rule unread."""
    rules = _rules_of(reason)
    return f"For this session or project, yes would allow: {', '.join(rules)}" if rules else ""


def approvals_on_offer(reason: str) -> dict[_Answer, str]:
    """The labels, in the order in which they are numbered."""
    if not (isinstance(reason, Reason) and reason.rules):
        return {"once": "Yes, once", "no": "No"}
    session = "Yes, until this subagent ends" if reason.is_subagents else "Yes, for this session"
    return {"once": "Yes, once", "session": session, "project": "Yes, for this project", "no": "No"}


def approval_for(typed: str, reason: str) -> Approval:
    """Anything but a known answer is a refusal, whose words the model hears before it does anything else."""
    numbered = {str(number): answer for number, answer in enumerate(approvals_on_offer(reason), 1)}
    if (answer := (_SPELT | numbered).get(typed.lower())) is None:
        return Approval("no", f"They said: {typed}", skips_rest=True)
    return Approval(answer, rules=_rules_of(reason) if answer in ("session", "project") else ())


class NextStep(NamedTuple):
    mode: Mode | None = None
    """The mode to change to."""
    prompt: str = ""


def ends_with_plan(stop_reason: str, agent: Agent) -> bool:
    return stop_reason == "completed" and agent.state.config.mode == "plan"


def step_after_plan(typed: str) -> NextStep:
    known: dict[str, Mode] = {str(number): mode for number, mode in enumerate(AFTER_PLAN, 1)}
    known |= {"y": "build", "yes": "build", "": "plan", "n": "plan", "no": "plan"}
    if (mode := known.get(typed.lower())) is None:
        return NextStep(prompt=typed)
    return NextStep() if mode == "plan" else NextStep(mode, "Carry out the plan.")
