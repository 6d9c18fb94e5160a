"""Stop gates: what must hold before a turn may complete. This file has what they share.

A gate decides at `stopping`. It passes, sends the model back with `Continue`, or gives up when its rounds are spent.
"""

from fc_core.events import Event, FilesReported, ToolFinished
from fc_core.state import State
from fc_core.verdicts import End, Pass

BY_THE_CHECK = "verify"
"""The source under which a host reports what the project's check wrote."""


def changes_files(event: Event) -> bool:
    """What the check itself wrote is listed in the result, but is no work that needs checking."""
    if isinstance(event, FilesReported) and event.source == BY_THE_CHECK:
        return False
    return isinstance(event, ToolFinished | FilesReported) and any(touch.is_mutation for touch in event.files)


def is_steered(state: State) -> bool:
    """A message waits to join the turn, so this answer is not its last. The gates judge the one that is."""
    return any(item.target == "next_step" for item in state.inbox)


def conclude(state: State, problem: str, why_final: str = "") -> End | Pass:
    """A gate's last word, when it will not send the model back."""
    return End("unverified", problem + why_final) if problem and not is_steered(state) else Pass()


def excerpt(text: str) -> str:
    """The last few lines that say something, indented to follow a notice."""
    lines = [line for line in text.splitlines() if any(map(str.isalnum, line))]
    return "".join(f"\n    {line:.160}" for line in lines[-4:])
