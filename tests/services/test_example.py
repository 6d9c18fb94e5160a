"""docs/examples/support_service.py, as two real servers on one PostgreSQL. Record again with --fc-record=rewrite."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from support.provider import Provider, call, cut
from support.provider import say as answer

EXAMPLE = Path(__file__).parents[2] / "docs/examples/support_service.py"
CASSETTES = Path(__file__).with_name("cassettes")
SERVE = """
import runpy, socket, sys, uvicorn
from fc_agent.testing import Cassette
example, cassette, mode, listening = sys.argv[1:]
app = runpy.run_path(example)["create_app"](Cassette(cassette, mode))
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket.socket(fileno=int(listening))])
"""


def model(request):
    """What the cassettes were recorded from."""
    if request.results:
        return call("final_result", message="Ann, your money is on its way.", refunded_orders=[7])
    if "order 7" in str(request.blocks):
        return answer("I will ask for that refund, Ann.", call("refund", order=7))
    return answer("Let me see, Bob.", call("final_result", message="We open at nine.", refunded_orders=[]))


@contextmanager
def server(cli, env, cassette, mode):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        argv = [sys.executable, "-c", SERVE, EXAMPLE, CASSETTES / cassette, mode, str(listening.fileno())]
        process = subprocess.Popen(
            argv, cwd=cli.workspace, env=env, pass_fds=[listening.fileno()], stderr=subprocess.PIPE
        )
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            yield process, client
    finally:
        process.terminate()
        # A difference from the cassette is raised as the harness closes.
        assert not (errors := process.communicate()[1].decode()), errors


def say(client, user, text):
    response = client.post(f"/users/{user}/chats/new", json={"text": text})
    *pieces, result = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]
    return "".join(piece["text"] for piece in pieces), result


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_refund_is_approved_through_a_second_server_and_made_once(cli, postgresql, pytestconfig, how):
    # A killed server saves no recording.
    mode = (how == signal.SIGTERM and pytestconfig.getoption("fc_record")) or "none"
    with Provider(model) as provider:
        env = cli.env | {"FC_AGENT_STORE": postgresql, "FC_AGENT_BASE_URL": provider.url, "FC_AGENT_MODEL": "test"}
        with server(cli, env, "first", mode) as (doomed, first), server(cli, env, "second", mode) as (_, second):
            with ThreadPoolExecutor() as pool:
                asked = pool.map(say, [first] * 2, ["ann", "bob"], ["Refund order 7.", "When do you open?"])
                (to_ann, ann), (to_bob, bob) = asked
            assert (to_ann, to_bob) == ("I will ask for that refund, Ann.", "Let me see, Bob.")
            assert bob["resolution"] == {"message": "We open at nine.", "refunded_orders": []}
            [pending] = ann["pending"]
            assert (ann["status"], pending["tool"], pending["arguments"]) == ("waiting", "refund", {"order": 7})

            doomed.send_signal(how)
            doomed.wait()
            assert not (ledger := cli.workspace / "refunds.txt").exists()

            path, yes = f"chats/{ann['chat']}/approvals/{pending['id']}", {"approved": True}
            assert second.post(f"/users/bob/{path}", json=yes).status_code == 404
            done = second.post(f"/users/ann/{path}", json=yes).json()
            assert (done["status"], done["resolution"]["refunded_orders"]) == ("completed", [7])
            assert second.post(f"/users/ann/{path}", json=yes).status_code == 409
    assert ledger.read_text() == "ann 7\n"
    assert mode != "none" or not provider.requests


def test_it_is_under_100_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 100


def test_the_client_is_told_to_drop_the_text_of_a_failed_attempt(cli, tmp_path):
    with Provider([cut("Let me"), model]) as provider:
        env = {
            "FC_AGENT_STORE": f"sqlite:///{tmp_path}/db",
            "FC_AGENT_BASE_URL": provider.url,
            "FC_AGENT_MODEL": "test",
        }
        with server(cli, cli.env | env, tmp_path / "tape", "once") as (_, client):
            streamed = client.post("/users/bob/chats/new", json={"text": "When do you open?"}).text
    dropped, kept = (
        "".join(json.loads(line[6:]).get("text", "") for line in part.splitlines() if line.startswith("data: "))
        for part in streamed.split("event: discard")
    )
    assert (dropped, kept) == ("Let me", "Let me see, Bob.")
