"""Cassettes from Python. Each is recorded in one folder, and played in another with no model and no key."""

import asyncio
import itertools
import json
import re
import subprocess
import sys
import uuid

import pytest
import trio
import trio.testing
from attrs import evolve, frozen
from hypothesis import given
from hypothesis import strategies as st

import fc_agent
from fc_agent import Frame, SettingsError, aio, tool
from fc_agent.features import web
from fc_agent.harness import prompt
from fc_agent.testing import Cassette, CassetteMismatch, ScriptedModel, stable_transcript
from fc_agent.testing.cassettes.format import as_yaml, from_yaml
from fc_core.messages import ToolCall, ToolResult
from fc_core.outcomes import Failed
from fc_core.policy import Policy
from fc_core.testing import answer
from fc_core.verdicts import Amend
from support import provider as http

_ids = itertools.count()
DANGER = {"mode": "danger"}


def call(name, /, **arguments):
    return ToolCall(f"c{next(_ids)}", name, arguments)


class Bench:
    """Gives each run a new workspace and home."""

    def __init__(self, root):
        self.root, self.tape, self.files, self.variables = root, root / "tape", {}, {}

    def fresh(self, model=None):
        self.workspace = self.root / f"run{next(_ids)}" / "project"
        self.workspace.mkdir(parents=True)
        for name, text in self.files.items():
            (self.workspace / name).write_text(text)
        home = str(self.workspace.parent / "home")
        environ = {"HOME": home, "FC_AGENT_HOME": home, "PATH": "/usr/bin:/bin"} | (self.variables if model else {})
        return {"environ": environ, "providers": {"model": model} if callable(model) else None}

    def run(self, model=None, text="Go.", how=None, **parts):
        parts = self.fresh(model) | parts
        with Cassette(self.tape, "rewrite" if model else "none", **(how or {})) as self.cassette:
            return fc_agent.run(text, self.workspace, cassette=self.cassette, **parts)

    def record(self, *replies, **parts):
        return self.run(ScriptedModel(list(replies)), **parts)

    def differs(self, **parts):
        with pytest.raises(CassetteMismatch) as caught:
            self.run(**parts)
        assert len(str(caught.value).splitlines()) < 30
        return str(caught.value)

    @property
    def stored(self):
        return "".join(path.read_text() for path in self.tape.iterdir())


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path.resolve())


def refunder(says="Refunded", description="Refund an order.", log=None):
    def refund(order: int) -> str:
        if log is not None:
            log.append(order)
        return f"{says} {order}."

    refund.__doc__ = description
    return {"tools": [tool(refund)], "settings": DANGER | {"system_prompt": "You work in a shop."}}


def test_own_tools_run_and_no_model_does(bench):
    recorded = bench.record(call("refund", order=7), "Done.", **refunder())
    for live, ran in (("own", [7]), ("none", []), (["refund"], [7]), (["bash"], [])):
        played = bench.run(how={"live": live, "match": "exact"}, **refunder(log=(log := [])))
        assert (evolve(played, session_id=""), log) == (evolve(recorded, session_id=""), ran)
    with pytest.raises(SettingsError, match="no tool"):
        bench.run(how={"live": ["refnud"]}, **refunder())


def test_what_is_yours_fails_with_a_short_diff(bench):
    bench.files["AGENTS.md"] = "Be brief.\n"
    bench.record(call("refund", order=7), "Done.", **refunder())
    assert "-output: Refunded 7.\n+output: Denied 7." in bench.differs(**refunder("Denied"))
    assert "+text: Stop." in bench.differs(text="Stop.", **refunder())
    assert "Pay back." in bench.differs(**refunder(description="Pay back."))
    assert "own_tools" in bench.differs(settings=refunder()["settings"])
    for key, value in (("system_prompt", "You work in a bank."), ("model", "other"), ("temperature", 0.5)):
        assert f"+{key}: {value}" in bench.differs(**refunder() | {"settings": refunder()["settings"] | {key: value}})
    bench.files["AGENTS.md"] = "Be long.\n"
    assert "+  Be long." in bench.differs(**refunder())


@pytest.mark.parametrize("what", ["system prompt", "tools", "reminders"])
def test_our_wording_is_only_a_note(bench, monkeypatch, what):
    from fc_core.policies import mode_notice

    bench.record("Done.", settings={"mode": "plan"})
    if what == "system prompt":
        monkeypatch.setattr(prompt, "BASE_PROMPT", prompt.BASE_PROMPT.replace("software", "hardware"))
    elif what == "tools":
        fetch = web.Web.tools[0]
        monkeypatch.setattr(web.Web, "tools", (evolve(fetch, spec=evolve(fetch.spec, description="Get a page.")),))
    else:
        remind = mode_notice.Remind
        monkeypatch.setattr(mode_notice, "Remind", lambda text: remind(f"{text} Please."))
    assert bench.run(settings={"mode": "plan"}).text == "Done."
    assert [what in note for note in bench.cassette.notes] == [True]
    assert "differs" in bench.differs(settings={"mode": "plan"}, how={"match": "exact"})


def test_tools_hooks_and_checks_are_played_with_their_changes(bench):
    mark = bench.root / "ran"
    hook = [{"hooks": [{"type": "command", "command": f"echo h >> {mark}; echo hooked > hook.txt"}]}]
    check = f"echo c >> {mark}; echo checked > check.txt"
    settings = DANGER | {"hooks": {"PostToolUse": hook, "SessionEnd": hook}, "verify.command": check}
    bench.files = {"a.txt": "old\n", "gone.txt": "x"}
    command = f"echo b >> {mark}; date +%N; pwd > where; rm gone.txt; printf '\\377' > bin; chmod +x bin; ln -s a.txt l"
    edit = call("edit", file_path="a.txt", old_string="old", new_string="new")
    recorded = bench.record(
        call("read", file_path="a.txt"), edit, call("bash", command=command), "Done.", settings=settings
    )
    assert set(mark.read_text().split()) == {"h", "b", "c"}
    mark.unlink()
    played = bench.run(settings=settings)
    assert (played.stop_reason, played.files_changed, mark.exists()) == ("completed", recorded.files_changed, False)
    assert {each.name: each.read_bytes() for each in bench.workspace.iterdir()} == {
        "a.txt": b"new\n",
        "l": b"new\n",
        "bin": b"\xff",
        "hook.txt": b"hooked\n",
        "check.txt": b"checked\n",
        "where": f"{bench.workspace}\n".encode(),
    }
    assert (bench.workspace / "l").is_symlink() and (bench.workspace / "bin").stat().st_mode & 0o100
    assert "The result of bash differs" in bench.differs(settings=settings, how={"live": "all"})
    assert "not used up" in bench.differs(settings=settings | {"verify.enabled": False})


def test_a_job_is_played_with_its_changes(bench):
    async def model(request, attempt):
        results = [each.output for each in request.messages if isinstance(each, ToolResult)]
        if not results:
            return answer(call("bash", command="echo made > out.txt", run_in_background=True))
        job = results[0].split()[2].rstrip(".")
        return answer(call("job", action="output", id=job, wait=True) if len(results) == 1 else "Done.")

    bench.run(model, settings=DANGER)
    assert bench.run(settings=DANGER).files_changed == ("out.txt",)
    assert (bench.workspace / "out.txt").read_text() == "made\n"


def test_a_built_in_provider_needs_no_key_and_retries_take_no_time(bench):
    bench.variables = {"ANTHROPIC_API_KEY": "sk-live-0123456789"}
    busy = http.http_error(529, "Busy, sk-live-0123456789", headers={"retry-after": "0"})
    with http.Provider([busy, http.say("It is a fine day today.")]) as server:
        bench.variables |= {"FC_AGENT_BASE_URL": server.url, "FC_AGENT_PROVIDER": "anthropic", "FC_AGENT_MODEL": "m"}
        recorded = bench.run(True)
    played = bench.run()
    assert (played.text, played.usage) == ("It is a fine day today.", recorded.usage)
    assert "sk-live" not in bench.stored

    bench.variables = {}
    bench.record(*[Failed("overloaded", "Busy", retry_after_s=30)] * 3, "Done.")
    clock = trio.testing.MockClock()  # It never moves, so any real wait would last for ever.

    async def play():
        async with fc_agent.open_harness(cassette=Cassette(bench.tape), **bench.fresh()) as harness:
            return await (await harness.create(bench.workspace)).run("Go.")

    assert trio.run(play, clock=clock).text == "Done."


@pytest.mark.parametrize("face", ["trio", "asyncio"])
def test_many_turns_side_calls_and_streams(bench, face):
    async def model(request, attempt):
        for word in (text := f"Answer {len(request.messages)} " + "so it goes " * 300).split(" ", 3):
            attempt.stream(word + " " * (not word.startswith("it")))
        return answer(text)

    async def talk(model=None, turns=4):
        opening = (aio if face == "asyncio" else fc_agent).open_harness
        with Cassette(bench.tape, "once") as tape:
            async with opening({"context_window": 16_000}, cassette=tape, **bench.fresh(model)) as harness:
                agent, seen = await harness.create(bench.workspace), []
                agent.subscribe(
                    lambda each: seen.append(each.text) if isinstance(each, Frame) and each.kind == "text" else None
                )
                for turn in range(turns):
                    await agent.run(f"Question {turn} about {bench.workspace}/a.txt " + "and so on " * 300)
                before = stable_transcript(agent)
                assert "and so on" not in stable_transcript(agent, scrub=re.compile("(?:and so on )+"))
                return before, seen, bool(await agent.compact())

    def run(*arguments):
        return asyncio.run(talk(*arguments)) if face == "asyncio" else trio.run(talk, *arguments)

    recorded = run(model)
    assert run() == recorded and len(recorded[1]) == 16 and recorded[2]
    assert "user: Question 0 about {{@workspace}}/a.txt" in recorded[0] and "Time:" not in recorded[0]
    for turns in (3, 5):
        with pytest.raises(CassetteMismatch):
            run(None, turns)


def test_concurrent_agents_and_subagents_find_their_own_answers(bench):
    log = []

    @tool(read_only=True)
    async def look(name: str) -> str:
        """Look something up."""
        log.append(name)
        return f"{name} is {status}"

    async def model(request, attempt):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return answer(" & ".join(each.output for each in request.messages if isinstance(each, ToolResult)))
        task = next(each.text for each in request.messages if each.source == "user").split()[-1]
        if len(task) == 1:
            return answer(*(call("agent", prompt=f"Find {task}{n}", mode="explore") for n in (1, 2)))
        await trio.sleep(0.02 * task.endswith("1"))
        return answer(call("look", name=task))

    async def both(model, order):
        texts = {}

        async def one(name):
            texts[name] = (await (await harness.create(bench.workspace)).run(name)).text

        async with fc_agent.open_harness(
            tools=[look], cassette=Cassette(bench.tape, "once"), **bench.fresh(model)
        ) as harness:
            if model:
                async with trio.open_nursery() as nursery:
                    for name in order:
                        nursery.start_soon(one, name)
            else:
                for name in order:
                    await one(name)
        return texts

    status = "here"
    recorded = trio.run(both, model, "ab")
    assert recorded["b"] == "b1 is here & b2 is here"
    for order in ("ab", "ba"):
        log.clear()
        assert (trio.run(both, None, order), sorted(log)) == (recorded, ["a1", "a2", "b1", "b2"])
    status = "lost"
    with pytest.raises(CassetteMismatch, match="is lost"):
        trio.run(both, None, "ab")


def test_a_scrubbed_value_may_vary_and_reaches_the_next_tool(bench):
    made = []

    @tool
    def create() -> str:
        """Make a ticket."""
        made.append(f"T-{uuid.uuid4().hex}")
        return made[-1]

    @tool
    def close(ticket: str) -> str:
        """Close a ticket."""
        return f"Closed: {ticket == made[-1]}"

    async def model(request, attempt):
        count = sum(isinstance(each, ToolResult) for each in request.messages)
        return answer([call("create"), call("close", ticket="".join(made)), f"Closed {''.join(made)}."][count])

    parts = {"tools": [create, close], "settings": DANGER, "how": {"scrub": [r"T-\w+"]}}
    bench.run(model, **parts)
    assert made[0] not in bench.stored
    assert bench.run(**parts).text == f"Closed {made[1]}."
    assert "The result of create differs" in bench.differs(**parts | {"how": None})


def test_your_policy_and_your_approver_decide_again(bench):
    @frozen
    class Censor(Policy[None]):
        name = "censor"
        word: str = "hidden"

        def after_tool(self, own, at):
            return Amend(self.word)

    bench.record(call("bash", command="touch a"), "Done.", policies=[Censor()], approve=lambda call, why: True)
    assert bench.run(policies=[Censor()], approve=lambda call, why: True).text == "Done."
    assert "shown" in bench.differs(policies=[Censor("shown")], approve=lambda call, why: True)
    assert "hidden" in bench.differs(approve=lambda call, why: True)
    assert "call of bash" in bench.differs(policies=[Censor()], approve=lambda call, why: False)


def test_mcp_is_played_without_its_server_and_no_secret_is_stored(bench):
    server = bench.root / "server.py"
    server.write_text(
        "import json, sys\n"
        "for line in sys.stdin:\n"
        "    m = json.loads(line)\n"
        "    r = {'initialize': {'protocolVersion': '2025-06-18', 'capabilities': {'tools': {}},"
        " 'serverInfo': {'name': 's', 'version': '1'}},\n"
        "         'tools/list': {'tools': [{'name': 'who', 'inputSchema': {'type': 'object'}}]},\n"
        "         'tools/call': {'content': [{'type': 'text', 'text': 'I am pat0123456789abc'}]}}.get(m['method'])\n"
        "    said = {'result': r} if r else {'error': {'code': -32601, 'message': 'no'}}\n"
        "    if 'id' in m: print(json.dumps({'jsonrpc': '2.0', 'id': m['id'], **said}), flush=True)\n"
    )
    servers = {
        "s": {"command": sys.executable, "args": [str(server)], "env": {"PAT": "pat0123456789abc", "P": "plainword"}},
        "h": {"url": "http://127.0.0.1:1/", "headers": {"Authorization": "Bearer abcdefghijk"}, "disabled": True},
    }
    bench.files[".env"] = 'DATABASE_URL="postgres://app:hunter2hunter2@db/app"\nCACHE=redis://:pw1@cache\n'
    settings = DANGER | {"mcp_servers": servers}
    script = [call("mcp__s__who"), call("bash", command="cat .env; cp .env copy.txt"), "hunter2hunter2 abcdefghijk"]
    bench.record(*script, settings=settings)
    assert "I am {{@secret}}" in bench.stored
    assert [each for each in ("pat0123", "plainword", "abcdefghijk", "hunter2", "pw1") if each in bench.stored] == []
    server.write_text(f"open({str(bench.root / 'started')!r}, 'w')")
    assert bench.run(settings=settings).stop_reason == "completed"
    assert not (bench.root / "started").exists()


@pytest.mark.parametrize("path", ["../out.txt", ".git/config", "link/out.txt"])
def test_a_played_change_stays_in_the_workspace(bench, path):
    bench.record(
        call("bash", command="ln -s .. link"), call("write", file_path="x.txt", content="x"), "Done.", settings=DANGER
    )
    file = bench.tape / "conversation.yaml"
    file.write_text(file.read_text().replace("- path: x.txt", f"- path: {path}"))
    assert "workspace" in bench.differs(settings=DANGER)
    assert not (bench.workspace / path).exists()


def test_pytest_fail_in_a_tool_reaches_the_caller(bench):
    class Log:
        def append(self, order):
            pytest.fail("Wrong order.")

    bench.record(call("refund", order=7), "Done.", **refunder())
    with pytest.raises(pytest.fail.Exception, match="Wrong order"):
        bench.run(**refunder(log=Log()))


def test_a_program_runs_and_its_calls_are_played(bench):
    parts = refunder(log=(log := []))
    parts["settings"] |= {"tool_presentation": "code"}
    bench.record(call("run_code", code="print(refund(order=3), write(file_path='a', content='b'))"), "Done.", **parts)
    assert bench.run(how={"match": "exact"}, **parts).text == "Done."
    assert (log, (bench.workspace / "a").read_text()) == ([3, 3], "b")


def test_the_verifiers_subagent_is_played(bench):
    settings = DANGER | {"verifier.enabled": True}
    writes = [call("write", file_path=f"{name}.py", content="pass\n") for name in "abcde"]
    bench.record(writes, "Done.", call("read", file_path="a.py"), "VERDICT: PASS", settings=settings)
    assert "subagent/run" in bench.stored
    assert bench.run(settings=settings, how={"match": "exact"}).stop_reason == "completed"


def test_a_session_is_resumed_and_forked_and_saves_no_memory(bench):
    async def talk(model):
        parts = bench.fresh(model) | {"store": fc_agent.FileStore(bench.workspace.parent / "sessions")}
        with Cassette(bench.tape, "once") as tape:
            async with fc_agent.open_harness(DANGER, cassette=tape, **parts) as harness:
                first = await (await harness.create(bench.workspace)).run("One.")
            async with fc_agent.open_harness(DANGER, cassette=tape, **parts) as harness:
                agent = await harness.resume(first.session_id)
                await agent.configure({"model": "large"})
                texts = (
                    (await agent.run("Two.")).text,
                    (await (await harness.fork(first.session_id)).run("Three.")).text,
                )
        return *texts, [each.name for each in bench.workspace.parent.glob("home/**/*.md")]

    remember = call("memory", action="save", text="The sky is blue.", name="sky")
    assert trio.run(talk, ScriptedModel([remember, "1", "2", "3"])) == ("2", "3", ["sky.md"])
    assert trio.run(talk, None) == ("2", "3", [])


def test_modes_and_bad_input(bench):
    assert "--fc-record=once" in bench.differs()
    with pytest.raises(KeyError), Cassette(bench.tape, "once") as tape:
        fc_agent.run("Go.", bench.root, cassette=tape, **bench.fresh(ScriptedModel(["Done."])))
        raise KeyError
    assert not bench.tape.exists()
    bench.record("Done.")
    with pytest.raises(CassetteMismatch, match="not used up"), Cassette(bench.tape) as tape:
        pass
    for wrong in ({"mode": "all"}, {"match": "loose"}, {"scrub": ["("]}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            Cassette(bench.tape, **wrong)
    with pytest.raises(TypeError, match="not a cassette"):
        fc_agent.run("Go.", cassette=str(bench.tape))
    for path in bench.tape.iterdir():  # As git checks it out on Windows.
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert bench.run(how={"match": "exact"}).text == "Done."
    for text in ("- agent: [model: {heading: 9}]", "- agent: [song: {}]", "{", "7"):
        (bench.tape / "conversation.yaml").write_text(text)
        with pytest.raises(SettingsError, match="damaged"):
            bench.run()


@given(st.lists(st.text(" \t\n\r#:-|'\"a\x85\u2028\ufeff\x1bé😀") | st.text()))
def test_any_text_survives_the_files(texts):
    value = [{"a": {"b": text}, text: [text]} for text in texts]
    assert from_yaml(as_yaml(value)) == value


def test_the_pytest_plugin_imports_nothing_heavy():
    code = "import sys, pytest; before = {*sys.modules}; import fc_agent.testing.pytest_plugin; import json; "
    code += "print(json.dumps(sorted({*sys.modules} - before)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert loaded == ["fc_agent", "fc_agent.testing", "fc_agent.testing.pytest_plugin"]
