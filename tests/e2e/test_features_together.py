"""Places where one feature must know about another."""

import json
import signal

from support.command import wait_until
from support.provider import Provider, call


def on(command, **more):
    return [{"hooks": [{"type": "command", "command": command, **more}]}]


def interrupt_a_hook(cli, provider):
    with cli.start(*cli.run_arguments(provider), "Go.") as process:
        wait_until((cli.workspace / "started").exists)
        process.send_signal(signal.SIGINT)
        return cli.finish(process)


def test_a_slow_stop_hook_is_told_of_an_abort_but_cannot_hold_it_up(cli):
    cli.settings(
        hooks={"Stop": on("cat >> told; touch started; sleep 20; touch finished"), "SessionEnd": on("touch bye")}
    )
    with Provider(["Done."]) as provider:
        finished = interrupt_a_hook(cli, provider)
    assert finished.returncode == 130
    told = (cli.workspace / "told").read_text().splitlines()
    assert [json.loads(line)["stop_reason"] for line in told] == ["completed", "aborted"]
    assert not (cli.workspace / "finished").exists()
    assert (cli.workspace / "bye").exists()


def test_an_interrupt_ends_a_slow_session_end_hook_and_keeps_the_answer(cli):
    cli.settings(hooks={"SessionEnd": on("touch started; sleep 20; touch finished", timeout=60)})
    with Provider(["Done."]) as provider:
        finished = interrupt_a_hook(cli, provider)
    assert finished.result["text"] == "Done."
    assert not (cli.workspace / "finished").exists()


def test_an_interrupt_ends_a_slow_session_end_hook_in_the_terminal_too(cli):
    cli.settings(hooks={"SessionEnd": on("touch started; sleep 20; touch finished", timeout=60)})
    with Provider(["Done."]) as provider, cli.start(*cli.run_arguments(provider)[1:-2], "Go.") as process:
        wait_until((cli.workspace / "started").exists)
        process.send_signal(signal.SIGINT)
        assert "Done." in cli.finish(process).stdout
    assert not (cli.workspace / "finished").exists()


def test_cut_output_does_not_name_the_output_tool_when_that_is_not_offered(cli):
    with Provider([call("bash", command="seq 50000"), "Done."]) as provider:
        cli.run(provider, "--tools", "bash", "--mode", "danger", "Count.")
    sent = str(provider.requests[-1].messages[-1])
    assert "characters cut" in sent
    assert "output tool" not in sent


def test_a_sessions_views_name_a_programs_calls_and_the_hooks(cli):
    cli.settings(tool_presentation="code", hooks={"TurnStart": on("true")})
    cli.write("a.txt", "hello")
    with Provider([call("run_code", code="print(len(read('a' + '.txt')))"), "Done.", "Again."]) as provider:
        session = cli.run(provider, "Look.").result["session_id"]
        cli.run(provider, "--continue", "More.")
    assert "    > read a.txt\n      | 1\thello\n    | 7\n" in cli("sessions", "show", session).stdout
    assert '"file_path": "a.txt"' in cli("sessions", "export", session).stdout
    messages = json.loads(cli("sessions", "show", session, "--json").stdout)["messages"]
    inner, outer = [each for each in messages if each["role"] == "tool"]
    assert (inner["parent"], inner["arguments"]) == (outer["id"], {"file_path": "a.txt"})
    trace = cli("trace", session).stdout
    assert "TurnStart hook" in trace
    assert "resumed" in trace
