"""An MCP server on stdio that does what the SDK would not, and starts at once. It lists one tool a page."""

import json
import os
import sys
from pathlib import Path

EITHER = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "path")]
TOOLS = [
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("hang", "env", "die", "a.b" * 30)),
    {"name": "either", "inputSchema": {"anyOf": EITHER}},
    {"name": "broken", "inputSchema": {"type": "string"}},
]


def answer(method, params):
    if method == "initialize":
        info = {"name": "odd", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        at = int(params.get("cursor") or 0)
        return {"tools": [TOOLS[at]]} | ({"nextCursor": str(at + 1)} if at + 1 < len(TOOLS) else {})
    if params["name"] == "die":
        sys.exit("out of cheese")
    data = {"env": dict(os.environ), "argv": sys.argv[1:]} if params["name"] == "env" else {"called": params["name"]}
    return {"content": [], "structuredContent": data}


if __name__ == "__main__":
    Path("pid").write_text(str(os.getpid()))
    print("a banner that is not JSON", flush=True)
    print("some chatter", file=sys.stderr, flush=True)
    for message in map(json.loads, sys.stdin):
        params = message.get("params") or {}
        if "id" not in message or params.get("name") == "hang" or "mute" in sys.argv:
            continue
        if message["method"] in ("initialize", "tools/list", "tools/call"):
            reply = {"result": answer(message["method"], params)}
        else:
            reply = {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
