"""A scripted model for agents that run inside the test's own process."""

import inspect
from contextlib import asynccontextmanager

import trio

from fc_agent import open_harness, tool
from fc_agent.runtime.agent import session_of
from fc_core.messages import ToolCall, ToolResult, UserMessage
from fc_core.testing import answer
from fc_core.transcript import flaw_in
from fc_core.usage import Usage


class Model:
    """Plays `replies`, then answers "Done.". A reply may be a function of the request and the attempt."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def __call__(self, request, attempt):
        assert flaw_in(request.messages) is None
        self.requests.append(request)
        attempt.usage = Usage(10, 1)
        reply = self.replies.pop(0) if self.replies else "Done."
        if callable(reply):
            reply = reply(request, attempt)
            reply = await reply if inspect.isawaitable(reply) else reply
        return answer(reply) if isinstance(reply, str | ToolCall) else reply

    @property
    def prompts(self):
        """What the user had said, at each request."""
        return [said_by_user(request.messages) for request in self.requests]

    @property
    def results(self):
        return [each.output for each in self.requests[-1].messages if isinstance(each, ToolResult)]


def said_by_user(messages):
    return [each.text for each in messages if isinstance(each, UserMessage) and each.source == "user"]


class Gate:
    """Something to wait at until the test opens it. Use it as a model's reply, or through `tool`."""

    def __init__(self, reply="Done."):
        self.reached, self.opened, self.reply = trio.Event(), trio.Event(), reply

    async def __call__(self, *_):
        self.reached.set()
        await self.opened.wait()
        return self.reply

    def tool(self, name="wait", **options):
        async def body():
            return await self()

        return tool(name=name, **options)(body)


@asynccontextmanager
async def harness_for(root, model, settings=None, variables=(), **options):
    environ = {"FC_AGENT_HOME": str(root / "home"), "PATH": "/usr/bin:/bin", **dict(variables)}
    async with open_harness(settings, providers={"model": model}, environ=environ, **options) as harness:
        yield harness


@asynccontextmanager
async def agent_for(root, model, settings=None, **options):
    """Also gives the agent `seen`, a list of its updates."""
    (root / "project").mkdir(exist_ok=True)
    async with harness_for(root, model, settings, **options) as harness:
        agent = await harness.create(root / "project")
        agent.seen = []
        agent.subscribe(agent.seen.append)
        yield agent


def seen(agent, kind):
    return [update for update in agent.seen if isinstance(update, kind)]


def feature(agent, kind):
    return session_of(agent).context.plugin(kind)


def slash_commands(agent, kind):
    return {each.name: each for each in feature(agent, kind).slash_commands(session_of(agent).context)}
