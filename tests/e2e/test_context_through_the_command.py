"""Long histories through the real command, against a provider that refuses what does not fit."""

import pytest

from fc_core.policies.context.compaction import Compacted
from support.embedding import Model, agent_for
from support.provider import Provider, call, http_error

TASK = "Find the widget, and say where it is."
SUMMARY = "I have read the first files and have not found the widget yet."


class Server:
    def __init__(self, window, replies, summary=SUMMARY):
        self.window, self.replies, self.summary = window, iter(replies), summary
        self.overflows, self.summaries = 0, 0

    def __call__(self, request):
        cap = request.json.get("max_tokens") or request.json["max_completion_tokens"]
        if len(request.raw) // 4 + cap > self.window:
            self.overflows += 1
            return http_error(400, f"This model's maximum context length is {self.window} tokens.")
        if "Pause the work" in request.messages[-1]["text"]:
            self.summaries += 1
            return self.summary
        return next(self.replies, "Done.")


def reads(cli, files, chars):
    for number in range(files):
        cli.write(f"{number}.txt", f"{f'file {number}':.<59}\n" * (chars // 60))
    return [call("read", file_path=f"{number}.txt") for number in range(files)]


def run(cli, server, *arguments, **how):
    with Provider(server) as provider:
        finished = cli.run(provider, *arguments, **how)
    assert (finished.returncode, finished.result["stop_reason"]) == (0, "completed"), finished.result
    return finished, provider.requests


def test_a_history_of_150_percent_with_a_junk_summariser(cli):
    todo = call("todowrite", todos=[{"content": "search the docs", "status": "completed"}])
    work = [todo, call("write", file_path="made.py", content="x"), *reads(cli, 8, 12_000)]
    first, _ = run(cli, Server(10**6, work), "--mode", "danger", TASK)
    server = Server(16_000, [], summary="@@@@")
    finished, requests = run(cli, server, "--resume", first.result["session_id"], "Go on.")
    assert (server.overflows, server.summaries) == (1, 1)
    assert finished.events("compaction/done")[0]["method"] == "model_free"
    assert all(text in requests[-1].text for text in (TASK, "[completed] search the docs", "so far:\nmade.py", "Mode:"))


def test_five_large_files_in_a_tiny_window(cli):
    server = Server(4000, reads(cli, 5, 12_000))
    _, requests = run(cli, server, "--tools", "read", TASK, env={"FC_AGENT_CONTEXT_WINDOW": "4000"})
    assert server.overflows == 0
    assert 1 <= server.summaries <= 4
    assert all(any(f"file {number}.." in "".join(each.results[-1:]) for each in requests) for number in range(5))
    assert TASK in requests[-1].text


def test_it_carries_on_in_mid_task_and_rests_after_the_answer(cli):
    server = Server(10**6, reads(cli, 6, 8000))
    _, requests = run(cli, server, "--tools", "read", TASK, env={"FC_AGENT_COMPACT_AT_TOKENS": "8000"})
    assert server.summaries >= 1
    assert len(requests) == 7 + server.summaries
    assert "file 5.." in requests[-1].messages[-1]["text"]


def test_a_new_mode_a_new_file_and_a_new_process_extend_the_prefix(cli):
    with Provider([*reads(cli, 1, 600), "One.", "Two.", "Three."]) as provider:
        session = cli.run(provider, TASK).result["session_id"]
        cli.write("new.txt", "new")
        cli.run(provider, "--resume", session, "--mode", "plan", "Plan.")
        cli.run(provider, "--resume", session, "--mode", "build", "Build.")
    assert len(provider.requests) == 4
    provider.assert_prefix_stable()


def test_500_steps_in_a_window_of_32000(cli):
    server = Server(32_000, reads(cli, 500, 1500))
    cli.settings(context_window=32_000, max_steps=600)
    finished, requests = run(cli, server, TASK)
    assert (finished.result["steps"], server.overflows) == (501, 0)
    assert server.summaries > 3
    assert TASK in [message["text"] for message in requests[-1].messages]
    assert requests[-1].messages[-1]["text"].count("file 499") == 25


@pytest.mark.anyio
async def test_a_host_compacts_on_request(tmp_path):
    model = Model("First. " * 900, "Second.", SUMMARY)
    async with agent_for(tmp_path, model) as agent:
        assert await agent.compact() is None
        await agent.run(TASK)
        await agent.run("And again.")
        done = await agent.compact("Mind the paths.")
        assert isinstance(done, Compacted)
        assert done.tokens_after < done.tokens_before
        assert "Mind the paths." in model.requests[-1].messages[-1].text
        await agent.run("Go on.")
    assert model.prompts[-1] == [TASK, "And again.", "Go on."]
    assert model.requests[-1].messages[0].source == "snapshot"
