import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from support.command import wait_until
from support.provider import Provider, call, say


def test_giving_up_under_verify_exits_with_6_and_a_dash_may_open_the_prompt(cli):
    with Provider(["I cannot.", "I still cannot."]) as provider:
        done = cli.run(provider, "--verify", "false", "- [ ] task", "--system-prompt", "- be brief")
    assert (done.returncode, done.result["checks"]) == (6, [{"command": "false", "exit_code": 1}])
    assert done.events("inbox/inserted")[0]["item"]["message"]["text"] == "- [ ] task"


@pytest.mark.parametrize(("mode", "is_skipped"), [("explore", True), ("build", False)])
def test_a_mode_that_skips_verify_says_so(cli, mode, is_skipped):
    with Provider(["Hello."]) as provider:
        done = cli.run(provider, "--mode", mode, "--verify", "true", "Say hello.")
    assert ("--verify is not run" in done.stderr, done.result["checks"] == []) == (is_skipped, is_skipped)


def test_three_empty_replies_exit_with_1(cli):
    with Provider([say(""), say("<think>Hm.</think>"), say("", finish="tool_calls")]) as provider:
        done = cli.run(provider, "Go.")
    assert (done.returncode, done.result["error"]["kind"]) == (1, "empty_response")


def test_the_model_is_asked_once_about_a_job_and_what_is_killed_is_named(cli):
    change, job = (
        call("write", file_path="a.txt", content="a"),
        call("bash", command="sleep 60", run_in_background=True),
    )
    with Provider([change, job, "I will report later.", "Later."]) as provider:
        done = cli.run(provider, "--mode", "danger", "Go.", output="text")
    assert (done.returncode, done.stdout) == (0, "Later.\n")
    assert "(sleep 60) was still running, and is killed" in done.stderr
    assert "Nothing ran after the last change." in done.stderr


@pytest.mark.parametrize("mode", ["danger", "auto"])
def test_a_kept_job_outlives_the_run_and_can_still_print(cli, mode):
    if mode == "auto" and not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    service = "touch up; for n in $(seq 600); do test -e go && echo alive > /dev/stdout; sleep 0.05; done"
    start, wait = call("bash", command=service, run_in_background=True), "until test -e up; do sleep 0.02; done"
    with Provider([start, call("bash", command=wait), "It is up."]) as provider:
        done = cli.run(provider, "--mode", mode, "--keep-jobs", "Go.", env={"TMPDIR": str(cli.home.parent)})
    pid, log = re.search(r"left running as process (\d+)\. Its output goes on in (\S+)\. ", done.stderr).groups()
    try:
        cli.write("go", "")
        wait_until(lambda: "alive" in Path(log).read_text(), 10)
    finally:
        os.killpg(int(pid), signal.SIGKILL)
    assert (done.returncode, done.result["text"]) == (0, "It is up.")


def test_a_run_that_met_the_job_and_syntax_gates_plays_from_its_cassette(cli):
    broken = call("write", file_path="a.py", content="def broken(:\n")
    job, tape = call("bash", command="sleep 60", run_in_background=True), cli.home.parent / "tape"
    with Provider([broken, job, *["All tests pass."] * 3]) as provider:
        done = cli.run(provider, "--mode", "danger", "--record", tape, "Go.")
    assert [each["policy"] for each in done.events("turn/continued")] == ["job_gate", "syntax"]
    played = cli("replay", tape)
    assert (done.returncode, played.returncode) == (6, 0), played.stderr


def test_a_word_that_is_no_option_brings_the_advice_to_use_two_dashes(cli):
    done = cli("run", "-1", "is", "wrong")
    assert done.returncode == 2 and "put -- before the prompt" in done.stderr


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_a_command_keeps_its_exit_code_when_descriptors_run_out_meanwhile(cli):
    with Provider([call("bash", command="prlimit --pid $PPID --nofile=4; echo 1 > a.py"), "Done."]) as provider:
        done = cli.run(provider, "--mode", "danger", "Go.")
    assert "Exit code 0" in provider.requests[1].results[0] and done.returncode == 6
