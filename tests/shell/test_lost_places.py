"""The workspace goes away, or stdout has no room."""

import os
import shutil

import pytest

from fc_agent.cli.commands import execute
from fc_agent.cli.doctor_checks import examine
from fc_agent.views import printing
from fc_core.testing import call
from support.embedding import Model, agent_for


@pytest.mark.anyio
async def test_tools_name_a_workspace_that_has_gone(tmp_path):
    model = Model(call("read", file_path="a"), call("bash", command="pwd"))
    async with agent_for(tmp_path, model, {"provider": "model", "model": "m", "mode": "danger"}) as agent:
        shutil.rmtree(tmp_path / "project")
        await agent.run("Go.")
    read, ran = model.results
    assert read.endswith(f"The folder {tmp_path / 'project'} is missing.")
    assert ran.endswith(f"the folder {tmp_path / 'project'} has been moved or deleted.")


@pytest.mark.anyio
async def test_the_doctor_goes_on_in_a_deleted_folder(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    found = await examine({}, ".", {"FC_AGENT_HOME": str(tmp_path)})
    assert [found[name].status for name in ("workspace", "settings", "sessions")] == ["fail", "ok", "ok"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_is_lost_to_a_full_disk_fails_the_command(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("FC_AGENT_HOME", str(tmp_path))
    monkeypatch.setattr("sys.argv", ["fc-agent", "config", "-C", str(tmp_path)])
    try:
        with open("/dev/full", "wb") as full:
            monkeypatch.setattr(printing, "STDOUT", full.fileno())
            assert execute() == 1
    finally:
        printing.stdout_faults.clear()
    assert capfd.readouterr().err.count("Cannot write to stdout: No space left on device") == 1
