import os
import re
import shutil
from pathlib import Path

import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from fc_agent.features.search import grep
from fc_agent.features.search.glob import GLOB
from fc_agent.features.search.grep import GREP, candidates
from fc_agent.runtime.tool import ToolError
from support.tool_context import tool_context

pytestmark = pytest.mark.anyio
needs_rg = pytest.mark.skipif(not shutil.which("rg"), reason="rg is not installed")

FILES = {
    ".gitignore": b"dist/\n",
    "-flag.txt": b"--help\n\nfoo <b> a{1, 2}\n",
    "app/[id]/page.tsx": b"page\n",
    "bin.dat": b"foo\0\0\1\2\n",
    "bom.txt": b"\xef\xbb\xbffoo\n",
    "crlf.txt": b"foo\r\nbar\r\n",
    "dist/out.js": b"foo\n",
    "latin.txt": b"caf\xe9\nfoo\n",
    "src/a.py": b"1\nfoo\n3\n4\n5\n6\nFOO bar",
    "src/deep/b.ts": "café\n".encode(),
    "utf16.txt": "foo\r\n".encode("utf-16"),
}


@pytest.fixture
def root(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return tmp_path


async def call(tool, root, pattern, settings=None, **arguments):
    context = tool_context(root, **settings or {})
    return (await tool.run({"pattern": pattern, **arguments}, context)).output


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("**/*.{py,ts,js}", "", ["src/a.py", "src/deep/b.ts"]),
        ("*", "src", ["src/a.py"]),
        ("src/*.py", "src", ["src/a.py"]),
        ("../**/*.py", "src/deep", ["src/a.py"]),
        ("dist/*", "", ["dist/out.js"]),
        ("app/[id]/*.tsx", "", ["app/[id]/page.tsx"]),
        (r"app/\[id\]/*", "", ["app/[id]/page.tsx"]),
        ("{src/{a,z}.py,.git*}", "", [".gitignore", "src/a.py"]),
    ],
)
async def test_glob(root, pattern, path, expected):
    assert (await call(GLOB, root, pattern, path=path)).split("\n") == expected


def test_access_names_what_is_really_searched(root):
    workspace = root / "src"
    (workspace / "link").symlink_to(root / "app")
    for pattern in ["../app/*", f"{root}/app/**", "link/*"]:
        assert GLOB.access({"pattern": pattern}, workspace).reads == (str(root / "app"),)
        assert GREP.access({"pattern": "x", "glob": pattern}, workspace).reads == (str(root / "app"),)
    assert GLOB.access({"pattern": "{..,deep}/*"}, workspace).reads == (str(root), str(workspace / "deep"))


@pytest.mark.parametrize(
    ("tool", "pattern", "path", "message"),
    [
        (GLOB, "*", "nowhere", "Path not found: nowhere"),
        (GLOB, "*/../../*", "", "cannot follow a wildcard"),
        (GLOB, "{a,b}" * 30, "", "more than 256"),
        (GREP, "foo(", "", "Invalid regex"),
        (GREP, "foo", "nowhere", "Path not found"),
    ],
)
async def test_bad_arguments(root, tool, pattern, path, message):
    with pytest.raises(ToolError, match=message):
        await call(tool, root, pattern, path=path)


async def test_grep_reads_files_as_people_save_them(root):
    expected = ["bom.txt:1:foo", "crlf.txt:1:foo", "latin.txt:2:foo", "src/a.py:2:foo", "utf16.txt:1:foo"]
    assert (await call(GREP, root, "^foo$")).split("\n") == expected
    assert await call(GREP, root, "foo", path="dist") == "dist/out.js:1:foo"
    assert await call(GREP, root, "^foo$", glob="!*.txt") == "src/a.py:2:foo"
    assert "1 file with binary content" in await call(GREP, root, "foo", path="bin.dat")


async def test_grep_context(root):
    output = await call(GREP, root, "foo", glob="*.py", context=1, ignore_case=True)
    assert output == "src/a.py-1-1\nsrc/a.py:2:foo\nsrc/a.py-3-3\n--\nsrc/a.py-6-6\nsrc/a.py:7:FOO bar"


@needs_rg
@pytest.mark.parametrize(
    "pattern",
    [
        "^foo$",
        "caf.$",
        "café",
        "--help",
        "(?<=FOO )bar",
        r"(o)\1",
        "^$",
        r"\<b\>",
        "a{1, 2}",
        "[[:digit:]]",
        "[p&&a]ge",
    ],
)
async def test_results_are_the_same_with_and_without_rg(root, pattern):
    arguments = {"context": 1, "ignore_case": len(pattern) % 2 == 0}
    fast = await call(GREP, root, pattern, {"env": {"PATH": os.environ["PATH"]}}, **arguments)
    assert fast == await call(GREP, root, pattern, {"env": {"PATH": ""}}, **arguments)
    assert not fast.startswith("No matches")


@needs_rg
async def test_rg_rules_files_out_and_reads_no_config(root):
    (root / "config").write_text("--invert-match\n")
    files = [str(root / "src/a.py"), str(root / "-flag.txt")]
    env = {"PATH": os.environ["PATH"], "RIPGREP_CONFIG_PATH": str(root / "config")}
    assert await candidates(re.compile("FOO"), files, env) == files[:1]


async def test_withheld_files_reveal_nothing(root):
    (root / "link").symlink_to(".env")
    outputs = []
    for content in ["token=1", "other"]:
        (root / ".env").write_text(content)
        outputs.append(await call(GREP, root, "token"))
    assert outputs[0] == outputs[1]
    assert "2 files that you lack permission to read" in outputs[0]


async def test_output_is_bounded_and_counts_the_rest(tmp_path):
    for number in range(200):
        (tmp_path / f"file{number:03}").write_text("x" * 5000 + "needle" + "y" * 5000)
    *rows, note = (output := await call(GREP, tmp_path, "needle", {"max_chars": 1500})).split("\n")
    assert len(output) <= 1500 and rows and all("xneedley" in row for row in rows)
    assert note.startswith(f"[{200 - len(rows)} more matching lines")
    *rows, note = (output := await call(GLOB, tmp_path, "*", {"max_chars": 500})).split("\n")
    assert len(output) <= 500 and note.startswith(f"[{200 - len(rows)} more files")


async def test_odd_names_stay_on_one_line(tmp_path):
    for name in ["a\nb", os.fsdecode(b"caf\xe9")]:
        (tmp_path / name).write_text("foo")
    assert await call(GREP, tmp_path, "foo") == '"a\\nb":1:foo\n"caf\\udce9":1:foo'


async def test_a_catastrophic_regex_is_stopped_and_can_be_cancelled(tmp_path, monkeypatch):
    (tmp_path / "slow").write_text("a" * 80 + "b\n")
    with trio.move_on_after(0.5) as scope:
        await call(GREP, tmp_path, "(a+)+$")
    assert scope.cancelled_caught
    monkeypatch.setattr(grep, "_TIME_LIMIT_S", 0.5)
    assert "Stopped unfinished" in await call(GREP, tmp_path, "(a+)+$")


@needs_rg
def test_rg_never_rules_out_a_file_that_matches(tmp_path):
    texts = ["a", "ab\n", "b\n\na\n", "\n", "A b\n", " \n", "a\r\n", "é\n", "a{,1}\n", "b\ta-\n", "<a>\n"]
    files = {str(tmp_path / str(number)): text for number, text in enumerate(texts)}
    for file, text in files.items():
        Path(file).write_bytes(text.encode())
    atoms = ["a", "b", " ", ".", "^", "$", "|", "a*", "b?", "a++", "[^a]", "(a|$)", "a{,1}", "(?i:A)", "[a-]"]
    atoms += [r"\b", r"\B", r"\s", r"\W", r"\w", r"\A", r"\Z", r"\<", r"\x61", r"\141"]

    @given(st.lists(st.sampled_from(atoms), min_size=1, max_size=4).map("".join))
    @example("$^")
    def keeps_them(pattern):
        regex = re.compile(pattern)
        matching = {file for file, text in files.items() if any(map(regex.search, text.splitlines()))}
        assert matching <= set(trio.run(candidates, regex, list(files), os.environ))

    keeps_them()
