import os
import re
import tracemalloc

import pytest

from fc_agent.features.files.read import READ
from fc_agent.runtime.tool import ToolError
from fc_core.jsonvalue import digest
from fc_core.outcomes import FileTouch
from fc_core.policies.permissions.access import Access
from support.file_tools import FileTools


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_numbered_however_the_file_was_saved(tmp_path, codec, end):
    data = f"café{end}{end}\tlast".encode(codec)
    done = FileTools(tmp_path, data).read()
    assert done.output == "1\tcafé\n2\t\n3\t\tlast"
    assert done.files == (FileTouch("f.txt", digest(data), digest(data)),)


def test_form_feeds_and_unicode_separators_end_no_line(tmp_path):
    assert FileTools(tmp_path, "a\fb\u2028c\nd\n".encode()).read().output == "1\ta\fb\u2028c\n2\td"


def test_default_limits(tmp_path):
    lines = FileTools(tmp_path, b"x" * 20_000 + b"\n" * 2500).read().output.split("\n")
    assert lines[0] == "1\t" + "x" * 2000 + " [line cut: read on with offset=1, column=2001]"
    assert lines[2000:] == ["[Lines 1-2000 of 2500. Read on with offset=2001.]"]


def test_following_the_footer_gives_each_line_once_within_the_budget(tmp_path):
    tools = FileTools(tmp_path, "".join(f"line {n}\n" for n in range(1, 201)).encode(), max_chars=400)
    seen, offset = [], 1
    while offset:
        output = tools.read(offset=offset).output
        assert len(output) <= 400
        seen += re.findall(r"^(\d+)\tline \1$", output, re.MULTILINE)
        offset = int(found[1]) if (found := re.search(r"offset=(\d+)", output)) else None
    assert seen == [str(n) for n in range(1, 201)]
    with pytest.raises(ToolError, match="has 200 lines"):
        tools.read(offset=201)


def test_a_line_longer_than_the_budget_still_makes_progress(tmp_path):
    output = FileTools(tmp_path, b"x" * 1500 + b"\ny\n", max_chars=300).read().output
    assert len(output) <= 300
    assert re.fullmatch(r"1\tx+ \[line cut: read on with offset=1, column=\d+\]\n2\ty", output)


def test_a_huge_line_takes_flat_memory(tmp_path):
    data = b"x" * (40 * 2**20 - 1) + "\r\né\r\n".encode()  # The CRLF lies across two chunks.
    tools = FileTools(tmp_path, data)
    tracemalloc.start()
    done = tools.read(offset=2, limit=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (done.output, done.files[0].after) == ("2\té", digest(data))
    assert peak < 12 * 2**20


def test_a_vast_file_is_read_no_further_than_the_page_and_is_not_edited(tmp_path):
    tools = FileTools(tmp_path, b"row\n" * 5000)
    os.truncate(tools.path, 2**36)
    assert tools.read(limit=1).output == "1\trow\n[Lines 1-1. Read on with offset=2.]"
    with pytest.raises(ToolError, match="over 64 MB"):
        tools.edit("row", "x")


def test_directories_empty_files_and_binary_files(tmp_path):
    (tmp_path / "sub").mkdir()
    assert FileTools(tmp_path, b"").read().output == "[f.txt is empty.]"
    data = b"\x7fELF\2\1\1\0\0\0\0\0\0\0\0\0" * 100_000
    tools = FileTools(tmp_path, data)
    assert "binary file" in tools.read().output
    assert tools.read().files[0].after == digest(data)
    assert tools.read(file_path=".").output == "f.txt\nsub/"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("pipe", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        ("src/mian.py", r"Did you mean src/main\.py\?"),
        ("Src/main.py", r"Did you mean src/main\.py\?"),
        ("nothing/like/it", r"does not exist\.$"),
        ("src/main.py/x", "part of the path is a file"),
        ("a\0b", "NUL"),
        ("x" * 300, "too long"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, given, message):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/main.py").touch()
    with pytest.raises(ToolError, match=message):
        FileTools(tmp_path).read(file_path=given)


def test_access_names_the_target_of_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent / "outside")
    assert READ.access({"file_path": "link"}, tmp_path) == Access(reads=(str(tmp_path.parent / "outside"),))


def test_there_is_a_way_on_inside_a_long_line(tmp_path):
    line = "".join(f"{number}," for number in range(1300))
    assert FileTools(tmp_path, line.encode()).read().output == f"1\t{line}"
    tools, seen, column = FileTools(tmp_path, line.encode(), max_chars=1000), "", 1
    while column:
        with pytest.raises(ToolError, match=r"not read it|only a part"):
            tools.write("x")
        text, _, hint = tools.read(column=column).output.removeprefix("1\t").partition(" [line cut")
        seen, column = seen + text, hint and int(re.search(r"column=(\d+)", hint)[1])
    assert seen == line
    tools.write("x")
