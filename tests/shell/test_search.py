import errno
import os
import shutil

import pytest
import trio

from fc_agent.features.search import grep
from fc_agent.features.search.glob import GLOB
from fc_agent.features.search.grep import GREP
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
        "[[:digit:]]",
    ],
)
async def test_results_are_the_same_with_and_without_rg(root, pattern):
    arguments = {"context": 1, "ignore_case": len(pattern) % 2 == 0}
    fast = await call(GREP, root, pattern, {"env": {"PATH": os.environ["PATH"]}}, **arguments)
    assert fast == await call(GREP, root, pattern, {"env": {"PATH": ""}}, **arguments)
    assert not fast.startswith("No matches")


@needs_rg
async def test_rg_does_the_search_and_reads_no_config(root):
    (root / "config").write_text("--invert-match\n")
    env = {"PATH": os.environ["PATH"], "RIPGREP_CONFIG_PATH": str(root / "config")}
    assert await call(GREP, root, r"^\p{Lu}{3}", {"env": env}) == "src/a.py:7:FOO bar"  # Python has no \p.


async def test_withheld_files_reveal_nothing(root):
    (root / "link").symlink_to(".env")
    outputs = []
    for content in ["token=1", "other"]:
        (root / ".env").write_text(content)
        outputs.append([await call(GREP, root, "token", {"env": {"PATH": path}}) for path in (os.environ["PATH"], "")])
    assert outputs[0] == outputs[1]
    assert all("that you lack permission to read" in each and "token" not in each for each in outputs[0])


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
        await call(GREP, tmp_path, "(?=a)(a+)+$")
    assert scope.cancelled_caught
    monkeypatch.setattr(grep, "_TIME_LIMIT_S", 0.5)
    assert "Stopped unfinished" in await call(GREP, tmp_path, "(?=a)(a+)+$")


@pytest.mark.parametrize("path", [os.environ["PATH"], ""], ids=["rg", "plain"])
@pytest.mark.parametrize(
    ("pattern", "options", "expected"),
    [
        ("o", {"output_mode": "files_with_matches", "glob": "b*"}, "bom.txt"),
        ("^[0-9]", {"output_mode": "count"}, "src/a.py:5"),
        ("3", {"before": 1, "after": 2}, "src/a.py-2-foo\nsrc/a.py:3:3\nsrc/a.py-4-4\nsrc/a.py-5-5"),
        ("^[0-9]", {"offset": 3}, "src/a.py:5:5\nsrc/a.py:6:6"),
        ("^[0-9]", {"limit": 1}, "src/a.py:1:1\n[4 more matching lines in 1 file"),
        ("foo", {"type": "python"}, "src/a.py:2:foo"),
        ("a{1, 2}", {"literal": True}, "-flag.txt:3:foo <b> a{1, 2}"),
        (r"foo\nbar", {"multiline": True}, "crlf.txt:1:foo\ncrlf.txt:2:bar"),
        ("foo", {"glob": "*.js"}, "No matches in 0 files. What git ignores is skipped unless `path` names it."),
    ],
)
async def test_grep_options(root, path, pattern, options, expected):
    output = await call(GREP, root, pattern, {"env": {"PATH": path}}, **options)
    assert output.partition(" not shown")[0] == expected


@pytest.mark.parametrize("path", [os.environ["PATH"], ""], ids=["rg", "plain"])
async def test_a_linked_folder_is_named(root, path):
    workspace, settings = root / "src", {"env": {"PATH": path}}
    (workspace / "lib").symlink_to(root / "app")
    assert f"lib -> {root / 'app'}" in await call(GREP, workspace, "page", settings)
    assert f"lib -> {root / 'app'}" in await call(GLOB, workspace, "**/*.tsx")
    assert (await call(GREP, workspace, "page", settings, path="lib")).endswith("page.tsx:1:page")


async def test_globs_do_not_backtrack(tmp_path):
    (tmp_path / ("a" * 200)).touch()
    for pattern in ("*a" * 40 + "b", "**/" * 300 + "b", "{" + "," * 900):
        assert (await call(GLOB, tmp_path, pattern)).startswith("No files match")


@pytest.mark.parametrize("path", [os.environ["PATH"], ""], ids=["rg", "plain"])
async def test_the_users_own_ignore_rules_hold(root, path, tmp_path_factory, monkeypatch):
    (config := tmp_path_factory.mktemp("config") / "git").mkdir()
    (config / "ignore").write_text("*.txt\n")
    (root / ".git").mkdir()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(config.parent))
    monkeypatch.setenv("HOME", str(config.parent))
    assert await call(GREP, root, "^foo$", {"env": {"PATH": path}}) == "src/a.py:2:foo"


@pytest.mark.parametrize(("tool", "pattern"), [(GLOB, "**/*.ts"), (GREP, "(?=c)café")])
async def test_a_folder_that_cannot_be_listed_is_named(root, tool, pattern, monkeypatch):
    closed, scandir, access = str(root / "src/deep"), os.scandir, os.access

    def refusing(path):  # No mode keeps root out.
        if path == closed:
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    monkeypatch.setattr(os, "access", lambda path, mode: path != closed and access(path, mode))
    assert "could not be listed: src/deep." in await call(tool, root, pattern)
