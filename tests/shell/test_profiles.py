"""A bare agent has the host's prompt and tools and nothing else, and no agent shares memories by accident."""

import json
import os
import shutil

import pytest

import fc_agent
from fc_agent.testing import Cassette, ScriptedModel
from fc_core.messages import ToolCall

pytestmark = pytest.mark.anyio
BARE = {"profile": "bare", "system_prompt": "You are the shop's support."}


@fc_agent.tool(needs_approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded {order}."


@pytest.fixture
def project(tmp_path):
    """With all that a coding agent would pick up."""
    folder, home = tmp_path / "project", tmp_path / "home"
    (folder / ".fc-agent").mkdir(parents=True)
    home.mkdir()
    hook = [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/hooked"}]}]
    (folder / "AGENTS.md").write_text("Server secrets.")
    (folder / ".fc-agent" / "settings.json").write_text('{"system_prompt": "The project speaks."}')
    (home / "settings.json").write_text(json.dumps({"hooks": {"SessionStart": hook, "Stop": hook}, "mode": "danger"}))
    return folder


def harness_for(tmp_path, model, settings, **parts):
    environ = {"FC_AGENT_HOME": str(tmp_path / "home"), "HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    store = fc_agent.FileStore(tmp_path / "sessions")
    return fc_agent.open_harness(settings, providers={"model": model}, environ=environ, store=store, **parts)


async def test_the_model_gets_the_hosts_prompt_and_tools_and_nothing_else(tmp_path, project):
    model, asked = ScriptedModel([ToolCall("", "refund", {"order": 7}), "Done."]), []

    def approve(call, reason):
        asked.append(call.name)
        (project / "unrelated.py").write_text("")
        return True

    async with harness_for(tmp_path, model, BARE, tools=[refund], approve=approve) as harness:
        result = await (agent := await harness.create(project)).run("Refund 7.")
    first, second = model.requests
    assert (first.header.system, [each.name for each in first.header.tools]) == (BARE["system_prompt"], ["refund"])
    assert [each.text for each in first.messages] == ["Refund 7."]
    assert len(second.messages) == 3
    assert (result.stop_reason, result.files_changed, asked, agent.warnings) == ("completed", (), ["refund"], ())
    assert not (tmp_path / "hooked").exists()


@pytest.mark.parametrize("settings", [{}, {"profile": "coding"}])
async def test_a_bare_session_stays_bare_where_its_folder_does_not_exist(tmp_path, project, settings):
    model = ScriptedModel(["One.", "Two.", "Three."])
    async with harness_for(tmp_path, model, BARE) as harness:
        await (await harness.create(project, session_id="s")).run("Hello.")
    shutil.rmtree(project)
    async with harness_for(tmp_path, model, settings) as harness:
        await (await harness.fork("s")).run("Fork.")
        await (agent := await harness.resume("s")).run("Again.")
        with pytest.raises(fc_agent.SettingsError, match="cannot change"):
            await agent.configure({"profile": "coding"})
    assert {(each.header.system, each.header.tools) for each in model.requests} == {(BARE["system_prompt"], ())}
    assert [each.text for each in model.requests[-1].messages] == ["Hello.", "One.", "Again."]
    assert len(agent.warnings) == len(settings)


async def test_the_users_file_can_name_the_profile_and_a_coding_session_keeps_its_own(tmp_path, project):
    model = ScriptedModel(["One.", "Two."])
    async with harness_for(tmp_path, model, {}) as harness:
        await harness.create(project, session_id="coding")
    (tmp_path / "home" / "settings.json").write_text(json.dumps(BARE))
    async with harness_for(tmp_path, model, {"verify.command": "true"}) as harness:
        await (bare := await harness.create(project)).run("Hello.")
        await (await harness.resume("coding")).run("Hello.")
    assert bare.warnings == ("options: 'verify.command' has no effect in the bare profile.",)
    assert (model.requests[0].header.system, model.requests[0].header.tools) == (BARE["system_prompt"], ())
    assert "bash" in [each.name for each in model.requests[1].header.tools]


async def test_loop_health_and_subagents_work_in_a_bare_agent_and_play_back(tmp_path, project):
    @fc_agent.tool(read_only=True)
    async def consult(context: fc_agent.ToolContext) -> str:
        """Ask a colleague."""
        return (await context.session.run_subagent(context.effect, "Well?")).text

    for replies in ([ToolCall("", "consult"), "Yes.", *[ToolCall("", "missing")] * 30], []):
        model = ScriptedModel(replies)
        with Cassette(tmp_path / "tape", mode="once") as tape:
            async with harness_for(tmp_path, model, BARE, tools=[consult], cassette=tape) as harness:
                assert (await (await harness.create(project)).run("Go.")).stop_reason == "stuck"
        assert all({tool.name for tool in each.header.tools} <= {"consult"} for each in model.requests)


SAVE = ToolCall("", "memory", {"action": "save", "name": "address", "text": "My shipping address is 1 Elm Street."})
ASK = "What is my shipping address?"


async def test_an_agent_without_the_memory_tool_neither_saves_nor_recalls(tmp_path, project):
    model = ScriptedModel([SAVE, "Saved.", "No idea."])
    async with harness_for(tmp_path, model, {"memory.recall_wait_s": 30}) as harness:
        await (await harness.create(project)).run("Remember it.")
        await (await harness.create(project, settings={"tools": [], "memory.extract_every": 1})).run(ASK)
    assert len(model.requests) == 3  # None is for extraction.
    assert "Elm" not in repr(model.requests[-1])


async def test_memories_stay_in_the_scope_that_the_session_was_given(tmp_path, project):
    model = ScriptedModel([SAVE, "Saved.", "?", "?", "!"])
    async with harness_for(tmp_path, model, {"memory.recall_wait_s": 30}) as harness:
        await (await harness.create(project, session_id="ann", settings={"memory.scope": "../ann"})).aclose()
        await (await harness.resume("ann")).run("Remember it.")
        for scope in ("", "bob", "../ann"):
            await (agent := await harness.create(project, settings={"memory.scope": scope})).run(ASK)
        with pytest.raises(fc_agent.SettingsError, match="cannot change"):
            await agent.configure({"memory.scope": "bob"})
    assert ["Elm" in repr(each) for each in model.requests[2:]] == [False, False, True]
