"""What the model sees, in no vendor's format.

An `opaque` field holds what a vendor wants back with that part (a signature, an encrypted item), as text that only
the codec that wrote it reads. It goes back only to the route named by the message's `origin`.
"""

from typing import TypeAlias

from attrs import field, frozen

from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.payloads import Tagged


@frozen
class Image:
    media_type: str
    data: str = field(repr=False)
    """Base64."""


@frozen
class Text(Tagged):
    type = "text"
    text: str = field(converter=clean_text)
    opaque: str = ""


@frozen
class Reasoning(Tagged):
    type = "reasoning"
    text: str = field(converter=clean_text)
    opaque: str = ""
    bound: bool = False
    """Its signature covers everything before it, so it is dropped when any of that is edited."""


@frozen
class ToolCall(Tagged):
    type = "tool_call"
    id: str = field(converter=clean_text)
    """As the provider gave it. The machine replaces one that is empty or already used."""
    name: str = field(converter=clean_text)
    arguments: JsonObject = field(factory=dict)
    fault: str = ""
    """Why the arguments could not be read, in words for the model. Such a call is answered and never run."""
    opaque: str = ""


Part: TypeAlias = Text | Reasoning | ToolCall


@frozen
class UserMessage(Tagged):
    type = "user"
    text: str = field(converter=clean_text)
    images: tuple[Image, ...] = ()
    source: str = "user"
    """`user` for what a person wrote. Otherwise `snapshot`, `tool`, `summary`, `reminder:POLICY` or a host's own."""
    output_schema: JsonObject | None = field(default=None, hash=False)
    """A JSON Schema. The turn that this message starts completes only with a value that fits it."""

    @property
    def is_empty(self) -> bool:
        return not self.images and not self.text.strip()

    @property
    def is_reminder(self) -> bool:
        return self.source.startswith("reminder:")


@frozen
class AssistantMessage(Tagged):
    type = "assistant"
    parts: tuple[Part, ...] = ()
    origin: str = ""
    """The `Route.key` that wrote it."""

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def reasoning(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Reasoning)])

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])


@frozen
class ToolResult(Tagged):
    type = "tool_result"
    call_id: str
    name: str
    output: str = field(converter=clean_text)
    is_error: bool = False


@frozen
class SystemMessage(Tagged):
    """A new system prompt, told after the history so that the cached prefix lives on."""

    type = "system"
    text: str = field(converter=clean_text)


Message: TypeAlias = UserMessage | AssistantMessage | ToolResult | SystemMessage


def reminder(source: str, text: str) -> UserMessage:
    return UserMessage(f"<system-reminder>\n{text}\n</system-reminder>", source=f"reminder:{source}")
