"""Approvals as a person meets them, on a real pty: in the terminal, and in `run`."""

import os
import subprocess
import threading
from contextlib import contextmanager

from e2e.test_terminal import ENTER, ESC, Terminal, options, said, terminal
from support.provider import Provider, call, say


def press(term, key, nth=1):
    """One key, and no Enter, for the nth approval."""
    term.wait(lambda: term.text.count("needs approval:") == nth and "─\nAnswer:\n" in term.text)
    term.type(key)


def bash(command):
    return call("bash", command=command)


def write(name):
    return call("write", file_path=name, content="new\n")


@contextmanager
def still_typing(term, key):
    def type_on():
        while not done.wait(0.05):
            term.type(key)

    done, typist = threading.Event(), threading.Thread(target=type_on)
    typist.start()
    try:
        yield
    finally:
        done.set()
        typist.join()


@contextmanager
def run_at_a_tty(cli, provider, *arguments):
    master, slave = os.openpty()
    process = cli.start("run", *options(provider), *arguments, stdin=slave, stdout=slave, stderr=slave)
    try:
        yield Terminal(master, process)
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)


def test_three_files_three_test_commands_and_a_commit_take_three_keys(cli):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=cli.workspace, env=cli.env, text=True)

    cli.settings(verifier={"enabled": False}, memory={"enabled": False})
    git("init", "-q")
    git("config", "user.name", "Ada")
    git("config", "user.email", "ada@example.com")
    cli.write("Makefile", "test:\n\t@echo tested $(ONLY)\n")
    script = [
        *(write(name) for name in ("a.py", "b.py", "src/c.py")),
        *(bash(f"make test{more}") for more in (" ONLY=a", " ONLY=b 2>&1 | tail -3", "")),
        bash("git add -A"),
        bash("git commit -qm \"$(cat <<'EOF'\nFix it\n\nAll three.\nEOF\n)\""),
        "Committed.",
        bash("make test"),
    ]
    with Provider(script) as provider, terminal(cli, provider, "fix it") as term:
        for nth, rule in enumerate(["Edit(./**)", "Bash(make test *)", "Bash(git add *), Bash(git commit *)"], 1):
            term.see(f"would allow: {rule}\n")
            press(term, "3" if nth == 2 else "2", nth)
        term.see_idle("Committed.")
        assert term.text.count("needs approval:") == 3
        assert git("log", "--format=%s", "--name-only").split() == ["Fix", "it", "Makefile", "a.py", "b.py", "src/c.py"]

        term.type("/permissions" + ENTER)
        term.see_idle("1. Edit(./**)  (this session)\n  2. Bash(make test *)  (this project)")
        term.type("/permissions remove 2" + ENTER)
        term.see_idle("Removed: Bash(make test *)")
        assert "make" not in next((cli.home / "permissions").glob("*.json")).read_text()
        term.type("again" + ENTER)
        term.wait(lambda: term.text.count("needs approval:") == 4 and "Answer:" in term.text)
        term.type(ESC)
        term.see_idle("Cancelled.")
        term.leave()
    replayed = cli("replay", *cli.sessions)
    assert replayed.returncode == 0, replayed.stdout + replayed.stderr


def test_keys_typed_ahead_approve_nothing_and_words_reach_the_model_at_once(cli):
    cli.write("shape.py", "id = 1\nwidth = 2\n")
    go_on = threading.Event()
    rename = call("edit", file_path="shape.py", old_string="id", new_string="key", replace_all=True)
    script = [
        call("read", file_path="shape.py"),
        lambda _: go_on.wait(60) and rename,
        say("", write("a"), write("b"), write("c")),
        "Stopped.",
    ]
    with Provider(script) as provider, terminal(cli, provider, "go on") as term:
        term.wait(lambda: len(provider.requests) == 2 and "Esc cancels" in term.text)
        with still_typing(term, "1"):
            term.see("─\n› 11")
            go_on.set()
            term.see("Allow it?")
        term.see("wkeyth = 2")
        assert "width = 2" in term.text
        press(term, "2 names are too many" + ENTER)
        press(term, "stop, wrong approach" + ENTER, 2)
        term.see_idle("Stopped.")
        assert term.text.count("needs approval:") == 2
        assert "─\n› 11" in term.text
    assert "2 names are too many" in provider.requests[2].results[-1]
    first, *rest = provider.requests[3].results[-3:]
    assert "stop, wrong approach" in first
    assert all(each.startswith("Not run") for each in rest)
    assert {path.name: path.read_text() for path in cli.workspace.iterdir()} == {"shape.py": "id = 1\nwidth = 2\n"}


def test_a_plan_is_changed_then_carried_out_and_a_command_file_asks(cli):
    cli.write(".fc-agent/commands/mark.md", "Marked: !`touch marked && echo yes`")
    script = ["First plan.", "Second plan.", "Third plan.", write("a"), "Done.", "Seen.", "Seen again."]
    with Provider(script) as provider, terminal(cli, provider, "--mode", "plan", "plan it") as term:
        for plan, keys in (("First plan.", "shorter" + ENTER), ("Second plan.", ESC), ("Third plan.", "1")):
            term.see(plan)
            term.wait(lambda: "Carry out this plan?" in term.text and "─\nAnswer:\n" in term.text)
            term.type(keys)
            if keys == ESC:
                term.see_idle("test · plan")
                term.type("once more" + ENTER)
        press(term, "1")
        term.see_idle("Done.")
        assert "test · build" in term.text
        assert (cli.workspace / "a").exists()
        assert said(provider.requests[1])[-1] == "shorter"

        term.type("/mark" + ENTER)
        term.see("would allow: Bash(touch marked)\n")
        press(term, "2", 2)
        term.see_idle("Seen.")
        term.type("/mark" + ENTER)
        term.see_idle("Seen again.")
        term.leave()
    assert all("Marked: yes" in said(request)[-1] for request in provider.requests[-2:])


def test_run_shows_the_rule_and_offers_to_carry_out_a_plan(cli):
    cli.settings(memory={"enabled": False})
    script = ["The plan.", say("", write("a"), write("b")), say("", bash("touch c"), bash("touch d")), "Stopped."]
    with Provider(script) as provider, run_at_a_tty(cli, provider, "--mode", "plan", "Go.") as term:
        term.see("what to change:")
        term.type("y\n")
        term.see("would allow: Edit(./**)\nAllow it?")
        term.type("s\n")
        term.see("would allow: Bash(touch c)\nAllow it?")
        term.type("stop, wrong approach\n")
        term.leave("")
        assert (term.text.count("The plan."), term.text.count("Allow it?"), term.text.count("Stopped.")) == (1, 2, 1)
    assert sorted(path.name for path in cli.workspace.iterdir()) == ["a", "b"]
