"""What release bc40c26 stored must still work. Only the command and the public API are used here."""

import json
from contextlib import asynccontextmanager

import pytest

from compat.stored import FIXTURE, abridged, conversation, copy_to, listing, spending, timeline
from fc_agent import FileStore, open_harness
from fc_core import replay
from fc_core.policies import default_policies
from support.provider import Provider, call

pytestmark = pytest.mark.anyio

SESSIONS = json.loads((FIXTURE / "sessions.json").read_text())
NAMES = {session: name for name, session in SESSIONS.items()}
WITH_SUBAGENTS = sorted(path.name for path in (FIXTURE / "home" / "sessions").iterdir())
UNDONE_BY_A_FULL_REWIND = {
    "compaction_under_pressure": {"pressure.txt": None},
    "compaction_after_overflow": {"overflow.txt": None},
    "compaction_on_request": {"request.txt": None},
    "subagent": {"label.txt": None},
    "hook_that_halts": {"allowed.txt": None},
    "verify_gate": {"verify.txt": "first\n"},
    "verifier_gate": {"parts/a.txt": None, "parts/b.txt": None, "parts/c.txt": None},
    "plan_mode": {"planned.txt": None},
    "crash": {"crash.txt": "first\n"},
    "archive": {"archive.txt": "first\n"},
    "undo": {"undo.txt": "first\n", "made/deep/new.txt": None},
}


@pytest.fixture
def old(tmp_path):
    return copy_to(tmp_path.resolve())


def expected(name):
    return [json.loads(line) for line in (FIXTURE / "expected" / f"{name}.jsonl").read_text().splitlines()]


def as_far_as(model, value):
    """`value` without the keys that `model` lacks, since a later version may report more."""
    if isinstance(model, dict) and isinstance(value, dict):
        return {key: as_far_as(model[key], each) for key, each in value.items() if key in model}
    if isinstance(model, list) and isinstance(value, list) and len(model) == len(value):
        return list(map(as_far_as, model, value))
    return value


def assert_as_released(name, rows):
    assert as_far_as(expected(name), rows) == expected(name)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


async def divergence_in(home, session):
    _, records = await FileStore(home / "sessions").read(session)
    assert records
    return replay(records, default_policies())


@asynccontextmanager
async def harness_of(old, provider):
    route = {"provider": "openai-chat", "model": "test", "base_url": provider.url}
    async with open_harness(route, store=FileStore(old.home / "sessions"), environ=old.env) as harness:
        yield harness
    assert provider.refused == []


async def resumed(old, name, *replies):
    """The requests of one more turn, which must complete and then replay together with the old ones."""
    with Provider([*replies, "Gone on."]) as provider:
        async with harness_of(old, provider) as harness:
            agent = await harness.resume(SESSIONS[name])
            result = await agent.run("Go on.")
    assert (result.stop_reason, result.text) == ("completed", "Gone on.")
    assert await divergence_in(old.home, SESSIONS[name]) is None
    return provider.requests


def test_the_sessions_are_listed(old):
    listed = listing(old)
    assert sorted(listed) == WITH_SUBAGENTS
    assert_as_released("listing", [listed])


@pytest.mark.parametrize("name", SESSIONS)
def test_a_session_is_shown_and_traced(old, name):
    assert_as_released(f"conversations/{name}", conversation(old, SESSIONS[name]))
    assert_as_released(f"timelines/{name}", timeline(old, SESSIONS[name]))


@pytest.mark.parametrize("name", ["compaction_under_pressure", "verifier_gate"])
def test_the_views_for_people_open_it(old, name):
    prompt = expected(f"conversations/{name}")[0]["text"]
    for command in (["sessions", "show"], ["sessions", "export"], ["trace"]):
        shown = old(*command, SESSIONS[name])
        assert (shown.returncode, shown.stderr) == (0, "")
        assert prompt[:15] in shown.stdout


@pytest.mark.parametrize("session", WITH_SUBAGENTS, ids=NAMES.get)
async def test_a_session_replays_identically(session):
    assert await divergence_in(FIXTURE / "home", session) is None


def test_the_command_replays_an_archive_and_finds_where_another_mode_differs(old):
    assert old("replay", SESSIONS["archive"]).returncode == 0
    varied = old("replay", SESSIONS["approvals"], "--set", "mode=plan")
    assert varied.returncode == 1
    assert "printf project" in varied.stdout


@pytest.mark.parametrize("name", SESSIONS)
async def test_a_session_is_resumed_with_its_history_and_nothing_runs_again(old, name):
    before = files_in(old.workspace)
    [request] = await resumed(old, name)
    history = expected(f"conversations/{name}")
    sent = [(each["role"], abridged(each["text"])) for each in request.messages]
    prompts = [each["text"] for each in history if each["role"] == "user"]
    assert [text for role, text in sent if role == "user" and text in prompts] == prompts
    assert ("tool", [each["text"] for each in history if each["role"] == "tool"][-1]) in sent
    assert files_in(old.workspace) == before


@pytest.mark.parametrize("name", [name for name in SESSIONS if name.startswith("compaction")])
async def test_a_compacted_history_stays_compacted(old, name):
    [request] = await resumed(old, name)
    assert "the missing crate is in none of them" in request.text
    assert "ledger 0.." not in request.text


async def test_pruned_and_cut_results_can_still_be_read(old):
    wanted = [{"id": "call_1_0", "limit": 1}, {"id": "counted", "offset": 1000, "limit": 1}]
    first, *_, last = await resumed(old, "pruning", *(call("output", raw=json.dumps(each)) for each in wanted))
    assert "ledger 0.." not in first.text
    assert "\n1000\n" not in first.text
    assert "ledger 0.." in last.results[-2]
    assert "1000" in last.results[-1].split()


async def test_a_crash_is_repaired(old):
    [request] = await resumed(old, "crash")
    assert "TOOL_OUTCOME_UNKNOWN" in request.results[-2]
    assert "TOOL_NOT_STARTED" in request.results[-1]


async def test_the_model_is_told_once_of_each_lost_job(old):
    [request] = await resumed(old, "job_lost")
    jobs = [result.split()[2].rstrip(".") for result in request.results if result.startswith("Started job")]
    told = [each["text"] for each in request.messages if each["role"] == "user"]
    assert [sum(f" {job} " in text for text in told) for job in jobs] == [1, 1]


@pytest.mark.parametrize(("name", "ran"), [("approvals", ["project", "session"]), ("denial", ["project"])])
async def test_approvals_are_remembered_for_the_project_and_for_their_session(old, name, ran):
    words = ["project", "session", "never"]
    *_, last = await resumed(old, name, *(call("bash", command=f"printf {word}") for word in words))
    assert [word for word, result in zip(words, last.results[-3:], strict=True) if result.startswith(word)] == ran


@pytest.mark.parametrize("name", SESSIONS)
async def test_a_session_is_rewound_to_its_start(old, name):
    undone = UNDONE_BY_A_FULL_REWIND.get(name, {})
    wanted = {path: text for path, text in (files_in(old.workspace) | undone).items() if text is not None}
    with Provider() as provider:
        async with harness_of(old, provider) as harness:
            rewound = await harness.rewind(SESSIONS[name], turn=0)
    assert {each.path for each in rewound.files} == set(undone)
    assert files_in(old.workspace) == wanted


def test_the_command_rewinds_one_turn_and_goes_on_from_there(old):
    fork = old.json("sessions", "rewind", SESSIONS["undo"])["session_id"]
    assert (old.workspace / "undo.txt").read_text() == "second\n"
    assert not (old.workspace / "made").exists()
    with Provider(["Gone on."]) as provider:
        assert old.run(provider, "--resume", fork, "Go on.").returncode == 0
    assert "Edit it." in provider.requests[0].text
    assert "Edit it again." not in provider.requests[0].text
    assert old("replay", fork).returncode == 0


def test_a_memory_is_recalled(old):
    with Provider(["Aisle 9."]) as provider:
        old.run(provider, "What does the warehouse inventory leave out?")
    assert "Aisle 9 is never counted." in provider.requests[0].text


def test_usage_is_reported_and_added_to(old):
    assert_as_released("spending", [spending(old)])
    with Provider(["Hello."]) as provider:
        old.run(provider, "Hello.")
    assert spending(old)["total"]["responses"] == expected("spending")[0]["total"]["responses"] + 1


def test_trust_holds_until_a_trusted_script_changes(old):
    def is_greeted():
        with Provider(["Hello."]) as provider:
            old.run(provider, "-C", old.trusted, "Hello.")
        return "Greetings from the trusted hook." in provider.requests[0].text

    assert old("trust", "--show", "-C", old.trusted).stdout.count("Trusted until it changes") == 3
    assert is_greeted()
    assert (old.trusted / "server-started").exists()
    with (old.trusted / "greet.sh").open("a") as script:
        script.write("true\n")
    assert not is_greeted()
