import json

import pytest

from fc_agent import open_harness
from fc_agent.runtime.updates import Frame
from fc_core.policies.gates.verify import Checked
from fc_core.testing import call
from support.embedding import Model, seen

pytestmark = pytest.mark.anyio

KEY = "sk-test-0123456789abcdef"
PACKAGE = json.dumps({"scripts": {"test": "t", "build": "b", "check": "c"}})


def write(path="a.txt", content="a"):
    return call("write", file_path=path, content=content)


async def run(root, replies, files=(), **settings):
    """The only package managers on PATH are scripts that succeed."""
    (root / "project").mkdir()
    (root / "bin").mkdir()
    for name, content in dict(files).items():
        (root / "project" / name).write_text(content)
    for name in ("npm", "pnpm"):
        (root / "bin" / name).write_text(f'#!/bin/sh\necho {name} "$@" > ran\n')
        (root / "bin" / name).chmod(0o700)
    environ = {"FC_AGENT_HOME": str(root / "home"), "PATH": str(root / "bin"), "OPENAI_API_KEY": KEY}
    settings = {"provider": "model", "model": "m", "mode": "danger", **settings}
    async with open_harness(settings, providers={"model": Model(*replies)}, environ=environ) as harness:
        agent = await harness.create(root / "project")
        agent.seen = []
        agent.subscribe(agent.seen.append)
        result = await agent.run("Go.")
    return result, seen(agent, Checked), "\n".join(each.text for each in seen(agent, Frame) if each.kind == "notice")


@pytest.mark.parametrize(
    ("files", "mode", "ran", "ending", "notice"),
    [
        ({"package.json": "\ufeff" + PACKAGE, "pnpm-lock.yaml": ""}, "danger", "pnpm run check", "completed", "passed"),
        ({"package.json": PACKAGE, "yarn.lock": ""}, "danger", None, "unverified", "yarn, which is not on PATH"),
        ({"package.json": PACKAGE}, "auto", None, "completed", "--verify 'npm run check'"),
        ({"package.json": PACKAGE[:-1]}, "danger", None, "completed", "package.json cannot be read"),
        ({"package.json": '{"scripts": {"test": "t"}}'}, "danger", None, "completed", ""),
        ({"package.json": '{"scripts": ["check"]}'}, "danger", None, "completed", ""),
    ],
)
async def test_package_scripts(tmp_path, files, mode, ran, ending, notice):
    result, _, notices = await run(tmp_path, [write()], files, mode=mode)
    trace = tmp_path / "project" / "ran"
    assert (trace.read_text().strip() if trace.exists() else None) == ran
    assert (result.stop_reason, result.steps) == (ending, 2)
    assert notice in notices if notice else not notices


async def test_a_script_that_the_model_has_just_written_is_found(tmp_path):
    _, checks, _ = await run(tmp_path, [write("package.json", PACKAGE)])
    assert checks == [Checked("passed", "npm run check")]


async def test_what_the_check_writes_is_no_change(tmp_path):
    look = call("bash", command="true")
    result, checks, _ = await run(tmp_path, [look, write(), ".", look], verify={"command": "echo $$ > log; exit 1"})
    assert (result.stop_reason, list(result.files_changed), len(checks)) == ("unverified", ["a.txt"], 1)


async def test_a_check_gets_no_key_and_its_time_and_output_are_bounded(tmp_path):
    command = 'printf "%020000d" 0; read -r key < saved; echo "é[$OPENAI_API_KEY] $key"; /bin/sleep 60'
    verify = {"command": command, "timeout_s": 1}
    _, (check,), _ = await run(tmp_path, [write()], {"saved": KEY}, mode="auto", verify=verify)
    assert (check.status, check.reason, len(check.output)) == ("failed", "did not finish within 1 s", 4000)
    assert check.output.endswith("0é[] [key hidden by fc-agent]")


async def test_a_trusted_script_runs_without_a_sandbox(tmp_path):
    _, checks, _ = await run(tmp_path, [write()], {"package.json": PACKAGE}, mode="auto", trust=True)
    assert checks == [Checked("passed", "npm run check")]


async def test_no_check_is_guessed_for_prose(tmp_path):
    result, checks, _ = await run(tmp_path, [write("README.md")], {"package.json": PACKAGE})
    assert (result.stop_reason, checks) == ("completed", [])


async def test_what_a_guessed_check_rewrites_is_listed_and_not_checked_again(tmp_path):
    result, checks, notices = await run(tmp_path, [write()], {"package.json": PACKAGE, "ran": "old"})
    assert (result.files_changed, len(checks), len(result.checks)) == (("a.txt", "ran"), 1, 1)
    assert "`npm run check` changed 1 file: ran" in notices
