import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_agent.base.atomic import write_atomically, write_privately
from fc_agent.base.text import decode_text, is_binary
from fc_agent.workspace.markdown import read_page
from fc_agent.workspace.paths import label, resolve


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("text", ["{}", "café 😀\r\nb\rc\n", "Привет, мир\n", "日本語の文章です\n"])
def test_text_is_decoded_however_it_was_saved(codec, bom, text):
    data = (bom + text).encode(codec)
    assert not is_binary(data)
    assert decode_text(data) == text.replace("\r\n", "\n").replace("\r", "\n")


@pytest.mark.parametrize("text", ["é", "€ 5\n", "“a”", "Größe – naïve façade\n"])
def test_a_short_windows_1252_file_is_not_taken_for_another_code_page(text):
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Use when: fixing #12 # a comment", "Use when: fixing #12"),
        ("Description:Use when\nwrapped\n# a comment\n\tagain", "Use when wrapped again"),
        ('"description": "Say \\"a\\"\n  twice"', 'Say "a" twice'),
        ('description: "C:\\data" or not', '"C:\\data" or not'),
        ("description: | # kept\n  # One: a\n  Two\nmetadata:\n  description: broken: too", "# One: a Two"),
        ("description:\n  Use when: a\n  or: b: c", "Use when: a or: b: c"),
        ("  name: a\n  description: Indented", "Indented"),
    ],
)
def test_front_matter_as_people_write_it(tmp_path, front, description):
    (tmp_path / "a.md").write_text(f"---\n{front}\n---\nBody")
    page = read_page(tmp_path / "a.md")
    assert (page.line("description"), page.body) == (description, "Body")


@pytest.mark.parametrize("written", [" [a, b-c]", " a, b-c", " ['a', \"b-c\"]", "\n- a\n- b-c", " [\n  a,\n  b-c,\n]"])
def test_a_list_in_front_matter(tmp_path, written):
    (tmp_path / "a.md").write_text(f"---\ntags:{written}\n---\nBody")
    assert read_page(tmp_path / "a.md").items("tags") == ("a", "b-c")


def test_our_own_files_and_their_new_folders_are_private(tmp_path):
    path = tmp_path / "a/b/c"
    for data in (b"first", b"2"):
        write_privately(path, data)
        assert path.read_bytes() == data
    assert [each.stat().st_mode & 0o777 for each in sorted(tmp_path.rglob("*"))] == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("data", [b"\0" * 64, bytes(range(256)), b"\x7fELF\2\1\1\0\0\0", b"hello\0world\n"])
def test_binary_data(data):
    assert is_binary(data)


@given(st.sampled_from([b"", b"\xff\xfe", b"\0\0\xfe\xff", b"# coding: hex\n", b"# coding: idna\n"]), st.binary())
def test_any_bytes_decode_to_clean_text(prefix, data):
    assert b"\r" not in decode_text(prefix + data).encode()


def test_a_write_keeps_the_link_the_mode_and_the_owner(tmp_path):
    real, link = tmp_path / ("n" * 255), tmp_path / "link"
    real.write_bytes(b"old")
    link.symlink_to(real)
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    real.chmod(0o2751)
    old = real.stat()
    write_atomically(link, b"new")
    new = real.stat()
    assert (link.is_symlink(), real.read_bytes()) == (True, b"new")
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)


@pytest.mark.parametrize("data", [b"", b"n", b"longer than before"])
def test_hard_links_stay_together(tmp_path, data):
    (tmp_path / "a").write_bytes(b"old")
    os.link(tmp_path / "a", tmp_path / "b")
    write_atomically(tmp_path / "a", data)
    assert (tmp_path / "b").read_bytes() == data


def test_a_new_file_follows_the_umask_and_a_read_only_one_is_refused(tmp_path):
    previous = os.umask(0o227)
    try:
        write_atomically(tmp_path / "a", b"old")
    finally:
        os.umask(previous)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o440
    with pytest.raises(PermissionError, match="read-only"):
        write_atomically(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"old"


WRITE_WITHOUT_PRIVILEGE = """
import os, pathlib
from fc_agent.base.atomic import write_atomically
if os.geteuid() == 0:
    os.setuid(65534)
write_atomically(pathlib.Path("a"), b"new")
"""


def test_a_writable_file_in_a_closed_folder_is_written():
    with tempfile.TemporaryDirectory() as folder:  # Unlike tmp_path, another user can reach it.
        path = Path(folder, "a")
        path.write_bytes(b"old content")
        path.chmod(0o666)
        path.parent.chmod(0o555)
        subprocess.run([sys.executable, "-c", WRITE_WITHOUT_PRIVILEGE], cwd=folder, check=True)
        assert path.read_bytes() == b"new"


WRITE_ON_A_FULL_DISK = """
import pathlib, resource, sys
from support.file_tools import FileTools
tools = FileTools(pathlib.Path(sys.argv[1]))
old = tools.path.read_text()
tools.read()
for content in ("other", old):  # The copy for a rewind exists already, so it is the file that does not fit.
    tools.write(content)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
tools.write("n" * 3000)
"""


@pytest.mark.parametrize(("size", "names"), [(10, ["f.txt"]), (10, ["f.txt", "hard"]), (4000, ["f.txt", "hard"])])
def test_a_full_disk_leaves_the_old_content_and_no_litter(tmp_path, size, names):
    (tmp_path / "f.txt").write_bytes(b"o" * size)
    for name in names[1:]:
        os.link(tmp_path / "f.txt", tmp_path / name)
    command = [sys.executable, "-B", "-c", WRITE_ON_A_FULL_DISK, tmp_path]
    child = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "ToolError: Cannot write f.txt: File too large. The disk is full" in child.stderr
    assert (tmp_path / "f.txt").read_bytes() == b"o" * size
    assert sorted(os.listdir(tmp_path)) == names


def test_paths_are_resolved_and_labelled(tmp_path, monkeypatch):
    workspace = tmp_path / "work"
    workspace.mkdir()
    (workspace / "out").symlink_to(tmp_path / "work2")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert label(workspace, resolve(workspace, "~/work/a/../b/c")) == "b/c"
    assert label(workspace, resolve(workspace, "out/x")) == str(tmp_path / "work2/x")
    assert label(workspace, resolve(workspace, "~$draft.txt")) == "~$draft.txt"


@pytest.mark.parametrize("path", ["loop", "loop/x", "loop/../link", "missing/../loop/../link", "a\0"])
def test_a_path_that_leads_nowhere_is_refused(tmp_path, path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "link").symlink_to(tmp_path.parent)
    try:
        resolved = resolve(tmp_path, path)
    except ValueError as error:
        assert "loop of symbolic links" in str(error) or "NUL" in str(error)
    else:  # From Python 3.13, realpath carries on past a loop that the path backs out of.
        assert (path, resolved) == ("missing/../loop/../link", tmp_path.parent)
