"""For chat templates that refuse a history unless the user and the assistant take turns.

Such a template passes over calls and their results, so after a result it is still the assistant's turn.
"""

from collections.abc import Sequence

from attrs import evolve

from fc_core.messages import AssistantMessage, Message, SystemMessage, Text, ToolResult, UserMessage
from fc_core.wire._dialect import GO_ON, NO_REPLY, as_user_message, has_text

_NO_REPLY = AssistantMessage((Text(NO_REPLY),))
_GO_ON = UserMessage(GO_ON)


def alternated(messages: Sequence[Message], last_time: Sequence[Message]) -> tuple[Message, ...]:
    """User messages in a row become one, and a turn that is missing gets a filler."""
    turns: list[Message] = []
    is_users_turn = True
    for given in messages:
        message = as_user_message(given) if isinstance(given, SystemMessage) else given
        if isinstance(message, ToolResult):
            turns.append(message)
        elif isinstance(message, AssistantMessage):
            if message.calls or has_text(message.text):
                turns += [_GO_ON, message] if is_users_turn else [message]
                is_users_turn = not message.calls
        elif message.images or has_text(message.text):
            # Images go before a message's text, so joining one would change what may have been sent already.
            if turns and isinstance(before := turns[-1], UserMessage) and not message.images:
                text = "\n\n".join(filter(has_text, (before.text, message.text)))
                turns[-1] = evolve(before, text=text)
            else:
                turns += [message] if is_users_turn else [_NO_REPLY, message]
            is_users_turn = False
    # The codec knows by identity what it has encoded already.
    for place, (new, old) in enumerate(zip(turns, last_time, strict=False)):
        if isinstance(new, UserMessage) and new == old:
            turns[place] = old
    return tuple(turns)
