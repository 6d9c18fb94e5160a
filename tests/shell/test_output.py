import re
import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_agent.features import output
from fc_agent.runtime.tool import ToolError
from fc_agent.storage.outputs import OutputStore
from fc_core.jsonvalue import digest
from fc_core.outcomes import ToolDone
from support.tool_context import tool_context

pytestmark = pytest.mark.anyio
LINES = "".join(f"line {number}\n" for number in range(1, 50_001))


@pytest.fixture
def store(tmp_path):
    return OutputStore(tmp_path / "session" / "outputs")


@pytest.fixture
def page(store, tmp_path):
    async def run(**arguments):
        context = tool_context(tmp_path, "p", store, max_chars=1000)
        done = await output.OUTPUT.run({"id": "c", **arguments}, context)
        assert len(done.output) <= 1000
        return done.output

    return run


def test_what_fits_is_untouched(store, tmp_path):
    done = ToolDone("x" * 100)
    assert store.fit("c", done, 100) is done
    assert not list(tmp_path.iterdir())


def test_the_excerpt_is_whole_lines_round_a_true_marker(store):
    done = store.fit("c", ToolDone(LINES, is_error=True), 30_000)
    head, first, last, tail = re.split(r'\[.* lines (\d+)-(\d+)\. .*id="c".*\]\n', done.output)
    lines = LINES.splitlines(keepends=True)
    assert (head, tail) == ("".join(lines[: int(first) - 1]), "".join(lines[int(last) :]))
    assert 23_800 < len(head) <= 24_000 and 5_900 < len(tail) <= 6_000
    assert done.is_error and done.full_digest == digest(LINES.encode())
    assert len(store.fit("c", done, 500).output) <= 500
    assert store.find("c").read_text() == LINES


@given(st.lists(st.sampled_from([b"\n", b"a" * 70, "é€😀".encode(), b"\xff"]), min_size=9), st.integers(1, 400))
def test_streaming_byte_by_byte_equals_fitting(parts, max_chars):
    data, store = b"".join(parts), OutputStore(None)
    sink = store.sink("c", max_chars)
    for byte in data:
        sink.write(bytes([byte]))
    done, text = sink.finish(), data.decode(errors="replace")
    stored = store.find("c")
    assert (stored.read_text() if stored else done.output) == text
    assert done == store.fit("c", ToolDone(text), max_chars) and len(done.output) <= max_chars
    store.close()
    assert not (stored and stored.parent.exists())


@pytest.mark.parametrize("call_id", ["../../x", "/x", "a\0", "x" * 300, ""])
def test_any_id_makes_a_private_file_in_the_store(store, tmp_path, call_id):
    store.fit(call_id, ToolDone(LINES), 1000)
    store.close()
    path = OutputStore(tmp_path / "session" / "outputs").find(call_id)
    assert path.parents[2] == tmp_path
    assert [each.stat().st_mode & 0o777 for each in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


def test_a_failed_write_loses_only_the_stored_copy(store):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        done = store.fit("c", ToolDone(LINES), 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not be stored" in done.output and done.output.endswith("line 50000\n")
    assert store.find("c") is None


async def test_pages_and_searches(store, page):
    store.fit("c", ToolDone(LINES), 1000)
    assert await page(offset=40_000, limit=1) == "40000\tline 40000\n[There is more. Go on with offset=40001]"
    assert await page(pattern="^line [12]7777$") == "17777\tline 17777\n27777\tline 27777"
    assert await page(pattern="nowhere") == "No match from line 1 on."
    assert await page(offset=50_001) == "The output ends before line 50001."


async def test_following_the_hints_reads_every_character(store, page):
    lines = ["short", "".join(f"{number}é" for number in range(2000)), "", "x" * 909, "y" * 910, "end"]
    store.fallback = {"c": "\n".join(lines)}.get
    seen, place = [""] * len(lines), {}
    while place is not None:
        rows, _, hint = (await page(**place)).partition("\n[There is more.")
        for line, text in re.findall(r"(\d+)(?::\d+)?\t(.*)", rows):
            seen[int(line) - 1] += text
        place = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", hint)} or None
    assert seen == lines


async def test_searches_inside_a_giant_line(store, page):
    store.fallback = {"c": "x" * (2**18 - 3) + "needle" + "x" * 600_000 + "needle."}.get
    assert (await page(pattern="needle")).count("needle") == 2
    assert "No match" in await page(pattern="x$")


async def test_bad_requests_say_what_to_do(store, page, monkeypatch):
    with pytest.raises(ToolError, match="No output has the id"):
        await page()
    store.fallback = {"c": "a" * 80 + "!"}.get
    with pytest.raises(ToolError, match="not a valid regular expression"):
        await page(pattern="(")
    monkeypatch.setattr(output, "_SEARCH_TIMEOUT_S", 0.3)
    with pytest.raises(ToolError, match="simpler pattern"):
        await page(pattern="(a+)+$")
