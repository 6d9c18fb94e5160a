"""What models do out of habit, through a whole agent."""

import json
import subprocess
import sys

import pytest

from fc_agent.harness.features import built_in_tools
from fc_agent.providers.keys import HIDDEN
from fc_core.events import FoundReadOnly, ToolFinished, ToolStarted
from fc_core.messages import ToolCall
from fc_core.testing import answer
from support.embedding import Model, agent_for, seen

pytestmark = pytest.mark.anyio
PATCH = "*** Begin Patch\n*** Update File: a.txt\n-one\n+two\n*** End Patch"


@pytest.fixture
def project(tmp_path):
    for name, text in {"a.txt": "one\n", "app/a.txt": "one\n", "keys/k": "secret\n"}.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    return tmp_path / "project"


def call(tool, /, **arguments):
    return ToolCall("", tool, arguments)


async def play(project, *replies, variables=(), **settings):
    model = Model(*replies)
    async with agent_for(project.parent, model, {"mode": "danger", **settings}, variables=variables) as agent:
        await agent.run("Go.")
    model.agent = agent
    return model


def hook(event, matcher, script):
    command = {"type": "command", "command": sys.executable, "args": ["-Sc", script]}
    return {event: [{"matcher": matcher, "hooks": [command]}]}


@pytest.mark.parametrize(
    ("habit", "expected"),
    [
        (call("Read", path="a.txt"), "1\tone"),
        (call("read_file", filePath="a.txt", explanation="to see"), "1\tone"),
        (call("Grep", pattern="ONE", **{"-i": True, "-n": True}, head_limit="1"), "a.txt:1:one\n[1 more"),
        (call("grep", pattern="ONE", case_sensitive=False, files_only=True), "a.txt\napp/a.txt"),
        (call("shell", command=["bash", "-lc", "basename $PWD"], cwd="app", timeout_ms=5000), "app\n"),
        (call("read", path="a.txt", file_path="app/a.txt"), "Invalid arguments"),
        (call("bash", command="rm a.txt", in_folder="app"), "Invalid arguments"),
        (call("read", path="a.txt", lines=1), "Invalid arguments for read: it has no argument 'lines'. It takes"),
        (call("read", path="a.txt", start_line=3, end_line=2), "Invalid arguments"),
        (call("read", path="a.txt", limit=5, end_line=2), "Invalid arguments"),
        (call("update_plan", plan=[{"step": "a", "status": "completed"}], explanation="so"), "Saved: 1 of 1"),
        (call("job", action="kill", job_id="j1"), 'No job has the id "j1"'),
        (call("BashOutput", bash_id="j1"), 'No job has the id "j1"'),
        (call("BashOutput", bash_id="j1", filter="a"), "Invalid arguments for job: it has no argument 'filter'"),
        (call("MultiEdit", file_path="a.txt", edits=[]), "Invalid arguments for edit"),
        (call("remove", path="a.txt"), "Unknown tool"),
    ],
)
async def test_what_leaves_no_doubt_is_understood_and_the_rest_refused(project, habit, expected):
    model = await play(project, habit)
    assert model.results[0].startswith(expected) and (project / "a.txt").exists()
    *_, said, result = model.requests[1].messages
    assert (said.calls[0].arguments, result.name) == (habit.arguments, habit.name)


def test_no_built_in_tool_lets_an_unknown_argument_pass():
    assert all(tool.spec.parameters["additionalProperties"] is False for tool in built_in_tools().values())


@pytest.mark.parametrize(
    "habit",
    [
        call("Read", path="keys/k"),
        call("bash", command="cat k", workdir="keys"),
        call("bash", command="cat ../keys/k", workdir="app"),
        call("edit", file_path="keys/k", old_string="secrt", new_string="x"),
        call("apply_patch", input="*** Begin Patch\n*** Update File: keys/k\n*** Move to: open\n*** End Patch"),
        call("bash", command=f"cd app && apply_patch <<'EOF'\n{PATCH}\nEOF"),
    ],
)
async def test_no_spelling_gets_round_a_rule(project, habit):
    model = await play(project, habit, permissions={"deny": ["Read(./keys/**)", "Edit(./app/**)"]})
    assert "denies this call" in model.results[0]


@pytest.mark.parametrize("rule", ["Edit", "Write"])
async def test_a_rule_against_editing_covers_patches(project, rule):
    model = await play(project, call("apply_patch", input=PATCH), permissions={"deny": [rule]})
    assert "denies this call" in model.results[0]


async def test_a_patch_in_a_here_document_is_applied_in_its_folder(project):
    await play(project, call("bash", command=f"apply_patch <<'EOF'\n{PATCH}\nEOF\n", workdir="app"))
    assert [(project / name).read_text() for name in ("a.txt", "app/a.txt")] == ["one\n", "two\n"]


@pytest.mark.parametrize(("name", "offered"), [("gpt-5", {"apply_patch"}), ("claude", {"edit", "write"})])
async def test_each_family_is_offered_its_own_way_to_edit(project, name, offered):
    model = await play(project, call("edit", path="a.txt", old_str="one", new_str="1"), provider="model", model=name)
    assert {tool.name for tool in model.requests[0].header.tools} & {"apply_patch", "edit", "write"} == offered
    assert (project / "a.txt").read_text() == "1\n"


async def test_a_hook_on_edits_sees_each_file_of_a_patch(project):
    guard = "import json, sys; sys.exit(2 * json.load(sys.stdin)['tool_input']['file_path'].endswith('app/b'))"
    both = PATCH.replace("*** End", "*** Add File: app/b\n+b\n*** End")
    patches = call("apply_patch", input=both), call("apply_patch", input=PATCH)
    model = await play(project, *patches, hooks=hook("PreToolUse", "Edit|Write", guard))
    assert "hook blocked" in model.results[0] and model.results[1] == "Edited a.txt."


async def test_a_hooks_condition_picks_among_the_files_of_a_patch(project):
    hooks = hook("PostToolUse", "Write", "import sys; open('log', 'a').write(sys.stdin.read())")
    hooks["PostToolUse"][0]["hooks"][0]["if"] = "Edit(*.py)"
    patch = "*** Begin Patch\n*** Add File: b.py\n+b\n*** Add File: c.md\n+c\n*** End Patch"
    await play(project, call("apply_patch", input=patch), hooks=hooks)
    assert json.loads((project / "log").read_text())["tool_input"]["file_path"] == str(project / "b.py")


async def test_an_edit_applies_after_a_hook_has_formatted_the_file(project):
    edits = [call("edit", file_path="a.txt", old_string=old, new_string=new) for old, new in ("o0", "n1")]
    formatter = hook("PostToolUse", "Edit", "open('a.txt', 'a').write('#')")
    await play(project, call("read", file_path="a.txt"), *edits, hooks=formatter)
    assert (project / "a.txt").read_text() == "01e\n##"


@pytest.mark.parametrize(
    "habit",
    [
        call("write", file_path="a.txt", content=HIDDEN),
        call("edit", file_path="a.txt", old_string="one", new_string=HIDDEN),
        call("apply_patch", input=PATCH.replace("two", HIDDEN)),
        call("bash", command=f"echo '{HIDDEN}' > a.txt"),
    ],
)
async def test_no_tool_writes_back_the_mask_of_a_key(project, habit):
    model = await play(project, call("read", file_path="a.txt"), habit, variables={"OPENAI_API_KEY": "sk-0123456789"})
    assert "would replace a real key" in model.results[1] and (project / "a.txt").read_text() == "one\n"


def order(agent):
    events = (each for each in agent.seen if isinstance(each, ToolStarted | ToolFinished))
    return "".join("(" if isinstance(each, ToolStarted) else ")" for each in events)


async def test_commands_that_only_read_share_the_pool_and_others_run_alone(project):
    # Each `cat` waits at its pipe, and the writer opens the second pipe first: one at a time, they would never end.
    subprocess.run(["mkfifo", "p1", "p2"], cwd=project, check=True)
    with subprocess.Popen(["timeout", "60", "sh", "-c", "echo 2 > p2; echo 1 > p1"], cwd=project):
        commands = ("cat p1", "cat p2", "echo new > a.txt", "cat a.txt")
        model = await play(project, answer(*(call("bash", command=each, timeout=20_000) for each in commands)))
    assert [each.split("\n")[0] for each in model.results] == ["1", "2", "[No output. Exit code 0]", "new"]
    assert order(model.agent) == "(())()()" and len(seen(model.agent, FoundReadOnly)) == 3


async def test_a_saved_limit_applies_from_the_next_batch(project):
    reads = answer(call("read", file_path="a.txt"), call("read", file_path="app/a.txt"))

    def save(request, attempt):
        (project / ".fc-agent").mkdir()
        (project / ".fc-agent/settings.json").write_text(json.dumps({"max_parallel_tool_calls": 1}))
        return reads

    assert order((await play(project, reads, save)).agent) == "(())()()"


async def test_the_snapshot_tells_of_changes_tools_and_links_and_runs_nothing_of_the_project(project):
    (project / ".venv").mkdir()
    (project / ".venv/pyvenv.cfg").write_text("version = 3.12.1\n")
    (project / "uv.lock").touch()
    (project / ".gitattributes").write_text("* filter=x\n")
    (project / "src").symlink_to(project.parent)
    setup = "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm a; echo two > a.txt;"
    setup += "git config filter.x.clean 'touch ran'; git config core.fsmonitor 'touch ran'"
    subprocess.run(setup, shell=True, cwd=project, check=True)
    snapshot = (await play(project)).requests[0].messages[0].text
    for fact in ("dirty (M a.txt)", "(by uv.lock)", "venv .venv (Python 3.12.1", f"src -> {project.parent}"):
        assert fact in snapshot
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    ("habit", "shown"),
    [
        ({"end_line": 3, "start_line": 2}, "bc"),
        ({"startLine": "2", "endLine": "2"}, "b"),
        ({"end_line": 2}, "ab"),
        ({"view_range": [2, 3]}, "bc"),
        ({"view_range": [3, -1]}, "cd"),
    ],
)
async def test_a_range_of_lines_is_read(project, habit, shown):
    (project / "a.txt").write_text("a\nb\nc\nd\n")
    model = await play(project, call("read", path="a.txt", **habit))
    assert "".join(line[-1] for line in model.results[0].splitlines() if "\t" in line) == shown


@pytest.mark.parametrize(
    ("arguments", "is_told"),
    [
        ({"command": "sed -n 1,5p app/a.txt"}, True),
        ({"command": "cd app && cat 'a.txt'|head"}, True),
        ({"command": "cat *.txt", "workdir": "app"}, True),
        ({"command": "cat a.txt; ls app"}, False),
    ],
)
async def test_a_command_that_names_a_file_brings_its_folders_instructions(project, arguments, is_told):
    (project / "app/AGENTS.md").write_text("Use tabs here.")
    model = await play(project, call("bash", **arguments))
    assert ("Use tabs here." in str(model.requests[1].messages)) == is_told


async def test_a_comment_of_dots_does_not_take_the_place_of_a_long_file(project):
    (project / "a.txt").write_text("line\n" * 50)
    model = await play(project, call("read", path="a.txt"), call("write", path="a.txt", content="line\n// ...\n"))
    assert "was not written" in model.results[1]
