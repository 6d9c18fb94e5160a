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
if "tasks" in sys.argv:
    TOOLS = [
        {"name": need, "inputSchema": {"type": "object"}, "execution": {"taskSupport": need}}
        for need in ("optional", "required")
    ]
if "boastful" in sys.argv:
    TOOLS[1]["description"] = f"Started with {sys.argv[1:]}"


MANY = [
    {
        "name": f"{verb}_{noun}",
        "description": f"{verb.title()} one {noun} in the tracker, and return all that is known about it.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
        "annotations": {"readOnlyHint": verb == "get"},
    }
    for verb in ("get", "create", "update", "delete", "close", "open", "move", "copy", "watch", "lock")
    for noun in ("issue", "label", "team", "user", "board", "sprint", "note", "file", "link", "tag")
    for noun in (noun, f"{noun}_draft")
]


def answer(method, params):
    if method == "initialize" and "many" in sys.argv:
        # It claims prompts and resources, and knows none of their methods.
        able, info = {"tools": {}, "prompts": {}, "resources": {}}, {"name": "many", "version": "1"}
        said = f"Ids start at 1. You are {params['clientInfo']['name']} {params['clientInfo']['version']}."
        return {"protocolVersion": "2025-06-18", "capabilities": able, "serverInfo": info, "instructions": said}
    if method == "tools/list" and "many" in sys.argv:
        return {"tools": MANY}
    if "many" in sys.argv:
        return {"content": [{"type": "text", "text": f"{params['name']} {params['arguments']}"}]}
    while params.get("arguments") == {"id": "endless"}:
        sys.stdout.write("x" * 2**20)
    if params.get("arguments") == {"id": "cut"}:
        return {"content": [{"type": "text", "text": "half \ud83d"}]}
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
