import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.provider import Provider

PACKAGE = Path(__file__).parents[2] / "fixtures" / "plugin-package"


@pytest.fixture
def installed(cli, tmp_path):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", PACKAGE], check=True
    )
    cli.env["PYTHONPATH"] = str(tmp_path / "site")
    cli.replays = False  # This process does not have the package. The test replays through the command.


def test_a_package_brings_tools_policies_and_providers_once_it_is_enabled(cli, installed):
    cli.write(".fc-agent/settings.json", json.dumps({"plugins": ["sample"], "sign": {"mark": "!"}}))
    with Provider(["Hello."]) as provider:
        assert "not trusted" in cli.run(provider, "Hi.").stderr
    assert "shout" not in provider.requests[0].tools

    cli("trust")
    done = cli("run", "--provider", "parrot", "--output", "json", "hello")
    assert (done.result["text"], done.stderr.count("warning")) == ("HELLO!", 0)
    assert cli("replay", done.result["session_id"]).stdout.startswith("Identical")
    assert "Diverged" in cli("replay", done.result["session_id"], "--set", "sign.mark=?").stdout
    assert "signature" in cli("trace", done.result["session_id"]).stdout
    assert json.loads(cli("config", "--json").stdout)["sign.mark"]["value"] == "!"

    for name, said in [("broken", "cannot be loaded: AttributeError"), ("absent", "Installed are: broken, sample")]:
        cli.settings(plugins=[name])
        refused = cli("run", "--provider", "parrot", "hello")
        assert (refused.returncode, said in refused.stderr) == (2, True)
