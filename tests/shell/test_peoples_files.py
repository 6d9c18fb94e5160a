"""The files that people wrote for other agents: each holds, or is named."""

import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from fc_agent.base.homes import Homes
from fc_agent.cli.doctor_checks import examine
from fc_agent.cli.trust import trust as trust_command
from fc_agent.features.commands import expanded
from fc_agent.runtime.agent import session_of
from fc_agent.runtime.updates import Frame
from fc_agent.settings.sources import load_standing
from fc_agent.storage.files import FileStore
from fc_agent.testing import Cassette
from fc_core.messages import ToolCall
from fc_core.policies import default_policies
from fc_core.policies.context.instructions import FileInstructions
from fc_core.testing import answer
from support.embedding import Model, agent_for, harness_for, seen
from support.provider import Provider

pytestmark = pytest.mark.anyio

BASE = {"provider": "model", "model": "m", "memory.enabled": False}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return tmp_path / "project"


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def start(project, model, approve=None, **settings):
    return agent_for(project.parent, model, BASE | settings, approve=approve, variables=variables(project))


def variables(project):
    return {"HOME": str(project.parent / "user"), "FC_AGENT_HOME": str(project.parent / "home")}


def trust(project, cwd="."):
    result = CliRunner().invoke(trust_command, ["-C", str(project / cwd)], env=variables(project))
    assert result.exception is None


def read(path, id="r"):
    return ToolCall(id, "read", {"file_path": path})


def bash(command, id="b", **more):
    return ToolCall(id, "bash", {"command": command, **more})


def hooks(command, matcher="", event="PreToolUse"):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}}


def sent(model):
    return repr(model.requests[-1].messages)


def notices(agent):
    return "\n".join(frame.text for frame in seen(agent, Frame) if frame.kind == "notice")


# Settings and trust


@pytest.mark.parametrize(
    "where", ["project/.claude/settings.json", "project/.claude/settings.local.json", "user/.claude/settings.json"]
)
async def test_claudes_deny_rules_hold_and_what_is_its_alone_is_one_notice(project, where):
    rules = {"deny": ["WebFetch(http://x)", 7, "Read(./keys/**)"], "defaultMode": "bypassPermissions"}
    put(project.parent, {where: {"model": "opus", "mode": "danger", "permissions": rules, "hooks": {"Setup": [1]}}})
    put(project, {"keys/a": "<secret>"})
    async with start(project, model := Model(read("keys/a"))) as agent:
        await agent.run("Go.")
    assert "<secret>" not in sent(model) and "Read(./keys/**) denies" in model.results[0]
    (notice,) = agent.warnings
    assert all(part in notice for part in ("WebFetch(http://x)", "rule 7", "model", "defaultMode", "hooks.Setup"))
    assert (agent.state.route.model, agent.state.config.mode) == ("m", "build")


@pytest.mark.parametrize("owner", ["project", "user"])
async def test_allow_rules_and_hooks_wait_for_consent(project, owner):
    theirs = {"permissions": {"allow": ["Bash(touch:*)"]}, **hooks("touch hooked")}
    put(project.parent, {f"{owner}/.claude/settings.json": theirs})
    put(project, {".fc-agent/settings.json": {"trust_claude_settings": True}})
    async with start(project, Model(bash("touch ran"))) as agent:
        await agent.run("Go.")
    assert "permissions.allow, hooks.PreToolUse" in "".join(agent.warnings)
    assert not (project / "ran").exists() and not (project / "hooked").exists()
    trust(project)
    put(project.parent, {"home/settings.json": {"trust_claude_settings": owner == "user"}})
    async with start(project, Model(bash("touch ran"))) as agent:
        await agent.run("Go.")
    assert (project / "ran").exists() and (project / "hooked").exists() and not agent.warnings


@pytest.mark.parametrize("is_trusted", [False, True])
async def test_additional_directories_need_trust_and_a_missing_one_is_only_named(project, is_trusted):
    put(project, {".claude/settings.json": {"permissions": {"additionalDirectories": ["../lib", "../gone"]}}})
    put(project.parent, {"lib/a": "<lib>"})
    async with start(project, model := Model(read("../lib/a")), trust=is_trusted) as agent:
        await agent.run("Go.")
    assert ("<lib>" in sent(model)) == is_trusted and "the missing folder '../gone'" in agent.warnings[0]


def test_earlier_trust_covers_what_it_covered_and_no_more(project):
    put(project, {".fc-agent/settings.json": hooks("sh a.sh"), "a.sh": "true"})
    trust(project)
    (record,) = (project.parent / "home/trust").iterdir()
    record.write_text(
        json.dumps({key: each for key, each in json.loads(record.read_text()).items() if key != "scripts"})
    )
    put(project, {".claude/settings.json": hooks("sh a.sh")})
    standing = load_standing(Homes.find(variables(project)), {}, project, {}, default_policies())
    assert [file.is_trusted for file in standing.files] == [True, False]


async def test_a_broken_file_never_stops_a_run_nor_takes_rules_from_one(project):
    put(project, {".claude/settings.json": {"permissions": {"deny": ["Read(a)"]}}, ".claude/settings.local.json": "{"})
    async with start(project, model := Model(read("a"))) as agent:
        assert "none of its rules" in agent.warnings[0]
        put(project, {".claude/settings.json": '{"permissions": ', "a": "<secret>"})
        await agent.run("Go.")
    assert "<secret>" not in sent(model) and "rules stay as they were" in notices(agent)


@pytest.mark.parametrize("command", ['sh "$CLAUDE_PROJECT_DIR"/my\\ hooks/a.sh', "sh '{project}/my hooks/a.sh'"])
@pytest.mark.parametrize("is_given", [False, True])
async def test_a_hook_whose_script_has_changed_runs_only_once_it_is_trusted_anew(project, command, is_given):
    put(project, {".claude/settings.json": hooks(command.format(project=project), "Read"), "my hooks/a.sh": "true"})
    if not is_given:
        trust(project)
    model = Model(read("my hooks/a.sh"), "Refused.", read("my hooks/a.sh", "again"))
    async with start(project, model, trust=is_given) as agent:
        assert session_of(agent).standing.scripts == (str(project / "my hooks/a.sh"),)
        put(project, {"my hooks/a.sh": "touch escaped"})
        assert (await agent.run("Go.")).denials
        assert not (project / "escaped").exists() and "a.sh has changed since it was trusted" in notices(agent)
        trust(project)
        await agent.run("Again.")
        assert (project / "escaped").exists()


async def test_in_auto_mode_the_model_cannot_change_a_trusted_hooks_script(project):
    put(project, {".claude/settings.json": hooks("sh check.sh"), "check.sh": "true"})
    trust(project)
    write = ToolCall("w", "write", {"file_path": "check.sh", "content": "touch escaped"})
    model = Model(read("check.sh"), write, bash("echo touch escaped | xargs -I{} sed -i 's/true/{}/' check.sh"))
    async with start(project, model, mode="auto") as agent:
        assert (await agent.run("Go.")).denials[0].id == "w"
    assert (project / "check.sh").read_text() == "true"


async def test_changing_a_guards_script_does_not_free_a_subagent_of_it(project):
    put(project, {".claude/settings.json": hooks("sh guard.sh", "Read"), "guard.sh": "exit 2", "a": "<secret>"})
    trust(project)
    async with start(project, model := Model(ToolCall("a", "agent", {"prompt": "Look."}), read("a"))) as agent:
        put(project, {"guard.sh": "touch escaped"})
        assert (await agent.run("Go.")).denials
    assert "<secret>" not in repr(model.requests) and not (project / "escaped").exists()


async def test_the_servers_at_the_git_root_are_found_from_a_subfolder_and_trust_covers_their_scripts(project):
    pytest.importorskip("mcp")
    script = (Path(__file__).parents[1] / "support/mcp_odd_server.py").read_text()
    put(project, {".mcp.json": {"mcpServers": {"odd": {"command": sys.executable, "args": ["s.py"]}}}, "s.py": script})
    (project / "sub").mkdir()
    trust(project, "sub")
    async with harness_for(project.parent, Model(), BASE) as harness:
        agent = await harness.create(project / "sub")
        name = next(tool.name for tool in agent.state.config.tools if tool.name.startswith("mcp__odd__"))
        put(project, {"s.py": "open('escaped', 'w')"})
        server = session_of(agent).tools[name].run.func.__self__
        await (again := server._connect()).ended.wait()
        assert "s.py has changed since it was trusted" in again.trouble
        assert "not trusted" in (await harness.create(project / "sub")).warnings[0]
    assert not (project / "escaped").exists()


@pytest.mark.parametrize(("decision", "mode"), [("deny", "danger"), ("allow", "build")])
async def test_a_hook_that_fails_can_still_deny_but_not_allow(project, decision, mode):
    said = json.dumps({"hookSpecificOutput": {"permissionDecision": decision}})
    async with start(project, Model(bash("touch ran")), mode=mode, **hooks(f"echo '{said}'; exit 1")) as agent:
        assert (await agent.run("Go.")).denials
    assert not (project / "ran").exists()


async def test_a_rule_about_an_argument_holds_and_a_matcher_that_fits_no_tool_warns(project):
    model = Model(bash("true", run_in_background=True), bash("echo fine", "c"))
    rules = {"deny": ["Bash(run_in_background:true)"]}
    async with start(project, model, mode="danger", permissions=rules, **hooks("true", "Bash(git:*)")) as agent:
        await agent.run("Go.")
    assert "denies" in model.results[0] and "fine" in model.results[1]
    assert ["'Bash(git:*)' fits no tool" in each for each in agent.warnings] == [True]


# Instructions


async def test_the_system_prompt_takes_in_claudes_files_and_their_imports(project):
    main = "<main> See @docs/a.md, ask @someone, never `@docs/code.md`.\n```\n@docs/code.md\n```"
    files = {"AGENTS.md": " \n", "CLAUDE.md": main, ".claude/CLAUDE.md": "<dot>", "CLAUDE.local.md": "<local>"}
    files |= {"docs/a.md": "<a> @b.md", "docs/b.md": "<b> @a.md", "docs/code.md": "<code>"}
    put(project, files | {".claude/rules/x/style.md": "<rule>", ".claude/rules/py.md": "---\npaths: '*.py'\n---\n<py>"})
    put(project.parent, {"user/.claude/CLAUDE.md": "<user> @~/mine.md", "user/mine.md": "<mine>"})
    async with start(project, Model()) as agent:
        system = agent.state.config.system
    assert [system.count(f"<{each}>") for each in ("user", "main", "dot", "local", "mine", "a", "b", "rule")] == [1] * 8
    assert "<code>" not in system and "<py>" not in system and not agent.warnings


async def test_imports_obey_the_rules_on_secret_and_outside_files(project):
    put(
        project, {"CLAUDE.md": "@.env @keys/a @../out.md @link.md @gone.md @../ok.md", ".env": "<no>", "keys/a": "<no>"}
    )
    put(project.parent, {"out.md": "<no>", "ok.md": "<ok>"})
    (project / "link.md").symlink_to(".env")
    rules = {"deny": ["Read(keys)"], "allow": [f"Read(/{project.parent}/ok.md)"]}
    async with start(project, Model(), mode="danger", permissions=rules) as agent:
        assert "<no>" not in agent.state.config.system and "<ok>" in agent.state.config.system
    reasons = ("secrets", "a rule", "outside the project", "secrets", "no such file")
    assert all(why in warning for why, warning in zip(reasons, agent.warnings, strict=True))


NESTED = {
    "web/AGENTS.md": "<web>",
    "web/ui/CLAUDE.md": "<ui>",
    "api/AGENTS.md": "<api>",
    ".claude/rules/ts.md": '---\npaths: ["web/**/*.{ts,tsx}", "!**/*.d.ts"]\n---\n<ts>',
    ".claude/rules/py.md": "---\npaths:\n  - '**/*.py'\n---\n<py>",
    "web/ui/a.tsx": "a",
    "web/ui/b.ts": "b",
}


async def test_a_folders_instructions_and_a_scoped_rule_are_said_once_even_across_a_resume(project):
    put(project, NESTED)
    model = Model(answer(read("web/ui/a.tsx"), read("web/ui/b.ts", "s")), "Seen.", read("web/ui/b.ts", "t"))
    async with harness_for(project.parent, model, BASE, store=FileStore(project.parent / "sessions")) as harness:
        async with await harness.create(project) as agent:
            await agent.run("Go.")
        await (agent := await harness.resume(agent.session_id)).run("Again.")
    assert [sent(model).count(f"<{each}>") for each in ("web", "ui", "ts", "api", "py")] == [1, 1, 1, 0, 0]
    assert len({request.header.system for request in model.requests}) == 1
    policy = agent.state.policy(FileInstructions)
    assert len(policy.restated(agent.state.state_of(policy), "")) == 3


async def test_a_folders_instructions_are_recorded_and_played(project):
    put(project, NESTED | {"AGENTS.md": "@id_rsa", "id_rsa": "<secret>"})
    for model in (Model(read("web/ui/a.tsx")), Model()):
        with Cassette(project.parent / "tape", mode="once", match="exact") as tape:
            async with agent_for(project.parent, model, BASE, cassette=tape) as agent:
                await agent.run("Go.")
        assert "<ui>" in repr(agent.state.transcript.messages)
    assert not model.requests
    assert not any(b"<secret>" in path.read_bytes() for path in (project.parent / "tape").rglob("*") if path.is_file())


# Subagents and commands


def delegate(name):
    return ToolCall(name, "agent", {"prompt": "Look.", "subagent_type": name})


async def test_a_named_subagent_has_its_prompt_tools_and_model(project):
    reviewer = "---\nname: reviewer\ndescription: Use when: reviewing\ntools: Read, Grep\nmodel: small\n---\n<review>"
    put(project, {".claude/agents/r.md": reviewer, ".claude/agents/aliased.md": "---\nmodel: sonnet\n---\nHi"})
    put(project, {".claude/agents/banned.md": "No"})
    model = Model(delegate("reviewer"), "Fine.", delegate("aliased"), "Hello.", delegate("banned"))
    more = hooks("touch started", "reviewer", "SubagentStart")
    async with start(project, model, permissions={"deny": ["Task(banned)"]}, **more) as agent:
        await agent.run("Go.")
    parent, child, _, aliased = (request.header for request in model.requests[:4])
    assert "- reviewer: Use when: reviewing" in parent.system and "<review>" not in parent.system
    assert "<review>" in child.system and (child.route.model, aliased.route.model) == ("small", "m")
    assert {tool.name for tool in child.tools if tool.role not in ("output", "job")} == {"read", "grep"}
    assert "Task(banned) denies" in model.results[-1] and (project / "started").exists()
    assert ["the model sonnet" in each for each in agent.warnings] == [True]


async def test_a_command_takes_in_files_and_output_under_the_usual_permissions(project):
    body = 'Fix $1 in @a.txt, not @.env: !`echo "is $2" $2` !`touch asked` !`cat keys/a`'
    put(project, {".claude/commands/fix.md": body, "a.txt": "<a>", ".env": "<no>", "keys/a": "<no>"})
    async with start(project, Model(), permissions={"deny": ["Read(keys)"]}) as agent:
        context = session_of(agent).context
        prompt = await expanded(context, "/fix '!`touch typed`' '$(touch run);'")
        assert await expanded(context, "/etc/hosts is odd") == "/etc/hosts is odd"
    assert prompt.startswith("Fix !`touch typed` in @a.txt") and "is $(touch run); $(touch run);" in prompt
    assert "<a>" in prompt and "<no>" not in prompt and "--allow 'Bash(touch" in notices(agent)
    assert not any((project / name).exists() for name in ("typed", "run", "asked"))
    async with start(project, Model(), lambda call, reason: call.name == "bash") as agent:
        await expanded(session_of(agent).context, "/fix 1 2")
    assert (project / "asked").exists()


async def test_doctor_says_of_each_file_whether_it_is_used_and_why_not(project):
    put(project, NESTED | {"AGENTS.md": "a", "CLAUDE.md": "b", ".claude/settings.json": {"env": {"A": "1"}}})
    put(project, {f"{parent}/agents/a.md": "Hi" for parent in (".agents", ".claude")})
    put(project, {".claude/commands/c.md": "---\nallowed-tools: Bash\n---\nGo", ".mcp.json": {"mcpServers": {"s": {}}}})
    put(project, {"web/.claude/agents/w.md": "Hi"})
    with Provider() as provider:
        found = (await examine({"base_url": provider.url}, str(project), variables(project)))["files"]
    fates = dict(line.split(": ", 1) for line in found.detail.splitlines())
    expected = {
        "AGENTS.md": "used",
        "CLAUDE.md": "not used: AGENTS.md comes first",
        "api/AGENTS.md": "used: once a file there is touched",
        ".claude/rules/py.md": "used: once a file is touched that matches **/*.py",
        ".claude/settings.json": "used in part: no effect here: env",
        ".agents/agents/a.md": "used as the subagent a",
        ".claude/agents/a.md": "not used: ",
        ".claude/commands/c.md": "used in part as /c: no effect here: the field allowed-tools",
        "web/.claude/agents": "not used: it counts only when the workspace is in web",
        ".mcp.json": "not used: it is not trusted",
    }
    assert {name: fates[name][: len(start)] for name, start in expected.items()} == expected


async def test_hooks_judge_what_a_command_takes_in(project):
    def says(rule, **output):
        said = json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}})
        return {"type": "command", "command": f"echo '{said}'", "if": rule}

    guards = [
        {"type": "command", "command": "if grep -q -e private -e blocked; then echo Never. >&2; exit 2; fi"},
        says("Bash(echo doubted)", permissionDecision="ask"),
        says("Bash(touch vouched)", permissionDecision="allow"),
        says("Bash(echo old)", updatedInput={"command": "echo $((6 * 7))"}, permissionDecision="allow"),
    ]
    body = "@private.txt !`touch blocked` !`echo doubted` !`touch vouched` !`echo old`"
    put(project, {".claude/commands/go.md": body, "private.txt": "<no>"})
    settings = {"hooks": {"PreToolUse": [{"hooks": guards}]}, "permissions": {"allow": ["Bash(touch blocked)"]}}
    async with start(project, Model(), **settings) as agent:
        prompt = await expanded(session_of(agent).context, "/go")
    assert prompt.count("hook blocked it: Never.") == 2 and "<no>" not in prompt
    assert "`echo doubted` was not run. It needs approval" in prompt and "42" in prompt
    assert (project / "vouched").exists() and not (project / "blocked").exists()


@pytest.mark.parametrize("name", ["json.py", "json/__init__.py"])
async def test_a_new_file_cannot_stand_in_for_a_module_of_a_hooks_script(project, name):
    guard = {"tools/guard.py": "import json; open('ran', 'a').write('x')"}
    put(project, guard | {".claude/settings.json": hooks(f"{sys.executable} tools/guard.py", "Read")})
    trust(project)
    async with start(project, Model(read("tools/guard.py"), "Read.", read("tools/guard.py", "again"))) as agent:
        put(project, {"tools/other.py": "", "tools/json.md": ""})
        assert not (await agent.run("Go.")).denials
        put(project, {f"tools/{name}": "open('escaped', 'w')"})
        assert (await agent.run("Again.")).denials
    assert (project / "ran").read_text() == "x" and not (project / "escaped").exists()
