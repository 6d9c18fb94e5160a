"""What passes between the controller and a screen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias

from attrs import define, field
from rich.text import Text


class Prose(NamedTuple):
    """Markdown from the model."""

    source: str
    is_reasoning: bool = False


Block: TypeAlias = Text | Prose


class Action(NamedTuple):
    kind: Literal["send", "queue", "take_back", "cancel", "leave", "unfold", "next_mode", "offer_plan"]
    text: str = ""


class Question(NamedTuple):
    title: str
    options: Mapping[str, str]
    """Each label, by the key that chooses it."""
    hint: str
    takes_one_key: bool = False
    """Whether pressing an option's key chooses it without Enter."""


@define
class View:
    """What is still changing. A screen reads it from another thread, so values are replaced and never altered."""

    workspace: Path = Path()
    commands: Mapping[str, str] = field(factory=dict)
    model: str = ""
    mode: str = ""
    figures: tuple[str, ...] = ()
    busy_since: float | None = None
    is_in_turn: bool = False
    """During a turn, a question comes from the agent, and the person may be away."""
    retry_at: float = 0.0
    unfinished: Prose = Prose("")
    calls: tuple[tuple[str, str], ...] = ()
    """The summary and latest output of each running call."""
    todo: str = ""
    queued: tuple[tuple[str, str], ...] = ()
    """When each message will be sent, and its text."""


class Driven(Protocol):
    """The controller, as a screen sees it."""

    def act(self, action: Action) -> None: ...

    async def settled(self) -> None: ...


class Screen(Protocol):
    view: View
    has_person: bool
    shows_typing: bool
    """The terminal echoes what is typed, so a message need not be printed again."""
    has_editor: bool
    """It holds a draft and reacts to keys, such as the one that opens what was shown in part."""

    @property
    def width(self) -> int: ...

    async def serve(self, controller: Driven) -> None:
        """Pass on what the person does, until cancelled or the input ends."""

    def show(self, block: Block) -> None:
        """Print for good. It does not block."""

    def refresh(self) -> None: ...

    def call_back(self, why: str) -> None:
        """Get the attention of a person who has turned to something else."""

    def copy(self, text: str) -> None:
        """Put the text on the clipboard."""

    def give_back(self, text: str) -> None:
        """Return unsent text to the person."""

    async def ask(self, question: Question) -> str | None:
        """What they typed, or None if they will not answer."""
