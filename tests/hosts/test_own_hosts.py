"""The example hosts and the trio shell: the same transcript, and the conformance check."""

import ast
import asyncio
import runpy
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pytest
import trio

import fc_core
from fc_agent import Tool, open_harness
from fc_agent.storage.base import MemoryJournal, SessionInfo
from fc_core import decode_record, effects, encode_record, inputs, outcomes
from fc_core.policies import Approval, Approve, default_policies
from fc_core.testing import Checker, Violation, check_host
from fc_core.usage import NO_USAGE
from support import host_scenario as scenario
from support.provider import Provider, call, cut, say

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
NAMES = ["sync_host.py", "asyncio_host.py"]
SyncHost, AsyncioHost = (runpy.run_path(str(EXAMPLES / name))["Host"] for name in NAMES)


def run_example(name, provider, root, prompt=scenario.PROMPT):
    command = [sys.executable, EXAMPLES / name, provider.url, "test", root / "journal", prompt]
    environ = {"PYTHONUTF8": "1", "API_KEY": "test-key"}
    return subprocess.check_output(command, cwd=root / "work", env=environ, encoding="utf-8", timeout=60).strip()


def checked_state(journal):
    checker = Checker(default_policies())
    for line in journal.read_bytes().splitlines():
        checker.observe(decode_record(line).unwrap())
    return checker.state


@pytest.mark.parametrize("name", [*NAMES, "trio"])
def test_every_host_yields_the_same_transcript(name, tmp_path):
    async def in_the_shell():
        settings = scenario.SETTINGS | {"base_url": provider.url}
        async with open_harness(settings, environ={"FC_AGENT_HOME": str(tmp_path / "home")}) as harness:
            agent = await harness.create(tmp_path / "work")
            return (await agent.run(scenario.PROMPT)).text, agent.state

    scenario.create_files(tmp_path / "work")
    with Provider(scenario.script()) as provider:
        if name == "trio":
            text, state = trio.run(in_the_shell)
        else:
            text, state = run_example(name, provider, tmp_path), checked_state(tmp_path / "journal")
    assert (text, provider.refused, len(provider.requests)) == (scenario.ANSWER, [], scenario.REQUESTS)
    assert scenario.of_request(provider.requests[-1]) == scenario.of_transcript(state) == scenario.EXPECTED


@pytest.mark.parametrize("name", NAMES)
def test_an_example_keeps_to_its_workspace_and_resumes_a_torn_journal(name, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "outside").write_text("private")
    (tmp_path / "work" / "link").symlink_to(tmp_path / "outside")
    (tmp_path / "work" / ".env").write_text("private")
    reads = say(*(call("read", file_path=path) for path in ("../outside", "link", ".env", "missing")))
    with Provider([reads, cut("Dropped."), "First.", "Second."]) as provider:
        assert run_example(name, provider, tmp_path) == "First."
        with (tmp_path / "journal").open("ab") as journal:
            journal.write(b'{"seq": 9')
        assert run_example(name, provider, tmp_path, "Again.") == "Second."
    *denied, missing = provider.requests[-1].results
    assert ["needs approval" in each for each in denied] == [True] * 3
    assert "FileNotFoundError" in missing
    provider.assert_prefix_stable()
    assert checked_state(tmp_path / "journal").turn.number == 2
    assert (tmp_path / "journal").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_short_and_uses_only_the_public_core(name):
    source = (EXAMPLES / name).read_text(encoding="utf-8")
    assert len(source.splitlines()) < 100
    assert "fc_agent" not in source
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fc_core"):
            listed = getattr(import_module(node.module), "__all__", None)
            assert node.module == "fc_core" or f"`{node.module.removeprefix('fc_core.')}`" in fc_core.__doc__
            for each in node.names:
                assert listed is None or each.name in listed or f"`{each.name}`" in fc_core.__doc__


def journal_of(trial):
    journal = tempfile.TemporaryFile()  # noqa: SIM115
    journal.writelines(encode_record(record) + b"\n" for record in trial.records)
    return journal


def sync_adapter(trial, fault=object):
    class OnTrial(SyncHost):
        append, complete = staticmethod(trial.append), staticmethod(trial.complete)

        def run_tool(self, call):
            done = trial.run_tool(call)
            if trial.interrupts(call):
                raise KeyboardInterrupt
            return done

    host = OnTrial if fault is object else type("Broken", (fault, OnTrial), {})
    with journal_of(trial) as journal:
        host(journal, None, trial.change, trial.policies).run(trial.prompt)


def asyncio_adapter(trial, obeys_abort=True):
    class OnTrial(AsyncioHost):
        append = staticmethod(trial.append)

        async def complete(self, request):
            return trial.complete(request)

        async def run_tool(self, call):
            done = trial.run_tool(call)
            if trial.interrupts(call):
                self.feed(inputs.Cancel)
                try:
                    await asyncio.sleep(2)
                except asyncio.CancelledError:
                    if obeys_abort:
                        raise
            return done

    async def main():
        with journal_of(trial) as journal:
            await OnTrial(journal, None, trial.change, trial.policies).run(trial.prompt)

    asyncio.run(main())


def shell_adapter(trial, root):
    class Journal(MemoryJournal):
        async def append(self, record, sync):
            trial.append(record, sync)

    class Store:
        async def create(self, info):
            return Journal()

        async def open(self, session_id):
            return Journal(), SessionInfo(id=session_id, created=0, cwd=str(root)), trial.records

        async def delete(self, session_id):
            pass

    async def model(request, attempt):
        reply, attempt.usage = trial.complete(request)
        return reply

    async def main():
        async def run_tool(arguments, context):
            done = trial.run_tool(call := agent.state.turn.slot(context.call_id).call)
            if trial.interrupts(call):
                agent.cancel()
                await trio.sleep(2)
            return done

        built_in = {policy.name for policy in default_policies()}
        async with open_harness(
            tools=[Tool(spec, run_tool) for spec in trial.change.tools],
            policies=[policy for policy in trial.policies if policy.name not in built_in],
            providers={"trial": model},
            store=Store(),
            environ={"FC_AGENT_HOME": str(root / "home")},
        ) as harness:
            agent = await (harness.resume("trial") if trial.records else harness.create(root, session_id="trial"))
            await agent.run(trial.prompt)

    trio.run(main)


@pytest.mark.parametrize("host", ["sync", "asyncio", "trio"])
def test_the_hosts_conform(host, tmp_path):
    adapters = {"sync": sync_adapter, "asyncio": asyncio_adapter, "trio": lambda trial: shell_adapter(trial, tmp_path)}
    tried = []
    check_host(lambda trial: tried.append(adapters[host](trial)))
    assert len(tried) == 7


class NeverSyncs:
    def append(self, record, sync):
        super().append(record, False)


class JournalsLate:
    late = None

    def append(self, record, sync):
        if self.late:
            super().append(*self.late)
        self.late = record, sync


class RunsToolsTwice:
    def run_tool(self, call):
        super().run_tool(call)
        return super().run_tool(call)


class LosesAnOutcome:
    def feed(self, kind, *values):
        if not isinstance(values[-1], outcomes.ToolDone):
            super().feed(kind, *values)


class DropsUsage:
    def complete(self, request):
        return super().complete(request)[0], NO_USAGE


class NeverSleeps:
    def perform(self, work):
        return [outcomes.Done()] if isinstance(work, effects.Sleep) else super().perform(work)


class ApprovesAll:
    def perform(self, work):
        return [Approval("once")] if isinstance(getattr(work, "request", None), Approve) else super().perform(work)


class PretendsToKnow:
    def perform(self, work):
        try:
            return super().perform(work)
        except NotImplementedError:
            return [outcomes.Done()]


class NeverRecovers:
    def feed(self, kind, *values):
        super().feed(inputs.Configure if kind is inputs.Recover else kind, *values)


@pytest.mark.parametrize(
    ("fault", "invariant", "story"),
    [
        (NeverSyncs, "durability", "tools"),
        (JournalsLate, "durability", "tools"),
        (RunsToolsTwice, "no side effect twice", "tools"),
        (LosesAnOutcome, "one outcome", "tools"),
        (DropsUsage, "usage", "tools"),
        (NeverSleeps, "progress", "retry"),
        (PretendsToKnow, "progress", "unknown request"),
        (ApprovesAll, "permission", "approval"),
        (NeverRecovers, "one outcome", "recovery"),
    ],
)
def test_a_broken_host_fails(fault, invariant, story):
    with pytest.raises(Violation, match=f"story: {story}") as caught:
        check_host(lambda trial: sync_adapter(trial, fault))
    assert caught.value.invariant == invariant


def test_a_host_that_does_not_stop_an_aborted_call_fails():
    with pytest.raises(Violation, match="ran to its end"):
        check_host(lambda trial: asyncio_adapter(trial, obeys_abort=False))
