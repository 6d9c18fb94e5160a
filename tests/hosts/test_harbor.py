"""The adapter against Harbor's real classes. HARBOR_PYTHON is a Python that has Harbor and this project installed."""

import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from support.provider import Provider, call, http_error

HARBOR_PYTHON = os.environ.get("HARBOR_PYTHON")
pytestmark = pytest.mark.skipif(not HARBOR_PYTHON, reason="HARBOR_PYTHON is not set")
KEY = "sk-ant-loopback-0123456789"


def attempt(root, script, instruction="Go.", **options):
    if "python" not in options:  # As in an image that has the agent already.
        (root / "installed-agent/fc-agent").mkdir(parents=True)
        (root / "installed-agent/fc-agent/venv").symlink_to(sys.prefix)
        options["skip_install"] = True
    for_uv = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "SSL_CERT"))}
    given = json.dumps({"root": str(root), "instruction": instruction, "options": options})
    with Provider(script) as provider:
        env = {"PATH": os.environ["PATH"], "HOME": str(root), "ANTHROPIC_BASE_URL": provider.url, **for_uv}
        env |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": "sk-another-vendor"}
        command = [HARBOR_PYTHON, Path(__file__).parents[1] / "support/harbor_trial.py", given]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), provider.requests


def test_a_service_outlives_the_agent_and_harbor_gets_usage_and_a_trajectory(tmp_path):
    instruction = "--help is not an option here; nor is $(touch oops) a command. 世界"
    serve = call(
        "bash", command="echo $$ > pid; echo ${OPENAI_API_KEY:-none} > key; exec sleep 60", run_in_background=True
    )
    script = [serve, call("bash", command="until [ -s key ]; do sleep 0.05; done"), "It is up.", "It is up."]
    told, requests = attempt(tmp_path, script, instruction)
    pid = int((tmp_path / "app/pid").read_text())
    state = Path(f"/proc/{pid}/stat").read_text().split()[2]
    os.kill(pid, signal.SIGKILL)
    assert state == "S"
    assert (told["error"], told["flaws"], told["version"]) == (None, [], version("fc-agent"))
    assert told["metadata"]["stop_reason"] == "completed"
    assert min(told["n_input_tokens"], told["n_output_tokens"], told["cost_usd"]) > 0
    assert instruction in requests[0].text and requests[0].headers["x-api-key"] == KEY
    assert (tmp_path / "app/key").read_text() == "none\n"
    assert not any(KEY.encode() in each.read_bytes() for each in (tmp_path / "logs").rglob("*") if each.is_file())


def test_a_turn_that_hit_a_limit_is_graded_and_the_web_can_be_shut(tmp_path):
    script = [call("webfetch", url="http://127.0.0.1:1/")] * 2 + ["Out of steps."]
    told, requests = attempt(tmp_path, script, max_steps=2, disable_web_search=True)
    assert (told["error"], told["metadata"]["stop_reason"]) == (None, "max_steps")
    assert "The rule WebFetch denies" in requests[1].text


def test_a_providers_failure_is_one_of_harbors_errors(tmp_path):
    told, _ = attempt(tmp_path, [http_error(401, "invalid x-api-key")])
    assert told["error"].startswith("AgentAuthenticationError")


def test_a_command_that_cannot_start_says_why(tmp_path):
    told, _ = attempt(tmp_path, [], max_steps=-1)
    assert told["error"].startswith("NonZeroAgentExitCodeError") and "steps" in told["error"]


def test_a_trial_that_times_out_keeps_its_usage_and_trajectory(tmp_path):
    told, _ = attempt(tmp_path, [call("bash", command="true"), call("bash", command="touch time-is-up; sleep 3")])
    assert (told["error"], told["flaws"]) == ("timeout", [])
    assert told["n_input_tokens"] > 0


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_it_installs_this_copy(tmp_path):
    told, _ = attempt(tmp_path, ["Done."], python=sys.executable)
    assert (told["error"], told["flaws"], told["version"]) == (None, [], version("fc-agent"))
