"""What an editor sends, in the agent's terms."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema as s
from acp.exceptions import RequestError

from fc_agent.hosts.acp.rpc import INVALID_PARAMS
from fc_core.messages import Image, UserMessage


def user_message(blocks: Sequence[object]) -> UserMessage:
    """A mention stays at its place in the sentence, and what it embeds follows the prompt."""
    words: list[str] = []
    attached: list[str] = []
    images: list[Image] = []
    for block in blocks:
        match block:
            case s.TextContentBlock():
                words.append(block.text)
            case s.ImageContentBlock():
                images.append(Image(block.mime_type, block.data))
            case s.ResourceContentBlock():
                words.append(_place(block.uri))
            case s.EmbeddedResourceContentBlock(resource=s.TextResourceContents(uri=uri, text=text)):
                words.append(_place(uri))
                attached.append(f"<attached from={_place(uri)!r}>\n{text}\n</attached>")
            case s.EmbeddedResourceContentBlock(resource=s.BlobResourceContents() as binary):
                if (kind := binary.mime_type or "").startswith("image/"):
                    images.append(Image(kind, binary.blob))
                else:
                    attached.append(f"[The content of {_place(binary.uri)} is binary, and is left out.]")
                words.append(_place(binary.uri))
            case _:
                raise RequestError(INVALID_PARAMS, "Audio is not supported. Send text, images or resources.")
    message = UserMessage("\n\n".join([_joined(words), *attached]), tuple(images))
    if message.is_empty:
        raise RequestError(INVALID_PARAMS, "The prompt is empty. Give it some text or an image.")
    return message


def _joined(pieces: list[str]) -> str:
    text = ""
    for piece in filter(None, pieces):
        is_apart = not text or text[-1].isspace() or piece[0].isspace()
        text += piece if is_apart else f" {piece}"
    return text


def _place(uri: str) -> str:
    """A local file as the path that tools take, with any range of lines."""
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def server_settings(servers: Sequence[object], as_sent: object) -> tuple[dict[str, Any], list[str]]:
    """The settings that start the editor's MCP servers, and warnings. The schema drops bad entries in silence."""
    entries: dict[str, Any] = {}
    for server in servers:
        match server:
            case s.McpServerStdio():
                env = {each.name: each.value for each in server.env}
                entries[server.name] = {"command": server.command, "args": server.args, "env": env, "expand": False}
            case s.HttpMcpServer():
                headers = {each.name: each.value for each in server.headers}
                entries[server.name] = {"url": server.url, "headers": headers, "expand": False}
            case _:
                pass
    lost = len(as_sent) - len(entries) if isinstance(as_sent, list) else 0
    warning = (
        f"Left out {lost} of the editor's MCP servers. Each needs a name of its own, "
        'and either command, args and env, or the type "http", url and headers.'
    )
    return {"mcp_servers": entries} if entries else {}, [warning] if lost else []
