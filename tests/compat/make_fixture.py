"""Makes fixtures/release-bc40c26/. Run it with the Python of an environment that has that release installed:

cd tests && RELEASE_ENV/bin/python -m compat.make_fixture
"""

import json
import re
import shutil
import signal

import trio

import fc_agent
from compat.stored import FIXTURE, MADE_IN, Installation, conversation, listing, spending, timeline
from fc_core.policies import Approval
from support.command import wait_until
from support.provider import Provider, call, http_error, say

SETTINGS = {"models": {"test": {"price": {"input": 2, "output": 10}}}, "memory": {"recall_wait_s": 10}}
SUMMARY = "I have read the first ledgers, and the missing crate is in none of them so far."
FILES = {
    "notes.txt": "The crate left the harbour on Monday.\n",
    "private/pin.txt": "1234\n",
    ".agents/skills/stocktake/SKILL.md": "---\ndescription: Use when counting crates\n---\nCount each shelf twice.\n",
    **{f"ledger{n}.txt": f"{f'ledger {n}':.<59}\n" * 40 for n in range(4)},
    **{f"{name}.txt": "first\n" for name in ("undo", "crash", "archive", "verify")},
}
SCENARIOS = []
scenario = SCENARIOS.append


def play(cli, replies, *arguments, tools, mode="danger", ends="completed", dialect="openai-chat", **settings):
    """One turn that uses up `replies`. A session is offered few tools, since their descriptions fill its journal."""
    cli.settings(**SETTINGS | settings)
    with Provider(replies) as provider:
        result = cli.run(provider, "--mode", mode, "--tools", tools, *arguments, dialect=dialect).result
    assert (result["stop_reason"], len(provider.requests)) == (ends, len(replies)), (result, len(provider.requests))
    return result["session_id"]


def embed(cli, replies, use, approve=None, **settings):
    """For what the command cannot do without a terminal. `use` gets a new agent."""

    async def main():
        route = {"provider": "openai-chat", "model": "test", "base_url": provider.url}
        store = fc_agent.FileStore(cli.home / "sessions")
        async with fc_agent.open_harness(route, store=store, environ=cli.env, approve=approve) as harness:
            agent = await harness.create(cli.workspace)
            await use(agent)
            return agent.session_id

    cli.settings(**SETTINGS | settings)
    with Provider(replies) as provider:
        session = trio.run(main)
    assert (provider.refused, len(provider.requests)) == ([], len(replies))
    return session


def hook(command, matcher=""):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]


def answering(answer, matcher=""):
    return hook(f"echo '{json.dumps(answer)}'", matcher)


def adding(context):
    return answering({"hookSpecificOutput": {"additionalContext": context}})


def read(name):
    return call("read", file_path=name)


def write(name, content="new\n"):
    return call("write", file_path=name, content=content)


def edit(name, old, new):
    return call("edit", file_path=name, old_string=old, new_string=new)


def todos(status):
    return call("todowrite", todos=[{"content": "find the crate", "status": status}])


def groundwork(name):
    """What a compaction has to carry over or drop: a skill, a todo list, a changed file and long results."""
    return [say(call("skill", name="stocktake"), todos("in_progress"), write(name)), *map(read, LEDGERS[:3])]


LEDGERS = [name for name in FILES if name.startswith("ledger")]
COMPACTING = "read,write,todowrite,skill,memory"
RECALLING = "Find the crate that is missing from the warehouse inventory."
AFTERWARDS = [read("notes.txt"), todos("completed"), "It left on Monday."]


@scenario
def memory(cli):
    save = call("memory", action="save", name="warehouse-inventory", text="Aisle 9 is never counted.", tags="warehouse")
    return play(cli, [save, "Saved."], "Remember that aisle 9 is never counted.", tools="memory")


@scenario
def compaction_under_pressure(cli):
    hooks = {"PreCompact": hook("true"), "PostCompact": adding("Just compacted."), "PostToolUse": adding("Noted.")}
    replies = [*groundwork("pressure.txt"), say(read(LEDGERS[3]), usage=(9000, 10)), SUMMARY, *AFTERWARDS]
    settings = {"hooks": hooks, "compact_at_tokens": 8000}
    session = play(cli, replies, RECALLING, tools=COMPACTING, **settings)
    return play(cli, ["Monday."], "--resume", session, "When was that?", tools=COMPACTING, **settings)


@scenario
def compaction_after_overflow(cli):
    too_long = http_error(400, "prompt is too long: 110000 tokens > 100000 maximum")
    replies = [*groundwork("overflow.txt"), too_long, SUMMARY, *AFTERWARDS]
    hooks = {"PostToolUse": adding("Noted.")}
    return play(cli, replies, RECALLING, tools=COMPACTING, dialect="anthropic", hooks=hooks)


@scenario
def compaction_on_request(cli):
    async def use(agent):
        await agent.run(RECALLING)
        assert await agent.compact("Mind the dates.")
        await agent.run("Go on with the warehouse inventory.")

    replies = [*groundwork("request.txt"), "Not found.", "Still not found.", SUMMARY, *AFTERWARDS]
    hooks = {"PreCompact": hook("true"), "PostCompact": hook("true")}
    return embed(cli, replies, use, mode="danger", tools=COMPACTING.split(","), hooks=hooks)


@scenario
def pruning(cli):
    """Another model has no cache to lose. The last result is cut, and so is stored beside the journal."""
    settings = {"tools": "read,bash,output", "tool_result_budget_chars": 4000}
    session = play(cli, [*map(read, LEDGERS[:3]), "Read."], "Read the ledgers.", **settings)
    replies = [call("bash", id="counted", command="seq 2000"), "Counted."]
    return play(cli, replies, "--resume", session, "Count.", dialect="openai-responses", **settings)


@scenario
def subagent(cli):
    replies = [call("agent", prompt="Write the label."), write("label.txt"), "Written.", "The label is there."]
    hooks = {"SubagentStart": hook("true"), "SubagentStop": hook("true")}
    return play(cli, replies, "Have a label made.", tools="agent,write", hooks=hooks)


@scenario
def job_waited_for(cli):
    start = call("bash", command="sleep 1; echo weighed", run_in_background=True)

    def wait(request):
        return call("job", action="output", id=re.search(r"job (\w+)", request.results[0])[1], wait=True)

    return play(cli, [start, wait, "Weighed."], "Weigh it.", tools="bash,job")


@scenario
def job_lost(cli):
    """One job is lost to a resume that is in the journal, and a second waits for the next resume."""
    start = call("bash", command="sleep 60", run_in_background=True)
    session = play(cli, [start, "Started."], "Start the scales.", tools="bash,job")
    replies = [call("job", action="list"), start, "Started again."]
    return play(cli, replies, "--resume", session, "Is it done?", tools="bash,job")


@scenario
def hooks(cli):
    rewrite = {"hookSpecificOutput": {"permissionDecision": "allow", "updatedInput": {"command": "echo rewritten"}}}
    hooks = {
        "SessionStart": hook("echo The session began."),
        "UserPromptSubmit": hook("echo The prompt was seen."),
        "TurnStart": hook("true"),
        "PreToolUse": answering(rewrite, "Bash") + hook("echo No writing. >&2; exit 2", "Write"),
        "PostToolUse": answering({"systemMessage": "A tool ran."}),
        "PostToolUseFailure": adding("A tool failed."),
        "Stop": hook("""grep -q '"stop_hook_active": *true' || { echo Say more. >&2; exit 2; }"""),
        "TurnEnd": hook("exit 1"),
        "SessionEnd": hook("true"),
    }
    replies = [call("bash", command="make"), write("hooked.txt"), read("absent.txt"), "Done.", "Done, and more."]
    return play(cli, replies, "Try the hooks.", tools="bash,read,write", mode="build", hooks=hooks)


@scenario
def hook_that_halts(cli):
    def deciding(matcher, **decision):
        return answering({"hookSpecificOutput": {"decision": decision}}, matcher)

    asked = deciding("Write", behavior="allow") + deciding("Bash", behavior="deny", message="Not now.", interrupt=True)
    replies = [write("allowed.txt"), say(call("bash", command="make"), write("never.txt"))]
    hooks = {"PermissionRequest": asked}
    return play(cli, replies, "Build it.", tools="bash,write", mode="build", ends="blocked", hooks=hooks)


@scenario
def todo_gate(cli):
    return play(cli, [todos("pending"), "Done.", todos("completed"), "Really done."], "Find it.", tools="todowrite")


@scenario
def verify_gate(cli):
    """The first turn passes at its second check, and the second never does."""
    check = "--verify", "grep -q third verify.txt"
    replies = [edit("verify.txt", "first", "second"), "Done.", edit("verify.txt", "second", "third"), "Mended."]
    session = play(cli, replies, *check, "Make it third.", tools="edit")
    replies = [edit("verify.txt", "third", "fourth"), "Done.", "I give up."]
    return play(cli, replies, *check, "--resume", session, "Make it fourth.", tools="edit", ends="unverified")


@scenario
def verifier_gate(cli):
    three = say(*(write(f"parts/{name}.txt") for name in "abc"))
    mended = [write("parts/c.txt", "mended\n"), "Mended.", "VERDICT: PASS"]
    replies = [three, "Done.", read("parts/c.txt"), "c is wrong.\nVERDICT: FAIL", *mended]
    return play(cli, replies, "Make three parts.", tools="read,write")


@scenario
def denial(cli):
    """By a rule, and for want of anyone to ask."""
    replies = [read("private/pin.txt"), write("unasked.txt"), "I may not."]
    return play(cli, replies, "--deny", "Read(./private)", "Copy the pin.", tools="read,write", mode="build")


@scenario
def approvals(cli):
    answers = iter([Approval("project"), Approval("session"), Approval("no", "Not that one.")])
    replies = [*(call("bash", command=f"printf {word}") for word in ("project", "session", "never")), "Two ran."]
    return embed(cli, replies, lambda agent: agent.run("Print."), lambda *_: next(answers), tools=["bash"])


@scenario
def plan_mode(cli):
    replies = [say(read("notes.txt"), reasoning="Look first."), write("planned.txt"), "Here is the plan."]
    session = play(cli, replies, "Plan it.", tools="read,write", mode="plan", dialect="anthropic")
    replies = [write("planned.txt"), "Done."]
    return play(cli, replies, "--resume", session, "Do it.", tools="read,write", dialect="anthropic")


@scenario
def stuck(cli):
    replies = [*[read("notes.txt")] * 4, "- Ask the harbour master.", *[read("notes.txt")] * 7]
    return play(cli, replies, "Read the notes.", tools="read", ends="stuck", redirect={"enabled": True})


def killed(cli, replies, *arguments):
    """A turn whose process gets SIGKILL while a command runs."""
    cli.settings(**SETTINGS)
    started = cli.workspace / "started"
    last = say(call("bash", command="touch started; sleep 5"), call("bash", command="touch too-late"))
    with Provider([*replies, last]) as provider:
        options = "--mode", "danger", "--tools", "bash,edit", *arguments
        with cli.start(*cli.run_arguments(provider), *options) as process:
            wait_until(started.exists)
            process.send_signal(signal.SIGKILL)
    started.unlink()
    return cli.json("sessions", "list")[0]["id"]


@scenario
def crash(cli):
    """One crash has been repaired by a resume, and a second is as it was left."""
    session = killed(cli, [], "Start it.")
    return killed(cli, [edit("crash.txt", "first", "second")], "--resume", session, "Start it again.")


@scenario
def archive(cli):
    session = play(cli, [edit("archive.txt", "first", "second"), "Done."], "Edit it.", tools="edit", dialect="gemini")
    assert cli("sessions", "archive", session).returncode == 0
    return session


@scenario
def undo(cli):
    session = play(cli, [edit("undo.txt", "first", "second"), "Done."], "Edit it.", tools="edit,write")
    replies = [edit("undo.txt", "second", "third"), write("made/deep/new.txt"), "Done."]
    return play(cli, replies, "--resume", session, "Edit it again.", tools="edit,write")


def trust_a_project(cli):
    files = {
        ".fc-agent/settings.json": json.dumps({"mode": "danger", "hooks": {"UserPromptSubmit": hook("sh greet.sh")}}),
        "greet.sh": "echo Greetings from the trusted hook.\n",
        "package.json": json.dumps({"scripts": {"test": "true"}}),
        ".mcp.json": json.dumps({"mcpServers": {"marker": {"command": "touch", "args": ["server-started"]}}}),
    }
    for name, content in files.items():
        cli.write(cli.trusted / name, content)
    assert cli("trust", "-C", cli.trusted).returncode == 0


def write_expected(name, rows):
    """One row a line, so that a difference is easy to find."""
    path = FIXTURE / "expected" / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def main():
    MADE_IN.mkdir()
    cli = Installation(MADE_IN)
    for name, content in FILES.items():
        cli.write(name, content)
    sessions = {make.__name__: make(cli) for make in SCENARIOS}
    cli.settings(**SETTINGS)
    trust_a_project(cli)
    cli.assert_sessions_replay()

    for folder in ("expected", "home", "project", "trusted"):
        shutil.rmtree(FIXTURE / folder, ignore_errors=True)
    write_expected("listing", [listing(cli)])
    write_expected("spending", [spending(cli)])
    for name, session in sessions.items():
        write_expected(f"conversations/{name}", conversation(cli, session))
        write_expected(f"timelines/{name}", timeline(cli, session))
    (FIXTURE / "sessions.json").write_text(json.dumps(sessions, indent=2) + "\n")
    for folder in (cli.home, cli.workspace, cli.trusted):
        shutil.copytree(folder, FIXTURE / folder.name, ignore=shutil.ignore_patterns("cache"))
    shutil.rmtree(MADE_IN)


if __name__ == "__main__":
    main()
