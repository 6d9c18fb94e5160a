"""Inputs that are large or awkward, each at one size and at ten times that: python tests/bench/load.py [CASE...]

Each measure has a process of its own, with caps on memory and processor time. A case prepares, yields, and does the
work that is measured.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import zlib
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
sys.path.insert(0, str(Path(__file__).parents[1]))

import terminal_load
import trio

from fc_agent import FileStore, open_harness
from fc_agent.features.files import Files
from fc_agent.features.permissions.commandline.parsing import inspect_command
from fc_agent.testing import ScriptedModel
from fc_agent.workspace.walk import walk
from fc_core.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from fc_core.outcomes import Answer
from fc_core.policies.hooks.entries import matching
from fc_core.policies.permissions import Permissions, judge_in
from fc_core.testing import ScriptedHost, call
from shell.test_webfetch import serving
from support.file_tools import FileTools
from support.provider import Provider, raw

MAX_BYTES, MAX_SECONDS = 3 << 30, 60
MB = 1 << 20


def run_turn(root, model, settings=None, *, resume=False):
    """The result, and the last thing that a tool said."""

    async def main():
        environ = {"HOME": str(root / "home"), "FC_AGENT_HOME": str(root / "home"), "PATH": os.defpath}
        given = {"model": "m", "mode": "danger", **({"provider": "p"} if model else {}), **(settings or {})}
        (root / "w").mkdir(exist_ok=True)
        store, providers = FileStore(root / "sessions"), {"p": model} if model else {}
        async with open_harness(given, store=store, environ=environ, providers=providers) as harness:
            agent = await (harness.resume("s") if resume else harness.create(root / "w", session_id="s"))
            result = await agent.run("Go.")
            said = [each.output for each in agent.state.transcript.messages if isinstance(each, ToolResult)]
            return result, "".join(said[-1:])

    return trio.run(main)


def judge_of(deny):
    return judge_in(ScriptedHost([Permissions(home="/h", deny=tuple(deny))], workspace="/w").state)


def gzipped(megabytes):
    packer = zlib.compressobj(wbits=31)
    first, again = (packer.compress(b"a" * MB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + again * (megabytes - 1)


def stars(root, size):
    (root / ("a" * 250)).touch()
    (root / ".gitignore").write_text("*a" * size + "b\n")
    yield
    assert len(list(walk(root, root))) == 2
    assert not judge_of([f"Read({'*a' * size}b)"]).bars_reading("/w/" + "a" * 250)


def ignore_classes(root, size):
    (root / ".gitignore").write_text("f[[:digit:]]*\n")
    for number in range(size):
        (root / f"d{number}").mkdir()
        (root / f"d{number}/.gitignore").write_text("*\n")
        (root / f"f{number}").touch()
    yield
    assert list(walk(root, root)) == [".gitignore"]


def hook_matcher(root, size):
    yield
    assert not matching(({"matcher": "(.*)*!", "hooks": [{"type": "command", "command": "true"}]},), ["a" * size])


def replace_all(root, size):
    tools = FileTools(root, b"a  b;" * (size // 5))
    yield
    tools.edit("a b", "c", replace_all=True)
    assert tools.path.read_bytes() == b"c;" * (size // 5)


def code_block(root, size):
    yield
    terminal_load.code_block(size)


def approval(root, size):
    (root / "f").write_text("".join(f"line {number}\n" for number in range(size)))
    content = "".join(f"line {number}{'!' * (number % 2)}\n" for number in range(size))
    yield
    assert Files().tools[1].preview({"file_path": "f", "content": content}, root)
    terminal_load.diff(size)


def _read_for(root, steps, *, resume=False):
    numbers, summaries = count(), count()

    async def model(request, attempt):
        if isinstance(last := request.messages[-1], UserMessage) and "summar" in last.text.lower():
            return Answer(AssistantMessage((Text(f"Part {next(summaries)} has been read. " * 20),)))
        if (number := next(numbers)) >= steps:
            return Answer(AssistantMessage((Text("All is read."),)))
        (root / f"w/f{number % 50}").write_text("".join(f"{number} {line:<58}\n" for line in range(32)))
        reading = call("read", f"c{number}", file_path=f"f{number % 50}", limit=100 + number)
        return Answer(
            AssistantMessage((Text(" ".join(f"Note {number}.{n}." for n in range(40))), reading)), "tool_calls"
        )

    result, _ = run_turn(root, model, {"context_window": 60_000, "max_turn_tokens": 10**12}, resume=resume)
    assert result.stop_reason == "completed", result
    return f"{next(summaries)} summaries, journal {(root / 'sessions/s/journal.jsonl').stat().st_size / MB:.1f} MB"


def steps(root, size):
    yield
    yield _read_for(root, size)


def resume(root, size):
    assert in_a_process(_read_for, root, size)
    yield
    _read_for(root, 0, resume=True)


def compressed_reply(root, size):
    with Provider([raw(gzipped(size), headers={"content-encoding": "gzip"})]) as server:
        yield
        result, _ = run_turn(root, None, {"base_url": server.url})
    assert "passed the limit" in result.error.message, result


def compressed_page(root, size):
    with serving() as site:
        site.pages["/"] = 200, {"content-encoding": "gzip", "content-type": "text/html"}, gzipped(size)
        model = ScriptedModel([call("webfetch", url=site.url), "Read."])
        yield
        _, said = run_turn(root, model, {"permissions.allow": ["WebFetch(domain:127.0.0.1)"]})
    assert "Only the first 5,000,000 bytes" in said, said[:300]


def endless_mcp_message(root, size):
    server = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "support/mcp_odd_server.py")]}
    model = ScriptedModel([*(ToolCall(f"c{n}", "mcp__a__either", {"id": "endless"}) for n in range(size)), "Done."])
    yield
    _, said = run_turn(root, model, {"mcp_servers": {"a": server}})
    assert "more than 32 MB" in said, said


def path_rules(root, size):
    yield
    judge = judge_of(f"Read(src/{number}/*.e{number})" for number in range(size))
    assert all(judge.bars_reading(f"/w/src/{number}/x.e{number}") for number in range(0, size, size // 100))


def nested_find(root, size):
    yield
    line = "find . " + "-exec find . " * size + "\\;"
    judge = judge_in(ScriptedHost([Permissions(home="/h", allow=("Bash",))], workspace=str(root), mode="build").state)
    access = inspect_command(line, root, "/h", judge.bars_reading)
    assert judge.judge(call("bash", command=line), access)[0] == "ask"


def large_edit(root, size):
    with (root / "f.txt").open("wb") as file:
        file.writelines(b"\tx = f(a, b) + 1\n" * (MB // 17) for _ in range(size))
        file.write(b"\tlast = 1\n")
    yield
    FileTools(root).edit("    last = 1", "    last = 2")


def many_edits(root, size):
    (root / "w").mkdir()
    (root / "w/f.txt").write_bytes(b"some line of text\n" * (5 * MB // 18) + b"v0\n")
    edits = [call("edit", f"c{n}", file_path="f.txt", old_string=f"v{n}", new_string=f"v{n + 1}") for n in range(size)]
    yield
    run_turn(root, ScriptedModel([*edits, "Done."]))
    assert (root / "w/f.txt").read_bytes().endswith(b"v%d\n" % size)
    yield f"{sum(path.stat().st_size for path in (root / 'sessions').rglob('*')) / MB:.1f} MB stored"


CASES = {
    stars: 12,
    ignore_classes: 500,
    hook_matcher: 12,
    replace_all: 50_000,
    code_block: 100_000,
    approval: 5_000,
    steps: 500,
    resume: 500,
    compressed_reply: 1_024,
    compressed_page: 1_024,
    endless_mcp_message: 1,
    path_rules: 1_100,
    nested_find: 20,
    large_edit: 6,
    many_edits: 20,
}


def in_a_process(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode == 0


def measure(case, root, size):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
    next(parts := case(root, size))
    began = time.process_time()
    remark = next(parts, "")
    spent, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{case.__name__:<20}{size:>10,}{spent:>8.3f} s{peak:>6.0f} MB  {remark}", flush=True)


def main():
    failed = []
    for case, usual in CASES.items():
        for size in (usual, 10 * usual) if case.__name__ in sys.argv[1:] or not sys.argv[1:] else ():
            with tempfile.TemporaryDirectory() as scratch:
                if not in_a_process(measure, case, Path(scratch), size):
                    failed.append(f"{case.__name__} at {size:,}")
    return f"Failed, or passed a cap: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
