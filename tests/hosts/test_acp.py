"""The real command, driven by the protocol's official client, and by raw lines where that would refuse to."""

import asyncio
import base64
import io
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from PIL import Image

import fc_agent
from fc_agent.testing import ScriptedModel
from fc_core.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from support.command import FC_AGENT
from support.provider import Provider, call, http_error, say, stall

acp = pytest.importorskip("acp", reason="needs the extra acp")
s = acp.schema


class Editor:
    def __init__(self):
        self.updates, self.questions, self.answers = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append((session_id, update))

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(tool_call)
        if (kind := self.answers.pop(0)) == "cancel":
            await self.agent.cancel(session_id)
            return s.RequestPermissionResponse(outcome=s.DeniedOutcome(outcome="cancelled"))
        chosen = next(each.option_id for each in options if each.kind == kind)
        return s.RequestPermissionResponse(outcome=s.AllowedOutcome(outcome="selected", option_id=chosen))

    def seen(self, session, kind):
        return [update for each, update in self.updates if each == session and update.session_update == kind]

    def text(self, session, kind="agent_message_chunk"):
        return "".join(each.content.text for each in self.seen(session, kind) if each.content.type == "text")

    def ended(self, session):
        return [each for each in self.seen(session, "tool_call_update") if each.status in ("completed", "failed")]

    async def new(self, servers=()):
        return (await self.agent.new_session(self.cwd, mcp_servers=list(servers))).session_id

    async def prompt(self, session, text="Go.", *blocks):
        return (await self.agent.prompt(session, [s.TextContentBlock(text=text), *blocks])).stop_reason

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.01)


def arguments(provider):
    return "acp", "--provider", "anthropic", "--model", "claude-sonnet-4-5", "--base-url", provider.url


@asynccontextmanager
async def editing(cli, provider, *options):
    editor = Editor()
    spawned = acp.spawn_agent_process(
        editor, FC_AGENT, *arguments(provider), *options, env=cli.env, transport_kwargs={"shutdown_timeout": 60}
    )
    async with spawned as (editor.agent, process):
        editor.cwd = str(cli.workspace)
        assert (await editor.agent.initialize(acp.PROTOCOL_VERSION)).agent_capabilities.load_session
        yield editor
    assert process.returncode == 0
    assert provider.refused == []


def test_a_turn_is_shown_as_it_happens_and_again_when_loaded(cli):
    path = cli.write("a.py", "x = 1\ny = 2\n")
    Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "PNG")
    attachments = (
        s.ResourceContentBlock(name="a.py", uri=path.as_uri()),
        s.EmbeddedResourceContentBlock(resource=s.TextResourceContents(uri="untitled:1", text="not saved yet")),
        s.ImageContentBlock(data=base64.b64encode(png.getvalue()).decode(), mime_type="image/png"),
    )
    script = [
        say("Looking. ", call("todowrite", todos=[{"content": "Fix", "status": "completed"}]), reasoning="Hmm."),
        call("read", file_path="a.py"),
        call("edit", file_path="a.py", old_string="1", new_string="3"),
        "Done.",
        "Still here.",
    ]

    def check(editor, session):
        assert "Looking. Done." in editor.text(session)
        assert editor.text(session, "agent_thought_chunk") == "Hmm."
        calls = editor.seen(session, "tool_call")
        assert [each.kind for each in calls] == ["think", "read", "edit"]
        assert calls[2].locations[0].path == str(path)
        assert [(each.content, each.status) for each in editor.seen(session, "plan")[0].entries] == [
            ("Fix", "completed")
        ]
        assert [each.status for each in editor.ended(session)] == ["completed"] * 3
        diff = editor.ended(session)[2].content[0]
        return diff.old_text, diff.new_text

    async def main(provider):
        async with editing(cli, provider) as editor:
            session, editor.answers = await editor.new(), ["allow_once"]
            assert await editor.prompt(session, "Fix", *attachments) == "end_turn"
            assert [each.content[-1].new_text for each in editor.questions] == ["x = 3\ny = 2\n"]
            assert check(editor, session) == ("x = 1\ny = 2\n", "x = 3\ny = 2\n")
        assert f"Fix {path}" in provider.requests[0].text
        assert "not saved yet" in provider.requests[0].text
        assert any(each.get("images") for each in provider.requests[0].messages)
        async with editing(cli, provider) as editor:
            await editor.agent.load_session(editor.cwd, session)
            assert check(editor, session) == ("1", "3")
            assert [each.content.type for each in editor.seen(session, "user_message_chunk")] == ["text", "image"]
            assert await editor.prompt(session) == "end_turn"
            assert "Done." in provider.requests[-1].text

    cli.settings(**{"verify.enabled": False})
    with Provider(script) as provider:
        asyncio.run(main(provider))


def test_models_usage_patches_the_list_and_a_stuck_turn(cli):
    old, new = cli.write("old.txt", "a\nb\nc\n"), cli.workspace / "new.txt"
    patch = "*** Begin Patch\n*** Update File: old.txt\n@@\n-b\n+B\n*** Add File: new.txt\n+n\n*** End Patch"

    def diffs(content):
        return {each.path: (each.old_text, each.new_text) for each in content if each.type == "diff"}

    async def main(provider):
        async with editing(cli, provider) as editor:
            agent, terminal = editor.agent, s.ClientCapabilities(auth=s.AuthCapabilities(terminal=True))
            offer = await agent.initialize(acp.PROTOCOL_VERSION, client_capabilities=terminal)
            assert offer.agent_capabilities.mcp_capabilities.sse
            assert [each.id for each in offer.auth_methods] == ["login", "key"]
            await agent.authenticate("key")
            made = await agent.new_session(editor.cwd, mcp_servers=[])
            session, editor.answers = made.session_id, ["allow_once"]
            assert [each.value for each in made.config_options[1].options] == ["claude-sonnet-4-5", "claude-haiku-4-5"]
            changed = await agent.set_config_option(session_id=session, config_id="model", value="claude-haiku-4-5")
            assert [each.current_value for each in changed.config_options] == ["build", "claude-haiku-4-5"]
            provider.script += [call("apply_patch", input=patch), "Done."]
            assert await editor.prompt(session, "Patch\nit.") == "end_turn"
            assert provider.requests[-1].model == "claude-haiku-4-5"
            expected = {str(old): ("a\nb\nc\n", "a\nB\nc\n"), str(new): (None, "n\n")}
            assert diffs(editor.questions[0].content) == diffs(editor.ended(session)[0].content) == expected
            assert {each.path for each in editor.seen(session, "tool_call")[0].locations} == set(expected)
            usage = editor.seen(session, "usage_update")[-1]
            assert 0 < usage.used < usage.size and usage.cost.amount > 0
            provider.script += [call("read", file_path="missing.txt")] * 40
            stuck = await agent.prompt(session, [s.TextContentBlock(text="Again.")])
            assert (stuck.stop_reason, stuck.field_meta) == ("max_turn_requests", {"stopReason": "stuck"})
            listed = (await agent.list_sessions(cwd=editor.cwd)).sessions
            assert [(each.session_id, each.title) for each in listed] == [(session, "Patch it.")]
            assert (await agent.list_sessions(cwd=str(cli.workspace.parent))).sessions == []

    cli.settings(**{"verify.enabled": False, "redirect.enabled": False})
    with Provider([]) as provider:
        provider.get["/v1/models"] = {"data": [{"id": "claude-haiku-4-5"}]}
        asyncio.run(main(provider))


def test_permissions_modes_cancels_and_endings(cli):
    def touch(name):
        return call("bash", command=f"touch {name}")

    async def permissions(editor, script):
        session, editor.answers = await editor.new(), ["allow_once", "reject_once", "allow_always", "cancel"]
        script += [touch("once"), touch("rejected"), touch("always"), touch("always"), call("bash", command="mkdir d")]
        assert await editor.prompt(session) == "cancelled"
        assert [each.status == "completed" for each in editor.ended(session)] == [True, False, True, True, False]
        assert (len(editor.questions), editor.questions[0].raw_input) == (4, {"command": "touch once"})
        await editor.agent.set_session_mode(session, "plan")
        assert editor.seen(session, "current_mode_update")[-1].current_mode_id == "plan"
        script += [call("write", file_path="planned", content="x"), "A plan."]
        assert await editor.prompt(session) == "end_turn"
        assert sorted(each.name for each in cli.workspace.iterdir()) == ["always", "once"]

    async def subagent(editor, script):
        session, editor.answers = await editor.new(), ["allow_once"]
        script += [call("agent", prompt="Touch it."), touch("by-child"), "Touched.", "Done."]
        assert await editor.prompt(session) == "end_turn"
        assert (cli.workspace / "by-child").exists()
        assert editor.questions[-1].tool_call_id in [each.tool_call_id for each in editor.ended(session)]

    async def side_by_side(editor, script):
        slow, quick = await asyncio.gather(editor.new(), editor.new())
        script += [stall("A long answer that never ends."), "Quick."]
        waiting = asyncio.create_task(editor.prompt(slow))
        await editor.until(lambda: "A" in editor.text(slow))
        assert await editor.prompt(quick) == "end_turn"
        assert (editor.text(quick), waiting.done()) == ("Quick.", False)
        await editor.agent.cancel(slow)
        assert await waiting == "cancelled"

    async def endings(editor, script):
        session = await editor.new()
        script += [http_error(401, "bad key"), say("No.", finish="refusal")]
        with pytest.raises(acp.RequestError, match="bad key"):
            await editor.prompt(session)
        assert await editor.prompt(session) == "refusal"
        with pytest.raises(acp.RequestError, match="Image 1"):
            await editor.prompt(session, "See", s.ImageContentBlock(data="AAAA", mime_type="image/png"))
        with pytest.raises(acp.RequestError, match="The modes are"):
            await editor.agent.set_session_mode(session, "turbo")
        await editor.agent.close_session(session)
        with pytest.raises(acp.RequestError, match="is open"):
            await editor.prompt(session)

    async def main(provider):
        async with editing(cli, provider) as editor:
            for part in (permissions, subagent, side_by_side, endings):
                await part(editor, provider.script)

    cli.settings(**{"verify.enabled": False})
    with Provider() as provider:
        asyncio.run(main(provider))


def test_the_editors_mcp_servers_get_their_values_as_given(cli):
    pytest.importorskip("mcp", reason="needs the extra mcp")
    program = Path(__file__).parents[1] / "support" / "mcp_sdk_server.py"
    value = "${HOME} ${UNSET} $${A:-b}"
    launch = ["-c", 'printf %s "$GIVEN" > given; exec "$0" "$1"', sys.executable, str(program)]

    async def main(provider):
        servers = [
            s.McpServerStdio(name="own", command="sh", args=launch, env=[s.EnvVariable(name="GIVEN", value=value)]),
            s.SseMcpServer(type="sse", name="old", url=url, headers=[]),
            s.SseMcpServer(type="sse", name="old", url=url, headers=[]),
        ]
        async with editing(cli, provider, "--mode", "danger", "--max-steps", "1") as editor:
            session = await editor.new(servers)
            assert await editor.prompt(session) == "max_turn_requests"
            assert "abab" in editor.ended(session)[0].content[0].content.text
            assert "warning: Left out 1 of the editor's MCP servers" in editor.text(session)

    from support.mcp_web_server import serving

    with serving("sse") as url, Provider([call("mcp__own__repeat", text="ab", times=2), "Out of steps."]) as provider:
        asyncio.run(main(provider))
    assert "mcp__old__pad" in str(provider.requests[0].json["tools"])
    assert (cli.workspace / "given").read_text() == value


def line(method, id=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"


def test_bad_lines_get_errors_and_the_end_of_input_ends_the_turn(cli):
    def exchange(text):
        process.stdin.write(text)
        process.stdin.flush()
        return json.loads(process.stdout.readline())

    with (
        Provider([stall("Never ending.")]) as provider,
        cli.start(*arguments(provider), stdin=subprocess.PIPE) as process,
    ):
        for text, code in [
            ("{oops\n", -32700),
            ("\r\n[]\n", -32600),
            ('{"id": 1}\n', -32600),
            (line("nonsense"), -32601),
            (line("session/new"), -32602),
            (line("session/new", cwd="relative", mcpServers=[]), -32602),
            (line("session/load", cwd=str(cli.workspace), mcpServers=[], sessionId="gone"), -32002),
        ]:
            assert exchange(text)["error"]["code"] == code, text
        session = exchange(line("session/new", cwd=str(cli.workspace), mcpServers=[]))["result"]["sessionId"]
        long = "é" * 70_000
        prompt = line("session/prompt", "p", sessionId=session, prompt=[{"type": "text", "text": f"{long}\ud83d"}])
        cancel = json.dumps({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}})
        early = line("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "No, wait."}])
        assert exchange(f"{early}{cancel}\n")["result"] == {"stopReason": "cancelled"}
        update = exchange(prompt)
        while "Never" not in json.dumps(update):
            update = exchange("")
        finished = cli.finish(process)
    assert long in provider.requests[0].text
    assert finished.returncode == 0
    assert finished.result == {"jsonrpc": "2.0", "id": "p", "result": {"stopReason": "cancelled"}}


def test_a_history_with_todos_of_another_shape_is_loaded(cli):
    listed = AssistantMessage((ToolCall("c", "todowrite", {"todos": '[{"content": "Fix"}]'}),))
    history = [UserMessage("Plan."), listed, ToolResult("c", "todowrite", "Saved.")]

    async def create():
        parts = {"store": fc_agent.FileStore(cli.home / "sessions"), "providers": {"model": ScriptedModel([])}}
        async with fc_agent.open_harness(environ=cli.env, **parts) as harness:
            await harness.create(cli.workspace, session_id="s", history=history)

    trio.run(create)
    with Provider() as provider:
        request = line("session/load", cwd=str(cli.workspace), mcpServers=[], sessionId="s")
        finished = cli(*arguments(provider), stdin=request)
    assert "result" in finished.result, finished


def test_a_missing_key_is_an_error_when_the_session_is_created(cli):
    with Provider() as provider:
        own = {"dialect": "openai-chat", "base_url": provider.url, "key_variable": "OWN_KEY"}
        cli.settings(providers={"own": own})
        request = line("session/new", cwd=str(cli.workspace), mcpServers=[])
        finished = cli("acp", "--provider", "own", "--model", "test", "--base-url", provider.url, stdin=request)
    assert "OWN_KEY" in finished.result["error"]["message"]
    assert finished.result["error"]["code"] == -32000
    assert cli.sessions == []
