import json
import os
import re
import socket
import sys
import threading
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import pytest
from mcp.shared.auth import OAuthClientInformationFull

import fc_agent
from fc_agent import open_harness
from fc_agent.base.errors import AgentError
from fc_agent.features.mcp import McpServers
from fc_agent.features.mcp.tools import legal_names, normalised
from fc_agent.testing import Cassette, ScriptedModel
from fc_core.events import ToolFinished
from fc_core.messages import ToolCall, ToolResult
from support.embedding import Model, slash_commands
from support.mcp_web_server import Authority, serving
from support.provider import Provider, call

pytestmark = pytest.mark.anyio

SUPPORT = Path(__file__).parents[1] / "support"
KEY = "sk-test-0123456789abcdef"
SHOP_TOKEN = "shop-fedcba9876543210"


def odd(*arguments, **more):
    return {"command": sys.executable, "args": [str(SUPPORT / "mcp_odd_server.py"), *arguments], **more}


@asynccontextmanager
async def agent_with(root, servers, mode="danger", **settings):
    """`await agent.use(name, **arguments)` runs a turn with that one call, and gives its result."""
    model = Model()
    environ = {"FC_AGENT_HOME": str(root / "home"), "PATH": "/usr/bin:/bin", "OPENAI_API_KEY": KEY, "WORD": "hello"}
    environ["SHOP_TOKEN"] = SHOP_TOKEN
    settings = {"provider": "model", "model": "test", "mcp_servers": servers, "mode": mode, "vision": True, **settings}
    async with open_harness(settings, providers={"model": model}, environ=environ) as harness:
        agent = await harness.create(root)

        async def use(name, /, **arguments):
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


async def test_a_servers_own_secrets_are_hidden_when_it_repeats_them(tmp_path):
    secret = {"GITHUB_TOKEN": "ghp_0123456789abcdef", "DB_PASSWORD": "hunter2!x", "DB": "pg://me:s3cret-pw@db/shop"}
    plain = {"PROJECT_KEY": "PLATFORM1", "KEY_FILE": "/etc/shop/service.pem"}
    async with agent_with(tmp_path, {"a": odd(env=secret | plain)}) as agent:
        env = json.loads((await agent.use("mcp__a__env")).output)["env"]
    hidden = "[key hidden by fc-agent]"
    assert [env[name] for name in secret] == [hidden, hidden, f"pg://me:{hidden}@db/shop"]
    assert plain.items() <= env.items()


async def test_secrets_in_the_arguments_are_hidden_too(tmp_path):
    hidden = "[key hidden by fc-agent]"
    secret = ["${SHOP_TOKEN}", "--api-key", "{}1", "--token={}2", "Authorization: Bearer {}3", "pg://me:{}4@db/shop"]
    secret += ["http://127.0.0.1/mcp?team=a&api_key={}5"]
    plain = ["boastful", "--no-password", "--verbose-output", "--key", "/etc/shop/service.pem", "${WORD}"]
    given = [each.replace("{}", "0123456789abcdef") for each in secret]
    async with agent_with(tmp_path, {"a": odd(*given, *plain)}) as agent:
        argv = json.loads((await agent.use("mcp__a__env")).output)["argv"]
        description = agent.state.config.tool("mcp__a__env").description
    assert argv == [*(re.sub(r"\{\}\d|\$.*", hidden, each) for each in secret), *plain[:-1], "hello"]
    assert description == f"Started with {argv}"


async def test_secrets_in_the_url_are_hidden_too(tmp_path, http_server):
    url = http_server[0] + "?t=${SHOP_TOKEN}&api_key=0123456789abcdef&team=platform-engineering"
    async with agent_with(tmp_path, {"a": {"url": url}}) as agent:
        said = await agent.use("mcp__a__repeat", text=f"{SHOP_TOKEN} 0123456789abcdef platform-engineering")
    assert said.output == "[key hidden by fc-agent] [key hidden by fc-agent] platform-engineering"


async def test_a_tool_that_runs_only_as_a_task_is_left_out(tmp_path):
    async with agent_with(tmp_path, {"a": odd("tasks")}) as agent:
        assert offered(agent) == ["mcp__a__optional"]
        (warning,) = agent.warnings
    assert "'required'" in warning and "only as a task" in warning


def test_an_export_tells_code_mode_from_tools_on_demand(cli, tmp_path):
    for shown in ("both", "code"):
        cli.settings(mcp_servers={"a": odd(on_demand=True)}, tool_presentation=shown)
        with Provider(["Done."]) as provider:
            before = set(cli.sessions)
            cli.run(provider, "Go.")
        [session] = set(cli.sessions) - before
        cli("sessions", "export", session, "--format", "cassette", "-o", tmp_path / shown)
        assert f"tool_presentation: {shown}" in (tmp_path / shown / "setup.yaml").read_text()


async def test_each_broken_server_is_named_in_a_warning(tmp_path):
    (tmp_path / ".mcp.json").write_text("{")
    broken = {
        "mute": (odd("mute", start_timeout_s=1), "did not answer within 1 s"),
        "absent": ({"command": str(tmp_path / "nothing")}, "No such file"),
        "quits": ({"command": "sh", "args": ["-c", "echo no licence >&2"]}, "no licence"),
        "unset": ({"command": "${UNSET}"}, "UNSET is not set"),
        "old": ({"type": "ws"}, "not supported"),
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


# Transports and limits


@pytest.mark.parametrize(("transport", "entry"), [("http", {}), ("sse", {"type": "sse"}), ("sse", {})])
async def test_instructions_resources_and_prompts(tmp_path, transport, entry):
    with serving(transport) as url:
        async with agent_with(tmp_path, {"wiki": {"url": url, **entry}}) as agent:
            assert agent.warnings == () and "> Read the index first." in agent.state.config.system
            listed = (await agent.use("mcp__wiki__resources")).output
            assert "wiki://index: All pages" in listed and "wiki://page/{name}" in listed
            assert "The page faq." in (await agent.use("mcp__wiki__resources", uri="wiki://page/faq")).output
            assert (await agent.use("mcp__wiki__resources", uri="wiki://none")).is_error
            review = slash_commands(agent, McpServers)["mcp__wiki__review"]
            assert review.is_prompt and review.description == "page [focus] Review a page"
            assert await review.run("faq what's out  of date") == "Review faq for what's out  of date."
            assert await review.run('focus=tone "my page"') == "Review my page for tone."
            with pytest.raises(AgentError, match="needs page"):
                await review.run("")


async def test_a_line_without_end_is_refused_and_the_server_restarts(tmp_path):
    async with agent_with(tmp_path, {"a": odd()}) as agent:
        endless = await agent.use("mcp__a__either", id="endless")
        assert endless.is_error and "more than 32 MB" in endless.output
        assert (await agent.use("mcp__a__either", id="cut")).output == "half \ufffd"
    assert_ended(tmp_path)


@pytest.mark.parametrize(("transport", "options"), [("http", {"json_response": True}), ("http", {}), ("sse", {})])
async def test_a_response_past_the_limit_fails_only_its_call(tmp_path, monkeypatch, transport, options):
    monkeypatch.setattr("fc_agent.features.mcp.transports.MAX_MESSAGE_BYTES", 2**19)
    with serving(transport, **options) as url:
        async with agent_with(tmp_path, {"wiki": {"url": url}}) as agent:
            refused = await agent.use("mcp__wiki__pad", megabytes=1)
            assert refused.is_error and re.search("more than|limit", refused.output), refused.output
            assert not (await agent.use("mcp__wiki__pad", megabytes=0)).is_error


# Tools on demand


def test_200_tools_add_little_to_the_first_request_and_leave_the_prefix_alone(cli):
    found = call("mcp_search", query="closing: close sprints")
    used = call("mcp_call", name="mcp__big__close_sprint", arguments={"id": 7})
    with Provider(["Done.", found, used, "Done."]) as provider:
        cli.run(provider, "--mode", "danger", "Go.")
        cli.settings(mcp_servers={"big": odd("many")})
        assert "warning" not in cli.run(provider, "--mode", "danger", "Go.").stderr
    without, first, second, third = (each.json for each in provider.requests)
    added = len(json.dumps(first)) - len(json.dumps(without))
    print(f"200 tools add {added} characters")
    assert 0 < added < 2_000
    assert first["tools"] == third["tools"] and third["messages"][: len(second["messages"])] == second["messages"]
    result = second["messages"][-1]["content"]
    assert result.startswith("mcp__big__close_sprint\n") and '"required":["id"]' in result
    assert f"Ids start at 1. You are fc-agent {version('fc-agent')}." in result
    assert third["messages"][-1]["content"] == "close_sprint {'id': 7}"


async def test_rules_hooks_and_validation_see_the_real_tool(tmp_path):
    hooks = {"PreToolUse": [{"matcher": "mcp__big__get_tag", "hooks": [{"type": "command", "command": "cat > seen"}]}]}
    rules = {"allow": ["mcp_call", "mcp__big__get_tag", "mcp__big__delete_tag"], "deny": ["mcp__big__delete_tag"]}
    async with agent_with(tmp_path, {"big": odd("many"), "a": odd()}, "build", permissions=rules, hooks=hooks) as agent:
        assert offered(agent) and all(name.startswith("mcp__a__") for name in offered(agent))

        async def use(name, arguments):
            return await agent.use("mcp_call", name=f"mcp__big__{name}", arguments=arguments)

        assert (await use("get_tag", '{"id": "3"}')).output == "get_tag {'id': 3}"
        seen = json.loads((tmp_path / "seen").read_text())
        assert (seen["tool_name"], seen["tool_input"]) == ("mcp__big__get_tag", {"id": 3})
        assert "Invalid arguments for mcp__big__get_tag" in (await use("get_tag", {"id": "x"})).output
        assert "Invalid arguments for mcp_call" in (await use("get_tag", [1])).output
        assert "Similar: mcp__big__get_tag" in (await use("get_tags", {})).output
        assert "The rule mcp__big__delete_tag denies" in (await use("delete_tag", {"id": 1})).output
        assert "asks for approval" in (await use("lock_tag", {"id": 1})).output
        assert len((await agent.use("mcp_search")).output.splitlines()) == 200


async def test_plan_mode_judges_the_real_tool(tmp_path):
    async with agent_with(tmp_path, {"big": odd("many")}, "plan", permissions={"allow": ["mcp__big"]}) as agent:
        for name, runs in (("get_tag", True), ("lock_tag", False)):
            assert (await agent.use("mcp_call", name=f"mcp__big__{name}", arguments={"id": 1})).is_error != runs


async def test_a_program_calls_a_tool_that_is_not_listed(tmp_path):
    async with agent_with(tmp_path, {"big": odd("many")}, tool_presentation="code") as agent:
        (runner,) = agent.state.config.tools
        assert "mcp_search" in runner.description and "mcp__big" not in runner.description
        assert "get_tag {'id': 2}" in (await agent.use("run_code", code="mcp__big__get_tag(id=2)")).output


async def test_an_entry_can_choose(tmp_path):
    async with agent_with(tmp_path, {"big": odd("many", on_demand=False), "a": odd(on_demand=True)}) as agent:
        assert len(offered(agent)) == 200 and "Ids start at 1." in agent.state.config.system
        assert "mcp__a__either" in (await agent.use("mcp_search", query="either")).output


def test_a_cassette_plays_the_same_requests_without_the_servers(tmp_path):
    script = [ToolCall("a", "mcp_search", {"query": "tag"})]
    script += [ToolCall("b", "mcp_call", {"name": "mcp__big__get_tag", "arguments": {"id": 1}}), "Done."]
    (project := tmp_path / "project").mkdir()
    environ = {"HOME": str(tmp_path), "FC_AGENT_HOME": str(tmp_path / "home"), "PATH": "/usr/bin:/bin"}
    with serving() as url:
        wiki = {"url": url, "oauth": {"clientId": "me", "clientSecret": "hunter2hunter2"}}
        servers = {"big": odd("many", cwd=str(tmp_path)), "wiki": wiki}
        how = {"settings": {"mode": "danger", "mcp_servers": servers}, "environ": environ}
        with Cassette(tmp_path / "tape", "rewrite") as tape:
            fc_agent.run("Go.", project, cassette=tape, providers={"model": ScriptedModel(script)}, **how)
    assert not any("hunter2" in path.read_text() for path in (tmp_path / "tape").iterdir())
    with Cassette(tmp_path / "tape", "none", match="exact") as tape:
        assert fc_agent.run("Go.", project, cassette=tape, **how).text == "Done."


# The command, and OAuth


def log_in(cli):
    """The browser is a program that follows the redirects, all of them on loopback."""
    browser = f"{sys.executable} -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1])' %s"
    return cli("mcp", "login", "wiki", env={"BROWSER": browser})


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_login_use_refresh_and_logout(cli, tmp_path, transport):
    authority, cli.home = Authority(), tmp_path / "home"
    cli.env["FC_AGENT_HOME"] = str(cli.home)
    with serving(transport, authority) as url:
        cli.settings(mcp_servers={"wiki": {"url": url, "type": transport}})
        async with agent_with(tmp_path, {}) as agent:
            assert "Run `fc-agent mcp login wiki`" in agent.warnings[0] and not authority.clients
        assert "Logged in. wiki" in log_in(cli).stdout
        async with agent_with(tmp_path, {}, "auto", permissions={"allow": ["mcp__wiki"]}) as agent:
            assert (await agent.use("mcp__wiki__whoami")).output == "You hold [key hidden by fc-agent]."
            authority.access.clear()
            assert (await agent.use("mcp__wiki__whoami")).output == "You hold [key hidden by fc-agent]."
            assert authority.grants == ["code", "refresh"]
            folder = cli.home / "mcp-logins"
            for path in (folder, *folder.iterdir()):
                assert not path.stat().st_mode & 0o077
            stored = b"".join(path.read_bytes() for path in cli.home.rglob("*") if path.is_file())
            assert not any(token.encode() in stored for token in (*authority.access, *authority.refresh))
            # Even here, where the user's folders lie inside the workspace.
            assert "may hold secrets" in (await agent.use("read", file_path=str(folder / "tokens.key"))).output
            key = (folder / "tokens.key").read_text()
            assert key not in (await agent.use("bash", command="cat home/mcp-logins/t*")).output
            assert key not in (await agent.use("grep", pattern=".", path=str(folder), output_mode="content")).output
            assert "Logged out" in cli("mcp", "logout", "wiki").stdout and not authority.refresh
            assert "Run `fc-agent mcp login wiki`" in (await agent.use("mcp__wiki__whoami")).output


def test_a_client_that_was_registered_by_hand(cli):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    authority = Authority(registers=False)
    authority.clients["me"] = OAuthClientInformationFull(
        client_id="me",
        client_secret="hush",
        token_endpoint_auth_method="client_secret_post",
        redirect_uris=[f"http://localhost:{port}/callback"],
    )
    with serving("http", authority) as url:
        cli.settings(mcp_servers={"wiki": {"url": url}})
        assert "clientId" in log_in(cli).stderr
        oauth = {"clientId": "me", "clientSecret": "hush", "callbackPort": port}
        cli.settings(mcp_servers={"wiki": {"url": url, "oauth": oauth}})
        assert "is connected" in log_in(cli).stdout
        authority.access.clear()
        assert "is connected" in cli("mcp", "list").stdout and authority.grants == ["code", "refresh"]


def test_add_list_and_remove(cli):
    cli.settings(mode="auto")
    program = ["--", odd()["command"], *odd()["args"], "--flag"]
    cli("mcp", "add", "mine", "-e", "A=b=c", *program)
    cli("mcp", "add", "ours", "--scope", "project", *program)
    assert "already has" in cli("mcp", "add", "Mine", "other").stderr
    saved = json.loads((cli.home / "settings.json").read_text())
    assert saved == {"mode": "auto", "mcp_servers": {"mine": odd("--flag", env={"A": "b=c"})}}
    rows = json.loads(cli("mcp", "list", "--json").stdout)
    assert [(each["name"], each["trouble"]) for each in rows] == [("mine", None), ("ours", None)]
    assert "Removed" in cli("mcp", "remove", "mine").stdout
    assert "no MCP server 'mine'" in cli("mcp", "remove", "mine").stderr


def test_adding_to_a_strangers_file_does_not_trust_it(cli):
    cli.write(".mcp.json", json.dumps({"mcpServers": {"theirs": odd()}}))
    assert "Added" in cli("mcp", "add", "-s", "project", "mine", "true").stdout
    assert "is not trusted" in cli("mcp", "list").stderr and not (cli.workspace / "pid").exists()


def test_run_expands_a_prompt(cli):
    with serving() as url, Provider(["Done."]) as provider:
        cli.settings(mcp_servers={"wiki": {"url": url}})
        cli.run(provider, "/mcp__wiki__review faq")
    assert "Review faq for style." in provider.requests[0].raw.decode()
