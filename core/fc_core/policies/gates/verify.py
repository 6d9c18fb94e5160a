"""A turn that changed files completes only when the project's check passes."""

import re
from typing import Literal

from attrs import evolve, field, frozen
from attrs.validators import ge, gt

from fc_core.checkpoints import Some, Stopping, StoppingVerdict
from fc_core.config import READ_ONLY_MODES
from fc_core.events import Continued, Event, FilesReported, ToolFinished, TurnStarted
from fc_core.jsonvalue import clean_text
from fc_core.outcomes import Failed
from fc_core.payloads import ADDED, WORDING, Note, Reply, Request, Wording
from fc_core.policies.gates import changes_files, conclude, excerpt, is_steered
from fc_core.policy import Policy, added_setting
from fc_core.state import State
from fc_core.verdicts import Ask, Continue, Pass

_REPAIR = """\
The project's check ran after your changes and failed: `{0.command}` {0.reason}. Its output ends:
<output>
{0.output}
</output>
If your changes caused this, fix the cause; the check runs again when you finish. Do not weaken or bypass the check. \
If they did not cause it, do not repair it: leave the files as they are and tell the user what fails."""
_MUST_PASS = """\
The task is done only when this check passes, and it failed: `{0.command}` {0.reason}. Its output ends:
<output>
{0.output}
</output>
Fix the cause; the check runs again when you finish. Do not weaken or bypass the check. If you cannot make it pass \
within the task, tell the user what fails."""
_PROSE = (
    r"(?i).*\.(md|markdown|rst|adoc)"
    r"|(.*/)?(readme|licen[cs]e|copying|changelog|changes|news|notes|todo|authors|notice|contributing)(\.txt)?"
)


@frozen
class RunCheck(Request):
    """Run `command`, or with None the one that the project declares. Reply with `Checked`."""

    type = "verify/run"
    command: str | None
    timeout_s: float
    output_chars: int


@frozen
class Checked(Reply, Note):
    """The host's reply, which the gate passes on as an event."""

    type = "verify/checked"
    status: Literal["passed", "failed", "skipped", "unavailable"]
    """`skipped`: there is no command that may run. `unavailable`: there is one, and it could not be run."""
    command: str = field(default="", converter=clean_text)
    reason: str = field(default="", converter=clean_text, metadata=WORDING)
    """For `failed`, a phrase such as "exited with code 1". Otherwise a sentence, or nothing."""
    output: str = field(default="", converter=clean_text)
    exit_code: int | None = field(default=None, metadata=ADDED)
    """For `failed`."""

    def for_people(self) -> Wording:
        notices = {
            "passed": "The check passed.",
            "failed": f"The check failed: it {self.reason}.{excerpt(self.output)}",
        }
        return Wording(
            "gate",
            notices.get(self.status, self.reason and f"The check was not run. {self.reason}"),
            {"gate": "verify", "result": self.status},
            detail="\n".join(filter(None, (self.command, self.reason, self.output))),
            is_warning=self.status in ("failed", "unavailable"),
        )


@frozen
class Checks:
    is_due: bool = False
    """Files have changed since the last check."""
    rounds: int = 0
    problem: str = ""
    """Why the turn cannot complete. Only a pass clears it, so removing the check does not."""
    has_run: bool = False

    def after(self, checked: Checked) -> "Checks":
        problems = {
            "passed": "",
            "failed": f"The check `{checked.command}` {checked.reason}.",
            "skipped": self.problem,
            "unavailable": f"The check could not be run. {checked.reason}",
        }
        return Checks(False, self.rounds, problems[checked.status], True)


@frozen(kw_only=True)
class Verify(Policy[Checks]):
    name = "verify"
    folds = (TurnStarted, Checked, Continued, ToolFinished, FilesReported)
    enabled: bool = True
    command: str | None = field(default=None)
    max_rounds: int = field(default=2, validator=ge(0))
    timeout_s: float = field(default=120.0, validator=gt(0))
    output_chars: int = field(default=4_000, validator=gt(0))
    always: bool = False
    """In the modes that can edit, `command` must pass even if no file changed."""
    skip_prose: bool = added_setting(True, before=False)
    """No check is guessed for a turn that changed only documents."""

    @command.validator
    def _check_command(self, _: object, command: str | None) -> None:
        # A blank one, as from an unset variable in a script, would always pass.
        if command is not None and (not command.strip() or "\0" in command):
            raise ValueError("it must be a shell command, such as 'make check'")

    def initial(self) -> Checks:
        return Checks()

    def fold(self, own: Checks, event: Event, state: State) -> Checks:
        match event:
            case TurnStarted():
                return Checks()
            case Checked():
                return own.after(event)
            case Continued(policy=self.name):
                return evolve(own, rounds=own.rounds + 1)
            case _:
                return evolve(own, is_due=True) if not own.is_due and self._calls_for_check(event, state) else own

    def _calls_for_check(self, event: Event, state: State) -> bool:
        if changes_files(event):
            return True
        # A command may mend what is no file of the project, such as a missing package.
        is_command = isinstance(event, ToolFinished) and "exit_code" in event.details
        return is_command and self._is_required(state)

    def _is_required(self, state: State) -> bool:
        return self.always and self.command is not None and state.config.mode not in READ_ONLY_MODES

    def _is_needless(self, state: State) -> bool:
        is_guess = self.skip_prose and self.command is None
        return is_guess and all(re.fullmatch(_PROSE, path) for path in state.turn.files_changed)

    def stopping(self, own: Checks, at: Stopping) -> Some[StoppingVerdict]:
        if at.reply is None:
            if not self.enabled or is_steered(at.state):
                return Pass()
            if (own.is_due and not self._is_needless(at.state)) or (self._is_required(at.state) and not own.has_run):
                return Ask(RunCheck(self.command, self.timeout_s, self.output_chars))
            return conclude(at.state, own.problem, " No file has changed since.")
        mishap = at.reply.message if isinstance(at.reply, Failed) else "It was stopped."
        checked = at.reply if isinstance(at.reply, Checked) else Checked("unavailable", reason=mishap)
        if checked.status == "failed" and own.rounds < self.max_rounds:
            return checked, Continue((_MUST_PASS if self._is_required(at.state) else _REPAIR).format(checked))
        why = {"failed": " No round of repair is left.", "skipped": " It could not be run again."}
        return checked, conclude(at.state, own.after(checked).problem, why.get(checked.status, ""))
