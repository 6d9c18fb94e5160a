"""`SqlStore` on both databases, and what every store has to do."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

import fc_agent
from fc_agent import DamagedJournal, FileStore, NoSuchSession, SessionError, SessionInfo, SqlStore, tool
from fc_agent.testing import Cassette, check_store
from fc_core.messages import ToolCall
from fc_core.testing import ScriptedHost, call
from support import postgres
from support.embedding import Model, harness_for

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return f"sqlite:///{tmp_path}/s.db" if request.param == "sqlite" else request.getfixturevalue("postgresql")


def execute(url, statement):
    if url.startswith("postgresql"):
        postgres.execute(url, statement)
    else:
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
            connection.execute(statement)


def lose_claims(url):
    if url.startswith("postgresql"):
        postgres.cut_connections(url)
    else:
        shutil.rmtree(f"{url.removeprefix('sqlite:///')}-claims")


class DictStore:
    """As a user would have written it for the first release."""

    def __init__(self):
        self.kept, self.open_by = {}, {}

    async def create(self, info):
        if info.id in self.kept:
            raise SessionError("exists")
        self.kept[info.id] = info, []
        return (await self.open(info.id))[0]

    async def open(self, session_id):
        info, records = await self.read(session_id)
        if session_id in self.open_by:
            raise SessionError("in use")
        self.open_by[session_id] = journal = DictJournal(self, session_id)
        return journal, info, records

    async def read(self, session_id):
        if session_id not in self.kept:
            raise NoSuchSession(session_id)
        return self.kept[session_id][0], list(self.kept[session_id][1])

    async def delete(self, session_id):
        self.kept.pop(session_id, None)


class DictJournal:
    directory = None

    def __init__(self, store, session_id):
        self.store, self.id = store, session_id

    async def append(self, record, *, sync):
        self.store.kept[self.id][1].append(record)

    async def sync(self):
        pass

    async def close(self):
        if self.store.open_by.get(self.id) is self:
            del self.store.open_by[self.id]


async def test_sql_stores_conform(url):
    await check_store(store := SqlStore(url), SqlStore(url))
    assert not list(store.sessions())


async def test_other_stores_conform(tmp_path):
    await check_store(FileStore(tmp_path), FileStore(tmp_path))
    await check_store(store := DictStore())
    assert not store.kept and not list(tmp_path.iterdir())


class Unlocked(DictStore):
    async def open(self, session_id):
        self.open_by.pop(session_id, None)
        return await super().open(session_id)


class Unordered(DictStore):
    async def read(self, session_id):
        info, records = await super().read(session_id)
        return info, sorted(records, key=lambda each: str(each.seq))


class Hoarding(DictStore):
    async def delete(self, session_id):
        pass


class Unlisted(DictStore):
    async def sessions(self):
        return [SessionInfo(id=each) for each in self.kept]


@pytest.mark.parametrize(
    ("broken", "duty"), [(Unlocked, "one writer"), (Unordered, "in order"), (Hoarding, "is gone"), (Unlisted, "lists")]
)
async def test_the_check_names_the_duty_that_a_store_fails(broken, duty):
    with pytest.raises(AssertionError, match=duty):
        await check_store(broken())


async def test_of_many_servers_that_start_together_one_gets_a_session(url):
    won = []

    async def attempt(method, given):
        try:
            won.append(await method(given))
        except SessionError as error:
            assert "exists already" in str(error) or "in use" in str(error)

    stores = [SqlStore(url) for _ in range(5)]
    async with trio.open_nursery() as nursery:
        for store in stores:
            nursery.start_soon(attempt, store.create, SessionInfo(id="s"))
    await won.pop().close()
    async with trio.open_nursery() as nursery:
        for store in stores:
            nursery.start_soon(attempt, store.open, "s")
    [(journal, _, _)] = won
    await journal.close()


async def test_a_killed_writer_frees_its_session(url):
    code = "import fc_agent as f, sys, trio; s = f.SqlStore(sys.argv[1]); trio.run(s.create, f.SessionInfo(id='s'))"
    argv = [sys.executable, "-c", f"{code}; print(flush=True); input()", url]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(SessionError, match="in use"):
            await SqlStore(url).open("s")
        writer.kill()
    await (await SqlStore(url).open("s"))[0].close()


async def test_a_writer_that_lost_its_claim_writes_and_runs_nothing(tmp_path, url):
    made = []
    refund = tool(name="refund", needs_approval=True)(lambda: made.append(1) or "Refunded.")
    model, parts = Model(call("refund", "c1")), {"tools": [refund], "approve": fc_agent.DEFER}
    async with harness_for(tmp_path, model, {"profile": "bare"}, store=SqlStore(url), **parts) as first:
        stale = await first.create(session_id="s")
        await stale.run("Refund.")
        lose_claims(url)
        async with harness_for(tmp_path, model, store=SqlStore(url), **parts) as second:
            await (await second.resume("s")).answer("c1", True)
        _, before = await SqlStore(url).read("s")
        with pytest.raises(fc_agent.StorageError, match="Another writer has taken over"):
            await stale.answer("c1", True)
    assert made == [1] and (await SqlStore(url).read("s"))[1] == before


async def test_a_writer_outlives_its_connections_if_nobody_took_over(postgresql):
    journal = await SqlStore(postgresql).create(SessionInfo(id="s"))
    (host := ScriptedHost()).send("Hello.")
    await journal.append(host.records[0], sync=True)
    postgres.cut_connections(postgresql)
    await journal.append(host.records[1], sync=True)
    with pytest.raises(SessionError, match="in use"):
        await SqlStore(postgresql).open("s")
    await journal.close()


@tool(read_only=True)
def report() -> str:
    return "".join(f"line {number}\n" for number in range(1, 20_001))


async def paged_after_a_resume(tmp_path, store, *, fork=False):
    model = Model(call("report", "c1"), "Read.", ToolCall("c2", "output", {"id": "c1", "offset": 10_000}))
    async with harness_for(tmp_path, model, store=store, tools=[report]) as harness:
        async with await harness.create(tmp_path) as agent:
            await agent.run("Report.")
        await (await (harness.fork if fork else harness.resume)(agent.session_id)).run("And the middle?")
    return model.results[-1]


@pytest.mark.parametrize("fork", [False, True])
async def test_long_output_is_in_the_database(tmp_path, url, fork):
    assert "line 10000" in (page := await paged_after_a_resume(tmp_path, SqlStore(url), fork=fork)), page
    assert "ends before" not in page


async def test_long_output_that_a_store_did_not_keep_is_an_error(tmp_path):
    assert "was not kept" in await paged_after_a_resume(tmp_path, DictStore())


async def lists_by_metadata(tmp_path, store):
    async with harness_for(tmp_path, Model(call("agent", prompt="Look.")), store=store) as harness:
        for name, metadata in {"a": {"owner": "ann", "plan": 1}, "b": {"owner": "ann' OR ''='"}, "c": None}.items():
            await harness.create(tmp_path, session_id=name, metadata=metadata)
        await harness.agents["a"].run("Delegate.")
        await harness.fork("a", session_id="d")
        assert [each.id for each in await harness.sessions(owner="ann")] == ["d", "a"]
        assert [each.id for each in await harness.sessions(owner="ann' OR ''='")] == ["b"]
        assert await harness.sessions(owner="ann", plan="1") == await harness.sessions(owner=None) == []
        assert len(await harness.sessions()) == 4
        with pytest.raises(TypeError, match="metadata"):
            await harness.create(tmp_path, metadata={"owner": object()})


async def test_sessions_are_listed_by_metadata(tmp_path, url):
    await lists_by_metadata(tmp_path, SqlStore(url))


async def test_so_are_those_of_other_stores(tmp_path):
    await lists_by_metadata(tmp_path, FileStore(tmp_path / "s"))
    await lists_by_metadata(tmp_path, None)
    async with harness_for(tmp_path, Model(), store=DictStore()) as harness:
        with pytest.raises(SessionError, match="does not list"):
            await harness.sessions()


async def test_damage_and_a_newer_schema_are_refused(tmp_path, url):
    async with harness_for(tmp_path, Model(), {"store": url}) as harness:
        await (await harness.create(tmp_path, session_id="s")).run("Hello.")
    execute(
        url, "UPDATE fc_agent_records SET line = substr(line, 9) WHERE seq = (SELECT max(seq) FROM fc_agent_records)"
    )
    for _ in range(2):  # The failure frees the claim.
        with pytest.raises(DamagedJournal):
            await SqlStore(url).open("s")
    execute(url, "UPDATE fc_agent_schema SET version = 2")
    with pytest.raises(SessionError, match=r"schema version 2.*Upgrade"):
        await SqlStore(url).read("s")


@pytest.mark.parametrize("given", ["sessions.db", "sqlite://", "mysql://u:hunter2@h/d", "postgresql://u:a@hunter2@h/d"])
async def test_a_url_that_cannot_work_is_refused_at_once(given):
    with pytest.raises(fc_agent.SettingsError) as raised:
        SqlStore(given)
    assert "hunter2" not in str(raised.value)


async def test_the_command_reads_the_store_and_its_password_stays_secret(cli, tmp_path, postgresql):
    settings, model = {"store": postgresql, "mode": "danger"}, Model(call("bash", command="env; cat url"), "Seen.")
    cli.write("url", postgresql)
    with Cassette(tmp_path / "tape", "once") as tape:
        async with harness_for(tmp_path, model, settings, {"DATABASE_URL": postgresql}, cassette=tape) as harness:
            await (await harness.create(cli.workspace, session_id="abc")).run("Look around.")
    cli.settings(store=postgresql)
    commands = ["sessions list --json", "sessions show ab", "trace", "replay abc", "backtest --json", "config"]
    finished = [cli(*each.split()) for each in commands]
    assert [each.returncode for each in finished] == [0] * len(commands), finished
    [listed] = json.loads(finished[0].stdout)
    assert (listed["first_prompt"], listed["stop_reason"]) == ("Look around.", "completed")
    assert "Seen." in finished[1].stdout and "bash" in finished[2].stdout
    assert json.loads(finished[4].stdout)["sessions"] == 1

    refused = cli("sessions", "list", env={"FC_AGENT_STORE": f"{postgresql}_missing"})
    assert refused.returncode and "Cannot use the store postgresql://tests@127.0.0.1" in refused.stderr
    cli.write(".fc-agent/settings.json", json.dumps({"store": postgresql}))
    finished.append(cli("trust", "--show"))
    assert "127.0.0.1" in finished[-1].stdout
    stored = [await SqlStore(postgresql).read("abc"), SqlStore(postgresql), finished, refused]
    stored += [path.read_bytes() for path in (tmp_path / "tape").rglob("*") if path.is_file()]
    assert postgres.PASSWORD not in repr(stored)
