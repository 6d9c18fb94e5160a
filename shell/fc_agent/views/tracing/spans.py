"""The model: a tree of spans. Times are seconds since the epoch."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from attrs import Factory, define, frozen

from fc_core.usage import NO_USAGE, Usage

Kind: TypeAlias = Literal["session", "turn", "task", "request", "side_request", "tool", "retry", "ask", "note"]
Status: TypeAlias = Literal["ok", "warning", "error", "aborted", "no_outcome"]
"""`no_outcome`: the journal holds no end. It still runs, or its process died."""


@define(kw_only=True)
class Span:
    kind: Kind
    name: str
    session_id: str
    seq: int
    """The number of the event that began it."""
    start: float
    end: float
    status: Status = "no_outcome"
    is_open: bool = True
    """A later record may still end it."""
    facts: dict[str, str | int] = Factory(dict)
    """Names and numbers. They never hold text from a user, a model or a tool, so they can always be exported."""
    content: dict[str, str] = Factory(dict)
    """Text from the user, the model or a tool."""
    usage: Usage = NO_USAGE
    """Includes the usage of the spans within it."""
    cost_usd: float | None = 0.0
    """The cost of `usage`. None if any of it has no price."""
    effect: int = 0
    children: list["Span"] = Factory(list)

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def is_model_call(self) -> bool:
        return self.kind in ("request", "side_request")

    @property
    def is_problem(self) -> bool:
        return self.status != "ok"

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Span"]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


@frozen
class Times:
    """Seconds. Each moment counts once, and the time between turns not at all."""

    model: float
    tool: float
    other: float

    @property
    def total(self) -> float:
        return self.model + self.tool + self.other


def times(span: Span) -> Times:
    """How a session or a turn spent its time. A subagent counts as the call that waited for it."""
    turns = span.children if span.kind == "session" else [span]
    parts = [part for turn in turns for part in turn.children]
    model = _covered(part for part in parts if part.is_model_call)
    busy = _covered(part for part in parts if part.is_model_call or part.kind == "tool")
    return Times(model, max(busy - model, 0.0), max(_covered(turns) - busy, 0.0))


def _covered(spans: Iterable[Span]) -> float:
    total = reached = 0.0
    for start, end in sorted((span.start, span.end) for span in spans):
        total += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return total
