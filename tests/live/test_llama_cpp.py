"""Against a real model server. Opt in with FC_AGENT_LIVE_URL; README.md in this folder has the set-up."""

import os
import tempfile
from pathlib import Path

import pytest

URL = os.environ.get("FC_AGENT_LIVE_URL")

pytestmark = pytest.mark.skipif(not URL, reason="FC_AGENT_LIVE_URL is not set")


@pytest.fixture
def workspace():
    """A model this small garbles a path as long as pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "notes.txt").write_text("The meeting is on Tuesday.\n")
        yield folder


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic", "openai-responses"])
def test_a_real_model_calls_a_tool_and_reuses_its_cache(cli, workspace, dialect):
    done = cli(
        *("run", "--provider", dialect, "--base-url", URL, "--model", "smol", "--output", "jsonl"),
        *("--tools", "read", "--system-prompt", "You are a helpful assistant.", "--temperature", "0"),
        *("--max-output-tokens", "120", "-C", workspace, "Call read with the file_path notes.txt"),
    )
    first, second, *_ = done.events("assistant/message")
    print(dialect, first["tool_calls"], first["usage"], second["usage"], repr(done.result["text"]))
    assert first["tool_calls"][0]["name"] == "read"
    assert "Tuesday" in done.events("tool/result")[0]["output"]
    assert second["usage"]["cache_read"] >= 0.9 * first["usage"]["input"] > 0
    assert done.result["text"]
    assert (done.result["stop_reason"], done.returncode) == ("completed", 0)


def test_a_real_turn_is_recorded_and_plays_without_the_server(cli, workspace, tmp_path):
    """With FC_AGENT_LIVE_KEEP, the cassette is made there. That is how fixtures/cassettes/llama-cpp was."""
    tape = Path(os.environ.get("FC_AGENT_LIVE_KEEP") or tmp_path / "tape").absolute()
    recorded = cli(
        *("run", "--provider", "openai-chat", "--base-url", URL, "--model", "smol", "--record", tape),
        *("--tools", "read", "--system-prompt", "You are a helpful assistant.", "--temperature", "0"),
        *("--max-output-tokens", "120", "-C", workspace, "Call read with the file_path notes.txt"),
    )
    assert (recorded.returncode, "> read" in recorded.stderr) == (0, True), recorded.stderr
    played = cli("replay", tape, "--exact", "--live", "--yes")
    assert (played.returncode, played.stdout.startswith(recorded.stdout)) == (0, True), played.stdout


@pytest.mark.skipif(not os.environ.get("FC_AGENT_LIVE_ALTERNATES"), reason="The server needs alternating.jinja")
@pytest.mark.parametrize(("provider", "lessons"), [("llamacpp", 0), ("openai-chat", 1)])
def test_a_template_that_demands_alternating_roles(cli, workspace, provider, lessons):
    done = cli(
        *("run", "--provider", provider, "--base-url", URL, "--model", "smol", "--output", "jsonl"),
        *("--tools", "read", "--system-prompt", "You are a helpful assistant.", "--temperature", "0"),
        *("--max-output-tokens", "120", "-C", workspace, "Call read with the file_path notes.txt"),
    )
    assert (done.result["stop_reason"], done.returncode) == ("completed", 0), done.result
    assert "Tuesday" in done.events("tool/result")[0]["output"]
    assert cli.journal(done.result["session_id"]).read_text().count('"adaptation/learnt"') == lessons
