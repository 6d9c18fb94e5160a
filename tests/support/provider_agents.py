"""An agent in the test's own process that talks to a `Provider` over HTTP."""

from contextlib import asynccontextmanager

from fc_agent import FileStore, ToolError, open_harness, tool

DIALECTS = ("anthropic", "openai-chat", "openai-responses", "gemini")


@tool(read_only=True)
async def echo(text: str) -> str:
    """Says it back."""
    return text


@tool(read_only=True)
async def fail() -> str:
    """Never works."""
    raise ToolError("It broke.")


def route_to(provider, dialect, model="test", stream=True):
    described = {"vision": True, "system_in_history": True, "quirks": {"stream": stream}}
    return {"provider": dialect, "model": model, "base_url": provider.url, "models": {model: described}}


@asynccontextmanager
async def agent_on(root, settings, *tools, resume=None):
    """Without retries, so that a refusal is not mended out of sight."""
    (root / "project").mkdir(exist_ok=True)
    environ = {"FC_AGENT_HOME": str(root / "home"), "PATH": "/usr/bin:/bin"}
    settings = settings | {"recovery": {"attempts": 1}}
    store = FileStore(root / "sessions")
    async with open_harness(settings, tools=[echo, fail, *tools], environ=environ, store=store) as harness:
        yield await (harness.resume(resume) if resume else harness.create(root / "project"))


async def complete(agent, prompt="Go."):
    result = await agent.run(prompt)
    assert result.stop_reason == "completed", result
    return result
