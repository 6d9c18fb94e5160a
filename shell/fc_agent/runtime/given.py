"""What a host gives an agent that no journal can hold: its `deps`, and the Python types of its results."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from attrs import evolve

from fc_core.events import Claimed, Discarded, Event, Inserted, TurnEnded
from fc_core.jsonvalue import JsonObject, canonical
from fc_core.messages import UserMessage

if TYPE_CHECKING:
    from fc_agent.runtime.shapes import Shape


class Given:
    """A prompt's `deps` follow it through the inbox, so that they reach its turn and no other."""

    def __init__(self, deps: Any) -> None:
        self._of_session = deps
        self._of_turn: Any = None
        self._of_unsent: dict[int, Any] = {}
        """By the identity of the message, which has no id yet."""
        self._of_queued: dict[str, Any] = {}
        self._shapes: dict[bytes, Shape] = {}

    @property
    def deps(self) -> Any:
        return self._of_session if self._of_turn is None else self._of_turn

    @contextmanager
    def with_prompt(self, message: UserMessage, shape: "Shape | None", deps: Any) -> Iterator[UserMessage]:
        """Gives the very message to send."""
        if shape is not None:
            self._shapes[canonical(shape.schema)] = shape
        message = evolve(message, output_schema=shape.schema if shape else message.output_schema)
        if deps is not None:
            self._of_unsent[id(message)] = deps
        try:
            yield message
        finally:
            self._of_unsent.pop(id(message), None)

    def for_open_turn(self, schema: JsonObject | None, shape: "Shape | None", deps: Any) -> "Shape | None":
        """For a turn that another process may have begun. Returns the shape of its result, if that is known."""
        if shape is not None:
            if schema is None:
                raise TypeError("This turn was started without an output_type. Answer it without one.")
            if _outline(shape.schema) != _outline(schema):
                raise TypeError("This turn was started with another output_type. Give that one, or none.")
            self._shapes[canonical(schema)] = shape
        if deps is not None:
            self._of_turn = deps
        return None if schema is None else self._shapes.get(canonical(schema))

    def shape_for(self, schema: JsonObject) -> "Shape":
        from fc_agent.runtime.shapes import shape_of_schema

        return self._shapes.get(canonical(schema)) or shape_of_schema(schema)

    def observe(self, event: Event) -> None:
        if type(event) is TurnEnded:
            self._of_turn = None
        elif not (self._of_unsent or self._of_queued):
            return
        elif isinstance(event, Inserted) and id(event.item.message) in self._of_unsent:
            self._of_queued[event.item.id] = self._of_unsent.pop(id(event.item.message))
        elif isinstance(event, Claimed | Discarded):
            for deps in [self._of_queued.pop(each) for each in event.ids if each in self._of_queued]:
                self._of_turn = deps if isinstance(event, Claimed) else self._of_turn


def _outline(schema: JsonObject) -> object:
    """What must agree. A deploy in between may well have reworded a description."""
    return schema.get("type"), set(schema.get("properties", ()))
