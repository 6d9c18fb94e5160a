"""`Cassette`: decides whether to record or to play, and gives the verdict."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from fc_agent.harness.outside import Outside
from fc_agent.storage.base import SessionInfo
from fc_agent.testing.cassettes.format import format_of, load, save
from fc_agent.testing.cassettes.player import Player
from fc_agent.testing.cassettes.recorder import Recorder
from fc_agent.testing.cassettes.redaction import Scrub, patterns_of


class CassetteMismatch(AssertionError):
    """The agent did not do what its cassette holds."""


class Cassette:
    """`with Cassette(folder) as tape: fc_agent.run(..., cassette=tape)`. docs/testing.md takes you through it.

    `mode`: `none` plays and never calls a model, `once` records if there is no recording, `rewrite` records again.
    `live`: the tools that really run in playback: `own` (those passed from Python), `all`, `none`, or their names.
    `match`: `conversation` compares all that is yours; `exact` also compares fc-agent's own wording.
    `scrub`: regular expressions whose matches may vary, and are not stored.

    Each is an attribute too, and can be changed until the first agent starts.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        mode: Literal["none", "once", "rewrite"] = "none",
        *,
        live: str | Collection[str] = "own",
        match: Literal["conversation", "exact"] = "conversation",
        scrub: Scrub = (),
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self.mode, self.live, self.match, self.scrub = mode, live, match, scrub
        self._checked_patterns()
        self._deck: Recorder | Player | None = None
        self._users = 0
        """The blocks that are open: the user's own, and one for each harness. The last to end gives the verdict."""
        self._has_raised = False

    @property
    def notes(self) -> tuple[str, ...]:
        """What differed without failing playback, such as fc-agent's own wording; or that an error was recorded."""
        return tuple(self._deck.notes) if self._deck else ()

    def __enter__(self) -> Self:
        if not self._users:
            self._deck, self._has_raised = None, False
        self._users += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A block that raises saves nothing: half a recording would only fail later, and further from the cause."""
        __tracebackhide__ = True
        self._users -= 1
        deck, is_last = self._deck, not self._users and error is None
        if deck is None and is_last and self.mode != "rewrite" and format_of(self.path) is not None:
            deck = self._new_deck()  # No agent was given the cassette, so all of it is unused.
        if isinstance(deck, Recorder) and is_last and (contents := deck.contents()).tracks:
            save(contents, self.path)
        elif isinstance(deck, Player) and not self._has_raised and isinstance(error, Exception | None):
            problem = deck.finish() if is_last else deck.mismatch
            if problem:
                self._has_raised = True
                problem = "\n".join([problem, *deck.hints])
                raise CassetteMismatch(
                    f"{problem}\nThe cassette is {self.path}. If the change is meant, record it again: "
                    'pytest --fc-record=rewrite, or mode="rewrite".'
                ) from error
        elif isinstance(deck, Player) and error and deck.mismatch and not self._has_raised:
            self._has_raised = True
            error.add_note(deck.mismatch)  # `pytest.fail` and Ctrl-C reach the caller as themselves.

    @contextmanager
    def _in_harness(self) -> Iterator[None]:
        """A harness is a block too, so that a difference is raised as it closes, before the test uses the result."""
        __tracebackhide__ = True
        with self:
            self._deck = self._deck or self._new_deck()
            yield

    def _outside_for(self, info: SessionInfo, parent: Outside | None) -> Outside:
        assert self._deck is not None
        return self._deck.outside_for(info, parent)

    def _new_deck(self) -> Recorder | Player:
        __tracebackhide__ = True
        patterns = self._checked_patterns()
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, and a cassette is a folder. Name another path.")
        if self.mode == "rewrite" or (self.mode == "once" and format_of(self.path) is None):
            return Recorder(patterns)
        if format_of(self.path) is None:
            raise CassetteMismatch(
                f'There is no recording in {self.path}. Record one with pytest --fc-record=once, or mode="once".'
            )
        is_name = isinstance(self.live, str) and self.live not in ("own", "all", "none")
        live = [str(self.live)] if is_name else self.live
        return Player(load(self.path), live, is_exact=self.match == "exact", patterns=patterns)

    def _checked_patterns(self) -> list[re.Pattern[str]]:
        for name, allowed in (("mode", ("none", "once", "rewrite")), ("match", ("conversation", "exact"))):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}.")
        if not isinstance(self.live, Collection) or not all(isinstance(each, str) for each in self.live):
            raise TypeError(f'live must be "own", "all", "none" or the names of tools, not {self.live!r}.')
        return patterns_of(self.scrub)
