"""What a turn's result says besides the model's last words: its checks, and a report that came earlier."""

import pytest

from fc_agent.views.calls import closing_lines
from fc_core.messages import ToolCall, ToolResult
from fc_core.testing import answer, call
from support.embedding import Model, agent_for

pytestmark = pytest.mark.anyio

WRITE = call("write", file_path="a.txt", content="a")
REPORT = "The leak is in pool.py, line 40."


def bash(command, **more):
    return call("bash", command=command, **more)


def wait_for_job(request, attempt):
    started = next(each.output for each in reversed(request.messages) if isinstance(each, ToolResult))
    return ToolCall("", "job", {"action": "output", "id": started.split()[2].rstrip("."), "wait": True})


async def run(root, *replies, **settings):
    model = Model(*replies)
    async with agent_for(root, model, {"provider": "model", "model": "m", "mode": "danger", **settings}) as agent:
        return await agent.run("Go."), model


@pytest.mark.parametrize(
    ("replies", "settings", "checks"),
    [
        ([bash("true"), WRITE, "All tests pass."], {}, []),
        ([WRITE, bash("true"), bash("echo b > a.txt")], {}, []),
        ([WRITE, bash("exit 3"), bash("true")], {"verify.command": ":"}, [("exit 3", 3), ("true", 0), (":", 0)]),
        ([WRITE, bash("sleep 0.2; exit 2", run_in_background=True), wait_for_job], {}, [("sleep 0.2; exit 2", 2)]),
    ],
)
async def test_checks_are_what_ran_after_the_last_change(tmp_path, replies, settings, checks):
    result, _ = await run(tmp_path, *replies, **settings)
    assert [(each.command, each.exit_code) for each in result.checks] == checks
    line = closing_lines(result)[0]
    assert all(f"`{command}` exit {code}" in line for command, code in checks)
    assert ("Nothing ran" in line) == (not checks)


async def test_the_user_gets_a_report_that_the_todo_gate_interrupted(tmp_path):
    plan, tick = (call("todowrite", todos=[{"content": "a", "status": each}]) for each in ("pending", "completed"))
    result, _ = await run(tmp_path, plan, REPORT, tick, "See above.")
    assert result.text == f"{REPORT}\n\nSee above."


async def test_the_parent_gets_a_report_from_beside_the_last_call(tmp_path):
    child = answer(REPORT, call("glob", pattern="*")), "", "Done."
    _, model = await run(tmp_path, call("agent", prompt="Find the leak."), *child)
    assert model.results == [f"{REPORT}\n\nDone."]


async def test_an_agent_that_lives_on_is_not_asked_about_its_jobs(tmp_path):
    result, _ = await run(tmp_path, bash("sleep 60", run_in_background=True), "Started.")
    assert (result.text, result.steps) == ("Started.", 2)


@pytest.mark.parametrize(
    ("command", "is_listed"),
    [
        ("./pytest -q", True),
        ("echo b > a.txt && CI=1 ./pytest -q 2>&1 | tail -3", True),
        ("./uv run --extra dev python -m pytest", True),
        ("./uv run pytest", True),
        ("./npm run test:unit", True),
        ("./pytest; echo b > a.txt", False),
        ("./uv add pytest", False),
        ("echo pytest > a.txt", False),
        ("cat > run.sh <<EOF\npytest\nEOF", False),
    ],
)
async def test_tests_that_change_files_are_still_checks(tmp_path, command, is_listed):
    (tmp_path / "project").mkdir()
    for name in ("pytest", "uv", "npm"):
        (tmp_path / "project" / name).write_text("#!/bin/sh\necho 1 > report.txt\n")
        (tmp_path / "project" / name).chmod(0o755)
    result, _ = await run(tmp_path, bash("true"), bash(command))
    assert result.files_changed and [each.command for each in result.checks] == [command] * is_listed


@pytest.mark.parametrize(
    ("command", "source"),
    [("false 2>&1 | tail -3", "tail"), ("false || true", "true"), ("false; echo $?", "echo"), ("true && echo ok", "")],
)
async def test_the_receipt_says_when_exit_0_may_hide_a_failure(tmp_path, command, source):
    result, _ = await run(tmp_path, WRITE, bash(command))
    assert closing_lines(result)[0].endswith(f"(from `{source}`, so it may have failed)." if source else "exit 0.")
