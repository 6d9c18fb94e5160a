"""Tells the model, once, the instructions that go with a file it has touched, such as its folder's AGENTS.md.

The host reads them and puts them in a result's detail `instructions`, by path. They are said in a reminder rather than
in the result, which may be cut or pruned, and said again after a compaction.
"""

from collections.abc import Mapping
from typing import NamedTuple

from attrs import frozen

from fc_core.checkpoints import BeforeRequest
from fc_core.events import Event, Reminded, ToolFinished
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.state import State
from fc_core.verdicts import Pass, Remind

DETAIL = "instructions"
_OPENING = "The project has instructions for files that you have touched. Follow them when you work on those files."


class _Own(NamedTuple):
    due: Mapping[str, str]
    told: Mapping[str, str]


@frozen
class FileInstructions(CompactionPartner[_Own]):
    name = "file_instructions"
    folds = (ToolFinished, Reminded)

    def initial(self) -> _Own:
        return _Own({}, {})

    def fold(self, own: _Own, event: Event, state: State) -> _Own:
        match event:
            case ToolFinished() if isinstance(found := event.details.get(DETAIL), Mapping):
                news = {path: text for path, text in found.items() if own.told.get(path) != text}
                return own._replace(due={**own.due, **{path: str(text) for path, text in news.items()}})
            case Reminded(source=self.name):
                return _Own({}, {**own.told, **own.due})
            case _:
                return own

    def before_request(self, own: _Own, at: BeforeRequest) -> Pass | Remind:
        if not own.due:
            return Pass()
        # Results arrive in any order. The deepest file is the most specific, so it has the last word.
        paths = sorted(own.due, key=lambda path: (path.count("/"), path))
        return Remind("\n\n".join([_OPENING, *(own.due[path] for path in paths)]))

    def restated(self, own: _Own, kept: str) -> list[str]:
        return [text for text in reversed(list(own.told.values())) if text not in kept]
