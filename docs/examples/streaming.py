"""A stored session whose answer is printed as it arrives, resumed for a second turn."""

import trio

from fc_agent import FileStore, Frame, Status, open_harness
from fc_core.events import ToolCalled
from fc_core.messages import ToolCall


def approve(call: ToolCall, reason: str) -> bool:
    return call.name in ("edit", "write")


async def main() -> None:
    async with open_harness(store=FileStore(), approve=approve) as harness:
        async with await harness.create(".") as agent:
            with agent.updates() as updates:
                await agent.followup("Write a haiku about state machines to haiku.txt.")
                async for update in updates:
                    match update:
                        case Frame(kind="text", text=text):
                            print(text, end="", flush=True)
                        case ToolCalled(name=name):
                            print(f"[{name}]")
                        case Status("idle"):
                            break

        async with await harness.resume(agent.session_id) as agent:
            result = await agent.run("Which file did you write?")
            print(f"\n{result.stop_reason}: {result.text}")


trio.run(main)
