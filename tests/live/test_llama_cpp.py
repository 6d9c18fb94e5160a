"""Against a real model server. Opt in with FC_AGENT_LIVE_URL; README.md in this folder has the set-up."""

import os

import pytest

URL = os.environ.get("FC_AGENT_LIVE_URL")

pytestmark = pytest.mark.skipif(not URL, reason="FC_AGENT_LIVE_URL is not set")


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
def test_a_real_model_calls_a_tool_and_reuses_its_cache(cli, dialect):
    cli.write("notes.txt", "The meeting is on Tuesday.\n")
    done = cli(
        *("run", "--provider", dialect, "--base-url", URL, "--model", "smol", "--output", "jsonl"),
        *("--tools", "read", "--system-prompt", "You are a helpful assistant.", "--temperature", "0"),
        *("--max-output-tokens", "120", "Read the file notes.txt"),
    )
    first, second, *_ = done.events("assistant/message")
    print(dialect, first["tool_calls"], first["usage"], second["usage"], repr(done.result["text"]))
    assert first["tool_calls"][0]["name"] == "read"
    # A model this small may ask for the wrong path, so only the structure is checked.
    assert done.events("tool/result")[0]["id"] == first["tool_calls"][0]["id"]
    assert second["usage"]["cache_read"] >= 0.9 * first["usage"]["input"] > 0
    assert done.result["text"]
    assert (done.result["stop_reason"], done.returncode) == ("completed", 0)
