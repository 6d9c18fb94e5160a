import json
import os
import shlex

import pytest
import trio

from fc_agent.base.errors import SettingsError
from fc_agent.runtime.updates import Frame
from fc_agent.storage.files import FileStore
from fc_core.events import Asked, Invalidated
from fc_core.messages import ToolCall
from fc_core.outcomes import Failed
from fc_core.policies.hooks import EVENTS
from support.embedding import Gate, Model, agent_for, harness_for, seen

pytestmark = pytest.mark.anyio

WRITE = ToolCall("w", "write", {"file_path": "a.txt", "content": "one"})
LOG = "cat >> ../log"


def on(command, matcher="", **more):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]


def prints(**output):
    return f"echo {shlex.quote(json.dumps(output))}"


def specific(**output):
    return prints(hookSpecificOutput=output)


def hooked(root, model, mode="danger", approve=None, store=None, **hooks):
    settings = {"provider": "model", "model": "m", "mode": mode, "hooks": hooks}
    return agent_for(root, model, settings, approve=approve, store=store)


def logged(root, key=None):
    lines = [json.loads(line) for line in (root / "log").read_text().splitlines()]
    return [line.get(key) for line in lines] if key else lines


def notices(agent):
    return "\n".join(frame.text for frame in seen(agent, Frame) if frame.kind == "notice")


async def test_events_fire_in_order_and_a_subagent_has_its_own(tmp_path):
    missing = ToolCall("r", "read", {"file_path": "missing"})
    model = Model(WRITE, ToolCall("a", "agent", {"prompt": "Look."}), missing, "Not there.")
    async with hooked(tmp_path, model, "build", lambda *_: True, **dict.fromkeys(EVENTS, on(LOG))) as agent:
        assert (await agent.run("Go.")).stop_reason == "completed"
        await agent.run("Again.")
    assert " ".join(logged(tmp_path, "hook_event_name")) == (
        "SessionStart UserPromptSubmit TurnStart PreToolUse PermissionRequest Notification PostToolUse "
        "PreToolUse SubagentStart PreToolUse PostToolUseFailure SubagentStop PostToolUse Stop TurnEnd "
        "UserPromptSubmit TurnStart Stop TurnEnd SessionEnd"
    )
    after_write, path = logged(tmp_path)[6], str(agent.cwd / "a.txt")
    assert (after_write["tool_name"], after_write["tool_input"]["file_path"]) == ("Write", path)
    assert (after_write["tool_response"]["filePath"], after_write["tool_response"]["success"]) == (path, True)
    assert set(logged(tmp_path, "session_id")) == {agent.session_id}


async def test_session_start_tells_a_resume(tmp_path):
    store = FileStore(tmp_path / "sessions")
    async with hooked(tmp_path, Model(), store=store, SessionStart=on(LOG)) as agent:
        await agent.run("Go.")
    settings = {"provider": "model", "hooks": {"SessionStart": on(LOG, "resume") + on("exit 1", "startup")}}
    async with harness_for(tmp_path, Model(), settings, store=store) as harness:
        await (await harness.resume(agent.session_id)).run("More.")
    assert logged(tmp_path, "source") == ["startup", "resume"]


@pytest.mark.parametrize(
    ("matcher", "fires"), [("*", 1), ("Edit|Write", 1), ("write", 1), ("^W.*e$", 1), ("Writ", 0), ("TodoWrite", 0)]
)
async def test_matchers(tmp_path, matcher, fires):
    async with hooked(tmp_path, Model(WRITE), PreToolUse=on("true", matcher)) as agent:
        await agent.run("Go.")
    assert sum(ask.policy == "hooks" for ask in seen(agent, Asked)) == fires


@pytest.mark.parametrize(
    ("mode", "hooks", "writes"),
    [
        ("build", {"PreToolUse": on(specific(permissionDecision="allow"))}, True),
        ("build", {"PreToolUse": on(specific(permissionDecision="allow"), **{"if": "Write(b.txt)"})}, False),
        ("build", {"PreToolUse": on(specific(permissionDecision="allow"), **{"if": "Write(a.txt)"})}, True),
        ("plan", {"PreToolUse": on(specific(permissionDecision="allow"))}, False),
        ("auto", {"PreToolUse": on(specific(permissionDecision="ask"))}, False),
        ("danger", {"PreToolUse": on("exit 2") + on(specific(permissionDecision="allow"))}, False),
        ("build", {"PermissionRequest": on(specific(decision={"behavior": "allow"}))}, True),
        ("build", {"PermissionRequest": on(specific(decision={"behavior": "deny"}))}, False),
        ("build", {"PermissionRequest": on(specific(decision={"behavior": "allow", "updatedInput": {}}))}, False),
    ],
)
async def test_permission_decisions(tmp_path, mode, hooks, writes):
    async with hooked(tmp_path, Model(WRITE), mode, **hooks) as agent:
        await agent.run("Go.")
    assert (agent.cwd / "a.txt").exists() == writes


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop"])
async def test_continue_false_ends_the_turn_as_blocked(tmp_path, event):
    halt = on(prints(**{"continue": False, "stopReason": "Enough."}))
    async with hooked(tmp_path, Model(WRITE), "build", lambda *_: True, **{event: halt}) as agent:
        result = await agent.run("Go.")
    assert (result.stop_reason, result.detail) == ("blocked", f"A {event} hook ended the turn. Enough.")


async def test_a_blocked_prompt_never_reaches_the_model(tmp_path):
    model = Model()
    async with hooked(tmp_path, model, UserPromptSubmit=on("! grep -q hunter2 || exit 2")) as agent:
        assert (await agent.run("It is hunter2.")).stop_reason == "blocked"
        await agent.run("Hello.")
    assert model.prompts == [["Hello."]]


async def test_steering_is_shown_to_prompt_hooks(tmp_path):
    model = Model(gate := Gate())
    async with hooked(tmp_path, model, UserPromptSubmit=on(LOG)) as agent:
        await agent.followup("Go.")
        await gate.reached.wait()
        await agent.steer("Left.")
        gate.opened.set()
        await agent.when_idle()
    assert logged(tmp_path, "prompt") == ["Go.", "Left."]


async def test_blocked_steering_leaves_the_history(tmp_path):
    model = Model(gate := Gate())
    async with hooked(tmp_path, model, UserPromptSubmit=on("! grep -q hunter2 || exit 2")) as agent:
        await agent.followup("Go.")
        await gate.reached.wait()
        await agent.steer("Go.")
        await agent.steer("It is hunter2.")
        gate.opened.set()
        await agent.when_idle()
        await agent.run("Hello.")
    assert model.prompts == [["Go."], ["Go.", "Hello."]]


@pytest.mark.parametrize(
    ("arguments", "is_blocked"),
    [({"command": "ls && rm -f a"}, True), ({"command": "$X a"}, True), ({"command": "echo rm a"}, False), ({}, True)],
)
async def test_a_condition_picks_the_calls_that_a_hook_sees(tmp_path, arguments, is_blocked):
    hooks = on("exit 2", **{"if": "Bash(rm *)"}) + on("exit 2", **{"if": "Edit"})
    async with hooked(tmp_path, Model(ToolCall("b", "bash", arguments)), PreToolUse=hooks) as agent:
        assert bool((await agent.run("Go.")).denials) == is_blocked


async def test_a_conditional_allow_covers_no_more_than_its_rule(tmp_path):
    model = Model(*(ToolCall(line, "bash", {"command": line}) for line in ("touch a", "touch b; mkdir c")))
    hook = on(specific(permissionDecision="allow"), **{"if": "Bash(touch *)"})
    async with hooked(tmp_path, model, "build", PreToolUse=hook) as agent:
        await agent.run("Go.")
    assert os.listdir(agent.cwd) == ["a"]


async def test_args_go_to_the_program_without_a_shell(tmp_path):
    hooks = on("touch", args=["${CLAUDE_PROJECT_DIR}/a $b"]) + on("touch", args=["c"])
    async with hooked(tmp_path, Model(), Stop=hooks) as agent:
        await agent.run("Go.")
    assert sorted(os.listdir(agent.cwd)) == ["a $b", "c"]


async def test_an_async_hook_is_not_waited_for_and_decides_nothing(tmp_path):
    hook = on("until [ -e a.txt ]; do sleep 0.01; done; touch after; exit 2", timeout=20, **{"async": True})
    async with hooked(tmp_path, Model(WRITE), PreToolUse=hook) as agent:
        await agent.run("Go.")
    assert sorted(os.listdir(agent.cwd)) == ["a.txt", "after"]


async def test_closing_ends_hooks_that_would_keep_the_user_waiting(tmp_path, monkeypatch):
    monkeypatch.setattr("fc_agent.features.hooks.GRACE_S", 0.05)
    monkeypatch.setattr("fc_agent.features.hooks.SESSION_END_TIMEOUT_S", 0.05)
    slow = "sleep 20; touch finished"
    async with hooked(tmp_path, Model(), Stop=on(slow, **{"async": True}), SessionEnd=on(slow)) as agent:
        await agent.run("Go.")
    assert os.listdir(agent.cwd) == []
    assert "SessionEnd hook 'sleep 20; touch finished' was stopped" in notices(agent)


async def test_webfetch_has_the_name_that_scripts_match(tmp_path):
    model = Model(ToolCall("f", "webfetch", {"url": "http://127.0.0.1:9/"}))
    async with hooked(tmp_path, model, "explore", PreToolUse=on(LOG, "WebFetch")) as agent:
        await agent.run("Go.")
    assert logged(tmp_path, "tool_name") == ["WebFetch"]


async def test_the_hooks_of_a_deep_subagent_name_the_session_and_warn_its_user(tmp_path):
    model = Model(ToolCall("a", "agent", {"prompt": "Look."}), ToolCall("b", "agent", {"prompt": "Look."}))
    store = FileStore(tmp_path / "sessions")
    async with hooked(tmp_path, model, store=store, SubagentStop=on(f"{LOG}; exit 1")) as agent:
        await agent.run("Go.")
    assert logged(tmp_path, "session_id") == [agent.session_id] * 2
    for line in logged(tmp_path):
        assert agent.session_id in line["transcript_path"]
        assert line["agent_id"] in line["agent_transcript_path"]
    assert notices(agent).count("exited with code 1") == 2


async def test_a_projects_hook_runs_where_its_settings_are(tmp_path):
    for folder in (".git", ".fc-agent", "app"):
        (tmp_path / "repo" / folder).mkdir(parents=True)
    hooks = {"Stop": on("touch here") + on("touch", args=["${CLAUDE_PROJECT_DIR}/there"])}
    (tmp_path / "repo/.fc-agent/settings.json").write_text(json.dumps({"hooks": hooks}))
    settings = {"provider": "model", "model": "m", "trust": True, "hooks": {"Stop": on("touch own")}}
    async with harness_for(tmp_path, Model(), settings) as harness:
        await (await harness.create(tmp_path / "repo/app")).run("Go.")
    assert all((tmp_path / "repo" / name).exists() for name in ("here", "there", "app/own"))


async def test_only_a_changed_system_prompt_invalidates(tmp_path):
    model = Model()
    async with hooked(tmp_path, model) as agent:
        await agent.run("One.")
        await agent.configure({"hooks": {"UserPromptSubmit": on(prints(systemPrompt="Be terse."))}})
        await agent.run("Two.")
        await agent.run("Three.")
    assert [request.header.system == "Be terse." for request in model.requests] == [False, True, True]
    assert [event.cause for event in seen(agent, Invalidated)] == ["system"]


async def test_stop_is_told_of_a_bad_ending_and_cannot_undo_it(tmp_path):
    async with hooked(tmp_path, Model(Failed("auth", "No.")), Stop=on(f"{LOG}; exit 2")) as agent:
        assert (await agent.run("Go.")).stop_reason == "error"
    assert logged(tmp_path, "stop_reason") == ["error"]


@pytest.mark.parametrize("trigger", ["manual", "auto"])
async def test_compaction_runs_between_its_hooks(tmp_path, trigger):
    model = Model(*["words " * 2000] * 4)
    async with hooked(tmp_path, model, PreCompact=on(LOG, trigger), PostCompact=on(LOG, trigger)) as agent:
        for _ in range(4):
            await agent.run("Go.")
        if trigger == "manual":
            assert await agent.compact()
        else:
            model.replies.append(Failed("context_overflow", "Too long."))
            assert (await agent.run("Go.")).stop_reason == "completed"
    assert logged(tmp_path, "hook_event_name") == ["PreCompact", "PostCompact"]


@pytest.mark.parametrize(
    ("hook", "warning"),
    [
        (on("echo oops >&2; exit 1"), "exited with code 1. oops"),
        (on("sleep 60", timeout=0.05), "was stopped after 0.05 s"),
        (on("head -c 5000000 /dev/zero"), "printed more than 4 MiB"),
        (on("echo '{broken'"), "not valid JSON"),
        (on(specific(updatedInput="x")), "wrong type"),
        (on(specific(updatedToolOutput="x")), "updatedToolOutput, which is not supported"),
        (on(prints(systemMessage="Careful.")), "says: Careful."),
    ],
)
async def test_a_faulty_hook_warns_and_the_call_runs(tmp_path, hook, warning):
    async with hooked(tmp_path, Model(WRITE), PreToolUse=hook) as agent:
        await agent.run("Go.")
    assert warning in notices(agent)
    assert (agent.cwd / "a.txt").exists()


async def test_a_cancel_ends_a_running_hook(tmp_path):
    pid = tmp_path / "pid"
    async with hooked(tmp_path, Model(WRITE), PreToolUse=on("echo $$ > ../new; mv ../new ../pid; sleep 60")) as agent:
        await agent.followup("Go.")
        with trio.fail_after(30):
            while not pid.exists():
                await trio.sleep(0.01)
            agent.cancel()
            await agent.when_idle()
    assert not (agent.cwd / "a.txt").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


@pytest.mark.parametrize(
    "entries",
    [
        {},
        ["x"],
        [{"command": "x"}],
        on(""),
        on("x", "("),
        on("x", timeout="5"),
        on("x", args="y"),
        on("x", **{"if": "("}),
    ],
)
async def test_a_malformed_entry_names_its_key(tmp_path, entries):
    with pytest.raises(SettingsError, match=r"hooks\.Stop"):
        async with hooked(tmp_path, Model(), Stop=entries):
            pass


async def test_unknown_events_and_types_only_warn(tmp_path):
    async with hooked(tmp_path, Model(), Teatime=on("x"), Stop=[{"hooks": [{"type": "prompt"}]}]) as agent:
        assert (await agent.run("Go.")).stop_reason == "completed"
    event, kind = agent.warnings
    assert "hooks.Teatime" in event
    assert "type 'prompt' is ignored" in kind


async def test_a_hook_that_can_never_run_is_named_at_the_start(tmp_path):
    async with hooked(tmp_path, Model(), SessionStart=on("x", "compact"), Stop=on(LOG, **{"if": "Bash"})) as agent:
        await agent.run("Go.")
    matcher, condition = agent.warnings
    assert "'compact' never fits" in matcher
    assert "'if' never runs" in condition
    assert not (tmp_path / "log").exists()
