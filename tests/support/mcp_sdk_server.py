"""An MCP server built with the official SDK. Run as a script it speaks stdio."""

import io
import os

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from PIL import Image as pillow


def build():
    server = MCPServer("test", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def repeat(text: str, times: int = 1) -> str:
        return text * times

    @server.tool()
    def picture() -> Image:
        pillow.new("RGB", (4, 4)).save(data := io.BytesIO(), "PNG")
        return Image(data=data.getvalue(), format="png")

    @server.tool()
    def refuse() -> str:
        raise ToolError("not today")

    return server


if __name__ == "__main__":
    with open("pid", "w") as file:
        file.write(str(os.getpid()))
    build().run()
