from contextlib import asynccontextmanager

import pytest

from fc_agent import open_harness
from fc_agent.base.homes import Homes
from fc_agent.features.commands import Command, load_commands
from fc_agent.features.skills import Skills
from fc_core.messages import ToolCall
from support.embedding import Model, agent_for, slash_commands
from support.tool_context import tool_context

pytestmark = pytest.mark.anyio

SKILL = "---\nname: ship\ndescription: Use when: shipping café\n---\nTHE BODY\n"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@asynccontextmanager
async def skilled(root, model, **settings):
    (root / "project").mkdir(exist_ok=True)
    environ = {"FC_AGENT_HOME": str(root / "home"), "HOME": str(root / "user")}
    async with open_harness(settings, providers={"model": model}, environ=environ) as harness:
        yield await harness.create(root / "project")


@pytest.mark.parametrize(
    "content",
    [
        SKILL,
        SKILL.replace("\n", "\r\n").encode("utf-8-sig"),
        SKILL.replace("\n", "\r\n").encode("utf-16"),
        "\n---\n# a comment\ndescription: >-\n  Use when:\n  shipping café\nmetadata:\n  name: other\n---\nTHE BODY",
        "---\ndescription: Use when: shipping\n  café\nhint: [a] [b]\n---\nTHE BODY",
        "---\ndescription: 'Use when: shipping café'\n---\nTHE BODY",
        "# Use when: shipping café\n\nTHE BODY",
    ],
)
async def test_a_skill_as_people_save_it_is_listed_and_its_body_loaded_on_demand(tmp_path, content):
    put(tmp_path / "project/.claude/skills/ship/SKILL.md", content)
    async with skilled(tmp_path, model := Model(ToolCall("1", "skill", {"name": "ship"}))) as agent:
        await agent.run("go")
    system = model.requests[0].header.system
    assert "- ship: Use when: shipping café" in system.splitlines()
    assert "THE BODY" not in system
    assert "THE BODY" in model.results[0]
    assert agent.warnings == ()


async def test_the_project_beats_home_and_broken_skills_are_named(tmp_path):
    skills = tmp_path / "project/.agents/skills"
    put(skills / "ship/SKILL.md", "Ours")
    put(tmp_path / "user/.fc-agent/skills/ship/SKILL.md", "Theirs")
    put(tmp_path / "user/.claude/skills/audit/SKILL.md", "Audits")
    broken = {"binary": bytes(range(256)), "empty": "", "open": "---\nname: x\nbody", "huge": "a" * 1_000_001}
    for name, content in broken.items():
        put(skills / name / "SKILL.md", content)
    (skills / "linked").symlink_to(put(tmp_path / "elsewhere/SKILL.md", "Outside").parent)
    async with skilled(tmp_path, Model()) as agent:
        listed = agent.state.system.partition("before you start.\n")[2].split("\n\n")[0]
    assert listed.splitlines() == ["- audit: Audits", "- ship: Ours"]
    assert [each.split("/")[-2] for each in agent.warnings] == sorted([*broken, "linked"])


async def test_many_skills_keep_the_prompt_bounded(tmp_path):
    for number in range(201):
        put(tmp_path / f"project/.agents/skills/s{number:03}/SKILL.md", "word " * 400)
    async with skilled(tmp_path, Model()) as agent:
        lines = [line for line in agent.state.system.splitlines() if ": word" in line]
    assert len(lines) == 200
    assert len("\n".join(lines)) <= 16_000
    assert "s200" in agent.warnings[0]


async def test_the_tool_reads_the_skills_own_files_and_no_others(tmp_path):
    folder = put(tmp_path / "user/.claude/skills/ship/SKILL.md", SKILL).parent
    put(folder / "ref/steps.md", "STEPS")
    put(folder / ".env", "PRIVATE")
    (folder / "link").symlink_to(outside := put(folder.parent / "outside.txt", "PRIVATE"))
    files = ["", "ref/steps.md", "../outside.txt", str(outside), "link", ".env", "missing", "ref"]
    model = Model(*(ToolCall(f"c{n}", "skill", {"name": "ship", "file": file}) for n, file in enumerate(files)))
    async with skilled(tmp_path, model, **{"mode": "explore", "health.enabled": False}) as agent:
        await agent.run("go")
    assert "ref/steps.md" in model.results[0]
    assert model.results[1] == "STEPS"
    assert ["was not loaded" in each for each in model.results[2:]] == [True] * 6


async def test_tools_that_cannot_work_are_not_offered(tmp_path):
    (tmp_path / "project/.claude/skills").mkdir(parents=True)
    async with skilled(tmp_path, Model()) as agent:
        assert not {"skill", "question", "memory"} & {tool.name for tool in agent.state.config.tools}


async def test_a_skill_is_for_the_model_and_the_user_unless_it_says_otherwise(tmp_path):
    skills = tmp_path / "project/.claude/skills"
    put(skills / "mine/SKILL.md", "---\ndisable-model-invocation: true\n---\nShip $ARGUMENTS with awk '$1'")
    async with skilled(tmp_path, Model()) as agent:
        assert list(slash_commands(agent, Skills)) == ["mine"]
        assert "skill" not in {tool.name for tool in agent.state.config.tools}
    put(skills / "lore/SKILL.md", "---\nuser-invocable: false\n---\nLore")
    put(skills / "for both/SKILL.md", "Both")
    async with skilled(tmp_path, Model()) as agent:
        assert "before you start.\n- for both: Both\n- lore: Lore\n\n" in agent.state.system + "\n\n"
        assert {name: each.run("v2") for name, each in slash_commands(agent, Skills).items()} == {
            "for-both": f"Both\n\nv2\n\n[The skill's folder is {skills}/for both]",
            "mine": f"Ship v2 with awk '$1'\n\n[The skill's folder is {skills}/mine]",
        }


def test_commands_load_from_the_project_and_home(tmp_path):
    folder = tmp_path / "project/.claude/commands"
    put(folder / "fix.md", "---\r\ndescription: Fix: a bug\r\n---\r\nFix $ARGUMENTS".encode("utf-16"))
    put(folder / "git/sync.md", "Sync it")
    put(folder / "empty.md", "")
    (folder / "out.md").symlink_to(put(tmp_path / "user/.agents/commands/fix.md", "Theirs"))
    put(tmp_path / "user/.fc-agent/commands/mine.md", "Mine")
    commands, warnings = load_commands(tmp_path / "project", Homes(tmp_path, tmp_path, tmp_path), tmp_path / "user")
    described = {name: each.description for name, each in commands.items()}
    assert described == {"fix": "Fix: a bug", "git:sync": "Sync it", "mine": "Mine"}
    assert commands["fix"].template == "Fix $ARGUMENTS"
    assert [each.split("/")[-1].split()[0] for each in warnings] == ["empty.md", "out.md"]


@pytest.mark.parametrize(
    ("template", "arguments", "expected"),
    [
        ("Do $ARGUMENTS", r"$1 \1 $ARGUMENTS", r"Do $1 \1 $ARGUMENTS"),
        ("$2, $1, $3.", 'don\'t "two words"', "two words, don't, ."),
        ("Under $10 or $1.50", "a  'b'", "Under $10 or $1.50\n\na  'b'"),
        ("Fix $1", "12 with care", "Fix 12\n\nwith care"),
    ],
)
async def test_arguments_stay_text_and_none_is_lost(tmp_path, template, arguments, expected):
    assert await Command("", template).prompt(tool_context(tmp_path).session, arguments) == expected


@pytest.mark.parametrize(("answer", "told"), [("blue", "The user answered: blue"), (None, "The user gave no answer")])
async def test_a_question_reaches_the_user(tmp_path, answer, told):
    asked = []

    async def ask(question, options):
        asked.append((question, options))
        return answer

    model = Model(ToolCall("1", "question", {"question": "Which?", "options": ["red", "blue"]}))
    async with agent_for(tmp_path, model, {"mode": "plan"}, ask=ask) as agent:
        await agent.run("go")
    assert asked == [("Which?", ("red", "blue"))]
    assert model.results[0].startswith(told)


async def test_a_subagents_question_reaches_nobody(tmp_path):
    asked = []
    model = Model(ToolCall("1", "agent", {"prompt": "look"}), ToolCall("2", "question", {"question": "Which?"}))
    async with agent_for(tmp_path, model, {"mode": "explore"}, ask=lambda *given: asked.append(given)) as agent:
        await agent.run("go")
    assert asked == []
    assert model.requests[2].messages[-1].output.startswith("Nobody can be asked")
