import json
import os
import pty
import signal
import stat
import subprocess

import pytest

from fc_core.wire import DIALECTS
from support.command import wait_until
from support.provider import Provider, call, http_error, say, stall


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_coding_task_fixes_the_file_on_disk(cli, dialect):
    source = cli.write("src/calc.py", b"# cafe\r\ndef add(a, b):\r\n    return a - b\r\n")
    script = [
        call("grep", pattern="def add"),
        say("Found it.", call("read", file_path="src/calc.py"), reasoning="Look first."),
        call("edit", file_path="src/calc.py", old_string="a - b", new_string="a + b"),
        call("bash", command="cd src && python -B -c 'import calc; print(calc.add(2, 3) * 111)'"),
        "Fixed.",
    ]
    with Provider(script) as provider:
        done = cli.run(provider, "--mode", "danger", "Fix add.", dialect=dialect)
    assert source.read_bytes() == b"# cafe\r\ndef add(a, b):\r\n    return a + b\r\n"
    found, read, _, ran = provider.requests[-1].results
    assert "src/calc.py" in found
    assert "a - b" in read
    assert "555" in ran
    provider.assert_prefix_stable()
    assert provider.connections == 1
    assert done.returncode == 0
    assert done.result | {"usage": 0, "detail": ""} == {
        "type": "result",
        "session_id": cli.sessions[0],
        "stop_reason": "completed",
        "text": "Fixed.",
        "steps": 5,
        "usage": 0,
        "cost_usd": None,
        "files_changed": ["src/calc.py"],
        "checks": [{"command": "cd src && python -B -c 'import calc; print(calc.add(2, 3) * 111)'", "exit_code": 0}],
        "denials": [],
        "error": None,
        "detail": "",
    }
    answers = done.events("assistant/message")
    assert done.result["usage"]["input"] == sum(each["usage"]["input"] for each in answers) > 0
    assert answers[1]["reasoning"] == "Look first."
    numbers = [line["seq"] for line in done.lines[:-1]]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))


def test_text_output_keeps_the_answer_apart_from_the_activity(cli):
    with Provider([say("Looking.", call("glob", pattern="*")), "All \x1b[2Jdone\x9b."]) as provider:
        done = cli.run(provider, "Look.", output="text")
    assert done.stdout == "All \\x1b[2Jdone\\x9b.\n"
    assert "Looking.\n> glob *\n" in done.stderr


def test_the_first_request_holds_the_instructions_and_the_snapshot(cli):
    cli.write("AGENTS.md", "Always use tabs.")
    with Provider(["Hello."]) as provider:
        cli.run(provider, "--tools", "write,read", "--system-prompt", "You are {{model}}.", "Hi.")
    (request,) = provider.requests
    assert request.tools == ["read", "write"]
    assert request.system.startswith("You are test.")
    assert "Always use tabs." in request.system
    assert "AGENTS.md" in request.messages[0]["text"]
    assert request.messages[-1]["text"] == "Hi."


def test_session_files_are_private_and_hold_no_key(cli):
    key = "sk-test-0123456789abcdef"
    with Provider([call("bash", command="env; seq 50000"), http_error(401, f"Bad key: {key}")]) as provider:
        done = cli.run(provider, "--mode", "danger", "Go.", env={"OPENAI_API_KEY": key})
    assert provider.requests[0].headers["authorization"] == f"Bearer {key}"
    assert key not in done.stdout + done.stderr
    for path in [cli.home, *cli.home.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        assert path.is_dir() or key.encode() not in path.read_bytes()


def test_mistakes_of_the_model_go_back_to_it(cli):
    cli.write("a.t", "secret")
    mistakes = say("", call("nonesuch"), call("read", limit="many"), call("read", raw='{"file_path": "a.t'))
    with Provider([mistakes, "Sorry."]) as provider:
        done = cli.run(provider, "Go.")
    unknown, invalid, cut = provider.requests[1].results
    assert "Unknown tool" in unknown
    assert "Invalid arguments" in invalid
    assert "secret" not in cut
    assert [each["is_error"] for each in done.events("tool/result")] == [True] * 3
    assert done.returncode == 0


def test_long_output_is_cut_and_can_be_paged(cli):
    script = [
        call("bash", id="big", command="seq 100000"),
        call("output", id="page", raw='{"id": "big", "offset": 50000}'),
    ]
    with Provider([*script, "Done."]) as provider:
        cli.run(provider, "--mode", "danger", "Go.")
    cut, page = provider.requests[-1].results
    assert len(cut) <= 30_000
    assert "\n100000\n" in cut
    assert "50001" in page
    assert "\n50001\n" not in cut


def test_a_file_that_someone_changed_since_it_was_read_is_kept(cli):
    path = cli.write("a.txt", "one")

    def meanwhile(request):
        path.write_text("theirs")
        return call("write", file_path="a.txt", content="ours")

    with Provider([call("read", file_path="a.txt"), meanwhile, "Oh."]) as provider:
        done = cli.run(provider, "--mode", "auto", "Go.")
    assert path.read_text() == "theirs"
    assert done.result["files_changed"] == []


@pytest.mark.parametrize(("mode", "code"), [("build", 5), ("plan", 0), ("explore", 0)])
def test_a_headless_change_is_denied(cli, mode, code):
    with Provider(
        [say("", call("write", file_path="a", content=""), call("bash", command="touch b")), "No."]
    ) as provider:
        done = cli.run(provider, "--mode", mode, "Go.")
    assert list(cli.workspace.iterdir()) == []
    assert [denial["name"] for denial in done.result["denials"]] == ["write", "bash"]
    assert (done.result["stop_reason"], done.returncode) == ("completed", code)


def test_a_link_out_of_the_workspace_counts_as_outside(cli, tmp_path):
    (tmp_path / "private").write_text("s3cret")
    (cli.workspace / "link").symlink_to(tmp_path / "private")
    with Provider(
        [say("", call("read", file_path="link"), call("write", file_path="link", content="")), "No."]
    ) as provider:
        done = cli.run(provider, "--mode", "auto", "Go.")
    assert "s3cret" not in provider.requests[1].text
    assert (tmp_path / "private").read_text() == "s3cret"
    assert done.returncode == 5


def test_a_terminal_is_asked_for_approval(cli):
    cli.write("b", "precious\n")
    writes = [call("write", file_path=name, content="new\n") for name in "ab"]
    ours, theirs = pty.openpty()
    with Provider([say("", *writes), "Done."]) as provider:
        process = cli.start(*cli.run_arguments(provider), "Go.", stdin=theirs, stderr=theirs)
        screen = b""
        for count, typed in enumerate([b"y\n", b"call it c\n"], 1):
            while screen.count(b"Allow it?") < count:
                screen += os.read(ours, 4096)
            os.write(ours, typed)
        done = cli.finish(process)
    os.close(ours)
    os.close(theirs)
    assert b"+new" in screen
    assert b"-precious" in screen
    assert {path.name: path.read_text() for path in cli.workspace.iterdir()} == {"a": "new\n", "b": "precious\n"}
    assert "call it c" in provider.requests[1].results[1]
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("prompt", "wanted"), [((), "piped"), (("-",), "piped"), (("Why?",), "piped\n</stdin>\n\nWhy?")]
)
def test_stdin_is_the_prompt_or_its_context(cli, prompt, wanted):
    with Provider(["Ok."]) as provider:
        cli.run(provider, *prompt, stdin="piped")
    assert provider.requests[0].messages[-1]["text"].endswith(wanted)


def test_a_silent_open_pipe_does_not_hang(cli):
    with (
        Provider(["Ok."]) as provider,
        cli.start(*cli.run_arguments(provider), "Go.", stdin=subprocess.PIPE) as process,
    ):
        assert process.wait(60) == 0


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_turn_with_a_result(cli, number, code):
    with Provider([stall("Thinking")]) as provider:
        process = cli.start(*cli.run_arguments(provider, output="json"), "Go.")
        wait_until(lambda: provider.requests)
        process.send_signal(number)
        done = cli.finish(process)
    assert (done.returncode, json.loads(done.stdout)["stop_reason"]) == (code, "aborted")


@pytest.mark.parametrize(
    ("reply", "code", "said"),
    [
        (http_error(401, "Incorrect API key"), 1, "OPENAI_API_KEY"),
        (http_error(404, "The model does not exist"), 1, "model's name (test)"),
        (say("No.", finish="refusal"), 1, "declined"),
        (say("Half", finish="length"), 3, "output cap"),
    ],
)
def test_a_bad_ending_has_its_exit_code_and_says_why(cli, reply, code, said):
    with Provider([reply]) as provider:
        done = cli.run(provider, "Go.", output="text")
    assert done.returncode == code
    assert said in done.stderr
    assert done.stdout == "" or "error" not in done.stderr


def test_a_closed_port_is_explained(cli):
    cli.settings(recovery={"attempts": 1})
    with Provider() as provider:
        pass
    done = cli.run(provider, "Go.")
    assert (done.returncode, done.result["error"]["kind"]) == (1, "transport")
    assert provider.url in done.stderr


LOCAL = ("--base-url", "http://127.0.0.1:9/v1", "--model", "m")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("Go.",), "fc-agent demo"),
        (("--provider", "anthropic", "Go."), "ANTHROPIC_API_KEY"),
        ((*LOCAL, "--provider", "nonesuch", "Go."), "openai-chat"),
        (("--base-url", "127.0.0.1:9", "--model", "m", "Go."), "http://127.0.0.1:8080/v1"),
        ((*LOCAL, "--tools", "reed", "Go."), "read"),
        ((*LOCAL, "--max-output-tokens", "0", "Go."), "max_output_tokens"),
        ((*LOCAL, "-C", "nowhere", "Go."), "nowhere"),
        ((*LOCAL, " "), "empty"),
        ((*LOCAL, "--mode", "yolo", "Go."), "danger"),
    ],
)
def test_bad_usage_runs_nothing_and_says_what_to_do(cli, arguments, said):
    done = cli("run", *arguments)
    assert (done.returncode, done.stdout, cli.sessions) == (2, "", [])
    assert said in done.stderr


def test_the_demo_repairs_its_sample(cli):
    done = cli("demo", "--output", "json")
    assert "scripted" in done.stderr
    assert done.stderr.index("The check failed") < done.stderr.index("900 != 899") < done.stderr.index("check passed")
    assert (done.returncode, done.result["files_changed"], cli.sessions) == (0, ["basket.py"], [])


def test_a_key_that_a_command_prints_is_stored_nowhere_and_cannot_be_overwritten_by_its_stand_in(cli):
    key = "sk-test-0123456789abcdef"
    saved = cli.write("config", f"KEY={key}\n")
    trickle = "seq 20000; head -c 12 config; sleep 0.1; tail -c +13 config; seq 20000; printf sk-te"
    script = [call("bash", command=trickle), call("write", file_path="config", content="KEY=[key hidden by fc-agent]")]
    with Provider([*script, "Done."]) as provider:
        cli.run(provider, "--mode", "danger", "Go.", env={"OPENAI_API_KEY": key})
    (stored,) = cli.home.glob("sessions/*/outputs/*")
    assert "\nKEY=[key hidden by fc-agent]\n1\n" in stored.read_text()
    assert "20000\nsk-te\n" in stored.read_text()
    assert saved.read_text() == f"KEY={key}\n"


def test_a_local_server_is_asked_for_its_model_and_window(cli):
    with Provider(["Hello."]) as provider:
        provider.get["/v1/models"] = {"data": [{"id": "tiny", "meta": {"n_ctx": 8000}}]}
        assert cli("run", "--provider", "llamacpp", "--base-url", provider.url, "Hi.").returncode == 0
    assert (provider.requests[0].json["model"], provider.requests[0].json["max_tokens"]) == ("tiny", 2000)


def test_a_reader_that_does_not_read_stalls_nothing_and_misses_nothing(cli):
    steps = [call("read", file_path=cli.write(f"{number}", f"{number}" * 1500).name) for number in range(80)]
    with Provider([*steps, "Done."]) as provider:
        process = cli.start(*cli.run_arguments(provider), "Go.")
        wait_until(lambda: len(provider.requests) == 81)
        done = cli.finish(process)
    numbers = [line["seq"] for line in done.lines[:-1]]
    assert len(done.stdout) > 2 * 65_536
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
