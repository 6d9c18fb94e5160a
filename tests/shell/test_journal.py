import errno
import os
import shutil
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import pytest
import zstandard

from fc_agent import FileStore, SessionError, SessionInfo, StorageError, open_harness, tool
from fc_agent.storage import files
from fc_agent.storage.base import DamagedJournal
from fc_agent.storage.forks import records_until, write_fork
from fc_agent.storage.summaries import summary_of
from fc_core.events import TurnEnded
from fc_core.messages import AssistantMessage, Text, ToolCall, UserMessage
from fc_core.outcomes import Answer
from fc_core.transcript import flaw_in

pytestmark = pytest.mark.anyio


class Bench:
    """A real store, and a model that answers "Act." by calling the tool `act`. `log` has what reached the world."""

    def __init__(self, root):
        self.root, self.store, self.log, self.seen = root, FileStore(root / "sessions"), [], ()
        self.journal = root / "sessions" / "s" / "journal.jsonl"

    def harness(self):
        async def model(request, attempt):
            self.log.append("request")
            self.seen = request.messages
            assert not flaw_in(request.messages)
            acts = getattr(request.messages[-1], "text", "") == "Act."
            return Answer(AssistantMessage((ToolCall("c", "act") if acts else Text("Ça va ✓"),)))

        @tool
        async def act() -> None:
            self.log.append("act")

        settings = {"tools": ["act"], "system_prompt": "Hi.", "mode": "danger"}
        environ = {"FC_AGENT_HOME": str(self.root), "HOME": str(self.root)}
        return open_harness(settings, tools=[act], providers={"m": model}, store=self.store, environ=environ)

    async def record(self, *prompts):
        async with self.harness() as harness:
            agent = await harness.create(self.root, session_id="s")
            for prompt in prompts:
                assert (await agent.run(prompt)).stop_reason == "completed"
        return self.journal.read_bytes()

    async def resume(self, session_id="s"):
        async with self.harness() as harness:
            agent = await harness.resume(session_id, cwd=self.root)
            assert (await agent.run("Go on.")).stop_reason == "completed"
        return [each.text for each in self.seen if isinstance(each, UserMessage) and each.source == "user"]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


async def test_a_journal_cut_at_any_byte_loads_and_resumes(bench):
    """Cuts within a line load the same records, so only some are resumed unless FC_AGENT_TEST_EVERY_BYTE is set."""
    data = await bench.record("Act.")
    _, whole = await bench.store.read("s")
    ends = list(accumulate(map(len, data.splitlines(keepends=True))))
    resumed = {0, *(end + shift for end in ends for shift in (-40, -2, -1, 0, 1))}
    for size in range(len(data) + 1):
        bench.journal.unlink()
        bench.journal.write_bytes(data[:size])
        kept = whole[: sum(end - 1 <= size for end in ends[1:])]
        assert (await bench.store.read("s"))[1] == kept
        if size in resumed or os.environ.get("FC_AGENT_TEST_EVERY_BYTE"):
            assert summary_of(bench.store, "s").problem is None
            bench.log.clear()
            assert (await bench.resume())[-1] == "Go on."
            assert bench.log == ["request"]
            _, after = await bench.store.read("s")
            assert after[: len(kept)] == kept
            assert isinstance(after[-1].events[-1], TurnEnded)


async def test_a_torn_tail_is_set_aside(bench):
    data = await bench.record("One.")
    bench.journal.write_bytes(data + b"\0" * 5000)
    assert await bench.resume() == ["One.", "Go on."]
    assert b"\0" not in bench.journal.read_bytes()
    assert bench.journal.with_name(f"torn-at-{len(data)}").read_bytes() == b"\0" * 5000


@pytest.mark.parametrize("harm", [lambda line: line.replace(b"e", b"E", 1), lambda line: b"", lambda line: line[:30]])
async def test_damage_before_the_tail_is_reported_with_its_line_and_left_alone(bench, harm):
    lines = (await bench.record("Act.", "Two.")).splitlines(keepends=True)
    for at in range(len(lines) - 2):
        bench.journal.write_bytes(damaged := b"".join([*lines[:at], harm(lines[at]), *lines[at + 1 :]]))
        with pytest.raises(DamagedJournal, match=f"damaged at line {at + 1}:"):
            await bench.store.open("s")
        assert bench.journal.read_bytes() == damaged


async def test_several_bad_records_at_the_end_are_damage_and_not_a_torn_tail(bench):
    bench.journal.write_bytes((await bench.record("One.")).replace(b'"seq"', b'"SEQ"'))
    with pytest.raises(DamagedJournal, match="line 2:"):
        await bench.store.open("s")


async def test_opening_gives_the_records_that_reading_gives(bench):
    await bench.record("Act.", "Two.")
    _, read = await bench.store.read("s")
    journal, _, opened = await bench.store.open("s")
    await journal.close()
    assert (list(opened), opened[-1], opened[1:3]) == (read, read[-1], read[1:3])


async def test_a_newer_format_is_refused(bench):
    bench.journal.write_bytes(newer := (await bench.record("One.")).replace(b'"format":1', b'"format":2'))
    with pytest.raises(SessionError, match=r"format 2.*Upgrade"):
        await bench.store.open("s")
    assert bench.journal.read_bytes() == newer


async def test_crlf_line_ends_are_no_damage(bench):
    bench.journal.write_bytes((await bench.record("One.")).replace(b"\n", b"\r\n"))
    assert await bench.resume() == ["One.", "Go on."]


async def test_the_lock_dies_with_its_process(bench):
    await bench.record("One.")
    holder = "import sys, trio, fc_agent; trio.run(fc_agent.FileStore(sys.argv[1]).open, 's'); print(flush=1); input()"
    argv = [sys.executable, "-c", holder, bench.store.root]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for use in (bench.store.open, bench.store.archive, bench.store.delete):
            with pytest.raises(SessionError, match="in use"):
                await use("s")
        process.kill()
    assert await bench.resume() == ["One.", "Go on."]


async def test_an_archive_opens_like_any_other_and_keeps_its_place(bench):
    await bench.record("One.")
    before = await bench.store.read("s")
    os.utime(bench.journal, (1000, 1000))
    await (await bench.store.create(SessionInfo(id="newer"))).close()
    await bench.store.archive("s")
    await bench.store.archive("s")
    assert not bench.journal.exists()
    assert await bench.store.read("s") == before
    assert [info.id for info in bench.store.sessions()] == ["newer", "s"]
    assert summary_of(bench.store, "s").updated == 1000
    assert await bench.resume() == ["One.", "Go on."]
    assert not bench.journal.with_name(files.ARCHIVE).exists()


async def test_an_archive_need_not_state_its_size_but_must_be_whole(bench):
    packed = zstandard.ZstdCompressor(write_content_size=False).compress(await bench.record("One."))
    bench.journal.unlink()
    archive = bench.journal.with_name(files.ARCHIVE)
    archive.write_bytes(packed[:-9])
    with pytest.raises(SessionError, match="cannot be unpacked"):
        await bench.store.open("s")
    archive.write_bytes(packed)
    assert await bench.resume() == ["One.", "Go on."]


async def test_all_is_synced_before_a_request_a_change_and_the_end_of_a_turn(bench, monkeypatch):
    def sync(descriptor):
        os.fsync(descriptor)
        last = bench.journal.read_text().splitlines()[-1]
        bench.log.extend(kind for kind in ("request/sent", "tool/start", "turn/end") if f'"{kind}"' in last)

    async with bench.harness() as harness:
        agent = await harness.create(bench.root, session_id="s")
        monkeypatch.setattr(files, "_fsync", sync)
        await agent.run("Act.")
        assert bench.log == ["request/sent", "request", "tool/start", "act", "request/sent", "request", "turn/end"]


@pytest.mark.parametrize(
    ("good_syncs", "happened"),
    [(0, []), (1, ["request"]), (2, ["request", "act"]), (3, ["request", "act", "request"])],
)
async def test_what_cannot_be_synced_does_not_happen(bench, monkeypatch, good_syncs, happened):
    allowed = iter(range(good_syncs))

    def sync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.EIO, "Input/output error")
        os.fsync(descriptor)

    with monkeypatch.context() as patch:
        async with bench.harness() as harness:
            agent = await harness.create(bench.root, session_id="s")
            patch.setattr(files, "_fsync", sync)
            try:
                result = await agent.run("Act.")
                assert (result.stop_reason, result.error.kind) == ("error", "storage")
            except StorageError:
                assert good_syncs == 0
    assert bench.log == happened
    await bench.resume()
    assert bench.log == [*happened, "request"]


async def test_a_stored_fork_takes_no_queued_input_and_has_its_own_files(bench):
    async with bench.harness() as harness:
        agent = await harness.create(bench.root, session_id="s")
        await agent.run("One.")
        await agent.inject("Queued.")
    (bench.journal.parent / "outputs").mkdir(exist_ok=True)
    (bench.journal.parent / "outputs" / "long.txt").write_text("long")
    source, records = await bench.store.read("s")
    fork = await write_fork(bench.store, source, records_until(records, None))
    assert await bench.resume() == ["One.", "Queued.", "Go on."]
    shutil.rmtree(bench.journal.parent)
    assert await bench.resume(fork) == ["One.", "Go on."]
    assert Path(bench.store.root, fork, "outputs", "long.txt").read_text() == "long"


async def test_a_summary_finds_the_ends_of_lines_longer_than_its_reads(bench):
    await bench.record(first := "é" * 100_000, '"turn/end" ' * 30_000)
    lines = bench.journal.read_bytes().splitlines(keepends=True)
    bench.journal.write_bytes(b"".join(lines[:-1]) + lines[-2][:-9])
    summary = summary_of(bench.store, "s")
    assert (summary.first_prompt, summary.turns, summary.stop_reason, summary.problem) == (first, 2, None, None)
