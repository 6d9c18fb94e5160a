"""Messages that wait for a turn or a step."""

from typing import Literal, TypeAlias

from attrs import frozen

from fc_core.messages import UserMessage

Target: TypeAlias = Literal["next_turn", "next_step"]


@frozen
class Item:
    id: str
    message: UserMessage
    target: Target
    wake: bool
    """It starts a turn if none is running. Parking clears this."""


Inbox: TypeAlias = tuple[Item, ...]
"""Both queues, in order of arrival."""


def wakes(inbox: Inbox) -> bool:
    return any(item.wake for item in inbox)


def claim_for_step(inbox: Inbox) -> tuple[str, ...]:
    return tuple(item.id for item in inbox if item.target == "next_step")


def claim_for_turn(inbox: Inbox) -> tuple[str, ...]:
    """Every next-step item and one next-turn item, so that each followup gets a turn of its own."""
    first = next((item for item in inbox if item.target == "next_turn"), None)
    return tuple(item.id for item in inbox if item.target == "next_step" or item is first)
