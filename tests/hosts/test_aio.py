"""The full agent under plain `asyncio.run`."""

import ast
import asyncio
import contextvars
import functools
import inspect
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import fc_agent
from fc_agent import (
    FileStore,
    Frame,
    NoSuchSession,
    RewoundFile,
    SessionError,
    SettingsError,
    Status,
    ToolContext,
    ToolError,
    aio,
    tool,
)
from fc_agent.aio._plugins import plugin_on_loop
from fc_agent.aio._portal import Portal
from fc_agent.runtime.plugin import overriding
from fc_core.events import TurnEnded
from fc_core.policies import AskUser
from fc_core.policy import Policy
from fc_core.testing import answer, call
from fc_core.verdicts import Ask, Pass, Remind
from support import host_scenario as scenario
from support import provider as mock
from support.command import wait_until
from support.embedding import Model

TENANT = contextvars.ContextVar("tenant")


def under_asyncio(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 30))
        assert "fc-agent" not in [thread.name for thread in threading.enumerate()]

    return run


def harness_for(root, model, settings=None, **options):
    environ = {"FC_AGENT_HOME": str(root / "home"), "PATH": "/usr/bin:/bin"}
    return aio.open_harness(settings, providers={"model": model}, environ=environ, **options)


class Hang:
    def __init__(self):
        self.reached, self.cleaned_up = asyncio.Event(), False

    async def __call__(self, *_):
        self.reached.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.02)
            self.cleaned_up = True

    def tool(self, **options):
        async def wait():
            await self()

        return tool(**options)(wait)


class Asks(Policy[None]):
    name = "asks"

    def before_request(self, own, at):
        if at.reply is None:
            return Ask(AskUser("Which?")) if (at.state.turn.number, at.state.turn.step) == (1, 1) else Pass()
        return Remind(f"Said: {getattr(at.reply, 'text', None)}")


@under_asyncio
async def test_the_shared_scenario(tmp_path):
    scenario.create_files(tmp_path / "work")
    with mock.Provider(scenario.script()) as provider:
        settings = scenario.SETTINGS | {"base_url": provider.url}
        async with aio.open_harness(settings, environ={"FC_AGENT_HOME": str(tmp_path / "home")}) as harness:
            agent = await harness.create(tmp_path / "work")
            with agent.updates() as updates:
                await agent.run(scenario.PROMPT)
                await agent.aclose()
                seen = [update async for update in updates]
    assert scenario.of_request(provider.requests[-1]) == scenario.of_transcript(agent.state) == scenario.EXPECTED
    assert "".join(each.text for each in seen if isinstance(each, Frame) and each.kind == "text").endswith(
        scenario.ANSWER
    )
    assert [each.text for each in seen if isinstance(each, TurnEnded)] == [scenario.ANSWER]
    assert seen[-1] == Status("closed")


@under_asyncio
async def test_the_applications_parts_run_on_its_loop(tmp_path):
    loop, places, seen = asyncio.get_running_loop(), [], []
    TENANT.set("acme")

    async def here(result):
        await asyncio.sleep(0)
        places.append((asyncio.get_running_loop(), TENANT.get()))
        return result

    @tool(needs_approval=True)
    async def own(context: ToolContext):
        context.show("live")
        await agent.steer("Also this.")
        raise ToolError(await here("No."))

    @tool
    def blocking():
        return threading.current_thread() is threading.main_thread()

    model = Model(answer(call("own"), call("blocking")), lambda *_: here("Done."))
    parts = {"approve": lambda *_: here(True), "ask": lambda *_: here("That."), "policies": [Asks()]}
    async with harness_for(tmp_path, model, tools=[own, blocking], **parts) as harness:
        agent = await harness.create(tmp_path)
        agent.subscribe(seen.append)
        assert (await agent.run("Go.")).usage.input == 20
    assert places == [(loop, "acme")] * 4
    assert (model.results, model.prompts[-1]) == (["No.", "false"], ["Go.", "Also this."])
    assert any("Said: That." in each.text for each in model.requests[0].messages)
    assert [each.text for each in seen if isinstance(each, Frame) and each.kind == "output"] == ["live"]


@under_asyncio
async def test_what_setup_and_configure_add_runs_on_the_loop_too(tmp_path):
    loop, places = asyncio.get_running_loop(), []

    async def here(name):
        await asyncio.sleep(0)
        places.append((name, asyncio.get_running_loop()))
        return True

    @tool(needs_approval=True)
    async def added():
        return await here("tool")

    async def setup(parts):
        common = parts.approve
        parts.approve = lambda call, reason: common(call, reason)
        parts.tools.append(added)
        await here("setup")

    model = Model(call("added"), "One.", call("added"))
    async with harness_for(tmp_path, model, approve=lambda *_: here("approve")) as harness:
        agent = await harness.create(tmp_path, setup=setup)
        await agent.run("Go.")
        await agent.configure(tools=[added])
        await agent.send("Again.", target="next_turn", wake=True)
        await agent.when_idle()
        assert await agent.run_maintenance(lambda: here("task")) is True
        with pytest.raises(SessionError, match="last check"):
            await harness.create(tmp_path, setup=lambda parts: lambda: False)
    assert places == [(name, loop) for name in ("setup", "approve", "tool", "approve", "tool", "task")]


@under_asyncio
async def test_rewind_compact_and_declared_agents(tmp_path):
    (work := tmp_path / "work").mkdir()
    model = Model(call("write", file_path="a.txt", content="a"), "word " * 20_000, "Short.")
    settings = {"mode": "danger", "agents": [{"id": "main", "cwd": str(work)}]}
    async with harness_for(tmp_path, model, settings) as harness:
        agent = harness.declared["main"]
        await agent.run("Write.")
        await agent.run("More.")
        compacted = await agent.compact()
        assert compacted.tokens_after < compacted.tokens_before
        done = await harness.rewind(agent.session_id, turn=0)
        assert (done.files, os.listdir(work)) == ((RewoundFile("a.txt", "removed"),), [])
        await agent.aclose()
        assert list(harness.agents) == [done.session_id]
        await harness.agents[done.session_id].run("Afresh.")
    assert model.prompts[-1] == ["Afresh."]


@under_asyncio
async def test_progress_names_the_mcp_servers_on_the_loop_before_the_agent_exists(tmp_path):
    told = []
    servers = {name: {"command": str(tmp_path / "missing")} for name in ("docs", "db")}
    settings = {"mcp_servers": servers, "agents": [{"id": "main", "cwd": str(tmp_path)}]}

    def progress(text):
        told.append((text, asyncio.get_running_loop(), len(harness.agents)))

    async with harness_for(tmp_path, Model(), settings, progress=progress, declared=False) as harness:
        await harness.create(tmp_path)
    assert told == [("Starting 2 MCP servers: db, docs", asyncio.get_running_loop(), 0)]


@pytest.mark.parametrize("name", ["Agent", "Harness"])
def test_the_bridge_has_every_member_with_the_same_signature(name):
    def members(kind):
        public = {key: getattr(each, "fget", each) for key, each in inspect.getmembers(kind) if key[0] != "_"}
        return {key: (spelt(each), inspect.iscoroutinefunction(each)) for key, each in public.items()}

    def spelt(function):
        return re.sub(r"(?:\w+\.)+|ForwardRef|['()]", "", str(inspect.signature(function)))

    assert members(getattr(aio, name)) == members(getattr(fc_agent, name))
    assert inspect.signature(aio.open_harness).parameters == inspect.signature(fc_agent.open_harness).parameters


@pytest.mark.parametrize("bridge", [aio.Agent, aio.Harness, aio.open_harness])
def test_the_bridge_drops_no_argument(bridge):
    for node in ast.walk(ast.parse(inspect.getsource(bridge))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
            used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            assert {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)} <= used, node.name


@under_asyncio
async def test_a_plugin_on_the_loop_loses_no_member():
    methods = [name for name, _ in inspect.getmembers(fc_agent.Plugin, inspect.isfunction)]
    plugin = type("Full", (fc_agent.Plugin,), dict.fromkeys(methods, lambda *_: None) | {"live_settings": ("a.b",)})()
    async with Portal() as portal:
        bridged = plugin_on_loop(portal, plugin)
    assert bridged is not plugin and bridged.live_settings == ("a.b",)
    assert [name for name in methods if not overriding([bridged], name)] == []


@under_asyncio
async def test_the_trio_harness_points_to_the_bridge(tmp_path):
    with pytest.raises(RuntimeError, match=r"use fc_agent\.aio"):
        async with fc_agent.open_harness(environ={"FC_AGENT_HOME": str(tmp_path)}):
            pass


@pytest.mark.parametrize("where", ["tool", "approve", "ask", "provider"])
@under_asyncio
async def test_cancelling_the_task_closes_the_turn_and_the_session_goes_on(tmp_path, where):
    hang, store = Hang(), FileStore(tmp_path / "sessions")
    model = Model(*{"provider": [hang], "ask": []}.get(where, [call("wait")]))
    parts = {"tools": [hang.tool(needs_approval=where == "approve")], "policies": [Asks()] * (where == "ask")}
    async with harness_for(tmp_path, model, approve=hang, ask=hang, store=store, **parts) as harness:
        agent = await harness.create(tmp_path)
        task = asyncio.create_task(agent.run("Go."))
        await hang.reached.wait()
        task.cancel()
        await asyncio.sleep(0.005)
        task.cancel()  # Impatience does not cut the closing short.
        with pytest.raises(asyncio.CancelledError):
            await task
        assert hang.cleaned_up
        assert agent.state.turn.ending.stop_reason == "aborted"
        fork = await harness.fork(agent.session_id)
        assert fork.state.turn.ending.stop_reason == "aborted"
        assert (await agent.run("Again.")).text == "Done."
        await agent.aclose()
        assert (await harness.resume(agent.session_id)).state.turn.number == 2


@under_asyncio
async def test_a_command_is_killed_and_the_applications_signals_are_its_own(tmp_path):
    signalled, printed = asyncio.Event(), asyncio.Queue()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, signalled.set)
    model = Model(call("bash", command="echo $$; exec sleep 60"))
    async with harness_for(tmp_path, model, {"mode": "danger"}) as harness:
        agent = await harness.create(tmp_path)
        agent.subscribe(lambda each: getattr(each, "kind", "") == "output" and printed.put_nowait(each.text))
        task = asyncio.create_task(agent.run("Go."))
        pid = int(await printed.get())
        signal.raise_signal(signal.SIGUSR1)
        await signalled.wait()
        assert await (await asyncio.create_subprocess_exec("true")).wait() == 0
        agent.cancel()
        assert (await task).stop_reason == "aborted"
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@under_asyncio
async def test_exceptions_cross_unchanged_and_leaving_closes_everything(tmp_path):
    hang, mine = Hang(), KeyError("mine")
    options = {"tools": [hang.tool()], "store": FileStore(tmp_path / "sessions")}
    with pytest.raises(KeyError) as caught:
        async with harness_for(tmp_path, Model(call("wait")), **options) as harness:
            with pytest.raises(NoSuchSession):
                await harness.resume("absent")
            agent = await harness.create(tmp_path)
            with pytest.raises(ValueError, match="empty"):
                await agent.run(" ")
            task = asyncio.create_task(agent.run("Go."))
            await hang.reached.wait()
            raise mine
    assert caught.value is mine
    assert (hang.cleaned_up, agent.status, (await task).stop_reason) == (True, "closed", "aborted")
    with pytest.raises(SessionError, match="closed"):
        await agent.run("Again.")
    with pytest.raises(SettingsError):
        async with harness_for(tmp_path, Model(), {"agents": 3}) as harness:
            await harness.create(tmp_path)


@under_asyncio
async def test_a_cancel_at_any_moment_leaves_no_session_locked(tmp_path):
    store = FileStore(tmp_path / "sessions")

    async def use():
        async with harness_for(tmp_path, Model(), store=store) as harness:
            await (await harness.resume("one")).run("Go.")

    async with harness_for(tmp_path, Model(), store=store) as harness:
        await harness.create(tmp_path, session_id="one")
    for delay in range(0, 24, 3):
        task = asyncio.create_task(use())
        await asyncio.sleep(delay / 1000)
        assert not task.cancel() or (await asyncio.wait([task]) and task.cancelled())
    await use()


@under_asyncio
@pytest.mark.parametrize("how", ["create", "fork", "resume"])
async def test_a_cancel_that_comes_just_after_the_start_leaves_no_new_session(tmp_path, how):
    store = FileStore(tmp_path / "sessions")
    async with harness_for(tmp_path, Model(), store=store) as harness:
        async with await harness.create(tmp_path, session_id="one") as first:
            await first.run("Go.")
        task = asyncio.create_task(getattr(harness, how)(tmp_path if how == "create" else "one"))
        await asyncio.sleep(0)
        wait_until(lambda: harness.agents)  # This blocks the loop, so the task cannot learn that it has succeeded.
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and not harness.agents
        assert [each.id for each in await harness.sessions()] == ["one"]


def test_the_example(cli):
    example = Path(__file__).parents[2] / "docs" / "examples" / "asyncio_app.py"
    with mock.Provider([mock.call("stock", item="kettle"), lambda request: request.results[0]]) as provider:
        env = cli.env | {"FC_AGENT_BASE_URL": provider.url, "FC_AGENT_MODEL": "test"}
        printed = subprocess.check_output([sys.executable, example], cwd=cli.workspace, env=env, text=True)
    assert printed == "3 of kettle.\ncompleted\n"
