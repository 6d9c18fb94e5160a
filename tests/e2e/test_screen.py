"""Seeing the work and being called back, on a real pty."""

import base64
import os
import re
import select
import subprocess

import pytest
from PIL import Image

from e2e.test_terminal import CTRL_C, ENTER, ESC, UP, options, terminal
from fc_agent.base.diff import unified
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.mentions import image_names
from fc_agent.cli.terminal.narrator import Paragraphs
from support.provider import Provider, call, say, stall

CTRL_O, SHIFT_TAB, BACKSPACE = "\x0f", "\x1b[Z", "\x7f"
PATCH = "*** Begin Patch\n*** Update File: a.txt\n-line 3\n+three\n*** Add File: b.txt\n+fresh\n*** End Patch"


def paste(text):
    return "\x1b[200~" + text.replace("\n", "\r") + "\x1b[201~"


def skim_to(term, wanted):
    """Past the emulator, which is slow."""
    while wanted not in term.raw:
        assert select.select([term.master], [], [], 60)[0]
        term.raw += os.read(term.master, 65_536)


def wait_briefly(request):
    job = re.search(r"job (j\d+)", request.results[-1])[1]
    return call("job", action="output", job_id=job, wait=True, timeout=1)


def until_exists(name, then):
    return f"until [ -e {name} ]; do sleep 0.05; done; {then}"


def test_diffs_unfolding_copying_and_resuming(cli):
    cli.write("a.txt", "".join(f"line {n}\n" for n in range(1, 31)))
    script = [
        call("edit", file_path="a.txt", old_string="line 20", new_string="twenty"),
        call("apply_patch", input=PATCH),
        say("All **done**.", reasoning="\n".join(f"thought {n}" for n in range(9))),
        call("bash", command=f"seq 500; {until_exists('../go', ':')} {'x' * 150}"),
        "Counted.",
    ]
    edited = "    19  line 19\n    20 -line 20\n    20 +twenty\n    21  line 21"
    patched = "     2  line 2\n     3 -line 3\n     3 +three\n     4  line 4"
    cli.settings(mode="danger")
    with Provider(script) as provider:
        with terminal(cli, provider, "change it") as term:
            term.see_idle("All done.")
            assert edited in term.text
            assert patched in term.text
            assert "b.txt (new)\n     1 +fresh" in term.text
            assert "thought 2 … 18 words in all (Ctrl-O)" in term.text
            assert "thought 8" not in term.text
            term.type(CTRL_O)
            term.see("thought 7\nthought 8")
            term.type("/copy" + ENTER + "/diff 7x" + ENTER + "/diff" + ENTER)
            term.see_idle("● b.txt (new)\n   1 +fresh\n\n2 files changed, +3 -2")
            assert "   6  line 6\n   ⋮\n  17  line 17" in term.text
            assert "'7x' is not a turn" in term.text
            assert b"\x1b]52;c;" + base64.b64encode(b"All **done**.") in term.raw
            term.type("count" + ENTER)
            term.see("  500\n")
            term.type(CTRL_O)  # While it runs.
            term.see("\n449\n450\n")
            (cli.workspace.parent / "go").touch()
            term.see_idle("Counted.")
            assert "xx…\n  … 496 more lines (Ctrl-O)\n  497" in term.text
            assert re.search(r"^● bash seq 500; .*x+…$", term.text, re.M)
            term.type("/diff last" + ENTER)
            term.see_idle("Turn 2 has changed no file.")
            assert b"\a" not in term.raw  # Short turns call nobody back.
            term.leave()

        with terminal(cli, provider, "--continue") as term:
            term.see_idle("Counted.")
            assert edited in term.text
            assert patched in term.text
            assert "● bash seq 500" in term.text
            term.type(CTRL_O)
            term.see("\n449\n450\n")
            term.leave()


def test_pastes_images_modes_and_an_output_that_the_model_saw_cut(cli):
    Image.new("RGB", (4, 4), "red").save(cli.workspace / "my shot.png")
    cli.write("broken.png", "not an image")
    log = "\n".join(f"log {n}" for n in range(40))
    script = [call("bash", command="seq 20000"), "Seen."]
    cli.settings(permissions={"allow": ["Bash(seq:*)"]})
    with Provider(script) as provider, terminal(cli, provider) as term:
        term.see_idle("test · build")
        for mode in ("auto", "plan", "build"):
            term.type(SHIFT_TAB)
            term.see_idle(f"test · {mode}")
        term.type("see @broken.png" + ENTER)
        term.see("leave out the @")
        term.see_draft("see @broken.png")
        term.type(CTRL_C + paste("gone\n" * 20) + BACKSPACE + "why " + paste(log))
        term.see_draft("why [Paste 2: 40 lines]")
        term.type(' @"my shot.png", not @absent.png?' + ENTER)
        term.see_idle("Seen.")
        assert "log 4\n  … 32 more lines (Ctrl-O)\n  log 37" in term.text
        assert "There is no file absent.png" in term.text
        sent = provider.requests[0].messages[-1]
        assert sent["text"].endswith(f'why {log} @"my shot.png", not @absent.png?')
        assert len(sent["images"]) == 1
        assert "\n15000\n" not in provider.requests[1].results[0]
        term.type(UP)
        term.see("log 36\n  log 37")  # The history holds the text, not its label.
        term.type(CTRL_C + CTRL_O)
        skim_to(term, b"\n15000\r")


def test_jobs_and_being_called_back(cli):
    def background(command):
        return call("bash", command=command, run_in_background=True)

    cli.settings(mode="danger", permissions={"ask": ["Write"]})
    script = [
        background(until_exists("one", "echo disk full; exit 3")),
        background("echo serving; sleep 600"),
        background(until_exists("two", "echo built")),
        wait_briefly,
        "Waiting.",
        call("write", file_path="a.txt", content="a"),
        "Woken.",
    ]
    with Provider(script) as provider, terminal(cli, provider, "start them", FC_AGENT_NOTIFY="desktop") as term:
        term.see_idle("danger · 3 jobs")
        term.see_idle("Waiting.")
        assert b"\a" not in term.raw
        cli.write("one", "")
        term.see_idle("Exit code 3\n  disk full")
        term.see_idle("2 jobs")
        term.wait(lambda: b"\x1b]9;fc-agent: Job " in term.raw)
        term.type("/jobs" + ENTER)
        term.see_idle("sleep 600) is still running")
        server = re.search(r"(j\d+) \(bash: echo serving", term.text)[1]
        term.type(f"/jobs {server}" + ENTER + f"/jobs kill {server}" + ENTER)
        term.see_idle(f"serving\n[Job {server} is still running]")
        term.see_idle("· 1 job ")
        assert len(provider.requests) == 5
        assert term.screen.title == "Ready · my project · fc-agent"

        cli.write("two", "")
        term.wait(lambda: b"It needs your answer\x1b\\\a" in term.raw and term.screen.title.startswith("Needs you"))
        assert "was killed by the user" in provider.requests[5].text
        assert "echo built) has ended" in provider.requests[5].text
        term.answer("y")
        term.see_idle("Woken.")
        term.wait(lambda: b"It has finished" in term.raw)
        term.leave()
        assert b"\x1b[23;2t" in term.raw


def test_a_job_does_not_restart_a_turn_that_was_cancelled(cli):
    script = [
        call("bash", command=until_exists("end", "true"), run_in_background=True),
        wait_briefly,
        stall("Thinking"),
    ]
    with Provider(script) as provider, terminal(cli, provider, "--mode", "danger", "go on") as term:
        term.wait(lambda: len(provider.requests) == 3)
        assert "will wake you" in provider.requests[2].results[-1]
        term.type(ESC)
        term.see_idle("Cancelled.")
        cli.write("end", "")
        term.see_idle("has ended")
        term.leave()
        assert len(provider.requests) == 3


def test_a_rewound_turn_is_not_remembered(cli):
    with Provider(lambda request: "Fine.") as provider:
        process = cli.start(*options(provider), stdin=subprocess.PIPE)
        assert cli.finish(process, "I like tabs\nI like mistakes\n/rewind\n").returncode == 0
    (extraction,) = [request.text for request in provider.requests if "<conversation>" in request.text]
    assert "I like tabs" in extraction
    assert "I like mistakes" not in extraction


def test_what_counts_as_the_mention_of_an_image():
    text = '@a.png, (@b/c.JPG) @"d e.gif" me@f.png @g.png.txt @h.py @a.png.'
    assert image_names(text) == ["a.png", "b/c.JPG", "d e.gif"]


def test_a_patch_keeps_lines_that_look_like_headings():
    text = (
        "diff --git a/q.sql b/q.sql\n--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old\n+++ new\x1b[2J\n"
        "diff --git a/x b/x\nBinary files a/x and b/x differ\n"
    )
    assert blocks.patch(text).plain == (
        "\n● q.sql\n   1 --- old\n   1 +++ new\\x1b[2J\n\n● x (binary)\n\n2 files changed, +1 -1"
    )


@pytest.mark.parametrize("delta", ["x = 1\n", "word "])
def test_the_live_part_of_a_code_block_is_bounded_and_still_code(delta):
    paragraphs = Paragraphs()
    paragraphs.feed("```python\n")
    for _ in range(100_000):
        assert not paragraphs.feed(delta)
        assert len(paragraphs.visible) < 7_000
    assert paragraphs.visible.startswith("```python\n")
    assert paragraphs.unfinished == "```python\n" + delta * 100_000


def test_a_long_diff_is_numbered_to_its_end():
    old = [f"line {number}" for number in range(1, 5_001)]
    new = [line + "!" * (number % 2) for number, line in enumerate(old)]
    rows = blocks.patch("\n".join(unified(old, new))).plain.split("\n")
    assert rows[-5:-2] == ["4999  line 4999", "5000 -line 5000", "5000 +line 5000!"]
    assert rows[-1].endswith("+2,500 -2,500")
