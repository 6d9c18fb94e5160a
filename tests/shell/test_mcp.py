import json
import os
import re
import socket
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from fc_agent import open_harness
from fc_agent.features.mcp import McpServers
from fc_agent.features.mcp.tools import legal_names, normalised
from fc_core.events import ToolFinished
from fc_core.messages import ToolCall, ToolResult
from support.embedding import Model, slash_commands
from support.provider import Provider, call

pytestmark = pytest.mark.anyio

SUPPORT = Path(__file__).parents[1] / "support"
KEY = "sk-test-0123456789abcdef"


def odd(*arguments, **more):
    return {"command": sys.executable, "args": [str(SUPPORT / "mcp_odd_server.py"), *arguments], **more}


@asynccontextmanager
async def agent_with(root, servers, mode="danger", **settings):
    """`await agent.use(name, **arguments)` runs a turn with that one call, and gives its result."""
    model = Model()
    environ = {"FC_AGENT_HOME": str(root / "home"), "PATH": "/usr/bin:/bin", "OPENAI_API_KEY": KEY, "WORD": "hello"}
    settings = {"provider": "model", "model": "test", "mcp_servers": servers, "mode": mode, "vision": True, **settings}
    async with open_harness(settings, providers={"model": model}, environ=environ) as harness:
        agent = await harness.create(root)

        async def use(name, **arguments):
            model.replies.append(ToolCall(f"c{len(model.requests)}", name, arguments))
            assert (await agent.run("Go.")).stop_reason == "completed"
            return [each for each in model.requests[-1].messages if isinstance(each, ToolResult)][-1]

        agent.use = use
        yield agent


def offered(agent):
    return [tool.name for tool in agent.state.config.tools if tool.name.startswith("mcp__")]


def assert_ended(root):
    with pytest.raises(ProcessLookupError):
        os.kill(int((root / "pid").read_text()), 0)


@pytest.fixture
def http_server():
    import uvicorn

    from support.mcp_sdk_server import build

    app, tokens = build().streamable_http_app(), set()

    async def watching(scope, receive, send):
        if scope["type"] == "http":
            tokens.add(dict(scope["headers"]).get(b"authorization"))
        await app(scope, receive, send)

    def stop():
        server.should_exit = True
        thread.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(watching, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", tokens, stop
        stop()


async def test_servers_of_the_official_sdk_work_on_both_transports(tmp_path, http_server):
    url, tokens, stop = http_server
    servers = {
        "web": {"url": url, "headers": {"Authorization": "Bearer ${WORD}"}},
        "local": {"command": sys.executable, "args": [str(SUPPORT / "mcp_sdk_server.py")]},
    }
    async with agent_with(tmp_path, servers, tool_output_chars=80_000, context_window=200_000) as agent:
        finished = []
        agent.subscribe(lambda update: finished.append(update) if isinstance(update, ToolFinished) else None)
        assert agent.warnings == ()
        assert "  mcp__web__repeat (read-only)" in slash_commands(agent, McpServers)["mcp"].run("").splitlines()
        for name in servers:
            long = await agent.use(f"mcp__{name}__repeat", text="é" * 35_000, times="2")
            assert long.output == "é" * 70_000
            await agent.use(f"mcp__{name}__picture")
            assert [each.media_type for each in finished[-1].images] == ["image/png"]
            refused = await agent.use(f"mcp__{name}__refuse")
            assert refused.is_error and "not today" in refused.output
        assert tokens == {b"Bearer hello"}
        stop()
        assert (await agent.use("mcp__web__repeat", text="a")).is_error
        assert (await agent.use("mcp__local__repeat", text="a")).output == "a"
    assert_ended(tmp_path)


@pytest.mark.parametrize(
    ("mode", "allow", "runs"),
    [("build", [], [False, False]), ("build", ["mcp__web"], [True, True]), ("plan", ["mcp__web"], [True, False])],
)
async def test_a_hint_opens_plan_mode_but_skips_no_approval(tmp_path, http_server, mode, allow, runs):
    async with agent_with(tmp_path, {"web": {"url": http_server[0]}}, mode, permissions={"allow": allow}) as agent:
        results = [await agent.use("mcp__web__repeat", text="a"), await agent.use("mcp__web__picture")]
    assert [not each.is_error for each in results] == runs


async def test_odd_names_and_schemas_cost_at_most_their_own_tool(tmp_path):
    async with agent_with(tmp_path, {"my.server": odd()}) as agent:
        long, *rest = offered(agent)
        assert rest == [f"mcp__my_server__{name}" for name in ("die", "either", "env", "hang")]
        assert re.fullmatch(r"mcp__my_server__[ab_]{39}_[0-9a-f]{8}", long)
        assert json.loads((await agent.use(long)).output) == {"called": "a.b" * 30}
        assert not (await agent.use("mcp__my_server__either", path="a")).is_error
        (warning,) = agent.warnings
        assert "'broken'" in warning and warning in slash_commands(agent, McpServers)["mcp"].run("")


async def test_a_server_that_hangs_or_dies_fails_only_its_calls(tmp_path):
    async with agent_with(tmp_path, {"a": odd(call_timeout_s=0.3), "b": odd()}) as agent:
        assert "Timed out" in (await agent.use("mcp__a__hang")).output
        assert "is not connected" in (await agent.use("mcp__b__die")).output
        assert "out of cheese" in slash_commands(agent, McpServers)["mcp"].run("")
        assert not (await agent.use("mcp__a__either", id="1")).is_error


async def test_each_call_after_a_death_tries_one_restart(tmp_path):
    launch = 'echo >> starts; [ -e broken ] && echo "no licence" >&2 || exec "$0" "$1"'
    server = {"command": "sh", "args": ["-c", launch, odd()["command"], *odd()["args"]]}
    async with agent_with(tmp_path, {"a": server}) as agent:
        tools = agent.state.config.tools
        assert (await agent.use("mcp__a__die")).is_error
        (tmp_path / "broken").touch()
        assert "no licence" in (await agent.use("mcp__a__either", id="1")).output
        (tmp_path / "broken").unlink()
        for _ in range(2):
            assert json.loads((await agent.use("mcp__a__either", id="1")).output) == {"called": "either"}
        assert "is connected" in slash_commands(agent, McpServers)["mcp"].run("") and agent.state.config.tools == tools
    assert (tmp_path / "starts").read_text() == "\n" * 3
    assert_ended(tmp_path)


async def test_variables_are_expanded_and_keys_are_given_only_by_name(tmp_path):
    servers = {"a": odd("${WORD}", "${UNSET:-x}", env={"PORT": 1}), "b": odd(env={"MINE": "${OPENAI_API_KEY}"})}
    servers["c"] = odd("${UNSET} ${WORD}", expand=False)
    async with agent_with(tmp_path, servers) as agent:
        a, b, c = [json.loads((await agent.use(f"mcp__{name}__env")).output) for name in servers]
    assert (a["argv"], c["argv"]) == (["hello", "x"], ["${UNSET} ${WORD}"])
    assert (a["env"]["PORT"], a["env"]["WORD"]) == ("1", "hello")
    assert "OPENAI_API_KEY" not in a["env"] | b["env"]
    assert b["env"]["MINE"] == "[key hidden by fc-agent]"


async def test_each_broken_server_is_named_in_a_warning(tmp_path):
    (tmp_path / ".mcp.json").write_text("{")
    broken = {
        "mute": (odd("mute", start_timeout_s=1), "did not answer within 1 s"),
        "absent": ({"command": str(tmp_path / "nothing")}, "No such file"),
        "quits": ({"command": "sh", "args": ["-c", "echo no licence >&2"]}, "no licence"),
        "unset": ({"command": "${UNSET}"}, "UNSET is not set"),
        "old": ({"type": "sse"}, "not supported"),
        "bare": ("server", "must be an object"),
    }
    async with agent_with(tmp_path, {name: entry for name, (entry, _) in broken.items()}) as agent:
        assert_ended(tmp_path)
        for name, (_, words) in broken.items():
            assert any(repr(name) in each and words in each for each in agent.warnings), agent.warnings
        assert any(".mcp.json is not valid JSON" in each for each in agent.warnings)
        assert not (await agent.use("glob", pattern="*")).is_error


async def test_without_the_extra_the_install_line_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.client.client", None)
    async with agent_with(tmp_path, {"a": odd()}) as agent:
        assert re.search(r"pip install .*\[mcp\]", agent.warnings[0])
        assert slash_commands(agent, McpServers)["mcp"].run("") == agent.warnings[0]
    async with agent_with(tmp_path, {}) as agent:
        assert agent.warnings == () and slash_commands(agent, McpServers)["mcp"].run("").startswith("No MCP servers")


def test_a_fresh_clone_starts_nothing_until_trusted(cli):
    cli.write(".mcp.json", json.dumps({"mcpServers": {"odd": odd()}}))
    with Provider(["Done.", call("mcp__odd__either", id="1"), "Done."]) as provider:
        assert "is not trusted" in cli.run(provider, "Go.", output="text").stderr
        assert not (cli.workspace / "pid").exists()
        trusted = cli.run(provider, "--trust", "--mode", "danger", "Go.")
    assert "called" in trusted.stdout and "chatter" not in trusted.stderr
    assert_ended(cli.workspace)


def test_names_that_would_be_shared_stay_apart_in_any_order():
    names = legal_names("a__b", ["x.y", "x_y", "x/y"])
    assert names == legal_names("a__b", ["x/y", "x_y", "x.y"])
    assert len(set(names.values())) == 3 and names["x_y"] == "mcp__a_b__x_y"


def test_branches_at_the_root_are_merged():
    one = {"properties": {"kind": {"const": 1}, "list": {"type": "array"}}, "required": ["kind", "list"]}
    two = {"properties": {"kind": {"const": 2}}, "required": ["kind"]}
    flat = normalised({"oneOf": [one, {"$ref": "#/$defs/two"}], "$defs": {"two": two}})
    assert flat["required"] == ["kind"] and "oneOf" not in flat
    assert flat["properties"] == {
        "kind": {"anyOf": [{"const": 1}, {"const": 2}]},
        "list": {"type": "array", "items": {}},
    }


@pytest.mark.parametrize(
    "schema", [[], {"$ref": "#/none"}, {"anyOf": 1}, {"properties": {"a b": {}}}, {"properties": {"a": {"type": "x"}}}]
)
def test_an_unusable_schema_is_refused(schema):
    with pytest.raises(ValueError, match=r"schema|argument"):
        normalised(schema)
