import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_agent.base.diff import unified
from fc_agent.features.files import Files
from fc_agent.runtime.tool import ToolError
from support.file_tools import FileTools

UPDATES = {
    "context": (b"a\nb\nc\n", "@@\n a\n-b\n+B\n c", b"a\nB\nc\n"),
    "no header": (b"a\nb\n", "-b\n+B", b"a\nB\n"),
    "whole lines only": (b"xb\nb\n", "-b\n+B", b"xb\nB\n"),
    "anchor": (b"def f():\n  x\ndef g():\n  x\n", "@@ def g():\n-  x\n+  y", b"def f():\n  x\ndef g():\n  y\n"),
    "anchor repeated": (b"def g():\n  x\n", "@@ def g():\n def g():\n-  x\n+  y", b"def g():\n  y\n"),
    "insertion at an anchor": (b"a\nb\n", "@@ a\n+x", b"a\nx\nb\n"),
    "line numbers": (b"a\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+B", b"a\nB\n"),
    "each of two alike": (b"x\n-\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", b"1\n-\n2\n"),
    "out of order": (b"a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A", b"A\nB\n"),
    "at the end": (b"x\nx\n", "-x\n+y\n*** End of File", b"x\ny\n"),
    "appended": (b"a", "+b", b"a\nb"),
    "no last line end": (b"a\nb", " a\n-b\n+B", b"a\nB"),
    "empty file": (b"", "+a", b"a\n"),
    "bare empty context": (b"a\n\nb\n", " a\n\n-b\n+B", b"a\n\nB\n"),
    "mixed ends": (b"\xef\xbb\xbfa\r\nb\nc\r\n", " a\n b\n-c\n+C", b"\xef\xbb\xbfa\r\nb\nC\r\n"),
    "utf-16": ("a\r\nb\r\n".encode("utf-16"), " a\n+x\n b", "a\r\nx\r\nb\r\n".encode("utf-16")),
    "legacy": (b"caf\xe9\nb\n", " café\n-b\n+é", b"caf\xe9\n\xe9\n"),
    "tabs": (b"if a: \n\tb\n", " if a:\n-    b\n+    c", b"if a: \n\tc\n"),
    "indented line removed": (b"a\n\tb\nc\n", "-b", b"a\nc\n"),
    "curly context": ("it\u2019s\nb\n".encode(), " it's\n-b\n+B", "it\u2019s\nB\n".encode()),
}


@pytest.mark.parametrize(("data", "hunks", "expected"), UPDATES.values(), ids=UPDATES)
def test_update(tmp_path, data, hunks, expected):
    tools = FileTools(tmp_path, data)
    tools.patch(f"*** Update File: f.txt\n{hunks}")
    assert tools.path.read_bytes() == expected


@given(st.data(), st.integers(1, 150), st.sampled_from(["\n", "\r\n"]))
def test_the_diff_of_two_texts_is_a_patch_from_one_to_the_other(tmp_path, data, size, end):
    old = [f"line {number}" for number in range(size)]
    changes = data.draw(st.dictionaries(st.sampled_from(old), st.sampled_from([[], ["x"], ["", "y"]]), min_size=1))
    new = [each for line in old for each in changes.get(line, [line])]
    tools = FileTools(tmp_path, "".join(line + end for line in old).encode())
    tools.patch("\n".join(["*** Update File: f.txt", *unified(old, new)]))
    assert tools.path.read_bytes() == "".join(line + end for line in new).encode()


def tree(root):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in root.rglob("*")}


def test_files_are_added_moved_and_deleted(tmp_path):
    tools = FileTools(tmp_path, b"a\n")
    tools.path.chmod(0o755)
    (tmp_path / "old").write_text("x")
    done = tools.patch(
        "*** Add File: d/new\n+n\n*** Update File: f.txt\n*** Move to: e/g\n-a\n+b\n*** Delete File: old"
    )
    assert {str(path.relative_to(tmp_path)): held[0] for path, held in tree(tmp_path).items() if held} == {
        "d/new": b"n\n",
        "e/g": b"b\n",
    }
    assert stat.S_IMODE((tmp_path / "e/g").stat().st_mode) == 0o755
    assert {touch.path for touch in done.files if touch.is_mutation} == {"d/new", "e/g", "f.txt", "old"}


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("*** Update File: other\n-nope\n+x", "not found in other"),
        ("*** Update File: other\n-o\n+x", "more than one place, such as lines 1, 2"),
        ("*** Update File: other\n@@ def f():\n-o\n+x", "has no line"),
        ("*** Update File: other\no\n+x", "must start with a space"),
        ("*** Update File: othr\n-o\n+x", "Did you mean other"),
        ("*** Add File: other\n+x", "you have not read it"),
        ("*** Delete File: other\n*** Add File: other\n+x", "you have not read it"),
        ("*** Update File: f.txt\n*** Move to: other", "exists already"),
        ("*** Delete File: link", "symbolic link"),
    ],
)
def test_a_patch_that_does_not_fit_changes_nothing(tmp_path, last, message):
    tools = FileTools(tmp_path, b"a\n")
    (tmp_path / "other").write_text("o\no\n")
    (tmp_path / "link").symlink_to("other")
    before = tree(tmp_path)
    with pytest.raises(ToolError, match=f"(?s)No file was changed.*{message}"):
        tools.patch(f"*** Add File: d/new\n+n\n*** Update File: f.txt\n-a\n+b\n{last}")
    assert tree(tmp_path) == before


def test_a_write_that_fails_takes_the_earlier_ones_back(tmp_path):
    tools = FileTools(tmp_path, b"a\n")
    (tmp_path / "locked").write_text("o\n")
    os.chmod(tmp_path / "locked", 0o444)
    before = tree(tmp_path)
    done = tools.patch("*** Add File: d/e/new\n+n\n*** Update File: f.txt\n-a\n+b\n*** Update File: locked\n-o\n+x")
    assert done.is_error and "read-only" in done.output and not done.files
    assert tree(tmp_path) == before


def test_a_path_through_a_file_does_not_break_the_preview(tmp_path):
    (tmp_path / "f").touch()
    patch = "*** Begin Patch\n*** Add File: f/x\n+a\n*** End Patch"
    assert Files().tools[3].preview({"input": patch}, tmp_path).endswith("*** Add File: f/x\n+a")
