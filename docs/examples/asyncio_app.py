import asyncio

from fc_agent import Frame, UpdateStream, aio, tool


@tool(read_only=True)
async def stock(item: str) -> str:
    """How many of an item are in stock."""
    await asyncio.sleep(0.01)  # Your database, on your loop.
    return f"3 of {item}."


async def show(updates: UpdateStream) -> None:
    async for update in updates:
        if isinstance(update, Frame) and update.kind == "text":
            print(update.text, end="", flush=True)


async def main() -> None:
    async with aio.open_harness(tools=[stock]) as harness:
        agent = await harness.create()
        with agent.updates() as updates:
            showing = asyncio.create_task(show(updates))
            async with asyncio.timeout(600):  # Cancelling ends the turn, and the session goes on.
                result = await agent.run("Do we have kettles?")
        await showing
        print(f"\n{result.stop_reason}")


asyncio.run(main())
