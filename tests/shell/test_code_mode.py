import ast
import subprocess
import sys

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fc_agent import SettingsError, tool
from fc_agent.runtime.agent import session_of
from fc_core import events as e
from fc_core import replay
from fc_core.inputs import Progress
from fc_core.messages import ToolResult
from fc_core.policies import default_policies
from fc_core.testing import ScriptedHost, call, check_journal
from fc_core.transcript import flaw_in
from fc_core.usage import Usage
from support.embedding import Gate, Model, agent_for, seen

pytestmark = pytest.mark.anyio
CODE = {"tool_presentation": "code", "mode": "auto"}


def program(code):
    return Model(call("run_code", "outer", code=code))


async def test_only_what_a_program_prints_or_returns_enters_the_history(tmp_path):
    model = program(
        "for name in 'ab':\n    write(f'{name}.txt', content=name * 300)\n"
        "print([read('a.txt').count('a'), read(file_path='a.txt').count('a')])\n"
        "len(glob('*.txt').split())"
    )
    async with agent_for(tmp_path, model, CODE) as agent:
        result = await agent.run("Go.")
        check_journal(session_of(agent).journal.records, default_policies())
        assert replay(session_of(agent).journal.records, default_policies()) is None
    assert model.results == ["[300, 300]\n2"]
    assert result.files_changed == ("a.txt", "b.txt")
    assert [(each.name, each.parent) for each in seen(agent, e.ToolCalled)][1:3] == [("write", "outer")] * 2
    assert [spec.name for spec in model.requests[0].header.tools] == ["run_code"]


async def test_an_image_that_a_program_reads_follows_its_result(tmp_path):
    model = program("read('a.png')")
    async with agent_for(tmp_path, model, CODE | {"vision": True}) as agent:
        Image.new("RGB", (4, 4)).save(agent.cwd / "a.png")
        await agent.run("Go.")
    assert "4x4" in model.results[0]
    assert [image.media_type for image in model.requests[-1].messages[-1].images] == ["image/png"]


@pytest.mark.parametrize("mode", ["build", "plan"])
async def test_inner_calls_go_through_validation_and_permissions(tmp_path, mode):
    model = program(
        "for attempt in (lambda: read(5), lambda: write('a', 'x')):\n"
        "    try:\n        attempt()\n    except RuntimeError as error:\n        print(error)"
    )
    async with agent_for(tmp_path, model, CODE | {"mode": mode}) as agent:
        result = await agent.run("Go.")
    assert "file_path must be string" in model.results[0]
    assert ([denial.name for denial in result.denials], list(agent.cwd.iterdir())) == (["write"], [])


@pytest.mark.parametrize(
    ("code", "said"),
    [("print('before')\n1 / 0", "before\nTraceback"), ("def (", "SyntaxError"), ("open('made', 'w')", "Error")],
)
async def test_a_programs_failure_is_an_error_result(tmp_path, code, said):
    async with agent_for(tmp_path, model := program(code), CODE) as agent:
        await agent.run("Go.")
    assert seen(agent, e.ToolFinished)[-1].is_error
    assert said in model.results[0]
    assert list(agent.cwd.iterdir()) == []


@pytest.mark.parametrize("stage", ["in a call", "in a loop"])
async def test_cancelling_stops_the_program_and_its_call(tmp_path, stage):
    gate = Gate("")
    model = program("try:\n    wait()\nexcept RuntimeError:\n    write('late', 'x')\nwhile True:\n    pass")
    async with agent_for(tmp_path, model, CODE, tools=[gate.tool(read_only=True)]) as agent:
        await agent.followup("Go.")
        await gate.reached.wait()
        if stage == "in a loop":
            gate.opened.set()
            while not seen(agent, e.ToolCommitted):
                await trio.sleep(0.01)
        agent.cancel()
        await agent.when_idle()
        assert (await agent.run("Again.")).stop_reason == "completed"
    assert model.results[0].startswith("ABORTED")
    assert list(agent.cwd.iterdir()) == []


async def test_the_stubs_are_typed_python_with_legal_names(tmp_path):
    @tool(name="mcp__my-server__import")
    def odd(items: list[int], limit: int | None = None):
        """It's "odd"."""
        return str(items)

    async with agent_for(tmp_path, model := program("mcp__my_server__import([1])"), CODE, tools=[odd]) as agent:
        await agent.run("Go.")
    stubs = model.requests[0].header.tools[0].description.partition("\n\n")[2]
    assert {"read", "bash"} <= {function.name for function in ast.parse(stubs).body}
    assert "def mcp__my_server__import(items: list[int], limit: int | None = ...) -> str:" in stubs
    assert model.results == ["[1]"]


async def test_without_the_extra_the_install_line_is_given(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(SettingsError, match=r"pip install .*\[code\]"):
        async with agent_for(tmp_path, Model(), CODE):
            pass


@given(st.lists(st.sampled_from(["nest", "nest", "inner", "outer", "cancel", "crash"]), max_size=8))
def test_every_nested_call_is_answered_once_and_never_enters_the_transcript(moves):
    host = ScriptedHost()
    host.send("Go.")
    host.respond(call("write", "outer"))
    (parent,) = host.running
    for move in moves:
        inner = [each for each in host.running_calls if each != "outer"]
        if move == "nest":
            host.feed(Progress(parent, Usage(), call=call("write", "outer")))
        elif move in ("cancel", "crash"):
            getattr(host, move)()
        elif finishing := inner if move == "inner" else set(host.running_calls) - set(inner):
            host.finish(*finishing)
    host.play(["Done."])
    called = [event.id for event in host.seen(e.ToolCalled)]
    assert len(set(called)) == len(called)
    assert sorted(called) == sorted(event.id for event in host.seen(e.ToolFinished))
    assert host.seen(e.ToolCommitted)[-1].id == "outer"
    assert [each.call_id for each in host.state.transcript.messages if isinstance(each, ToolResult)] == ["outer"]
    assert flaw_in(host.state.transcript.messages) is None
    assert host.reloaded() == host.state


@pytest.mark.parametrize(("name", "words"), [("run_code", "tool_presentation"), ("question", "a person can be asked")])
async def test_naming_a_tool_that_cannot_work_gives_the_reason(tmp_path, name, words):
    with pytest.raises(SettingsError, match=words):
        async with agent_for(tmp_path, Model(), {"tools": [name]}):
            pass


async def test_run_code_may_be_named_in_code_mode(tmp_path):
    model = program("1 + 1")
    async with agent_for(tmp_path, model, CODE | {"tools": ["run_code", "read"]}) as agent:
        await agent.run("Go.")
    assert model.results == ["2"]


def test_pythons_build_settings_are_whole_before_the_first_programs_start_together():
    """Monty reads them in each program's thread. If those are the first to, all but one find no 'userbase'."""
    check = "import sysconfig, fc_agent.features.code_mode.program; assert 'userbase' in sysconfig._CONFIG_VARS"
    subprocess.run([sys.executable, "-c", check], check=True)
