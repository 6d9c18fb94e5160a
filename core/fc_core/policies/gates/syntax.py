"""A change that breaks a file's syntax is pointed out at once, and a turn that leaves it broken is unverified.

The host has the parsers. It reports a file only if that is new, or parsed when the turn first touched it.
"""

import re
from collections.abc import Mapping

from attrs import evolve, field, frozen
from attrs.validators import ge

from fc_core.checkpoints import AfterTool, AfterToolVerdict, Some, Stopping, StoppingVerdict
from fc_core.events import Claimed, Continued, Event, FilesReported, ToolFinished, TurnStarted
from fc_core.jsonvalue import clean_text
from fc_core.outcomes import UNKNOWN_PATH, Failed, FileTouch
from fc_core.payloads import WORDING, Note, Reply, Request, Wording
from fc_core.policies.gates import changes_files, conclude, is_steered
from fc_core.policies.permissions.paths import name_regex
from fc_core.policy import Policy, set_by_host
from fc_core.state import State
from fc_core.verdicts import Amend, Ask, Continue, Pass

MAX_NEW_FILES = 20
"""A call that creates more files has unpacked, cloned or generated them. Their faults are somebody else's."""
_MAX_FILES, _MAX_SHOWN = 500, 10
_ON_PURPOSE = "Broken on purpose:"
_ASKS_FOR_INVALID = (
    r"(?i)\b(?:create|write|add|make|generate)\b[^.;\n]{0,60}?"
    r"\b(?:invalid|broken|malformed|corrupt\w*|unpars\w+|syntax errors?)\b"
)
_REPAIR = (
    "You are about to stop, but your changes left files that do not parse:\n{}\n"
    "Repair them. Test data that has to be invalid belongs in a folder named `fixtures` or `testdata`."
)
_OR_EXCUSE = f" For a new file that the user wants invalid, add the line `{_ON_PURPOSE} PATH` to your answer."


@frozen
class CheckSyntax(Request):
    """Parse these files as they are now. Reply with `Parsed`."""

    type = "syntax/check"
    read_only = True
    files: Mapping[str, str]
    """For each path, the `FileTouch.before` of its first change in this turn.

    `UNKNOWN_PATH` asks the host to look again for what the turn has changed.
    """


@frozen
class Breakage:
    path: str = field(converter=clean_text)
    line: int
    message: str = field(converter=clean_text, metadata=WORDING)
    may_be_meant: bool = False
    """It looks like a fixture, so it is pointed out and fails no turn."""

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}: {self.message}"


@frozen
class Parsed(Reply):
    type = "syntax/parsed"
    broken: tuple[Breakage, ...] = ()


@frozen
class FoundBroken(Note):
    type = "syntax/broken"
    broken: tuple[Breakage, ...]

    def for_people(self) -> Wording:
        notice = f"Does not parse: {_listed(self.broken, '; ')}"
        return Wording("gate", notice, {"gate": "syntax", "result": "failed"}, is_warning=True)


@frozen
class Changed:
    before: Mapping[str, str] = field(factory=dict)
    """As in `CheckSyntax.files`."""
    rounds: int = 0
    has_news: bool = False
    """Files have changed since the model was last sent back."""
    invalid_is_wanted: bool = False
    """The user asked for something invalid. Without that, the model's word excuses nothing."""


@frozen(kw_only=True)
class Syntax(Policy[Changed]):
    name = "syntax"
    folds = (TurnStarted, Claimed, ToolFinished, FilesReported, Continued)
    enabled: bool = True
    max_rounds: int = field(default=2, validator=ge(0))
    ignore: tuple[str, ...] = ()
    """Patterns for paths, in which `*` also matches a slash."""
    suffixes: tuple[str, ...] = set_by_host(())
    """The endings of the files that the host can parse. A host that names none is never asked."""

    def initial(self) -> Changed:
        return Changed()

    def fold(self, own: Changed, event: Event, state: State) -> Changed:
        match event:
            case TurnStarted():
                return Changed()
            case Claimed():
                asked = (item.message.text for item in state.turn.claimed if item.message.source == "user")
                is_wanted = own.invalid_is_wanted or any(re.search(_ASKS_FOR_INVALID, text) for text in asked)
                return evolve(own, invalid_is_wanted=is_wanted)
            case Continued(policy=self.name):
                return evolve(own, rounds=own.rounds + 1, has_news=False)
            case ToolFinished() | FilesReported() if changes_files(event):
                return evolve(own, before={**self._origins(own, event.files), **own.before}, has_news=True)
            case _:
                return own

    def _origins(self, own: Changed, files: tuple[FileTouch, ...]) -> dict[str, str]:
        touches = [touch for touch in files if touch.is_mutation and self._covers(touch.path)]
        if sum(not touch.before for touch in touches) > MAX_NEW_FILES:
            touches = [touch for touch in touches if touch.before]
        # A file that was only moved is as old as it was under its other name.
        moved = {each.before: own.before.get(each.path, each.before) for each in touches if not each.after}
        return {touch.path: touch.before or moved.get(touch.after, "") for touch in touches[:_MAX_FILES]}

    def _covers(self, path: str) -> bool:
        if path == UNKNOWN_PATH:
            return bool(self.suffixes)
        ignored = (name_regex(pattern) for pattern in self.ignore)
        return path.lower().endswith(self.suffixes) and not any(re.fullmatch(each, path) for each in ignored)

    def after_tool(self, own: Changed, at: AfterTool) -> Some[AfterToolVerdict]:
        if not (self.enabled and own.before):
            return Pass()
        if at.reply is None:
            paths = [each.path for each in at.result.files if each.is_mutation and each.after]
            files = {path: own.before[path] for path in paths if path in own.before}
            return Ask(CheckSyntax(files)) if files else Pass()
        if not (isinstance(at.reply, Parsed) and (broken := at.reply.broken)):
            return Pass()  # If the host failed, it is asked again before the turn ends.
        shown, listed = at.state.turn.slot(at.call_id).shown, _listed(broken, "\n")
        return FoundBroken(broken), Amend(f"{shown}\n\nSyntax error. After this change, it does not parse:\n{listed}")

    def stopping(self, own: Changed, at: Stopping) -> Some[StoppingVerdict]:
        if not (self.enabled and own.before) or is_steered(at.state):
            return Pass()
        if at.reply is None:
            return Ask(CheckSyntax(own.before))  # All of them: a hook, a job or the user may have changed any.
        if not isinstance(at.reply, Parsed):
            why = at.reply.message if isinstance(at.reply, Failed) else "It was stopped."
            return conclude(at.state, f"The syntax of the changed files could not be checked. {why}")
        excused = _excused(own, at.state.turn.text)
        covered = (each for each in at.reply.broken if self._covers(each.path))
        broken = tuple(each for each in covered if not (each.may_be_meant or each.path in excused))
        if not broken:
            return Pass()
        if own.has_news and own.rounds < self.max_rounds:
            return Continue(_REPAIR.format(_listed(broken, "\n")) + _OR_EXCUSE * own.invalid_is_wanted)
        return conclude(at.state, f"The turn left files that do not parse: {_listed(broken, '; ')}")


def _excused(own: Changed, answer: str) -> set[str]:
    """The new files that both the user and the model mean to be invalid."""
    named = {line.partition(_ON_PURPOSE)[2].strip(" `*.") for line in answer.splitlines() if own.invalid_is_wanted}
    return {path for path, before in own.before.items() if not before and path.lstrip(".") in named}


def _listed(broken: tuple[Breakage, ...], separator: str) -> str:
    more = [f"and {len(broken) - _MAX_SHOWN} more"] if len(broken) > _MAX_SHOWN else []
    return separator.join([*map(str, broken[:_MAX_SHOWN]), *more])
