"""What ran after a turn's last change, and how it ended. It is folded from events, whatever the model claims."""

import re
from collections.abc import Mapping

from attrs import evolve, field, frozen

from fc_core.checkpoints import TurnEnd
from fc_core.events import Event, FilesReported, ToolFinished, TurnStarted
from fc_core.payloads import Note, Wording
from fc_core.policies.gates import changes_files
from fc_core.policies.gates.verify import Checked
from fc_core.policies.roles import details_of, role_of
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.verdicts import Pass

_TAIL_CHARS = 1_000
_ENDS_IN_TESTS = r"""(?x)
    (?:^|[;\n]|&&) \s*+ (?:\w+=\S*+\ +|timeout\ \S+\ )*+         # The last command of the line,
    (?:(?:\S*/)?(?:(?:uv|poetry|pdm|hatch)\ run(?:\ -\S+(?:\ [\w,.]+)??)*|npx|bunx|bundle\ exec)\ )?  # however started,
    (?:(?:\S*/)?python[\d.]*\ -m\ )? (?:\S*/)?
    (?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest  # is a test runner,
      |(?:npm|pnpm|yarn|bun|deno|cargo|go|make|just|mvnw?|gradlew?|dotnet|mix)\ (?:run\ )?test(?::\S+)?)
    (?:[ \t](?:[^;&\n]|(?<=>)&)*+)? \s*$                         # with any arguments, redirections and pipes.
"""


@frozen
class Check:
    command: str
    exit_code: int | None
    """Minus the signal's number if one ended it. None if it was stopped before it had one."""


@frozen
class Receipt(Note):
    """A turn in which nothing ran after the last change has none."""

    type = "receipt/issued"
    checks: tuple[Check, ...]

    def for_people(self) -> Wording:
        detail = "\n".join(f"{each.command}: {each.exit_code}" for each in self.checks)
        return Wording("receipt", facts={"checks": len(self.checks)}, detail=detail)


@frozen
class SinceChange:
    checks: tuple[Check, ...] = ()
    jobs: Mapping[str, str] = field(factory=dict)
    """The commands that were started in the background, by job, until a call reports their end."""


@frozen
class Receipts(Policy[SinceChange]):
    name = "receipt"
    folds = (TurnStarted, ToolFinished, FilesReported, Checked)

    def initial(self) -> SinceChange:
        return SinceChange()

    def fold(self, own: SinceChange, event: Event, state: State) -> SinceChange:
        if isinstance(event, TurnStarted):
            return SinceChange()
        if changes_files(event):
            # A command that changes files is the last change. But tests leave reports, or follow an edit in one line.
            ran = (
                _after_call(SinceChange(jobs=own.jobs), event, state).checks if isinstance(event, ToolFinished) else ()
            )
            return SinceChange(tuple(each for each in ran if re.search(_ENDS_IN_TESTS, each.command[-_TAIL_CHARS:])))
        if isinstance(event, Checked) and event.status in ("passed", "failed"):
            check = Check(event.command, 0 if event.status == "passed" else event.exit_code)
            return evolve(own, checks=(*own.checks, check))
        return _after_call(own, event, state) if isinstance(event, ToolFinished) and event.details else own

    def turn_end(self, own: SinceChange, at: TurnEnd) -> Pass | Receipt:
        return Receipt(own.checks) if own.checks else Pass()


def _after_call(own: SinceChange, result: ToolFinished, state: State) -> SinceChange:
    details, jobs = details_of(state.config, result), dict(own.jobs)
    job = str(details.get("job", ""))
    if role_of(state.config, result.name) == "command":
        command = str(state.turn.slot(result.id).call.arguments.get("command", ""))
    else:
        command = jobs.pop(job, "")
    if command and details.get("running"):
        return evolve(own, jobs={**jobs, job: command})
    if not command or "exit_code" not in details:
        return own
    code = details["exit_code"]
    return SinceChange((*own.checks, Check(command, code if isinstance(code, int) else None)), jobs)
