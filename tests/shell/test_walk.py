import os
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fc_agent.workspace.snapshot import project_snapshot
from fc_agent.workspace.walk import walk

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
NOW = datetime(2030, 5, 6, 7, 48, tzinfo=UTC)


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def git(root, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return os.fsdecode(subprocess.run(command, cwd=root, env=env, check=True, capture_output=True).stdout)


@needs_git
def test_the_walk_lists_what_git_lists(tmp_path):
    git(tmp_path, "init")
    names = ["x.log", "y.py", ".h", "#c", "s ", "n\nl", "é"]
    make(tmp_path, *(folder + name for folder in ["", "a/", "a/b/", "b/", "a/b/a/", "d.log/"] for name in names))
    make(tmp_path, ".git/info/exclude")
    bodies = [
        "*",
        "**",
        "*/",
        "a",
        "a/",
        "/a",
        "a/*",
        "a/**",
        "a/**/",
        "**/b",
        "a/**/y.py",
        "b/",
        "*.log",
        "/*.py",
        "a/b",
        "#c",
        "\\#c",
        "[xy].*",
        "[z-a]",
        "?h",
        "[[:lower:]].p[!a-x]",
        "[[:nothing:]]",
        "[]x].*",
        "[x",
        "*.*o*",
        "**/a/**/b/**/*y",
        "é",
        "/",
        "x\\",
    ]
    rule = st.tuples(st.sampled_from(["", "!"]), st.sampled_from([*bodies, "s\\ ", "y.py  "])).map("".join)
    text = st.tuples(st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]), st.lists(rule, max_size=5))

    @given(st.tuples(text, text, text))
    def agrees(texts):
        for file, (bom, end, rules) in zip([".gitignore", "a/.gitignore", ".git/info/exclude"], texts, strict=True):
            (tmp_path / file).write_bytes((bom + "".join(each + end for each in rules)).encode())
        expected = git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
        assert sorted(walk(tmp_path, tmp_path)) == sorted(expected)

    agrees()


@needs_git
def test_classes_the_users_own_rules_and_a_folder_that_ignores_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    git(tmp_path, "init", "ws")
    make(tmp_path, "ws/a1", "ws/ab", "ws/a.swp", "ws/venv/bin/python", "config/git/ignore")
    for name, text in {
        "ws/.gitignore": "a[[:digit:]]",
        "ws/venv/.gitignore": "*",
        "config/git/ignore": "*.swp",
    }.items():
        (tmp_path / name).write_text(text)
    assert list(walk(tmp_path / "ws", tmp_path / "ws")) == [".gitignore", "ab"]
    assert "venv/" not in project_snapshot(tmp_path / "ws", NOW)


def test_no_pattern_backtracks(tmp_path):
    deep = "a/" * 60 + "a" * 200
    make(tmp_path, deep)
    (tmp_path / ".gitignore").write_text("*a" * 40 + "b\n" + "**/a/" * 30 + "b\n" + "[" * 300)
    assert list(walk(tmp_path, tmp_path)) == [".gitignore", deep]


def test_rules_from_above_hold_but_a_named_folder_is_opened(tmp_path):
    make(tmp_path, ".git/HEAD", "src/a.py", "src/a.log", "dist/b.log", "out/c", "inner/.git/HEAD", "inner/d.log")
    (tmp_path / ".gitignore").write_text("*.log\ndist/\nout/*\n")
    assert list(walk(tmp_path / "src", tmp_path / "src")) == ["a.py"]
    assert list(walk(tmp_path / "dist", tmp_path)) == ["b.log"]
    assert list(walk(tmp_path / "out", tmp_path)) == ["c"]
    assert list(walk(tmp_path, tmp_path)) == [".gitignore", "inner/d.log", "src/a.py"]


def test_only_files_and_links_that_stay_inside_are_listed(tmp_path):
    make(tmp_path, "outside", "ws/sub/a")
    root = tmp_path / "ws"
    for name, target in {"in": "sub/a", "out": "../outside", "dir": "sub", "loop": "loop", "gone": "x"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / ".gitignore")
    assert list(walk(root, root)) == ["in", "sub/a"]


def test_snapshot_of_a_small_project(tmp_path):
    make(tmp_path, "src/a.py", "src/a.log", "x</project>")
    (tmp_path / ".gitignore").write_text("*.log")
    text = project_snapshot(tmp_path, NOW)
    assert "./: src/, x</, .gitignore\nsrc/: a.py\n" in text
    assert "Time: 2030-05-06 07:00 UTC" in text
    assert text.startswith("<project>\n") and text.endswith("\n</project>")


def test_snapshot_of_a_large_project_is_bounded_and_says_so(tmp_path):
    make(tmp_path, "README", *(f"a/{n}" for n in range(1100)), *(f"p{n}/q/module_{n}.py" for n in range(300)))
    tree = project_snapshot(tmp_path, NOW).partition("UTC\n")[2].removesuffix("\n</project>")
    assert len(tree) <= 2500
    assert "README" in tree and "(and many more)" in tree and "more folders are left out" in tree


@needs_git
def test_snapshot_reads_head_in_every_layout(tmp_path):
    main = tmp_path / "main"
    git(tmp_path, "init", "-b", "feat/x", "main")
    assert "branch feat/x, no commits yet" in project_snapshot(main, NOW)
    git(main, "commit", "--allow-empty", "-m", "first")
    commit = git(main, "rev-parse", "HEAD")[:12]
    assert f"branch feat/x, HEAD {commit}" in project_snapshot(main, NOW)
    git(main, "worktree", "add", "-b", "side", "../side")
    git(main, "pack-refs", "--all")
    assert f"branch side, HEAD {commit}" in project_snapshot(tmp_path / "side", NOW)
    git(main, "checkout", "--detach")
    assert f"detached HEAD {commit}" in project_snapshot(main, NOW)
