"""Sessions as workflows, on a real Temporal server with real worker processes."""

import asyncio
import signal
import threading
from functools import reduce

import pytest
import trio
import trio.testing

pytest.importorskip("temporalio", reason="needs the extra 'temporal'")

from fc_agent.base.errors import SessionError
from fc_agent.hosts.temporal.client import Remote
from fc_agent.hosts.temporal.journal import append_at, shared_lock
from fc_agent.hosts.temporal.messages import Session
from fc_agent.storage.base import SessionInfo
from fc_agent.storage.files import FileStore
from fc_core.events import Asked, AttemptFailed, ToolFinished, TurnEnded
from fc_core.inputs import Send
from fc_core.machine import apply, initial_state
from fc_core.messages import UserMessage
from fc_core.policies import Approve, default_policies
from support import host_scenario as scenario
from support.command import wait_until
from support.provider import Provider, call, say, stall
from support.temporal_cluster import KEY, Cluster, dev_server, ended_afterwards, free_port


def held(before="touch started"):
    """A command that ends when the test lets it."""
    return call("bash", command=f"{before}; for i in $(seq 200); do [ -e go ] && break; sleep 0.3; done; echo released")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("temporal").resolve()
    with dev_server(root) as address, Cluster(root, address) as cluster:
        cluster.start_worker()
        yield cluster
        cluster.cli.assert_sessions_replay()


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]


def stored_bytes(histories):
    return b"".join(event.SerializeToString() for history in histories for event in history.events)


def start_following(cluster, provider, workspace, *arguments):
    process = cluster.cli.start(*cluster.submit_arguments(provider, workspace), "--follow", *arguments)
    cluster.enter_context(ended_afterwards(process))
    return process, next(line for line in process.stderr if line.startswith("fc-agent: session")).split()[-1]


def test_the_transcript_is_that_of_the_other_hosts_and_trace_and_replay_read_it(cluster, tmp_path):
    scenario.create_files(tmp_path)
    with Provider(scenario.script()) as provider:
        options = ("--tools", "read", "--system-prompt", scenario.SYSTEM)
        finished = cluster.follow(provider, tmp_path, *options, scenario.PROMPT)
    assert (finished.returncode, finished.result["text"]) == (0, scenario.ANSWER)
    session_id = finished.result["session_id"]
    state = reduce(apply, cluster.events(session_id), initial_state(default_policies()))
    assert scenario.of_request(provider.requests[-1]) == scenario.of_transcript(state) == scenario.EXPECTED
    assert len(provider.requests) == scenario.REQUESTS
    provider.assert_prefix_stable()
    assert [line["seq"] for line in finished.lines[:-1]] == list(range(1, state.seq + 1))

    assert cluster.cli("replay", session_id).returncode == 0
    assert "north.txt" in cluster.cli("trace", session_id).stdout
    assert any((cluster.homes.data / "usage").iterdir())

    assert KEY in provider.requests[0].headers["authorization"]
    files = b"".join(path.read_bytes() for path in cluster.cli.home.rglob("*") if path.is_file())
    assert KEY.encode() not in files + stored_bytes(cluster.histories(session_id))


def test_twenty_sessions_finish_although_a_worker_is_killed_and_no_command_runs_twice(cluster, tmp_path):
    workers = {worker.pid: worker for worker in (cluster.start_worker("pair"), cluster.start_worker("pair"))}
    folders = {f"crowd-{number}": tmp_path / str(number) for number in range(20)}

    async def create():
        for session_id, folder in folders.items():
            folder.mkdir()
            await (await FileStore(cluster.homes.sessions).create(SessionInfo(id=session_id, cwd=str(folder)))).close()

    async def start(client):
        settings = {"provider": "openai", "model": "test", "base_url": provider.url, "mode": "danger"}
        for session_id, folder in folders.items():
            session = Session(session_id, str(folder), settings, heartbeat_s=6)
            await Remote(client, session_id).send(Send(UserMessage("Run it.")), session, "pair")

    def runs(folder):
        return [int(pid) for pid in (folder / "ran").read_text().split()] if (folder / "ran").exists() else []

    trio.run(create)
    with Provider(lambda request: "Done." if request.results else held("echo $PPID >> ran")) as provider:
        cluster.with_client(start)
        wait_until(lambda: all(map(runs, folders.values())))
        victim = min({runs(folder)[0] for folder in folders.values()})
        workers[victim].kill()
        workers[victim].wait()
        for folder in folders.values():
            (folder / "go").touch()
        cluster.with_client(lambda client: asyncio.gather(*(Remote(client, each).wait(print) for each in folders)))

    assert provider.refused == []
    assert {runs(folder)[0] for folder in folders.values()} == set(workers)
    for session_id, folder in folders.items():
        (pid,), events = runs(folder), cluster.events(session_id)
        (result,), (ended,) = of_kind(ToolFinished, events), of_kind(TurnEnded, events)
        assert result.output.startswith("TOOL_OUTCOME_UNKNOWN" if pid == victim else "released")
        assert (ended.stop_reason, ended.text) == ("completed", "Done.")
    (survivor,) = (worker for pid, worker in workers.items() if pid != victim)
    survivor.terminate()
    assert survivor.wait(60) == 0


def test_a_request_that_is_lost_with_its_worker_is_made_again(cluster, tmp_path):
    doomed = cluster.start_worker("relay")
    with Provider([stall(say("Never ends.")), "Done."]) as provider:
        options = ("--queue", "relay", "--heartbeat-timeout", "3")
        process, session_id = start_following(cluster, provider, tmp_path, *options, "Go.")
        wait_until(lambda: provider.requests)
        doomed.kill()
        cluster.start_worker("relay")
        finished = cluster.cli.finish(process)
    assert (finished.returncode, finished.stdout) == (0, "Done.\n")
    assert [each.error.kind for each in of_kind(AttemptFailed, cluster.events(session_id))] == ["transport"]


def test_a_transcript_over_two_mebibytes_finishes_through_continue_as_new(cluster, tmp_path):
    (tmp_path / ".fc-agent").mkdir()
    (tmp_path / ".fc-agent/settings.json").write_text(
        '{"context_window": 4000000, "compaction": {"at_tokens": 3000000}}'
    )
    (tmp_path / "a.txt").write_text("small\n")
    long = "".join(f"Line {number} of a very long answer.\n" for number in range(70_000))
    script = [say(long, call("read", file_path="a.txt")), call("bash", command="echo once >> ran"), "Done."]
    with Provider(script) as provider:
        finished = cluster.follow(provider, tmp_path, "--trust", "--mode", "danger", "--max-history", "50", "Go.")
    assert (finished.returncode, finished.result["text"]) == (0, "Done.")
    assert len(long) > 2 * 2**20 and long.strip() in provider.requests[-1].text
    assert (tmp_path / "ran").read_text() == "once\n"
    provider.assert_prefix_stable()
    histories = cluster.histories(finished.result["session_id"])
    assert len(histories) > 1 and len(finished.events(TurnEnded.type)) == 1
    assert len(stored_bytes(histories)) < 2**18


def test_steer_cancel_and_a_followup_after_the_workflow_has_ended(cluster, tmp_path):
    script = [held(), call("bash", command="echo so far; touch again; sleep 60"), "Back."]
    with Provider(script) as provider:
        process, session_id = start_following(
            cluster, provider, tmp_path, "--mode", "danger", "--output", "json", "Go."
        )
        wait_until((tmp_path / "started").exists)
        local = cluster.cli.run(provider, "--resume", session_id, "Me too.")
        assert local.returncode == 2 and "is in use" in local.stderr
        assert cluster.tell(session_id, "--steer", "Use tabs.").stdout == f"{session_id}\n"
        wait_until(lambda: b"Use tabs." in cluster.cli.journal(session_id).read_bytes())
        (tmp_path / "go").touch()
        wait_until((tmp_path / "again").exists)
        assert provider.requests[1].messages[-1]["text"] == "Use tabs."

        assert cluster.tell(session_id, "--cancel").returncode == 0
        finished = cluster.cli.finish(process)
        assert (finished.returncode, finished.result["stop_reason"]) == (130, "aborted")
        cluster.histories(session_id)
        assert "is not running" in cluster.tell(session_id, "--cancel").stderr

        again = cluster.tell(session_id, "--follow", "Again.")
        assert again.stdout == "Back.\n" and "no worker" not in again.stderr
    assert provider.requests[2].results[1].startswith("so far")


def test_a_bad_signal_is_ignored_and_temporals_own_cancel_closes_the_turn(cluster, tmp_path):
    async def disturb(client):
        await client.get_workflow_handle(session_id).signal("post", {"type": "send", "message": 3})
        await client.get_workflow_handle(session_id).cancel()

    with Provider([stall(say("Never ends."))]) as provider:
        session_id = cluster.cli(*cluster.submit_arguments(provider, tmp_path), "Go.").stdout.strip()
        wait_until(lambda: provider.requests)
        cluster.with_client(disturb)
        cluster.histories(session_id)
    (ended,) = of_kind(TurnEnded, cluster.events(session_id))
    assert (ended.stop_reason, ended.cause) == ("aborted", "host")


def test_a_call_waits_for_its_approval_and_ctrl_c_ends_the_wait(cluster, tmp_path):
    script = [call("bash", name, command=f"touch {name}") for name in ("yes", "no", "late")]
    with Provider(script) as provider:
        process, session_id = start_following(
            cluster, provider, tmp_path, "--wait-for-approval", "--allow", "Bash(make)", "Go."
        )

        def wait_for_question(call_id):
            wait_until(
                lambda: any(
                    isinstance(each.request, Approve) and each.request.call_id == call_id
                    for each in of_kind(Asked, cluster.events(session_id))
                )
            )

        wait_for_question("yes")
        wrong = cluster.tell(session_id, "--approve", "other")
        assert (wrong.returncode, wrong.stderr) == (
            2,
            "fc-agent: No call 'other' waits for approval. This one does: yes.\n",
        )
        assert not (tmp_path / "yes").exists()
        assert cluster.tell(session_id, "--approve", "yes").returncode == 0
        wait_for_question("no")
        assert cluster.tell(session_id, "--decline", "no", "Not that one.").returncode == 0
        wait_for_question("late")
        process.send_signal(signal.SIGINT)
        finished = cluster.cli.finish(process)
    assert finished.returncode == 130
    assert f"--resume {session_id} --approve no" in finished.stderr
    assert "Mode: build" in provider.requests[0].text
    assert "Nobody is here" not in provider.requests[0].text
    assert [path.name for path in tmp_path.iterdir()] == ["yes"]
    assert "Not that one." in provider.requests[2].results[1]


def test_a_subagent_runs_and_a_background_job_is_refused(cluster, tmp_path):
    script = [
        call("agent", prompt="Look."),
        "Seen.",
        call("bash", command="touch ran", run_in_background=True),
        "Done.",
    ]
    with Provider(script) as provider:
        finished = cluster.follow(provider, tmp_path, "--mode", "danger", "Go.")
    seen, refused = provider.requests[-1].results
    assert finished.returncode == 0 and "Seen." in seen
    assert refused.startswith("Nothing ran: this session moves between workers") and not (tmp_path / "ran").exists()


def test_more_subagents_than_threads_fill_every_slot_and_all_end(cluster, tmp_path):
    everyone = threading.Barrier(50)

    def reply(request):
        if "You are a subagent" in request.text:
            everyone.wait(100)  # So that all report their spending at once.
            return "Seen."
        if request.results:
            return "Done."
        return say(*(call("agent", prompt=f"Look at {number}.", mode="explore") for number in range(10)))

    cluster.start_worker("full", "--slots", "50")
    with Provider(reply) as provider:
        started = [start_following(cluster, provider, tmp_path, "--queue", "full", "Go.")[0] for _ in range(5)]
        assert [cluster.cli.finish(each).stdout for each in started] == ["Done.\n"] * 5


def test_a_bare_session_is_followed_through_a_restart_of_the_server(tmp_path):
    port, kept, restarted = free_port(), ("--db-filename", str(tmp_path / "temporal.db")), threading.Event()
    (tmp_path / ".fc-agent").mkdir()
    (tmp_path / ".fc-agent" / "settings.json").write_text('{"profile": "bare"}')
    with (
        Provider(lambda request: restarted.wait(100) and "Done.") as provider,
        Cluster(tmp_path, f"127.0.0.1:{port}") as cluster,
    ):
        with dev_server(tmp_path, *kept, port=port):
            cluster.start_worker()
            process, _ = start_following(cluster, provider, tmp_path, "--trust", "Go.")
            wait_until(lambda: provider.requests)
        assert any("reconnecting" in line for line in process.stderr)
        with dev_server(tmp_path, *kept, port=port):
            restarted.set()
            finished = cluster.cli.finish(process)
    assert (finished.returncode, finished.stdout, provider.requests[0].tools) == (0, "Done.\n", [])


def test_a_queue_without_a_worker_is_named_in_a_warning(cluster, tmp_path):
    with Provider() as provider:
        arguments = (*cluster.submit_arguments(provider, tmp_path), "--queue", "mistyped", "Go.")
        finished = cluster.cli(*arguments, env={"FC_AGENT_HOME": str(tmp_path / "home")})
    assert finished.returncode == 0 and "no worker serves the queue mistyped" in finished.stderr


def test_what_cannot_work_is_refused_and_leaves_no_session(cluster, tmp_path):
    (tmp_path / ".fc-agent").mkdir()
    (tmp_path / ".fc-agent/settings.json").write_text('{"tool_presentation": "code"}')
    before = cluster.cli.sessions
    with Provider() as provider:
        arguments = (*cluster.submit_arguments(provider, tmp_path), "--follow", "--trust", "Go.")
        code_mode = cluster.cli(*arguments)
        other_home = cluster.cli(*arguments, env={"FC_AGENT_HOME": str(tmp_path / "elsewhere")})
        no_server = cluster.cli(*arguments, "--address", f"127.0.0.1:{free_port()}")
    assert "Code mode cannot run across workers" in code_mode.stderr
    assert "the same FC_AGENT_HOME" in other_home.stderr
    assert "No Temporal server answers" in no_server.stderr
    assert {each.returncode for each in (code_mode, other_home, no_server)} == {2}
    assert cluster.cli.sessions == before


def test_workers_share_a_session_with_each_other_and_not_with_a_local_agent(tmp_path):
    async def main():
        store = FileStore(tmp_path)
        local = await store.create(SessionInfo(id="one"))
        with pytest.raises(SessionError, match="outside Temporal"):
            async with shared_lock(local.directory):
                pass
        await local.close()
        async with shared_lock(local.directory), shared_lock(local.directory):
            with pytest.raises(SessionError, match="is in use"):
                await store.delete("one")
        await store.delete("one")

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize("found", [b"", b"tw", b"two\n", b"two\nthree\n"])
def test_an_append_can_be_repeated_at_any_point(tmp_path, found):
    (path := tmp_path / "journal").write_bytes(b"one\n" + found)
    assert append_at(path, 4, b"two\n") == (len(found) < 4)
    assert path.read_bytes() == b"one\n" + max(found, b"two\n", key=len)


@pytest.mark.parametrize("content", [b"one\nother\n", b"on"])
def test_an_append_never_overwrites_another_writer(tmp_path, content):
    (path := tmp_path / "journal").write_bytes(content)
    with pytest.raises(SessionError, match="Something else has written"):
        append_at(path, 4, b"two\n")
    assert path.read_bytes() == content
