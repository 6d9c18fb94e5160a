"""The interactive terminal on a real pty, read through a terminal emulator."""

import fcntl
import os
import select
import shutil
import stat
import struct
import subprocess
import tempfile
import termios
import threading
import time
from contextlib import contextmanager

import pyte
import pytest
from rich.text import Text

from fc_agent.cli.terminal.blocks import finished_call
from fc_agent.cli.terminal.narrator import Paragraphs
from fc_agent.cli.terminal.rendering import ansi_lines
from fc_agent.cli.terminal.screen import Prose
from fc_agent.harness.features import built_in_tools
from fc_core.events import ToolFinished
from fc_core.messages import ToolCall
from support.command import FC_AGENT, wait_until
from support.provider import Provider, call, http_error, say, stall

ENTER, ESC, UP, DOWN, CTRL_C, CTRL_D = "\r", "\x1b", "\x1b[A", "\x1b[B", "\x03", "\x04"
CTRL_G, CTRL_R = "\x07", "\x12"


class Terminal:
    def __init__(self, master, process):
        self.master, self.process, self.raw = master, process, b""
        self.screen = pyte.Screen(100, 200)
        self._stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join("".join(row[x].data for x in range(max(row, default=-1) + 1)).rstrip() for row in rows)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def wait(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting, with this on the screen:\n{self.text.rstrip()}"
            if select.select([self.master], [], [], 0.05)[0]:
                self.raw += (data := os.read(self.master, 65_536))
                self._stream.feed(data)

    def see(self, text):
        self.wait(lambda: text in self.text)

    def see_idle(self, text):
        self.wait(lambda: text in self.text and "/help · @file" in self.text)

    def see_draft(self, text):
        self.see(f"─\n› {text}".rstrip() + "\n─")

    def answer(self, keys):
        self.see("─\nAnswer:")
        self.type(keys + ENTER)

    def leave(self, keys=CTRL_D, code=0):
        self.type(keys)
        self.wait(lambda: self.process.poll() is not None and not select.select([self.master], [], [], 0)[0])
        assert "Traceback" not in self.text
        assert termios.tcgetattr(self.master)[3] & termios.ECHO
        assert self.process.returncode == code


def options(provider):
    return "--provider", "openai-chat", "--model", "test", "--base-url", provider.url


@contextmanager
def terminal(cli, provider, *arguments, **env):
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 200, 100, 0, 0))
    env = {"TERM": "xterm-256color", "FC_AGENT_DISABLE_MEMORY": "1", **env}
    process = cli.start(*options(provider), *arguments, env=env, stdin=slave, stdout=slave, stderr=slave)
    try:
        yield Terminal(master, process)
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)
    assert provider.refused == []


def said(request):
    return [message["text"] for message in request.messages if message["role"] == "user"]


def test_typing_pasting_completing_and_resuming(cli):
    cli.write("src/parser.py", "")
    cli.write(".fc-agent/commands/greet.md", "Greet $ARGUMENTS warmly.")
    answer = say("**Bold** [red]List<int>[/red] \x1b[2J\n\nEnd.", reasoning="Let me think.")
    with Provider([http_error(529, headers={"retry-after": "0"}), answer, "Again.", "Greeted."]) as provider:
        with terminal(cli, provider) as term:
            term.see_idle("test · build")
            term.type("!echo $((6*7))" + ENTER)
            term.see_idle("42\nExit code 0")
            term.type("\x1b[200~one\rtwo\x1b[201~ @pars")
            term.see("src/parser.py")
            term.type("\t")
            term.see("two @src/parser.py")
            term.type(ENTER + ENTER)
            term.see_idle("Let me think.\n\nBold [red]List<int>[/red] \\x1b[2J\n\nEnd.")
            term.see("cache 0%")
            assert "Trying again" in term.text
            term.leave()
        assert "one\ntwo @src/parser.py" in said(provider.requests[1])
        assert any("echo $((6*7))\n42" in text for text in said(provider.requests[1]))
        assert stat.S_IMODE((cli.home / "history.jsonl").stat().st_mode) == 0o600
        (session,) = cli.sessions

        with terminal(cli, provider) as term:
            term.see_idle("test · build")
            term.type(UP)
            term.see_draft("one\n  two @src/parser.py")
            term.type(CTRL_C + "/resume" + ENTER)
            term.answer(DOWN)
            term.see_idle("End.")
            term.type("more" + ENTER)
            term.see_idle("Again.")
            term.type("/greet Ada" + ENTER)
            term.see_idle("Greeted.")
            term.leave(CTRL_C + CTRL_C)
            assert f"fc-agent --resume {session}" in term.text
        assert {"one\ntwo @src/parser.py", "more", "Greet Ada warmly."} <= set(said(provider.requests[-1]))
        assert cli.sessions == [session]


def test_steering_queueing_and_cancelling(cli):
    cli.write("a.txt", "a")
    go_on = threading.Event()
    script = [
        lambda _: go_on.wait(60) and call("read", file_path="a.txt"),
        "Steered.",
        stall("Half a thought"),
        "Back.",
    ]
    with Provider(script) as provider, terminal(cli, provider, "start now") as term:
        term.wait(lambda: provider.requests and "Esc cancels" in term.text)
        term.type("go left" + ENTER + "then this" + ESC + ENTER)
        term.see("next step: go left\n↳ next turn: then this")
        term.type(UP)
        term.see_draft("then this")
        term.type(" too" + ESC + ENTER)
        term.see("next turn: then this too")
        go_on.set()
        term.see("Half a")
        assert [line for line in term.text.split("\n") if line.startswith("› ")] == [
            "› start now",
            "› go left",
            "› then this too",
        ]
        assert said(provider.requests[1])[-1] == "go left"
        assert said(provider.requests[2])[-1] == "then this too"
        term.type("unsent" + ENTER)
        term.see("next step: unsent")
        term.type(ESC)
        term.see_idle("Cancelled.")
        term.see_draft("unsent")
        term.type(ENTER)
        term.see_idle("Back.")
        term.leave()
        assert said(provider.requests[3]).count("unsent") == 1


def test_approving_refusing_and_rewinding(cli):
    cli.settings(permissions={"ask": ["Write"]})
    go_on = threading.Event()
    write = call("write", file_path="a.txt", content="new line\n")
    script = [lambda _: go_on.wait(60) and write, write, "Written.", write]
    with Provider(script) as provider, terminal(cli, provider, "write it") as term:
        term.see("Esc cancels")
        term.type("y")
        term.see_draft("y")
        go_on.set()
        term.see("write a.txt\n   1 +new line")
        term.see("Answer:\n")
        term.answer(ENTER + ESC + ENTER + "ask nicely")
        term.wait(lambda: term.text.count("needs approval") == 2)
        assert "ask nicely" in provider.requests[1].messages[-1]["text"]
        assert not (cli.workspace / "a.txt").exists()
        term.answer("y")
        term.see_idle("Written.")
        assert (cli.workspace / "a.txt").read_text() == "new line\n"
        term.see_draft("y")
        term.type(CTRL_C + "/rewind" + ENTER)
        term.answer("1")
        term.see_idle("Back at the start")
        term.see_draft("write it")
        term.type(CTRL_C + "again" + ENTER)
        term.see("Answer:")
        term.type(CTRL_C)
        term.see_idle("Cancelled.")
        term.leave()
        assert not (cli.workspace / "a.txt").exists()
        assert "write it" not in said(provider.requests[3])


def test_lasting_approvals_an_overwrite_and_compacting(cli):
    cli.write("a.txt", "kept\nlost\n")
    write, run = call("write", file_path="a.txt", content="kept\nnew\n"), call("bash", command="touch b")
    script = [call("read", file_path="a.txt"), write, run, write, run, "word " * 6_000, "Short.", stall("Summary")]
    with Provider([*script, run, write]) as provider, terminal(cli, provider, "go on") as term:
        term.see("write a.txt (replaces the file)\n   1  kept\n   2 -lost\n   2 +new")
        term.answer("s")
        term.see("$ touch b")
        term.answer("p")
        term.see_idle("word word")
        term.type("more" + ENTER)
        term.see_idle("Short.")
        term.type("/compact the dates" + ENTER)
        term.wait(lambda: len(provider.requests) == len(script))
        assert "the dates" in provider.requests[-1].messages[-1]["text"]
        term.type(ESC)
        term.see_idle("Cancelled.")
        term.type("/cle" + ENTER)
        term.see_idle("New session")
        term.type("again" + ENTER)
        term.see("Answer:")
        assert term.text.partition("New session")[2].count("needs approval: it changes a file") == 1
        assert "● bash touch b" in term.text.partition("New session")[2]
        term.type(ESC)
        term.see_idle("New session")
        term.leave()


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux, which wraps its rows anew when it narrows")
def test_a_window_that_narrows_keeps_the_output_and_one_editor(cli):
    def tmux(*arguments):
        argv = ["tmux", "-u", "-f", os.devnull, "-S", f"{folder}/socket", *arguments]
        return subprocess.run(argv, env=cli.env, cwd=cli.workspace, check=True, stdout=subprocess.PIPE).stdout.decode()

    def rows():
        return tmux("capture-pane", "-p", "-S", "-").rstrip().split("\n")

    cli.env["FC_AGENT_DISABLE_MEMORY"] = "1"
    with Provider(["Filler.\n\n" * 20 + "The end."]) as provider, tempfile.TemporaryDirectory() as folder:
        tmux("new-session", "-d", "-x", "160", "-y", "24", FC_AGENT, *options(provider), "go on")
        try:
            wait_until(lambda: "The end." in rows() and "@file" in rows()[-1])
            tmux("resize-window", "-x", "40")
            wait_until(lambda: rows()[-2] == "─" * 40 and rows()[-1].startswith("test · build"))
            assert rows()[-6:-1] == ["The end.", "", "─" * 40, "›", "─" * 40]
        finally:
            tmux("kill-server")


def test_questions_the_outside_editor_history_search_and_sigterm(cli):
    question = call("question", question="Which colour?", options=["Red", "Blue"])
    editor = cli.write("editor.sh", 'echo "from outside" > "$1"')
    with Provider([question, question, "Noted."]) as provider, terminal(cli, provider, EDITOR=f"sh '{editor}'") as term:
        term.see_idle("test · build")
        term.type(CTRL_G)
        term.see_draft("from outside")
        term.type(ENTER)
        term.answer("2")
        term.wait(lambda: "→ Blue" in term.text and len(provider.requests) == 2)
        term.answer("teal")
        term.see_idle("Noted.")
        assert "● question" not in term.text
        assert "Blue" in provider.requests[1].messages[-1]["text"]
        assert "teal" in provider.requests[2].messages[-1]["text"]
        term.type(CTRL_R + "outs")
        term.see("─\n› from outside")
        term.process.terminate()
        term.leave("", code=143)


def test_no_color_gives_plain_lines_and_still_asks(cli):
    cli.settings(permissions={"ask": ["Write"]})
    script = [call("write", file_path="a.txt", content="a"), "Written."]
    with Provider(script) as provider, terminal(cli, provider, NO_COLOR="1") as term:
        term.see("\n>")
        term.type("write it" + ENTER)
        term.see("Answer (")
        term.type("y" + ENTER)
        term.see("Written.\nNothing ran after the last change.\n\n>")
        term.leave()
        assert b"\x1b" not in term.raw
        assert (cli.workspace / "a.txt").exists()


def test_a_pipe_gives_a_turn_for_each_line_and_takes_slash_commands(cli):
    lines = "!touch x\n/mode plan\n/model other\n/hlep\n/help\n/usage\n/memory\n/mcp\n/compact\n"
    lines += "/fork\nb\n/rewind\n/clear\n/ship it"
    cli.write(".claude/skills/ship/SKILL.md", "Ship $ARGUMENTS.")
    with Provider(["First.", "Second.", "Third."]) as provider:
        finished = cli(*options(provider), stdin=lines, env={"FC_AGENT_DISABLE_MEMORY": "1"})
    assert finished.returncode == 0
    assert not (cli.workspace / "x").exists()
    assert [request.model for request in provider.requests] == ["test", "other", "other"]
    assert ["!touch x" in said(request) for request in provider.requests] == [True, True, False]
    for shown in ("The mode is plan.", "Did you mean /help?", "Alt+Enter", "from the cache", "Forked from", "Third."):
        assert shown in finished.stdout
    assert any(text.startswith("Ship it.\n\n[The skill's folder") for text in said(provider.requests[2]))
    assert "› /ship it" in finished.stdout
    assert "No file was changed.\n\nBack at the end of turn 1" in finished.stdout
    assert "Not sent" not in finished.stdout
    assert "\x1b" not in finished.stdout


def test_a_commands_output_is_shown_without_its_colours_and_redrawn_lines():
    output = "\x1b[32mok\x1b[0m\r\n10%\r100%\n\x1b]0;title\x07\n[Exit code 0]"
    shown = finished_call(
        built_in_tools(),
        ToolCall("1", "bash", {"command": "make"}),
        ToolFinished("1", "bash", output),
        was_previewed=False,
    )
    assert shown.plain == "● bash make\n  ok\n  100%\n  \\x1b]0;title\\x07"


def test_prose_is_not_padded_to_the_windows_width():
    assert [Text.from_ansi(line).plain for line in ansi_lines(Prose("> A quote"), 160)] == ["", "▌ A quote"]


@pytest.mark.parametrize("words", [["docter"], ["sesions", "list"], ["run", "a task"], ["xyzzy"]])
def test_a_mistyped_command_is_not_a_prompt(cli, words):
    with Provider() as provider:
        finished = cli.finish(cli.start(*options(provider), *words, stdin=subprocess.DEVNULL))
    assert (finished.returncode, provider.connections) == (2, 0)
    assert f"fc-agent -- {' '.join(words)}" in finished.stderr


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_streamed_markdown_is_cut_only_between_blocks(size):
    blocks = ["# Title", "````md\n```\n\nstill code\n````", "- item\n\n  more of it", "Last"]
    text, paragraphs = "\n\n".join(blocks), Paragraphs()
    finished = [block for at in range(0, len(text), size) for block in paragraphs.feed(text[at : at + size])]
    assert [*finished, paragraphs.unfinished] == blocks
