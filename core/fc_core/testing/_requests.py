"""What must hold of the requests that a provider would receive."""

from collections.abc import Sequence

from attrs import evolve

from fc_core.config import Header, ModelRequest
from fc_core.messages import AssistantMessage, Message, ToolResult
from fc_core.testing._invariants import require
from fc_core.wire import DIALECTS, Codec, blocks


def check_pairing(messages: Sequence[Message]) -> None:
    due: list[str] = []
    for index, message in enumerate(messages):
        answers = [message.call_id] if isinstance(message, ToolResult) else []
        require(answers == due[:1], "pairing", f"message {index} answers {answers} where {due[:1]} is due")
        if isinstance(message, AssistantMessage):
            require(message.text.strip() or message.calls, "pairing", f"message {index} is empty")
            due = [call.id for call in message.calls]
        else:
            due = due[1:]
    require(not due, "pairing", f"the history ends without results for {due}")


class Prefix:
    """Encodes each request in every dialect, whichever the session used, and compares it with the one before."""

    def __init__(self) -> None:
        self._codecs = {dialect: Codec() for dialect in DIALECTS}
        self._blocks: dict[str, list[bytes]] = {dialect: [] for dialect in DIALECTS}
        self._header: Header | None = None

    def see(self, request: ModelRequest, invalidations: Sequence[tuple[str, bool]]) -> None:
        """`invalidations` holds each cause named since the last request, and whether it edited the history."""
        header, last = request.header, self._header or request.header
        for cause, edited in invalidations:
            changed = edited or _part(header, cause) != _part(last, cause)
            require(changed, "prefix", f"an invalidation for {cause} changed nothing")
        require(invalidations or header.route.key == last.route.key, "prefix", "the route changed unannounced")
        for dialect, codec in self._codecs.items():
            spoken = evolve(request, header=evolve(header, route=evolve(header.route, dialect=dialect)))
            old, new = self._blocks[dialect], blocks(dialect, codec.encode(spoken).body)
            if not invalidations and new[: len(old)] != old:
                index = next(index for index, block in enumerate(old) if new[index : index + 1] != [block])
                require(False, "prefix", f"in {dialect}, block {index} changed unannounced from {old[index]!r:.200}")
            self._blocks[dialect] = new
        self._header = header


def _part(header: Header, cause: str) -> object:
    """What an invalidation for `cause` may have changed in a header."""
    match cause:
        case "route":
            return header.route.key, header.route.system_in_history, header.route.quirks
        case "tools":
            return [(tool.name, tool.description, tool.parameters) for tool in header.tools]
        case "system":
            return header.system
        case _:
            return None
