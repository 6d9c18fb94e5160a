import os
import pty
import subprocess

from support.provider import Provider, call, say


def bash(command):
    return call("bash", command=command)


def denials(finished):
    kinds = {each["id"]: "unattended" if each.get("unattended") else "denied" for each in finished.result["denials"]}
    return [kinds.get(event["id"]) for event in finished.events("tool/result")]


def test_a_deny_rule_holds_behind_a_list_and_a_substitution(cli):
    cli.settings(permissions={"deny": ["Bash(rm *)"], "defaultMode": "acceptEdits"})
    with Provider([bash("ls && touch x"), bash("echo $(touch x)"), bash("rm x"), "Done."]) as provider:
        finished = cli.run(provider, "--mode", "danger", "--deny", "Bash(touch *)", "go")
    assert denials(finished) == ["denied"] * 3
    assert not (cli.workspace / "x").exists()
    assert "defaultMode" in finished.stderr + finished.stdout


def test_allow_rules_cover_a_list_but_not_a_redirection(cli):
    cli.write("src/a.py", "")
    subprocess.run(["git", "init", "-q"], cwd=cli.workspace, check=True)
    with Provider([bash("cd src && git status"), bash("git status > f"), "Done."]) as provider:
        finished = cli.run(provider, "--allow", "Bash(cd *)", "--allow", "Bash(git status)", "go")
    assert denials(finished) == [None, "unattended"]
    assert not (cli.workspace / "f").exists()


def test_each_answer_at_the_terminal_reaches_its_call(cli):
    cli.write("a.txt", "plain")
    cli.write(".env", "hidden")
    both = say("", call("read", file_path="a.txt"), call("read", file_path=".env"))
    script = [both, *map(bash, ["touch s", "touch s", "touch p", "touch y"]), "Done."]
    ours, theirs = pty.openpty()
    with Provider(script) as provider:
        process = cli.start(*cli.run_arguments(provider), "go", stdin=theirs, stderr=theirs)
        os.close(theirs)
        screen = b""
        for count, answer in enumerate([b"leave it", b"s", b"p", b"y"], 1):
            while screen.count(b"instead: ") < count:
                screen += os.read(ours, 4096)
            os.write(ours, answer + b"\n")
        finished = cli.finish(process)
    os.close(ours)
    results = finished.events("tool/result")
    assert ["leave it" in each["output"] for each in results] == [False, True, False, False, False, False]
    assert sum("plain" in each["output"] for each in results) == 1
    assert denials(finished) == [None, "denied", None, None, None, None]
    assert [each["rules"] for each in finished.events("permissions/remembered")] == [
        ["Bash(touch s)"],
        ["Bash(touch p)"],
    ]
    with Provider([bash("touch s"), bash("touch y"), "Done."]) as provider:
        assert denials(cli.run(provider, "--continue", "again")) == [None, "unattended"]
