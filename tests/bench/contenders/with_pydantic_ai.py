import asyncio
import sys
from pathlib import Path

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def read(file_path: str) -> str:
    """Read a file."""
    return Path(file_path).read_text()


async def consume(context, events):
    async for _ in events:
        pass


agent = Agent(OpenAIChatModel("bench", provider=OpenAIProvider(base_url=sys.argv[1], api_key="none")), tools=[read])
asyncio.run(agent.run("Go.", usage_limits=UsageLimits(request_limit=None), event_stream_handler=consume))
