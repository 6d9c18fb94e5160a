"""The least that a durable loop can do on trio and httpx: join cached bytes, and fsync one append a step."""

import json
import os
import sys
from pathlib import Path

sys.modules["httpx._main"] = None  # Or it would load rich, only because that happens to be installed.

import httpx  # noqa: E402
import trio  # noqa: E402


async def answer_to(client, url, messages):
    text, call = [], None
    body = b'{"model":"bench","stream":true,"messages":[' + b",".join(messages) + b"]}"
    async with client.stream("POST", f"{url}/chat/completions", content=body) as response:
        async for line in response.aiter_lines():
            for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                text.append(choice["delta"].get("content", ""))
                call = choice["delta"].get("tool_calls", [call])[0]
    return "".join(text), call


async def main(url, home):
    messages = [b'{"role":"user","content":"Go."}']
    with open(Path(home, "journal"), "ab", buffering=0) as journal:
        async with httpx.AsyncClient() as client:
            while True:
                text, call = await answer_to(client, url, messages)
                if call is None:
                    return
                content = Path(json.loads(call["function"]["arguments"])["file_path"]).read_text()
                asked = {"role": "assistant", "content": text, "tool_calls": [call]}
                told = {"role": "tool", "tool_call_id": call["id"], "content": content}
                messages += [json.dumps(asked).encode(), json.dumps(told).encode()]
                journal.write(b"\n".join(messages[-2:]) + b"\n")
                os.fdatasync(journal.fileno())


trio.run(main, *sys.argv[1:])
