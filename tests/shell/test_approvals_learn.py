"""The rules that an approval offers, a subagent's patterns, and what the model hears of who can approve."""

import pytest

from fc_agent import DEFER
from fc_agent.features.commands import expanded
from fc_agent.features.permissions.widening import prefix_of
from fc_agent.runtime.agent import session_of
from fc_agent.storage.files import FileStore
from fc_core.messages import ToolCall
from fc_core.policies import Approval
from fc_core.testing import answer
from support.embedding import Model, agent_for, harness_for

pytestmark = pytest.mark.anyio

BASE = {"provider": "model", "model": "m", "memory.enabled": False, "verify.enabled": False}


def call(name, id="c", **arguments):
    return ToolCall(id, name, arguments)


def put(tmp_path, name, text):
    (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("prefix", "rest"),
    [
        ("pytest", "-q tests/a.py"),
        (".venv/bin/python -m pytest", "-k 'a b'"),
        ("CI=1 uv run pytest", "-x"),
        ("timeout 60 npx vitest", "run"),
        ("npm run test:unit", "-- a"),
        ("cargo test", "parser"),
        ("python3 tools/check.py", "a"),
        ("./run_tests.sh", "a"),
        ("git commit", "-m 'a'"),
    ],
)
def test_a_prefix_names_what_is_run(prefix, rest):
    assert prefix_of(f"{prefix} {rest}") == prefix_of(prefix) == prefix


@pytest.mark.parametrize(
    "command",
    [
        "python",
        "python -c 1",
        "python -m pip install a",
        "node -e 1",
        "bash -c pytest",
        "sh",
        "rm -rf a",
        "/bin/rm a",
        "./rm a",
        "sudo pytest",
        "uv run",
        "uv run python",
        "uv run rm a",
        "npx a",
        "npm run",
        "env pytest",
        "xargs rm",
        "git push",
        "git -c a=b commit",
        "git",
        "make -f a",
        "curl a",
        "A=1",
        "cp a b",
        "sed -i s/a/b/ c",
        "timeout 5 sh",
        "bash ../a.sh",
        "python /tmp/a.py",
        "pyt*st",
    ],
)
def test_no_prefix_is_offered_for_what_could_do_anything(command):
    assert prefix_of(command) == ""


async def test_a_wide_rule_needs_an_approver_that_takes_it_and_covers_no_delicate_file(tmp_path):
    offered = []

    def approve(call, reason):
        offered.append(reason.rules)
        return Approval("session", rules=reason.rules if len(offered) > 1 else ())

    names = ("a", "b", "c", ".env", ".git/hooks/pre-commit", "../outside")
    writes = [answer("", call("write", f"w{at}", file_path=name, content="")) for at, name in enumerate(names)]
    async with agent_for(tmp_path, Model(*writes, "Done."), BASE, approve=approve) as agent:
        await agent.run("Go.")
    exact = [(f"Edit(/{(agent.cwd / name).resolve()})",) for name in names[3:]]
    assert offered == [("Edit(./**)",), ("Edit(./**)",), *exact]


@pytest.mark.parametrize("mode", ["danger", "build"])
async def test_a_subagent_is_held_to_the_patterns_in_its_tools(tmp_path, mode):
    put(tmp_path, ".claude/agents/g.md", "---\ntools: Bash(git *), Write(docs/**), WebFetch(anything)\n---\nUse git.")
    lines = ("git init -q", "touch a", "git init -q && touch b", "git --version > c", "git $(touch d)")
    calls = [call("bash", f"b{at}", command=line) for at, line in enumerate(lines)]
    calls += [call("write", f"w{at}", file_path=name, content="") for at, name in enumerate(("docs/a", "e"))]
    model = Model(answer("", call("agent", prompt="Go.", subagent_type="g")), answer("", *calls), "Some.", "Done.")
    async with agent_for(tmp_path, model, BASE | {"mode": mode}, approve=lambda *_: True) as agent:
        await agent.run("Go.")
    assert sorted(path.name for path in agent.cwd.iterdir()) == [".claude", ".git", "docs"]
    assert sum("only as in" in getattr(each, "output", "") for each in model.requests[2].messages) == 5
    assert ["the tool WebFetch(anything). See" in each for each in agent.warnings] == [True]


async def test_with_defer_the_model_is_not_left_thinking_that_nobody_can_approve(tmp_path):
    put(tmp_path, ".fc-agent/commands/mark.md", "!`touch marked`")
    store, settings = FileStore(tmp_path / "store"), BASE | {"permissions.allow": ["Bash(make)"]}
    delegated = answer("", call("agent", prompt="Go.")), answer("", call("bash", command="touch a"))
    model = Model("One.", *delegated, "Could not.", "Two.")
    async with harness_for(tmp_path, model, store=store) as harness:
        agent = await harness.create(tmp_path / "project", settings=settings)
        await agent.run("Go.")
    async with harness_for(tmp_path, model, store=store, approve=DEFER) as harness:
        agent = await harness.resume(agent.session_id, settings=settings)
        assert "can still be made as a tool call" in await expanded(session_of(agent).context, "/mark")
        await agent.run("Again.")
    assert "Nobody is here to approve" in str(model.requests[0].messages)
    assert "can now get it" in str(model.requests[1].messages)
    assert "the main agent can" in model.requests[3].messages[-1].output
