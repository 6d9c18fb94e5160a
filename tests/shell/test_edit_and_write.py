import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_agent.features.files import Files
from fc_agent.features.files.target import Target
from fc_agent.runtime.tool import ToolError
from fc_core.jsonvalue import digest
from fc_core.outcomes import FileTouch
from support.file_tools import FileTools

EDITS = {
    "legacy byte": (b"x=1\n# caf\xe9\n", "x=1", "x=2", b"x=2\n# caf\xe9\n"),
    "legacy text": (b"caf\xe9 \x81\n", "café", "thé", b"th\xe9 \x81\n"),
    "declared codec": (b"# coding: cp1251\n\xe4\xe0\n", "да", "нет", b"# coding: cp1251\n\xed\xe5\xf2\n"),
    "declared, so far ascii": (b"# coding: latin-1\nx\n", "x", "é", b"# coding: latin-1\n\xe9\n"),
    "invalid byte copied": (b"\xc3\xa9 a\xff\n", "a\ufffd", "b\ufffd", b"\xc3\xa9 b\xff\n"),
    "crlf": (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
    "crlf given": (b"a\nb\n", "a\r\nb", "c\r\nd", b"c\nd\n"),
    "cr": (b"a\rb\r", "a\nb", "c\nd", b"c\rd\r"),
    "mixed": (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "A\nb\nC\nD", b"A\r\nb\nC\r\nD"),
    "cut-off utf-16": (b"\xff\xfea\0\n\0\x00\xd8b", "a", "c", b"\xff\xfec\0\n\0\x00\xd8b"),
    "tabs": (b"if a:\n\tb\n", "if a:\n    b", "if a:\n    if c:\n        b", b"if a:\n\tif c:\n\t\tb\n"),
    "tabs for two spaces": (b"{\n\tb\n}\n", "  b\n", "  if c\n    b\n", b"{\n\tif c\n\t\tb\n}\n"),
    "spaces for tabs": (b"a:\n  b\n", "\tb", "\tb:\n\t\tc", b"a:\n  b:\n    c\n"),
    "dedented": (b"    if a:\n        b\n", "if a:\n    b", "if a:\n    b\nc", b"    if a:\n        b\n    c\n"),
    "blanks kept": (b"a  = 1 \r\n  \r\nb\r\n", "a = 1\n\nb", "a = 1\n\nc", b"a  = 1 \r\n  \r\nc\r\n"),
    "inside lines": (b"x = f(a,\n\tb) + 1\n", "f(a,\n    b)", "g(a,\n    c)", b"x = g(a,\n\tc) + 1\n"),
    "line removed": (b"a\n\tb\n\tc\n", "    b\n", "", b"a\n\tc\n"),
    "from a line end": (b"a \n\tb\nc", "\n    b", "\n    d", b"a \n\td\nc"),
    "exact wins": (b"\ta\n  a\n", "  a", "  b", b"\ta\n  b\n"),
    "curly quotes": (
        "\u201cit\u2019s\u201d a\n".encode(),
        '"it\'s" a',
        '"it\'s" b',
        "\u201cit\u2019s\u201d b\n".encode(),
    ),
    "empty file": (b"", "", "a\n", b"a\n"),
}


@pytest.mark.parametrize(("data", "old", "new", "expected"), EDITS.values(), ids=EDITS)
def test_edit(tmp_path, data, old, new, expected):
    tools = FileTools(tmp_path, data)
    assert tools.edit(old, new).files == (FileTouch("f.txt", digest(data), digest(tools.path.read_bytes())),)
    assert tools.path.read_bytes() == expected


@pytest.mark.parametrize(
    ("data", "old", "new", "message"),
    [
        ("a\n\f\u2028\na\n".encode(), "a", "b", "lines 1, 3"),
        (b"aaa", "aa", "b", "more than once"),
        (b"\ta\n\t\ta\n", "  a", "  b", "lines 1, 2"),
        (b"# return\n", "    return", "    pass", "not found"),
        (b"\tx = 10\n", "    x = 1", "    x = 2", "1\t\tx = 10"),
        (b"pad\n" * 50_000 + b"total = price * count\n", "totl = price * cnt", "x", "50001\ttotal = price"),
        (b"pad\n" * 50 + b"def f():\n  one\n", "def f():\n  two", "x", "52\t  one"),
        (b"caf\xe9\n", "caf", "→", r"cannot hold '→' \(U\+2192\)"),
        (b"\xc3\xa9\xc3\xa9 \xfe\xff", "\ufffd\ufffd", "\ufffd", "invalid byte"),
        (b"a\0\0\1\2\3", "a", "b", "binary"),
        ("n\u0430me = 1\n".encode(), "name = 1", "x", "U.0430 CYRILLIC SMALL LETTER A"),
        (b"a", "a", "a", "the same"),
        (b"a", "", "b", "old_string is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_edit_changes_nothing(tmp_path, data, old, new, message):
    tools = FileTools(tmp_path, data)
    with pytest.raises(ToolError, match=message):
        tools.edit(old, new)
    assert tools.path.read_bytes() == data


def test_replace_all(tmp_path):
    tools = FileTools(tmp_path, b"aaa\r\n\tb\n\t\tb\n")
    tools.edit("aa", "x", replace_all=True)
    assert "2 replacements, at lines 2, 3" in tools.edit("  b\n", "  c\n", replace_all=True).output
    assert tools.path.read_bytes() == b"xa\r\n\tc\n\t\tc\n"


line_ends = st.sampled_from(["\n", "\r\n"])
text_lines = st.lists(st.tuples(st.text("ab \t\f\u2028é😀", max_size=6), line_ends).map("".join), max_size=6)
noise = st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", b"\xe9", b"\x81", b"\xe2\x82", b"\xc3\xa9", b"a", b" "]))


@given(st.sampled_from([b"", b"\xef\xbb\xbf"]), noise.map(b"".join), noise.map(b"".join))
def test_edit_keeps_all_other_bytes(tmp_path, bom, before, after):
    tools = FileTools(tmp_path, bom + before + b"OLD" + after)
    tools.edit("OLD", "NEW")
    assert tools.path.read_bytes() == bom + before + b"NEW" + after


@given(noise.map(b"".join))
def test_writing_back_what_read_showed_changes_only_the_difference(tmp_path, rest):
    tools = FileTools(tmp_path, b"OLD\n" + rest + b".")
    shown = "\n".join(line.partition("\t")[2] for line in tools.read().output.split("\n"))
    tools.write(shown.replace("OLD", "NEW"))
    assert tools.path.read_bytes() == b"NEW\n" + rest + b"."


@given(text_lines, text_lines, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-32-be"]), st.booleans())
def test_lines_that_stay_keep_their_ends_in_any_encoding(tmp_path, before, after, codec, by_edit):
    text = "".join(["first line\n", *before, "OLD", *after])
    tools = FileTools(tmp_path, text.encode(codec))
    view = text.replace("\r\n", "\n")
    if by_edit:
        tools.edit(view, view.replace("OLD", "NEW"))
    else:
        tools.read()
        tools.write(view.replace("OLD", "NEW"))
    assert tools.path.read_bytes() == text.replace("OLD", "NEW").encode(codec)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=6), st.sampled_from([2, 4, 8]), st.data())
def test_an_edit_in_spaces_keeps_a_files_tabs(tmp_path, depths, width, data):
    def block(unit):
        return "".join(f"{unit * depth}line{row};\n" for row, depth in enumerate(depths))

    changed = f"line{data.draw(st.integers(0, len(depths) - 1))}"
    original = "top\n" + block("\t") + "\tend"
    tools = FileTools(tmp_path, original.encode())
    tools.edit(block(" " * width), block(" " * width).replace(changed, "new"))
    assert tools.path.read_text() == original.replace(changed, "new")


def test_write_makes_folders_and_takes_new_content_as_given(tmp_path):
    done = FileTools(tmp_path).write("é\r\nb\n", file_path="a/b/c")
    assert (tmp_path / "a/b/c").read_bytes() == "é\r\nb\n".encode()
    assert done.files == (FileTouch("a/b/c", "", digest("é\r\nb\n".encode())),)


def test_write_keeps_encoding_bom_and_line_ends(tmp_path):
    tools = FileTools(tmp_path, "a\r\n".encode("utf-16"))
    tools.read()
    tools.write("x\ny\n")
    assert tools.path.read_bytes() == "x\r\ny\r\n".encode("utf-16")
    inode = tools.path.stat().st_ino
    assert not tools.write("x\ny\n").files[0].is_mutation
    assert tools.path.stat().st_ino == inode


@pytest.mark.parametrize(("name", "message"), [(".", "directory"), ("new/", "directory"), ("pipe", "not a regular")])
def test_write_takes_only_files(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ToolError, match=message):
        FileTools(tmp_path).write("x", file_path=name)
    assert os.listdir(tmp_path) == ["pipe"]


@pytest.mark.parametrize("change", [lambda tools: tools.write("mine"), lambda tools: tools.edit("theirs", "mine")])
def test_a_change_by_someone_else_must_be_read_first(tmp_path, change):
    tools = FileTools(tmp_path, b"first")
    tools.read()
    tools.path.write_bytes(b"theirs")
    with pytest.raises(ToolError, match="Read it again"):
        change(tools)
    assert tools.path.read_bytes() == b"theirs"
    tools.read()
    change(tools)
    assert tools.path.read_bytes() == b"mine"


def test_a_change_during_the_call_is_not_overwritten(tmp_path):
    path = FileTools(tmp_path, b"first").path
    target = Target(path, path.name, path.stat())
    path.write_bytes(b"theirs")
    with pytest.raises(ToolError, match="Read it again"):
        target.save(b"mine", b"first", FileTools(tmp_path).context)
    assert path.read_bytes() == b"theirs"


def test_a_file_deleted_since_it_was_read_can_be_written(tmp_path):
    tools = FileTools(tmp_path, b"a")
    tools.read()
    tools.path.unlink()
    tools.write("b")
    assert tools.path.read_bytes() == b"b"


@pytest.mark.parametrize("tool", Files().tools[1:3])
def test_access_names_the_target_of_a_link(tmp_path, tool):
    (tmp_path / "link").symlink_to("real")
    assert tool.access({"file_path": "link"}, tmp_path).writes == (str(tmp_path / "real"),)


def test_write_replaces_only_a_file_that_was_read_to_its_end(tmp_path):
    tools = FileTools(tmp_path, b"line\n" * 700)
    with pytest.raises(ToolError, match="you have not read it"):
        tools.write("x")
    tools.read(limit=500)
    tools.read(offset=600)
    with pytest.raises(ToolError, match=r"only a part.*offset=501"):
        tools.write("x")
    tools.read(offset=450, limit=150)
    tools.write("x")
    assert tools.path.read_bytes() == b"x"


def test_an_edit_is_no_reading(tmp_path):
    tools = FileTools(tmp_path, b"a\nb\n")
    tools.edit("a", "c")
    with pytest.raises(ToolError, match="you have not read it"):
        tools.write("c\n")


@pytest.mark.parametrize("line", ["# ... rest unchanged ...", "// ... existing code ...", "Rest of the file as before"])
def test_write_refuses_a_placeholder_for_the_rest(tmp_path, line):
    tools = FileTools(tmp_path, b"code\n" * 100)
    tools.read()
    with pytest.raises(ToolError, match="would take the place"):
        tools.write(f"new\n{line}\n")
    tools.write("code\n" * 100 + line)  # Nothing is lost, so it is only a comment.
    tools.write(line)  # And now it is one that the file has.
    assert tools.path.read_text() == line


def test_the_preview_of_an_edit_is_the_files_real_diff(tmp_path):
    (tmp_path / "f").write_text("id\nwidth\n")
    arguments = {"file_path": "f", "old_string": "id", "new_string": "key", "replace_all": True}
    assert Files().tools[2].preview(arguments, tmp_path).endswith("-id\n-width\n+key\n+wkeyth")


@pytest.mark.parametrize("line", ["line {}\n", "same\n"])
def test_a_long_diff_with_every_other_line_changed(tmp_path, line):
    (tmp_path / "f").write_text("".join(line.format(n) + f"old {n}\n" for n in range(2500)))
    content = "".join(line.format(n) + f"new {n}\n" for n in range(2500))
    marks = [row[0] for row in Files().tools[1].preview({"file_path": "f", "content": content}, tmp_path).split("\n")]
    assert marks.count("-") == marks.count("+") < 2600


def test_tolerant_replace_all_on_one_long_line(tmp_path):
    tools = FileTools(tmp_path, b"a  b;" * 10_000)
    tools.edit("a b", "c", replace_all=True)
    assert tools.path.read_bytes() == b"c;" * 10_000


@pytest.mark.parametrize("old", ["\tlast = 1", "    last = 1"])
def test_an_edit_takes_a_few_times_the_file_in_memory(tmp_path, old):
    data = b"\tx = f(a, b)\n" * 150_000 + b"\tlast = 1\n"
    tools = FileTools(tmp_path, data)
    tracemalloc.start()
    tools.edit(old, old + "0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tools.path.read_bytes().endswith(b"\tlast = 10\n") and peak < 7 * len(data)
